"""Plans a run in which a model teaches itself. This needs no PyTorch.

The model labels the recordings, and trains on those labels. If the minutes allow, the new model
labels them again. Each such generation is an ordinary run with a teacher, and resumes like one. The
last is written to the output folder, and the earlier ones to folders inside it.
"""

from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from transfusion_py.errors import InputError
from transfusion_py.network.models import BUILTIN_FOLDER
from transfusion_py.network.published import ONNX_FILE, hash_file
from transfusion_py.offline.recordings.run_record import read_record
from transfusion_py.offline.training.model_folder import CHECKPOINT_FILE, LABELS_FOLDER
from transfusion_py.offline.training.recipe import FINE_TUNING

GENERATIONS_FOLDER = "generations"
# A shorter generation would spend much of its time on labelling and scoring.
MIN_GENERATION_MINUTES = 10.0
# The number is limited, because each generation passes its mistakes on to the next.
_MAX_GENERATIONS = 3


class Generation(NamedTuple):
    """One round of labelling and training."""

    folder: Path
    start: Path | None  # the folder of the starting model
    teacher: str | None
    minutes: float | None


def plan_generations(
    out: Path, start: Path | None, minutes: float | None, rounds: int | None, force: bool
) -> list[Generation]:
    """Divide the minutes among the generations. Raises InputError if no model can label."""
    if start is None or not (start / ONNX_FILE).exists():
        raise InputError(
            "The input has no labels, and there is no finished starting model that could label "
            "it. Give --truth or --teacher, or start --from builtin."
        )
    if (out / CHECKPOINT_FILE).exists() and not force:
        generations = _count_generations_begun(out)
    else:
        minutes = minutes or (None if rounds else FINE_TUNING.minutes)
        generations = min(max(int((minutes or 0) / MIN_GENERATION_MINUTES), 1), _MAX_GENERATIONS)
    folders = [*(_name_folder(out, number) for number in range(1, generations)), out]
    return [
        Generation(folder, start, _name_model(start), minutes and minutes / generations)
        for folder, start in zip(folders, [start, *folders], strict=False)
    ]


def is_self_labelled(labels: Sequence[str], starts: Sequence[Path]) -> bool:
    """Tell whether any of these model-labelled files may come from one of the starting models.

    Only a run record that names another model rules that out.
    """
    own = {hash_file(start / ONNX_FILE) for start in starts if (start / ONNX_FILE).exists()}
    for name in labels if starts else ():
        model = read_record(Path(name)).get("model", {})
        is_earlier_builtin = model.get("name") == "builtin" and BUILTIN_FOLDER in starts
        if model.get("sha256") in {None, *own} or is_earlier_builtin:
            return True
    return False


def _count_generations_begun(out: Path) -> int:
    """Count the generations of a run that has begun its last one, from that one's teacher."""
    records = map(read_record, (out / LABELS_FOLDER).glob("*.jsonl"))
    teachers = {record.get("model", {}).get("sha256") for record in records}
    models = takewhile(Path.exists, (_name_folder(out, n) / ONNX_FILE for n in count(1)))
    return next((n for n, model in enumerate(models, 2) if hash_file(model) in teachers), 1)


def _name_folder(out: Path, number: int) -> Path:
    return out / GENERATIONS_FOLDER / str(number)


def _name_model(folder: Path) -> str:
    return "builtin" if folder == BUILTIN_FOLDER else str(folder.absolute())
