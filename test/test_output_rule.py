"""The rule for every command: refuse before writing, hold a lock, and replace only its own output."""

import io
import shlex
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import NamedTuple

import pytest
from support import bags, scenes
from typer.main import get_command

from transfusion_py.cli.main import app


class Case(NamedTuple):
    command: str  # its last word is the output
    others: tuple[str, ...] = ()  # further paths that it writes
    fills_folder: bool = False  # in place, so that files of other names may lie there
    needs: str = "numpy"
    tries_full_disk: bool = True  # if not, the command's own tests do: it is slow or needs a peer


CASES = [
    Case("detect bag --model probe --force -o out.jsonl", ("out.jsonl.run.json",)),
    Case("detect bag --model probe --force --with-input -o out", ("out.run.json", "out/notes")),
    Case("detect bag --model probe --force --storage sqlite3 -o out"),
    Case(
        "detect bag --model probe --force --jobs 1 -o out",
        ("out/bag.jsonl",),
        True,
        tries_full_disk=False,
    ),
    Case("label bag --model probe --force -o out.jsonl", ("out.jsonl.run.json",)),
    Case(
        "label bag --model probe --force --jobs 1 -o out",
        ("out/bag.jsonl",),
        True,
        tries_full_disk=False,
    ),
    Case("evaluate a.jsonl a.jsonl --report out.html"),
    Case("evaluate a.jsonl a.jsonl --write-thresholds out.yaml"),
    Case("compare a.jsonl a.jsonl --report out.html"),
    Case("view bag --model probe -o out.png"),
    Case("view bag --model probe -o out.gif"),
    Case("view bag --model probe --save out.rrd", needs="rerun"),
    Case("export a.jsonl --format csv --force -o out.csv", ("out.csv.run.json",)),
    Case("export a.jsonl --clouds bag --format sustech --force -o out", ("out/label/0.json",)),
    Case("simulate --frames 1 --beams 4 --force -o out", ("out.truth.jsonl", "out/notes")),
    Case(
        "drive bag --force -o out.jsonl",
        ("out.jsonl.run.json",),
        needs="rclpy",
        tries_full_disk=False,
    ),
    Case(
        "model optimize builtin --calibrate bag --force -o out",
        ("out/OPTIMIZED.md",),
        tries_full_disk=False,
    ),
    Case("model download -o out", ("out/transfusion.onnx",), True, tries_full_disk=False),
    Case(
        "train --data bag --teacher probe --force -o out",
        (
            "out/.examples/notes.txt",
            "out/checkpoint.pt",
            "out/weights.pt",
            "out/MODEL_CARD.md",
            "out/learnt_frames.json",
            "out/transfusion.onnx",
            "out/refiner.onnx",
            "out/transfusion_ml_package.param.yaml",
            "out/model-labelled/bag.jsonl",
            "out/model-labelled/bag.jsonl.run.json",
        ),
        True,
        tries_full_disk=False,
    ),
]
WRITE_NOTHING = {"doctor", "model info", "model check"}

HOLD_A_LOCK = """
import sys
from pathlib import Path
from transfusion_py.offline.outputs import OutputGuard
with OutputGuard([]) as guard:
    getattr(guard, sys.argv[1])(Path(sys.argv[2]))
    print(flush=True)
    sys.stdin.read()
"""


def for_cases(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.command)


@pytest.fixture
def command(case, probe, request, tmp_path, monkeypatch):
    """The case's words, with its inputs in the test's folder."""
    if not find_spec(case.needs):
        pytest.skip(f"{case.needs} is not installed")
    if case.needs == "rclpy":
        request.getfixturevalue("private_network")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("fetched"))
    shutil.copytree(probe, tmp_path / "probe")
    messages = bags.drive(2)
    bags.write(tmp_path / "bag", messages)
    boxes = [scenes.box(5.0 * i, score=0.9) for i in range(20)]
    scenes.write(tmp_path / "a.jsonl", [scenes.frame(boxes, stamp_ns=bags.START_NS)])
    return shlex.split(case.command)


def test_every_command_has_a_case():
    commands = get_command(app).commands
    names = {*commands, *(f"model {name}" for name in commands["model"].commands)} - {"model"}
    untested = {name for name in names if not any(c.command.startswith(name) for c in CASES)}
    assert untested == WRITE_NOTHING


@for_cases(CASES)
def test_a_users_own_file_is_never_replaced(case, command, spared, tmp_path):
    for name in (command[-1], *case.others):
        own = tmp_path / name
        own.parent.mkdir(parents=True, exist_ok=True)
        own.write_text('{"status": "years of work"}\n')
        assert spared(*command)
        own.unlink()
        shutil.rmtree(tmp_path / "out", ignore_errors=True)


@for_cases(CASES)
def test_an_output_that_another_command_is_writing_is_refused(case, command, spared, tmp_path):
    lock = "lock_folder" if case.fills_folder else "check_sealed"
    holder = sys.executable, "-c", HOLD_A_LOCK, lock, tmp_path / command[-1]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline()
        assert "Another transfusion command is writing" in spared(*command)


@pytest.mark.slow
@for_cases([case for case in CASES if case.tries_full_disk])
def test_a_full_disk_keeps_the_earlier_output(case, command, cli, refusal, full_disk, tmp_path):
    def read_files():  # `label` leaves a hidden cache, from which it resumes
        paths = [path for path in tmp_path.rglob("*") if not path.name.startswith(".partial-label")]
        return {path: path.read_bytes() for path in paths if path.is_file()}

    cli(*command)
    before = read_files()
    largest = max(len(data) for path, data in before.items() if f"{tmp_path}/out" in str(path))
    with redirect_stdout(io.StringIO()), full_disk(largest * 3 // 4):
        assert "Cannot write" in refusal(*command)
    assert read_files() == before
    cli(*command)  # its own output is replaced, and no lock is left
    assert not list(tmp_path.glob(".*"))


def test_label_resumes_from_a_cache_that_a_full_disk_cut_off(cli, probe, full_disk, tmp_path):
    command = "label", bags.write(tmp_path / "bag", bags.drive(12)), "--model", probe, "-o"
    cli(*command, "whole.jsonl")
    with full_disk(3000):
        assert "Cannot write" in cli(*command, "out.jsonl", check=False).error
    assert "Going on after" in cli(*command, "out.jsonl").err
    assert (tmp_path / "out.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()


@pytest.mark.parametrize(
    ("case", "edited"),
    [
        (Case("export a.jsonl --format csv --force -o out.csv"), "out.csv"),
        (Case("simulate --frames 2 --beams 4 --force -o out"), "out.truth.jsonl"),
        (Case("detect bag --model probe --force -o out.jsonl"), "out.jsonl"),
        (Case("detect bag --model probe --force -o out"), "out/metadata.yaml"),
        (Case("evaluate a.jsonl a.jsonl --report out.html"), "out.html"),
        (Case("evaluate a.jsonl a.jsonl --write-thresholds out.yaml"), "out.yaml"),
    ],
)
def test_force_spares_an_output_that_was_edited(case, edited, command, cli, spared, tmp_path):
    cli(*command)
    cli(*command)
    content = (tmp_path / edited).read_bytes()
    (tmp_path / edited).write_bytes(content.replace(b"e", b"a", 1))
    assert "was edited" in spared(*command)


def test_force_spares_a_truth_that_has_lost_its_drive(cli, spared, tmp_path):
    command = shlex.split("simulate --frames 1 --beams 4 --force -o out")
    cli(*command)
    shutil.rmtree(tmp_path / "out")
    assert "no hash on record" in spared(*command)
