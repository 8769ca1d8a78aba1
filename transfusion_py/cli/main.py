"""The entry point of `transfusion`: registers the commands, and prints each error as one line."""

import atexit
import gc
import logging
import signal
import sys
from typing import Annotated

import typer

from transfusion_py import __version__
from transfusion_py.cli import detect, doctor, drive, evaluate, export, model, train, view
from transfusion_py.cli.terminal import BAD_INPUT, LogHandler
from transfusion_py.errors import TransfusionError, advising_for

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    detect.detect,
    evaluate.evaluate,
    evaluate.compare,
    view.view,
    detect.label,
    export.export,
    drive.drive,
    doctor.doctor,
    drive.simulate,
    train.train,
):
    app.command()(command)
app.add_typer(model.app, name="model")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"transfusion_py {__version__}")
        raise typer.Exit


@app.callback()
def _transfusion(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Finds road users in lidar clouds with TransFusion-L.

    Exit status: 0 fine, 1 a check failed, 2 bad input or usage.
    """


def main() -> None:
    """Run the command that the arguments name. Exits with 2 if it refuses its input."""
    logger = logging.getLogger("transfusion_py")
    logger.handlers = [LogHandler()]
    logger.setLevel(logging.INFO)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial outputs are removed
    # Skip the garbage collections at exit: they walk all of numba's objects, which takes a fifth of
    # a short run. A file that is left open may then not be flushed, so always write inside `with`.
    atexit.register(gc.freeze)
    if hasattr(sys.stdout, "reconfigure"):  # a file's name may hold non-ASCII characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with advising_for("command"):
            app(prog_name="transfusion")
    except (TransfusionError, OSError, MemoryError) as error:
        cause = str(error) or "There is not enough memory. Use a smaller input."
        print(f"Error: {' '.join(cause.splitlines())}", file=sys.stderr)
        sys.exit(BAD_INPUT)
