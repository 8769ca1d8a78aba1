"""Describes a finished training run, for the terminal and for the folder's MODEL_CARD.md."""

from dataclasses import asdict, dataclass
from pathlib import Path

from transfusion_py import __version__
from transfusion_py.offline.evaluation import ab_test
from transfusion_py.offline.evaluation.ab_test import ChangeFigures
from transfusion_py.offline.reports.tables import Table, escape_markdown, format_markdown_table
from transfusion_py.offline.reports.text import build_changes_table, describe_exceptions
from transfusion_py.offline.training.checkpoint import Checkpoint
from transfusion_py.offline.training.model_folder import CARD_FILE
from transfusion_py.offline.training.recorded.data import TrainingData

_VERDICTS = {
    ab_test.BETTER: "The new model is better than the one it started from.",
    ab_test.TRADE: "The new model is a trade: some figures are better, and others worse.",
    ab_test.SAME: "The new model is no better than the one it started from.",
    ab_test.WORSE: "The new model is no better: it is worse than the one it started from. Keep that.",
    ab_test.TOO_FEW: "The new model is no better, as far as these few held-out objects can tell.",
}
_NO_VERDICT = (
    "There is no verdict: the labels come from the starting model, or may do, and agreeing with "
    "them proves nothing."
)
_HOW_TO_GET_A_VERDICT = (
    "For a real verdict, correct a few frames that it has not learnt from: run `transfusion label` on "
    "them, and `transfusion export --pick 30`. Correct that folder in its tool, detect in it with "
    "both models, and run `transfusion evaluate NEW.jsonl FOLDER --against OLD.jsonl`."
)


@dataclass(frozen=True)
class ModelCard:
    """What a run started from, what it learnt from, and how the result scores."""

    start_name: str
    state: Checkpoint
    data: TrainingData | None
    # The figures of the starting model and the new one, on the test frames. There are none if the
    # starting model made those frames' labels.
    changes: ChangeFigures | None

    def build_tables(self) -> list[Table]:
        """Return the table of scores before and after. A run without data has none."""
        if self.changes is None:
            return []
        title = f"On {self.changes['frames']} held-out frames, within 50 m"
        return [build_changes_table(title, self.changes, ("Before", "After"))]

    def explain_result(self) -> list[str]:
        """Return the sentences that say what the table means, with the verdict last."""
        if self.data is None:
            return []
        if self.changes is None:
            return [_NO_VERDICT, _HOW_TO_GET_A_VERDICT]
        split = self.data.split
        lines = [
            "These frames took no part in training, or in choosing and tuning the model."
            if split.has_own_validation
            else "The model was chosen and tuned on these frames too, which flatters it a little."
        ]
        if self.state.start_round:
            lines.append(
                "The built-in model that this run began with has since been replaced. So the run's "
                f"own weights after round {self.state.start_round} stand for the starting model."
            )
        if any(frame.is_model_labelled for frame in split.test):
            lines.append(
                "The boxes are model-labelled: these figures are agreement with the teacher, "
                f"not accuracy. {_HOW_TO_GET_A_VERDICT}"
            )
        verdict = _VERDICTS[self.changes["verdict"]]
        return [*lines, f"{verdict} {describe_exceptions(self.changes)}".strip()]

    def write(self, folder: Path) -> None:
        """Write the card as Markdown into a folder."""
        recipe = {**asdict(self.state.recipe), "rounds": self.state.rounds_done}
        parts = [
            f"# Model card\n\nTrained by transfusion_py {__version__}. Not for driving.",
            f"Starting model: {escape_markdown(self.start_name)}.",
            "## Data",
            *self._describe_data(),
            "## Recipe",
            f"It took {self.state.seconds_used / 60:.1f} minutes.",
            "\n".join(f"- {name}: {value}" for name, value in recipe.items()),
        ]
        if self.data:
            tables = map(format_markdown_table, self.build_tables())
            parts += ["## Result", *tables, *self.explain_result()]
        (folder / CARD_FILE).write_text("\n\n".join(parts) + "\n", "utf-8", "backslashreplace")

    def _describe_data(self) -> list[str]:
        if self.data is None:
            return ["Simulated streets alone."]
        items = [
            f"{'  ' if line.startswith(' ') else ''}- {escape_markdown(line)}"
            for line in self.data.describe()
        ]
        return [format_markdown_table(self.data.build_table()), "\n".join(items)]
