"""The ``shamrun`` command: registers every subcommand, and reports errors."""

import sys
from typing import Annotated

import typer

from shamrun.app.cli.commands import (
    calibrate,
    check,
    checkpoints,
    circuits,
    doctor,
    hypotheses,
    import_logs,
    job,
    prune,
    queue,
    results,
    run_comparisons,
    studies,
    sweep,
    workbench,
)
from shamrun.app.cli.commands.circuit_options import MultiValueCommand
from shamrun.app.cli.commands.instruments import standard_command
from shamrun.app.cli.console import print_message
from shamrun.engine.circuits import STANDARD_INSTRUMENTS
from shamrun.engine.core import UserError, describe_error

app = typer.Typer(
    cls=workbench.CommandsOrStudy, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    studies.demo,
    studies.init,
    check.check,
    sweep.sweep,
    studies.run,
    results.verdict,
    results.report,
    checkpoints.export,
    checkpoints.ask,
    prune.prune,
    results.evalue,
    calibrate.calibrate,
    doctor.doctor,
    job.job,
):
    app.command()(command)
for circuit_command in (
    circuits.patch,
    circuits.mediate,
    hypotheses.scrub,
    hypotheses.discover,
    run_comparisons.ablate,
    run_comparisons.swap,
    run_comparisons.attention,
):
    app.command(cls=MultiValueCommand)(circuit_command)
for instrument in STANDARD_INSTRUMENTS:
    app.command(instrument.name, cls=MultiValueCommand)(standard_command(instrument))
app.command("import")(import_logs.import_logs)
app.command(workbench.OPEN_COMMAND)(workbench.open_study)
app.add_typer(queue.app, name="queue")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"shamrun {version('shamrun')}")
        raise typer.Exit


@app.callback(invoke_without_command=True, subcommand_metavar="[STUDY | COMMAND [ARGS]...]")
def _root(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train with GRPO beside placebo rewards, and learn whether the reward caused the gain.

    Without a command, this opens the workbench, an interface in the terminal. You can give it a study or a
    scores file to open.

    Example: shamrun demo
    """
    if context.invoked_subcommand is None:
        if workbench.has_terminal():
            workbench.open_workbench(None)
        else:
            print(context.get_help())


def main() -> None:
    """Run the command line. An error that the user can fix is printed without a traceback."""
    try:
        app(prog_name="shamrun")
    except (UserError, OSError) as error:
        print_message(f"Error: {describe_error(error)}", "red")
        sys.exit(1)
