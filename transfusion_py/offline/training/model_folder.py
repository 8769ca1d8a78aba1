"""The files of a model folder that `train` writes, besides the two of every model."""

from pathlib import Path

from transfusion_py.errors import ModelError
from transfusion_py.network.models import find_model
from transfusion_py.network.published import ML_PACKAGE_FILE, ONNX_FILE, REMAPPER_FILE
from transfusion_py.offline.recordings.guard import OutputGuard, OutputKind

WEIGHTS_FILE = "weights.pt"  # what a later `train --from` starts with
CHECKPOINT_FILE = "checkpoint.pt"  # what this run resumes from
CARD_FILE = "MODEL_CARD.md"
LABELS_FOLDER = "model-labelled"
EXAMPLES_FOLDER = ".examples"  # until the run has ended

_OWN = {
    *(ONNX_FILE, ML_PACKAGE_FILE, REMAPPER_FILE),
    *(WEIGHTS_FILE, CHECKPOINT_FILE, CARD_FILE, LABELS_FOLDER, EXAMPLES_FOLDER),
}


def _holds_only_a_model(path: Path) -> bool:
    if not path.is_dir():
        return False
    return all(entry.name in _OWN or entry.name.startswith(".partial-") for entry in path.iterdir())


MODEL_FOLDER = OutputKind("a model", _holds_only_a_model)
_ANY_PART = OutputKind("a part of a model", Path.exists, needs_force=False)


def check_folder(folder: Path, guard: OutputGuard) -> None:
    """Refuse a folder in which training would change an input, or replace a model unasked."""
    for name in sorted(_OWN):
        guard.check(folder / name, _ANY_PART)
    holds_a_model = any((folder / name).exists() for name in (ONNX_FILE, WEIGHTS_FILE, CARD_FILE))
    if folder.is_file() or (holds_a_model and not (folder / CHECKPOINT_FILE).exists()):
        guard.check(folder, MODEL_FOLDER)


def starting_folder(name: str) -> Path | None:
    """The folder that `--from` names. None is to start from nothing."""
    if name == "none":
        return None
    if name != "autoware":
        folder = Path(name).expanduser()
        if name == "builtin" or not folder.is_dir():
            folder = find_model(name).onnx_path.parent
        if weights_file_in(folder).exists():
            return folder
    raise ModelError(
        f"The model {name} cannot be trained: only the built-in one, and a folder that `train` "
        f"wrote, hold weights to start from. To learn from it, use --teacher {name}."
    )


def weights_file_in(folder: Path) -> Path:
    """An earlier release, and a run that has not ended, leave only a checkpoint."""
    return folder / (WEIGHTS_FILE if (folder / WEIGHTS_FILE).exists() else CHECKPOINT_FILE)
