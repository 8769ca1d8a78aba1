"""The command `transfusion model`: download, info, check and optimize."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from transfusion_py.cli import options, terminal

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Fetch, describe, check or optimize a model."
)

Name = Annotated[
    str | None,
    typer.Argument(metavar="[MODEL]", help="autoware, builtin, a model folder or an .onnx file."),
]


@app.command()
def download(
    out: Annotated[
        Path | None,
        typer.Option(
            "-o", "--output", help="[default: ~/autoware_data/ml_models/lidar_transfusion]"
        ),
    ] = None,
) -> None:
    """Fetch Autoware's published model, and check its hashes."""
    from transfusion_py.network import published
    from transfusion_py.offline.outputs import OutputGuard

    folder = out or published.find_folder_on_disk() or published.list_usual_folders()[0]
    with OutputGuard([]) as guard:
        guard.lock_folder(folder)
        published.download(folder)
    print(f"Autoware's model {published.TAG} is in {folder}.")


@app.command()
def info(
    name: Name = None,
    model: options.Model = None,
    params: options.ParamFiles = None,
    assignments: options.Assignments = None,
    as_json: options.Json = False,
) -> None:
    """Load a model and describe it."""
    from transfusion_py.network.models import resolve_model
    from transfusion_py.offline.checks.model_checks import describe_model

    facts = describe_model(
        *resolve_model(name or model, options.collect_parameters(params, assignments))
    )
    if as_json:
        terminal.show_json(facts)
    else:
        terminal.show([], (f"{key:<18} {value}" for key, value in facts.items()))


@app.command()
def check(
    name: Name = None,
    model: options.Model = None,
    params: options.ParamFiles = None,
    assignments: options.Assignments = None,
) -> None:
    """Try a model on simulated streets, with each provider."""
    from transfusion_py.network.models import resolve_model
    from transfusion_py.offline.checks.model_checks import check_model

    if not terminal.show_checks(
        check_model(*resolve_model(name or model, options.collect_parameters(params, assignments)))
    ):
        raise typer.Exit(terminal.CHECK_FAILED)


@app.command()
@options.takes_input(without=["track"])
def optimize(
    *,
    name: Annotated[str, typer.Argument(metavar="MODEL", help="The model to start from.")],
    out: Annotated[Path, typer.Option("-o", "--output", help="The new model folder.")],
    calibrate: Annotated[
        Path, typer.Option(metavar="INPUT", help="A recording of your own lidar, to calibrate on.")
    ],
    precision: Annotated[
        Literal["int8"], typer.Option(help="The precision of the convolutions.")
    ] = "int8",
    no_verify: Annotated[
        bool, typer.Option("--no-verify", help="Do not compare the result with its source.")
    ] = False,
    parse_options: options.OptionParser,
    force: options.Force = False,
) -> None:
    """Quantize a model for the CPU. Exit with 1, and write nothing, if its boxes change."""
    from transfusion_py.network.models import resolve_model
    from transfusion_py.offline.outputs import OutputGuard
    from transfusion_py.offline.quantizing import optimize

    given = parse_options()
    source, config = resolve_model(name, given.parameters)
    with OutputGuard([calibrate, *given.files, *source.files], force) as guard:
        target = guard.check_folder(out, optimize.NOTE_FILE)
        frames = optimize.load_calibration_tensors(
            [calibrate], given, source, config, checks=not no_verify
        )
        terminal.note(f"Calibrating {precision} on {len(frames.calibration)} frames.")
        try:
            optimize.write_int8(
                source,
                config,
                frames,
                target,
                lambda found: terminal.show([found.build_table()], found.summarize()),
            )
        except optimize.DisagreementError as error:
            terminal.note(str(error))
            raise typer.Exit(terminal.CHECK_FAILED) from error
    print(f"Wrote the model to {out}{', unchecked' if no_verify else ''}.")
