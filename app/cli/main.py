"""The ``shamrun`` command."""

import sys
from typing import Annotated

import typer

from shamrun.app.cli import doctor, queue, results, studies
from shamrun.app.cli.console import say
from shamrun.engine.errors import UserError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    studies.demo,
    studies.init,
    studies.check,
    studies.run,
    results.verdict,
    results.export,
    results.evalue,
    doctor.doctor,
):
    app.command()(command)
app.add_typer(queue.app, name="queue")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shamrun {version('shamrun')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train with GRPO beside placebo rewards, and learn whether the reward caused the gain.

    Example: shamrun demo
    """


def main() -> None:
    try:
        app(prog_name="shamrun")
    except UserError as error:
        say(f"Error: {error}", "red")
        sys.exit(1)
    except OSError as error:
        say(f"Error: {error.strerror or error}{f': {error.filename}' if error.filename else ''}", "red")
        sys.exit(1)
