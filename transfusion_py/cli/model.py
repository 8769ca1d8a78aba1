"""The commands `transfusion train` and `transfusion model`: download, info, check and optimize."""

import time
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


@options.takes_input(without=["track", "seed"])
def train(
    *,
    out: Annotated[
        Path,
        typer.Option("-o", "--output", help="The model folder. A checkpoint in it is resumed."),
    ],
    inputs: Annotated[
        list[Path] | None,
        typer.Option(
            "--data",
            metavar="INPUT",
            help="A recording to train on. Repeatable. [default: simulated streets]",
        ),
    ] = None,
    truth: Annotated[
        list[str] | None,
        typer.Option(
            metavar="BOXES", help="The boxes of each --data, in any form that evaluate takes."
        ),
    ] = None,
    teacher: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Let this model label all --data.")
    ] = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="MODEL",
            help="builtin, a folder that train wrote, or none. [default: builtin with --data]",
        ),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(min=0.01, help="The time limit of the whole run. [default: 30 with --data]"),
    ] = None,
    rounds: Annotated[
        int | None,
        typer.Option(min=1, help="Training rounds, each on new examples. [default: the recipe's]"),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(min=0, help="The random seed. [default: the recipe's]")
    ] = None,
    threads: Annotated[
        int,
        typer.Option(min=1, help="PyTorch's threads. Their number affects the weights' last bits."),
    ] = 1,
    parse_options: options.OptionParser,
    labels: options.Labels = None,
    fov: options.Fov = None,
    force: options.Force = False,
) -> None:
    """Train the small model on recordings or simulated streets."""
    began = time.monotonic()
    from transfusion_py.offline.training.options import DataOptions, TrainOptions, require_pytorch

    given = {**vars(parse_options()), "seed": seed or 0}
    train_options = TrainOptions(
        output=out,
        data=tuple(inputs or ()),
        truths=tuple(truth or ()),
        teacher=teacher,
        data_options=DataOptions(**given, labels=tuple(labels or ()), fov_deg=fov),
        start=start_from,
        rounds=rounds,
        minutes=minutes,
        seed=seed,
        threads=threads,
        force=force,
        began=began,
    )
    require_pytorch()
    from transfusion_py.offline.training.train import train as train_model

    card = train_model(train_options, terminal)
    terminal.show(card.build_tables(), card.explain_result())
    print(f"Wrote the model to {out}. Try it with: transfusion model check {out}")
