"""The `gfdeploy` command. It parses and prints; each command imports what it needs when it runs."""

import gc
import io
import logging
import sys
from typing import Annotated

import typer

from graformer_deploy import __version__
from graformer_deploy.cli import bundles, doctor, lifting, reports, strip, training
from graformer_deploy.errors import GraformerError

app = typer.Typer(
    help="Train GraFormer and deploy it: 2D joints in, 3D poses out.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    bundles.compile,
    reports.check,
    reports.bench,
    lifting.lift,
    training.train,
    training.eval,
    training.plot,
    bundles.inspect,
    strip.strip,
    doctor.doctor,
    bundles.export_repository,
):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gfdeploy {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Run the command, and exit with its status. By default the arguments are this process's."""
    gc.set_threshold(100_000)  # at the default of 700, torch's many objects are scanned over and over
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name need not fit the terminal's encoding
    try:
        app(arguments, prog_name="gfdeploy")
    except GraformerError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:
        print(f"error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}", file=sys.stderr)
        sys.exit(2)
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        print(f"error: this needs {package}, which gfdeploy has and gfdeploy-runtime leaves out", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("error: out of memory; use a smaller file or batch", file=sys.stderr)
        sys.exit(2)
