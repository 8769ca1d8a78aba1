"""The commands `transfusion evaluate` and `compare`, which score boxes against other boxes."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from transfusion_py.cli import options, terminal

if TYPE_CHECKING:
    from transfusion_py.offline.evaluation.ab_test import AbTestFigures
    from transfusion_py.offline.evaluation.evaluation import Figures

_STATUS = {"agree": 0, "differ": terminal.CHECK_FAILED, "inconclusive": terminal.BAD_INPUT}


@options.takes_input(without=options.ALL_BUT_READING)
def evaluate(
    *,
    detections: Annotated[
        str, typer.Argument(help="JSON Lines, BAG, BAG:/topic, or a folder of them.")
    ],
    truth: Annotated[
        str, typer.Argument(help="Ground truth in one of those forms, or a data set.")
    ],
    metric: Annotated[
        Literal["autoware", "nuscenes"], typer.Option(help="The definition of AP.")
    ] = "autoware",
    max_range: Annotated[
        float | None, typer.Option(min=0, help="In metres. Replaces the metric's own ranges.")
    ] = None,
    min_points: Annotated[
        int, typer.Option(min=0, help="Ignore true boxes with fewer points than this.")
    ] = 0,
    fov: options.Fov = None,
    labels: options.Labels = None,
    min_map: Annotated[
        float | None, typer.Option(min=0, help="Exit with 1 if mAP is below this.")
    ] = None,
    min_ap: Annotated[
        list[str] | None,
        typer.Option(metavar="CLASS=AP", help="Exit with 1 if a class's AP is lower. Repeatable."),
    ] = None,
    against: Annotated[
        str | None,
        typer.Option(metavar="OTHER", help="Other detections of the same input, to compare with."),
    ] = None,
    max_drop: Annotated[
        float | None,
        typer.Option(
            metavar="AP", min=0, help="Exit with 1 if a class's AP is this much below OTHER's."
        ),
    ] = None,
    max_unanswered: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            min=0,
            max=1,
            help="Exit with 1 if a larger share of the frames lacks a result. "
            "[default: 0.02 with --min-map, --min-ap or --max-drop]",
        ),
    ] = None,
    write_thresholds: Annotated[
        Path | None,
        typer.Option(metavar="F.yaml", help="Fit thresholds by class and distance, for --params."),
    ] = None,
    details: Annotated[
        bool, typer.Option("--details", help="Print all tables, as the report has them.")
    ] = False,
    as_json: options.Json = False,
    report: options.Report = None,
    clouds: options.Clouds = None,
    parse_options: options.OptionParser,
) -> None:
    """Score detections against ground truth."""
    options.check_suffix(report, ".html")
    if max_drop is not None and against is None:
        raise typer.BadParameter("--max-drop needs --against OTHER.")
    from transfusion_py.geometry.boxes import Label
    from transfusion_py.offline.evaluation import ab_test, evaluation, thresholds
    from transfusion_py.offline.evaluation.gates import Gates, parse_limits
    from transfusion_py.offline.evaluation.metrics import METRICS
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.detection_sets import list_set_files
    from transfusion_py.offline.recordings.labels import list_label_files
    from transfusion_py.offline.replay.stored_boxes import CloudInput

    limits = parse_limits("--min-ap", "CLASS=AP", min_ap or (), Label.__members__, 1)
    gates = Gates(min_map, limits, max_drop, max_unanswered)
    chosen = evaluation.EvaluationOptions(
        METRICS[metric],
        max_range,
        min_points,
        labels or (),
        fov,
        CloudInput(clouds, parse_options().reading),
    )
    if report and write_thresholds and report.resolve() == write_thresholds.resolve():
        raise typer.BadParameter("--report and --write-thresholds name the same file.")
    outputs, read = list(filter(None, [report, write_thresholds])), []
    if outputs:
        read = list_set_files([detections, truth, against, clouds])
        read += chosen.clouds.reading.files
    with OutputGuard([*read, *list_label_files(chosen.labels)]) as guard:
        for output in outputs:
            guard.check_sealed(output)
        result, test = evaluation.evaluate(detections, truth, chosen), None
        if against:
            other = evaluation.evaluate(against, truth, chosen)
            test = ab_test.compare_evaluations(result, other, against)
            warnings = result.figures["warnings"]
            warnings += [
                warning for warning in other.figures["warnings"] if warning not in warnings
            ]
        if report:
            from transfusion_py.offline.reports.html_reports import write_evaluation

            names = {"Detections": detections, "Other detections": against, "Ground truth": truth}
            write_evaluation(
                report, result, test, {role: name for role, name in names.items() if name}
            )
        changes = test.figures if test else None
        _print_figures(result.figures, changes, as_json, details)
        if write_thresholds:
            thresholds.write_thresholds(write_thresholds, result)
            terminal.note(f"Wrote {write_thresholds}. Give it to --params, or to params_file:=.")
    if failures := list(gates.find_failures(result.figures, changes)):
        terminal.note("\n".join(failures))
        raise typer.Exit(terminal.CHECK_FAILED)


def _print_figures(
    figures: "Figures", against: "AbTestFigures | None", as_json: bool, details: bool
) -> None:
    """Print the figures, and then the warnings, where they do not scroll away."""
    from transfusion_py.offline.reports.text import (
        build_against_table,
        build_tables,
        describe_lost_frames,
        write_summary,
        write_verdict,
    )

    warnings = figures["warnings"]
    if as_json:
        terminal.show_json({**figures, "against": against} if against else figures)
        warnings = describe_lost_frames(figures) + warnings
    else:
        tables, lines = build_tables(figures), write_summary(figures)
        if against:
            tables.insert(0, build_against_table(against))
            lines.append(" ".join(write_verdict(against)))
        terminal.show(tables if details else tables[:1], lines)
    for warning in warnings:
        terminal.note(f"Warning: {warning}")


@options.takes_input(without=options.ALL_BUT_READING)
def compare(
    *,
    a: Annotated[str, typer.Argument(help="JSON Lines, BAG, BAG:/topic, or a folder of them.")],
    b: Annotated[str, typer.Argument(help="The other detector's boxes, in one of those forms.")],
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="A2", help="A second run of A. B may then differ from A as much as A2 does."
        ),
    ] = None,
    tolerance: Annotated[
        list[str] | None,
        typer.Option(metavar="CHECK=VALUE", help="Change a tolerance, as in position_m_p95=0.5."),
    ] = None,
    score_threshold: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="The detectors' threshold. [default: from the run records, else 0.1]"
        ),
    ] = None,
    as_json: options.Json = False,
    report: options.Report = None,
    clouds: options.Clouds = None,
    parse_options: options.OptionParser,
) -> None:
    """Tell whether two detectors agree on the same frames. Needs no labels."""
    options.check_suffix(report, ".html")
    from transfusion_py.offline.evaluation import tolerances
    from transfusion_py.offline.evaluation.comparison import compare
    from transfusion_py.offline.evaluation.gates import parse_limits
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.detection_sets import list_set_files
    from transfusion_py.offline.replay.stored_boxes import CloudInput
    from transfusion_py.offline.reports.text import build_comparison_tables, summarize_comparison

    given = CloudInput(clouds, parse_options().reading)
    read = list_set_files([a, b, baseline, clouds] if report else [])
    with OutputGuard([*read, *given.reading.files]) as guard:
        if report:
            guard.check_sealed(report)
        limits = parse_limits("--tolerance", "name=value", tolerance or (), tolerances.DEFAULTS)
        result = compare(a, b, baseline, limits, score_threshold)
        if report:
            from transfusion_py.offline.reports.html_reports import write_comparison

            names = {"A": a, "B": b, "Baseline": baseline}
            write_comparison(
                report, result, {role: name for role, name in names.items() if name}, given
            )
    figures = result.figures
    if as_json:
        terminal.show_json(figures)
        if figures["verdict"] == "inconclusive":
            terminal.note(f"Inconclusive: {figures['reason']}")
    else:
        terminal.show(build_comparison_tables(figures), summarize_comparison(figures))
    raise typer.Exit(_STATUS[figures["verdict"]])
