"""The limits that make `evaluate` exit with status 1, for use in continuous integration."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from transfusion_py.errors import ConfigError
from transfusion_py.offline.evaluation.ab_test import AbTestFigures
from transfusion_py.offline.evaluation.evaluation import Figures, UnansweredFrames
from transfusion_py.offline.recordings.stamps import parse_number

DEFAULT_MAX_UNANSWERED = 0.02
MAX_UNKNOWN_LABEL_SHARE = 0.1


@dataclass(frozen=True)
class Gates:
    """The pass/fail limits that the user has set. None means no limit.

    Attributes:
        min_map: The minimum mAP.
        min_ap: The minimum AP, by class name.
        max_drop: The maximum loss of AP in any class, compared with `--against`.
        max_unanswered: The maximum fraction of frames for which the detector gave no result. If
            only other limits are set, DEFAULT_MAX_UNANSWERED applies.
    """

    min_map: float | None = None
    min_ap: Mapping[str, float] = field(default_factory=dict)
    max_drop: float | None = None
    max_unanswered: float | None = None

    def find_failures(self, figures: Figures, against: AbTestFigures | None) -> Iterator[str]:
        """Yield a sentence for each limit that is broken.

        With any limit set, missing frames and unknown class names fail too, since a score on the
        rest proves little.
        """
        if self == Gates():
            return
        yield from self._check_unanswered(figures["unanswered"], "")
        if (share := figures["unknown_label_share"]) > MAX_UNKNOWN_LABEL_SHARE:
            yield (
                f"{100 * share:.0f} % of the objects have unknown class names, which is more than the "
                f"{100 * MAX_UNKNOWN_LABEL_SHARE:g} % that a gate allows. Name their classes with --labels."
            )
        if self.min_map is not None and (mean := figures["mAP"] or 0.0) < self.min_map:
            yield f"mAP {mean:.4f} is below --min-map {self.min_map:g}."
        for name, limit in self.min_ap.items():
            ap = figures["classes"].get(name, {}).get("AP")
            if ap is None:
                yield f"{name} has no ground truth, so --min-ap {name}={limit:g} is not met."
            elif ap < limit:
                yield f"The AP of {name}, {ap:.4f}, is below --min-ap {name}={limit:g}."
        if against:
            yield from self._check_unanswered(against["unanswered"], f" in {against['other']}")
            yield from self._check_drops(against)

    def _check_unanswered(self, unanswered: UnansweredFrames, where: str) -> Iterator[str]:
        """Check the fraction of frames without a result.

        A missing recording fails too, unless the user has set `--max-unanswered` and it is met.
        """
        limit = DEFAULT_MAX_UNANSWERED if self.max_unanswered is None else self.max_unanswered
        is_beyond = unanswered["share"] > limit
        if is_beyond:
            yield (
                f"{unanswered['frames']} of {unanswered['of']} frames are unanswered{where}, which "
                f"is more than --max-unanswered {limit:g}."
            )
        if unanswered["recordings"] and (is_beyond or self.max_unanswered is None):
            yield f"Recordings are missing on one side{where}: {', '.join(unanswered['recordings'])}."

    def _check_drops(self, against: AbTestFigures) -> Iterator[str]:
        for name, row in against["classes"].items():
            drop = -(row["AP"]["change"] or 0.0)
            if self.max_drop is not None and drop > self.max_drop:
                yield f"The AP of {name} falls by {drop:.4f}, more than --max-drop {self.max_drop:g}."


def parse_limits(
    option: str, form: str, texts: Iterable[str], names: Collection[str], most: float = math.inf
) -> dict[str, float]:
    """Read the values of an option such as `--min-ap CAR=0.5`. Raises ConfigError for a wrong one."""
    limits, by_lower_case = {}, {name.lower(): name for name in names}
    for text in filter(None, ",".join(texts).split(",")):
        given, _, value = text.lower().replace(":=", "=").partition("=")
        name, limit = by_lower_case.get(given.strip()), parse_number(value.strip())
        if name is None or limit is None or not 0 <= limit <= most:
            span = f"from 0 to {most:g}" if math.isfinite(most) else "of 0 or more"
            raise ConfigError(
                f"{option} {text} is wrong. Write {form}, with a value {span} and one of these "
                f"names: {', '.join(names)}."
            )
        limits[name] = float(limit)
    return limits
