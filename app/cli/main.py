"""The ``shamrun`` command."""

import sys
from typing import Annotated

import typer

from shamrun.app.cli.commands import (
    calibrate,
    check,
    circuits,
    doctor,
    hypotheses,
    import_logs,
    job,
    prune,
    queue,
    results,
    studies,
    workbench,
)
from shamrun.app.cli.commands.circuit_options import ListingCommand
from shamrun.app.cli.commands.instruments import standard_command
from shamrun.app.cli.console import say
from shamrun.engine.circuits import STANDARD_INSTRUMENTS
from shamrun.engine.core import UserError, describe_error

app = typer.Typer(
    cls=workbench.Commands, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    studies.demo,
    studies.init,
    check.check,
    studies.run,
    results.verdict,
    results.report,
    results.export,
    prune.prune,
    results.evalue,
    calibrate.calibrate,
    doctor.doctor,
    job.job,
):
    app.command()(command)
for circuit_command in (circuits.patch, circuits.mediate, hypotheses.scrub, hypotheses.discover):
    app.command(cls=ListingCommand)(circuit_command)
for instrument in STANDARD_INSTRUMENTS:
    app.command(instrument.name, cls=ListingCommand)(standard_command(instrument))
app.command("import")(import_logs.import_logs)
app.command(workbench.OPEN)(workbench.open_study)
app.add_typer(queue.app, name="queue")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"shamrun {version('shamrun')}")
        raise typer.Exit


@app.callback(invoke_without_command=True, subcommand_metavar="[STUDY | COMMAND [ARGS]...]")
def _root(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train with GRPO beside placebo rewards, and learn whether the reward caused the gain.

    With a study, a scores file or nothing, this opens the workbench.

    Example: shamrun demo
    """
    if context.invoked_subcommand is None:
        if workbench.has_terminal():
            workbench.work_on(None)
        else:
            print(context.get_help())


def main() -> None:
    try:
        app(prog_name="shamrun")
    except (UserError, OSError) as error:
        say(f"Error: {describe_error(error)}", "red")
        sys.exit(1)
