"""`transfusion model`."""

from pathlib import Path
from typing import Annotated

import typer

from transfusion_py.cli import options, terminal

app = typer.Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Fetch, describe or check a model."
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
    """Fetch Autoware's published model from Hugging Face, and check its hashes."""
    from transfusion_py.network import published

    folder = out or published.folder_on_disk() or published.usual_folders()[0]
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
    from transfusion_py.detector import resolve
    from transfusion_py.offline.checks.model import describe

    facts = describe(*resolve(name or model, options.parameters(params, assignments)))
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
    """Try a model on simulated streets, on every provider that loads, and name known traps."""
    from transfusion_py.detector import resolve
    from transfusion_py.offline.checks.model import check_model

    if not terminal.show_checks(
        check_model(*resolve(name or model, options.parameters(params, assignments)))
    ):
        raise typer.Exit(terminal.CHECK_FAILED)
