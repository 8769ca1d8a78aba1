"""The manual's examples. `bash` and `python` blocks are run; `sh` blocks need ROS or a user's files."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
from typer.main import get_command

from transfusion_py.cli.main import app
from transfusion_py.offline.replay.perturb import OPERATIONS
from transfusion_py.offline.simulation.lidar import build_standard_rig
from transfusion_py.offline.simulation.recorder import record_drive

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(name, *languages):
    found = re.findall(
        r"^```(\w+)\n(.*?)^```", PAGES[name].read_text("utf-8"), re.MULTILINE | re.DOTALL
    )
    return [(language, code) for language, code in found if language in languages]


def commands(code):
    lines = (shlex.split(line, comments=True) for line in code.replace("\\\n", " ").splitlines())
    return [words for words in lines if words]


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    assert len(list(record_drive(folder / "drive", build_standard_rig(32), 4, 0, "mcap"))) == 4
    return folder


@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "bash", "python")])
@pytest.mark.slow
def test_the_examples_run(name, cli, drive, tmp_path):
    if not any("simulate" in code for _, code in blocks(name, "bash")):
        shutil.copytree(drive, tmp_path, dirs_exist_ok=True)
    variables = {}
    for language, code in blocks(name, "bash", "python"):
        if language == "python":
            exec(code, variables)
        for program, *arguments in commands(code) if language == "bash" else ():
            assert program == "transfusion"
            cli(*arguments)


@pytest.mark.parametrize("name", PAGES)
def test_the_other_examples_use_real_options_and_links_lead_somewhere(name):
    for _, code in blocks(name, "sh"):
        for words in commands(code):
            if words[0] == "transfusion":
                command = get_command(app).commands[words[1]]
                command = command.commands[words[2]] if words[1] == "model" else command
                assert {w for w in words if w[0] == "-"} <= {
                    o for p in command.params for o in p.opts
                }
    for target in re.findall(r"\]\((?!http)([^)#]+)", PAGES[name].read_text("utf-8")):
        assert (PAGES[name].parent / target).exists()


def test_the_reference_tables_are_complete():
    tool = runpy.run_path(str(ROOT / "tools/parameter_docs.py"))
    assert tool["render_page"]() == tool["PAGE"].read_text("utf-8"), "run tools/parameter_docs.py"
    replay = PAGES["replay.md"].read_text("utf-8")
    assert [
        name
        for name, operation in OPERATIONS.items()
        if f"`{name}:{operation.usage}`" not in replay
    ] == []
