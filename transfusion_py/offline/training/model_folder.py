"""The folder that `train` writes: its files, and the checks before one of them is replaced."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import yaml

from transfusion_py.errors import ModelError, OutputError
from transfusion_py.network.models import find_model
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE, REMAPPER_FILE
from transfusion_py.offline.evaluation.learnt_frames import LEARNT_FRAMES_FILE
from transfusion_py.offline.recordings import manifest
from transfusion_py.offline.recordings.atomic import staging_folder
from transfusion_py.offline.recordings.guard import OutputGuard, OutputKind, read_head

WEIGHTS_FILE = "weights.pt"  # what a later `train --from` starts with
CHECKPOINT_FILE = "checkpoint.pt"  # what this run resumes from
CARD_FILE = "MODEL_CARD.md"
LABELS_FOLDER = "model-labelled"
EXAMPLES_FOLDER = ".examples"  # prepared frames, which are removed when the run ends
SURVEY_FILE = "survey.json"  # in the examples' folder

CARD_START = "# Model card\n\nTrained by transfusion_py"

# The files of a finished model, in the order in which they appear. The network comes last, so a
# new folder that has it is complete.
_MODEL_FILES = (
    WEIGHTS_FILE,
    CARD_FILE,
    LEARNT_FRAMES_FILE,
    REMAPPER_FILE,
    ML_PACKAGE_FILE,
    ONNX_FILE,
)


class ModelFolder:
    """The locked output folder of one training run.

    Raises OutputError, and writes nothing, if the run would replace a file that `train` did not
    write or that was edited since. Files of other names are never touched.
    """

    def __init__(self, path: Path, guard: OutputGuard) -> None:
        self.path, self._guard = path, guard
        guard.lock_folder(path)
        self.checkpoint_path = path / CHECKPOINT_FILE
        self.examples_path = path / EXAMPLES_FOLDER
        guard.check(self.checkpoint_path, _CHECKPOINT)
        guard.check(self.examples_path, _EXAMPLES)
        self._check_model_files(is_replaceable=self.checkpoint_path.exists())

    @contextmanager
    def replacing_model(self) -> Iterator[Path]:
        """Yield a temporary folder for the model's files, and move them in when all are written."""
        with staging_folder(self.path, self.path) as staging:
            yield staging
            names = self._check_model_files(is_replaceable=True)  # a run takes long
            old, new = ([f / n for n in names if (f / n).exists()] for f in (self.path, staging))
            manifest.record_files(self.path, old)
            manifest.record_files(self.path, new, root=staging)
            for name in names:
                if (staging / name).exists():
                    (staging / name).replace(self.path / name)
                else:
                    (self.path / name).unlink(missing_ok=True)
        if _holds_only_examples(self.examples_path):
            shutil.rmtree(self.examples_path, ignore_errors=True)

    def _check_model_files(self, is_replaceable: bool) -> list[str]:
        """Check each file of the model, and return their names. A user's own remapper is kept."""
        names = list(_MODEL_FILES)
        if (self.path / REMAPPER_FILE).exists() and not self._was_written_by_train(REMAPPER_FILE):
            names.remove(REMAPPER_FILE)
        for name in names:
            kind = OutputKind("what `train` wrote there", partial(self._was_written_by_train, name))
            self._guard.check(self.path / name, kind, redo=is_replaceable)
        return names

    def _was_written_by_train(self, name: str, _resolved: Path | None = None) -> bool:
        file = self.path / name
        if (self.path / manifest.MANIFEST_FILE).exists():
            return not manifest.find_foreign_files(self.path, [file])
        return _is_of_an_earlier_release(file)


def _is_of_an_earlier_release(file: Path) -> bool:
    """Recognise a model's file by its content, since the first releases wrote no manifest."""
    has_card = read_head(file.with_name(CARD_FILE)).startswith(CARD_START.encode())
    # The release with checkpoint format 1 wrote no model card.
    is_format_1 = b"tiles_per_street" in read_head(file.with_name(CHECKPOINT_FILE))
    if file.is_symlink() or not file.is_file() or not (has_card or is_format_1):
        return False
    if file.suffix == ".yaml":
        return _is_unedited_yaml(read_head(file))
    marks = {CARD_FILE: CARD_START.encode(), ONNX_FILE: b"pytorch", WEIGHTS_FILE: b"data.pkl"}
    return marks.get(file.name, b'"format_version"') in read_head(file)


def _is_unedited_yaml(text: bytes) -> bool:
    """Return whether a parameter file has exactly the layout and keys of the first releases."""
    try:
        sections = yaml.safe_load(text)
        names = list(sections["/**"]["ros__parameters"])
    except (yaml.YAMLError, LookupError, TypeError):
        return False
    as_written = yaml.safe_dump(sections, default_flow_style=None, sort_keys=False)
    return names[-1:] in (["num_proposals"], ["max_area_matrix"]) and text == as_written.encode()


def _is_checkpoint(path: Path) -> bool:
    """Return True for a checkpoint of `train`, and raise OutputError for any other file.

    Every checkpoint begins with its recipe, so a damaged one is recognised too.
    """
    if b"streets_per_round" not in read_head(path):
        raise OutputError(
            f"{path} is not a checkpoint that `train` wrote. Not even --force replaces that: train "
            "into another folder, or remove it yourself."
        )
    return True


def _holds_only_examples(folder: Path) -> bool:
    if b'"pillar_sampling"' not in _read_tail(folder / SURVEY_FILE):
        return False
    names = {entry.name for entry in folder.iterdir()} - {SURVEY_FILE}
    return all(re.fullmatch(r"\d+\.npz", name) for name in names)


def _read_tail(file: Path) -> bytes:
    return file.read_bytes()[-100:] if file.is_file() else b""


_CHECKPOINT = OutputKind("a checkpoint", _is_checkpoint, needs_force=False)
_EXAMPLES = OutputKind("the frames that `train` prepared", _holds_only_examples, needs_force=False)


def find_starting_folder(name: str) -> Path | None:
    """Return the folder that `--from` names, or None for `none`. Raises ModelError."""
    if name == "none":
        return None
    if name != "autoware":
        folder = Path(name).expanduser()
        if name == "builtin" or not folder.is_dir():
            folder = find_model(name).onnx_path.parent
        if find_weights_file(folder).exists():
            return folder
    raise ModelError(
        f"The model {name} cannot be trained: only the built-in one, and a folder that `train` "
        f"wrote, hold weights to start from. To learn from it, use --teacher {name}."
    )


def find_weights_file(folder: Path) -> Path:
    """Return the file with a folder's weights. An unfinished run has only its checkpoint."""
    return folder / (WEIGHTS_FILE if (folder / WEIGHTS_FILE).exists() else CHECKPOINT_FILE)
