"""The `detect` command that `doctor` puts together."""

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from transfusion_py.config import Config
from transfusion_py.config.files import parse_assignment
from transfusion_py.network import published
from transfusion_py.network.models import resolve_model
from transfusion_py.network.providers import PROVIDERS
from transfusion_py.offline.checks.check import OK, Check
from transfusion_py.offline.recordings.source import ReadOptions


@dataclass
class DetectCommand:
    """A `detect` command line. The checks add to it the options that its input needs."""

    path: Path
    reading: ReadOptions = field(default_factory=ReadOptions)
    model: str | None = None
    parameters: dict[str, str] = field(default_factory=dict)  # the values are command-line text
    start_s: float = 0.0

    def __post_init__(self) -> None:
        if self.model is None and published.find_folder_on_disk() is None:
            self.model = "builtin"  # it is the default anyway, but naming it avoids a warning

    def name_provider(self, machine_checks: Iterable[Check]) -> None:
        """Set the best execution provider that works, if `auto` would first try one that fails."""
        passed = {check.subject for check in machine_checks if check.level == OK}
        best = next(name for name in PROVIDERS if name in passed or name == "cpu")
        if best != next(iter(PROVIDERS)):
            self.parameters["execution_provider"] = best

    def build_config(self) -> Config:
        """Return the complete parameters with which the command would run."""
        given = dict(parse_assignment(":=".join(item)) for item in self.parameters.items())
        return resolve_model(self.model, given)[1]

    def format_options(self) -> str:
        """Return the options, quoted for a shell."""
        options = [
            ("--topic", self.reading.topic),
            *(("--tf-topic", topic) for topic in self.reading.tf_topics),
            ("--columns", ",".join(self.reading.columns)),
            ("--stamps", self.reading.stamps),
            ("--poses", self.reading.poses),
            ("--start", f"{self.start_s:g}" if self.start_s else None),
            ("--model", self.model),
        ]
        for name, value in self.parameters.items():
            options.append(("--mount", value) if name == "mount" else ("-p", f"{name}:={value}"))
        return shlex.join(word for option, value in options if value for word in (option, value))

    def format(self) -> str:
        """Return the whole command. Its output is a file that does not exist yet."""
        output = f"{find_unused_name('detections')}.jsonl"
        start = shlex.join(["transfusion", "detect", str(self.path), "-o", output])
        return f"{start} {self.format_options()}".strip()


def find_unused_name(stem: str) -> str:
    """Return `stem`, with a number if need be, so that no output of that name is in the way."""
    names = (stem if number == 1 else f"{stem}_{number}" for number in count(1))
    suffixes = "", ".jsonl", ".jsonl.run.json", ".truth.jsonl"
    return next(name for name in names if not any(Path(name + s).exists() for s in suffixes))
