"""`transfusion evaluate`."""

from enum import Enum
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.offline.reports import tables


class MetricName(str, Enum):
    """Whose definition of AP."""

    autoware = "autoware"
    nuscenes = "nuscenes"


def evaluate(
    detections: Annotated[
        str, typer.Argument(help="JSON Lines, BAG, BAG:/topic, or a folder of them.")
    ],
    truth: Annotated[str, typer.Argument(help="The same, or a data set.")],
    metric: Annotated[
        MetricName, typer.Option(help="Whose definition of AP.")
    ] = MetricName.autoware,
    max_range: Annotated[
        float | None,
        typer.Option(
            min=0, callback=options.finite, help="In metres. Replaces the metric's own ranges."
        ),
    ] = None,
    min_points: Annotated[int, typer.Option(min=0, help="Leave out truth with fewer points.")] = 0,
    labels: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=CLASS|FILE", help="Score a label as another class, or as none."),
    ] = None,
    min_map: Annotated[
        float | None,
        typer.Option(min=0, callback=options.finite, help="Exit with 1 if mAP is below this."),
    ] = None,
    as_json: options.Json = False,
    report: options.Report = None,
    clouds: options.Clouds = None,
) -> None:
    """Score detections against truth."""
    options.check_suffix(report, ".html")
    from transfusion_py.offline.evaluation import scoring
    from transfusion_py.offline.evaluation.metrics import METRICS
    from transfusion_py.offline.evaluation.pairing import Limits

    limits = Limits(max_range, min_points)
    result = scoring.evaluate(detections, truth, METRICS[metric.value], limits, labels or ())
    figures = result.figures
    if report:
        from transfusion_py.offline.reports.of_evaluation import write_report

        write_report(report, result, {"Detections": detections, "Truth": truth}, clouds)
    if as_json:
        terminal.show_json(figures)
        for line in tables.frame_lines(figures):
            terminal.note(f"Warning: {line}")
    else:
        terminal.show(tables.evaluation_tables(figures), tables.evaluation_lines(figures))
    if min_map is not None and figures["mAP"] < min_map:
        terminal.note(f"mAP {figures['mAP']:.4f} is below --min-map {min_map:g}.")
        raise typer.Exit(terminal.CHECK_FAILED)
