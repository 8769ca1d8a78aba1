"""The command `transfusion train`. Its work is `train` in offline/training/train.py."""

import time
from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal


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

    # The input's options are those of `detect`, but here `--seed` serves training and `--perturb`.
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
