"""The report of `transfusion compare`."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from transfusion_py.geometry.boxes import Boxes, label_name
from transfusion_py.offline.comparison.comparison import Comparison
from transfusion_py.offline.comparison.differences import Differences
from transfusion_py.offline.reports import charts, tables
from transfusion_py.offline.reports.page import write_page
from transfusion_py.offline.reports.viewer import Style, Viewer, build_viewer

_STYLES = {
    "A": Style("#3caaff", 3),
    "B": Style("#f2f2f2", 1),
    "only A": Style("#ff5252"),
    "only B": Style("#ffc233"),
}


def write_report(
    path: Path, result: Comparison, names: Mapping[str, str], clouds: str | None
) -> None:
    """Write the page."""
    figures, differences = result.figures, result.differences
    drawn = [
        charts.histogram(f"Difference: {words}", differences.gaps[key])
        for key, words in tables.QUANTITIES.items()
    ]
    drawn.append(charts.confusion("Labels", ("A", "B"), _labels(differences)))
    drawn += [
        charts.time_by_stage(f"Time of {s.upper()}", times)
        for s, times in figures["latency"].items()
        if times
    ]
    lines, viewer = tables.comparison_lines(figures), _viewer(differences, clouds)
    write_page(path, "Comparison", names, lines, viewer, tables.comparison_tables(figures), drawn)


def _labels(differences: Differences) -> Counter[tuple[str, str]]:
    def names(boxes: Boxes) -> list[str]:
        return list(map(label_name, boxes.labels.tolist()))

    counts = Counter(zip(names(differences.paired[0]), names(differences.paired[1]), strict=True))
    counts.update((name, "none") for name in names(differences.a.boxes[differences.alone("a")[0]]))
    counts.update(("none", name) for name in names(differences.b.boxes[differences.alone("b")[0]]))
    return counts


def _viewer(differences: Differences, clouds: str | None) -> Viewer:
    a, b, pairs, gaps = differences.a, differences.b, differences.frames.pairs, differences.gaps
    parts = (
        a.part(differences.in_a),
        b.part(differences.in_b),
        a.part(differences.alone("a")[0]),
        b.part(differences.alone("b")[0]),
    )

    def layers_of(frame: int) -> dict[str, Boxes]:
        return {
            name: part.boxes[part.frames == frame]
            for name, part in zip(_STYLES, parts, strict=True)
        }

    # An object alone or relabelled weighs as much as a metre or a quarter turn.
    weights = np.minimum(gaps["position_m"] + gaps["size_m"] + gaps["heading_deg"] / 90, 1)
    badness = np.bincount(parts[0].frames, np.maximum(weights, differences.relabelled), len(pairs))
    badness = badness + np.bincount(
        np.concatenate([part.frames for part in parts[2:]]), minlength=len(pairs)
    )
    viewer = build_viewer(pairs, badness.tolist(), layers_of, _STYLES, clouds)
    viewer.notes.append("Unmatched objects that barely passed the score threshold are not drawn.")
    return viewer
