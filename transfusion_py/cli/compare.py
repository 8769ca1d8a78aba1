"""The command `transfusion compare`."""

from typing import Annotated

import typer

from transfusion_py.cli import options, terminal

_STATUS = {"agree": 0, "differ": terminal.CHECK_FAILED, "inconclusive": terminal.BAD_INPUT}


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
            min=0,
            max=1,
            callback=options.require_finite,
            help="The detectors' threshold. [default: from the run records, else 0.1]",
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
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.recordings.detection_sets import list_set_files
    from transfusion_py.offline.replay.stored_boxes import CloudInput
    from transfusion_py.offline.reports.text import build_comparison_tables, summarize_comparison

    given = CloudInput(clouds, parse_options().reading)
    read = list_set_files([a, b, baseline, clouds] if report else [])
    with OutputGuard([*read, *given.reading.files]) as guard:
        if report:
            guard.check_sealed(report)
        result = compare(
            a, b, baseline, tolerances.parse_tolerances(tolerance or ()), score_threshold
        )
        if report:
            from transfusion_py.offline.reports.comparison_report import write_report

            names = {"A": a, "B": b, "Baseline": baseline}
            write_report(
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
