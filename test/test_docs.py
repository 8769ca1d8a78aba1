"""The manual's examples. `bash` and `python` blocks are run; `sh` blocks need ROS or a user's files.

A `text` block shows what the block before it prints. `--renew-manual` rewrites those that are stale.
"""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from support import shown_output
from typer.main import get_command

from transfusion_py.cli.main import app
from transfusion_py.offline.replay.perturb import OPERATIONS

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SIMULATE = "transfusion simulate -o drive"  # a page that names this command starts with its bag


def read(name):
    return PAGES[name].read_text("utf-8")


def blocks(name, *languages):
    return [block for block in BLOCK.finditer(read(name)) if block[1] in languages]


def commands(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    app([*SIMULATE.split()[1:-1], str(folder / "drive")], standalone_mode=False)
    return folder


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "bash", "python")])
@pytest.mark.slow
def test_the_examples_print_what_is_shown(name, cli, capfd, drive, tmp_path, pytestconfig):
    if f"`{SIMULATE}`" in read(name):
        shutil.copytree(drive, tmp_path, dirs_exist_ok=True)
    variables, printed, stale = {}, "", []
    for block in blocks(name, "bash", "python", "text"):
        language, code = block.groups()
        if language == "python":
            capfd.readouterr()
            exec(code, variables)
            printed = capfd.readouterr().out
        elif language == "bash":
            for program, *arguments in commands(code):
                assert program == "transfusion"
                printed = cli(*arguments).out.replace(str(tmp_path), "...")
        elif not shown_output.agrees(code, printed):
            stale.append((block, shown_output.renew(code, printed)))
    for block, renewed in reversed(stale):
        assert pytestconfig.getoption("renew_manual"), (
            f"{name} shows\n{block[2]}\nbut the output is\n{renewed}\nIf that is right, give --renew-manual."
        )
        text = read(name)
        PAGES[name].write_text(text[: block.start(2)] + renewed + text[block.end(2) :], "utf-8")


SHOWN = """\
a.jsonl: 20 frames, 0 skipped, 900 objects (800 CAR, 50 BUS, 50 TRUCK)
...
Class  Truth     AP
───────────────────
CAR      664  0.902
...
"""
REAL = SHOWN.replace("...", "Left out: 7", 1).replace("...", "BUS       20  0.898")


@pytest.mark.parametrize(
    ("old", "new", "is_noise"),
    [
        ("800 CAR, 50 BUS, 50 TRUCK", "797 CAR, 51 TRUCK, 49 BUS", True),
        ("   664  0.902", "664 0.895", True),
        ("Left out: 7", "Other\nlines", True),
        ("800 CAR", "780 CAR", False),
        ("0.902", "0.872", False),
        ("0.902", "0.90", False),
        ("0 skipped", "1 skipped", False),
        ("objects", "boxes", False),
        ("Truth     AP", "AP     Truth", False),
        ("0.902", "0.902  0.796", False),
    ],
)
def test_a_changed_output_is_told_from_noise_and_is_renewed(old, new, is_noise):
    changed = REAL.replace(old, new)
    assert changed != REAL
    assert shown_output.agrees(SHOWN, changed) == is_noise
    assert shown_output.renew(SHOWN, changed) == SHOWN.replace(old, new)


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_the_other_examples_use_real_options_and_links_lead_somewhere(name):
    for block in blocks(name, "sh"):
        for words in commands(block[2]):
            if words[0] == "transfusion":
                command = get_command(app).commands[words[1]]
                command = command.commands[words[2]] if words[1] == "model" else command
                assert {w for w in words if w[0] == "-"} <= {
                    o for p in command.params for o in p.opts
                }
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(name)):
        target = PAGES[name].parent / (file or name)
        assert target.exists()
        assert not anchor or anchor in list_anchors(target), (file, anchor)


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_the_modules_that_are_named_exist(page):
    folders = [ROOT / name for name in ("transfusion_py", "test", "tools")]
    paths = [f"{path}{'/' * path.is_dir()}" for top in folders for path in top.rglob("*")]
    paths += [f"{path}{'/' * path.is_dir()}" for path in ROOT.iterdir()]
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / page).read_text("utf-8"))
    assert len(named) > 5
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_the_reference_tables_are_complete():
    for path, text in runpy.run_path(str(ROOT / "tools/write_parameters.py"))[
        "render_files"
    ]().items():
        assert path.read_text("utf-8") == text, "run tools/write_parameters.py"
    assert [
        name
        for name, operation in OPERATIONS.items()
        if f"`{name}:{operation.usage}`" not in read("replay.md")
    ] == []
