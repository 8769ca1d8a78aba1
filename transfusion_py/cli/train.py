"""`transfusion train`."""

from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal
from transfusion_py.errors import OutputError, SetupError

CHECKPOINT_FILE = "checkpoint.pt"


def train(
    out: Annotated[
        Path,
        typer.Option("-o", "--output", help="The model folder. A checkpoint in it is resumed."),
    ],
    rounds: Annotated[
        int | None, typer.Option(min=1, help="Of 16 new streets each. [default: the recipe's]")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="[default: the recipe's]")] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="For PyTorch. More change the last bits. [default: 1]")
    ] = None,
    force: options.Force = False,
) -> None:
    """Train the small network on simulated lidar, and export a model folder."""
    from transfusion_py.network.published import ONNX_FILE
    from transfusion_py.offline.training.recipe import MODEL_PARAMETERS, Recipe

    try:
        from transfusion_py.offline.training.export import export
        from transfusion_py.offline.training.network import WholeFrame
        from transfusion_py.offline.training.trainer import Trainer
    except ImportError as error:
        raise SetupError(
            f"Training needs {error.name}. Install it with: pip install 'transfusion_py[train]'"
        ) from None
    if (out / ONNX_FILE).exists() and not (force or (out / CHECKPOINT_FILE).exists()):
        raise OutputError(
            f"{out} holds a model. Choose another folder, or replace it with --force."
        )
    chosen = {"rounds": rounds, "seed": seed, "threads": threads}
    recipe = Recipe(**{name: value for name, value in chosen.items() if value is not None})
    trainer = Trainer(recipe, out / CHECKPOINT_FILE)
    terminal.note(
        f"Training on {trainer.device}, after round {trainer.rounds_done} of {recipe.rounds}."
    )
    with terminal.progress_bar("Training") as progress:
        for done, loss, held_out in trainer.run():
            progress(done, recipe.rounds)
            if held_out is not None:
                terminal.note(f"Round {done}: loss {loss:.3f}, on held-out streets {held_out:.3f}")
    export(WholeFrame(trainer.best_network()), MODEL_PARAMETERS, out)
    print(f"Wrote the model to {out}. Try it with: transfusion model check {out}")
