"""The limits that make `evaluate` fail."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from transfusion_py.errors import ConfigError
from transfusion_py.geometry.boxes import Label
from transfusion_py.offline.evaluation.ab_test import Against
from transfusion_py.offline.evaluation.evaluation import Figures, Unanswered

MOST_UNANSWERED = 0.02


@dataclass(frozen=True)
class Gates:
    """None is no limit."""

    min_map: float | None = None
    min_ap: Mapping[str, float] = field(default_factory=dict)
    max_drop: float | None = None
    max_unanswered: float | None = None

    def failures(self, figures: Figures, against: Against | None) -> Iterator[str]:
        """A sentence for each limit that is broken."""
        if self == Gates():
            return
        yield from self._unanswered(figures["unanswered"], "")
        if self.min_map is not None and (mean := figures["mAP"] or 0.0) < self.min_map:
            yield f"mAP {mean:.4f} is below --min-map {self.min_map:g}."
        for name, least in self.min_ap.items():
            ap = figures["classes"].get(name, {}).get("AP")
            if ap is None:
                yield f"{name} has no ground truth, so --min-ap {name}={least:g} is not met."
            elif ap < least:
                yield f"The AP of {name}, {ap:.4f}, is below --min-ap {name}={least:g}."
        if against:
            yield from self._unanswered(against["unanswered"], f" in {against['other']}")
            yield from self._drops(against)

    def _unanswered(self, unanswered: Unanswered, where: str) -> Iterator[str]:
        """A whole recording may be missing only if the user has set the limit."""
        limit = MOST_UNANSWERED if self.max_unanswered is None else self.max_unanswered
        is_beyond = unanswered["share"] > limit
        if is_beyond:
            yield (
                f"{unanswered['frames']} of {unanswered['of']} frames are unanswered{where}, which "
                f"is more than --max-unanswered {limit:g}."
            )
        if unanswered["recordings"] and (is_beyond or self.max_unanswered is None):
            yield f"Recordings are missing on one side{where}: {', '.join(unanswered['recordings'])}."

    def _drops(self, against: Against) -> Iterator[str]:
        for name, row in against["classes"].items():
            drop = -(row["AP"]["change"] or 0.0)
            if self.max_drop is not None and drop > self.max_drop:
                yield f"The AP of {name} falls by {drop:.4f}, more than --max-drop {self.max_drop:g}."


def parse_min_ap(texts: Iterable[str]) -> dict[str, float]:
    """From `CLASS=AP`."""
    least = {}
    for text in filter(None, ",".join(texts).split(",")):
        name, _, value = (part.strip() for part in text.upper().partition("="))
        try:
            least[name] = float(value)
        except ValueError:
            least[name] = math.nan
        if name not in Label.__members__ or not 0 <= least[name] <= 1:
            raise ConfigError(
                f"--min-ap {text} is wrong. Write CLASS=AP, with an AP from 0 to 1 and one of "
                f"these classes: {', '.join(Label.__members__)}."
            )
    return least
