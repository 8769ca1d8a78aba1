"""Tells what a run has made: in the terminal, and in the folder's model card. Needs no PyTorch."""

from dataclasses import asdict, dataclass
from pathlib import Path

from transfusion_py import __version__
from transfusion_py.offline.evaluation import ab_test
from transfusion_py.offline.evaluation.ab_test import Changes
from transfusion_py.offline.recordings.atomic import replacing
from transfusion_py.offline.reports.evaluation_text import build_changes_table
from transfusion_py.offline.reports.tables import Table
from transfusion_py.offline.training.model_folder import CARD_FILE
from transfusion_py.offline.training.recipe import Recipe
from transfusion_py.offline.training.recorded.data import Data

_VERDICTS = {
    ab_test.BETTER: "The new model is better than the one it started from.",
    ab_test.TRADE: "The new model is a trade: some figures are better, and others worse.",
    ab_test.SAME: "The new model is no better than the one it started from.",
    ab_test.WORSE: "The new model is no better: it is worse than the one it started from. Keep that.",
    ab_test.TOO_FEW: "The new model is no better, as far as these few held-out objects can tell.",
}


@dataclass(frozen=True)
class Card:
    """One finished run."""

    start: str
    recipe: Recipe
    rounds_done: int
    seconds_used: float
    data: Data | None
    changes: Changes | None

    def tables(self) -> list[Table]:
        """Before and after, on the held-out frames."""
        if self.changes is None:
            return []
        title = f"On {self.changes['frames']} held-out frames, within 50 m"
        return [build_changes_table(title, self.changes, ("Before", "After"))]

    def lines(self) -> list[str]:
        """What the table means."""
        if self.changes is None or self.data is None:
            return []
        said = ["The model was chosen and tuned on these frames too, which flatters it a little."]
        if self.data.survey.is_model_labelled:
            said.append(
                "The boxes are model-labelled: these figures are agreement with the teacher, "
                "not accuracy."
            )
        return [*said, _VERDICTS[self.changes["verdict"]]]

    def write(self, folder: Path) -> None:
        """Write it as Markdown."""
        recipe = {**asdict(self.recipe), "rounds": self.rounds_done}
        parts = [
            "# Model card",
            f"Trained by transfusion_py {__version__}. Not for driving.",
            f"Starting model: {self.start}.",
            "## Data",
            *self._data(),
            "## Recipe",
            f"It took {self.seconds_used / 60:.1f} minutes.",
            "\n".join(f"- {name}: {value}" for name, value in recipe.items()),
        ]
        if self.changes:
            parts += ["## Result", *map(_markdown, self.tables()), *self.lines()]
        with replacing(folder / CARD_FILE) as partial:
            partial.write_text("\n\n".join(parts) + "\n", "utf-8", "backslashreplace")

    def _data(self) -> list[str]:
        if self.data is None:
            return ["Simulated streets alone."]
        lines = self.data.survey.lines(self.data.split)
        items = [f"  - {line.strip()}" if line.startswith(" ") else f"- {line}" for line in lines]
        return [_markdown(self.data.survey.table()), "\n".join(items)]


def _markdown(table: Table) -> str:
    rows = [table.columns, ["---"] * len(table.columns), *table.rows]
    return f"{table.title}:\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)
