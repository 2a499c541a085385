"""``shamrun job``, which runs a single job without the queue."""

from pathlib import Path
from typing import Annotated

import typer

from shamrun import engine
from shamrun.app.cli.console import print_message
from shamrun.engine.core import UserError, decode_utf8

EXIT_RUN_AGAIN = 75
"""The usual exit status for a temporary failure, ``EX_TEMPFAIL``."""


def job(
    spec_file: Annotated[
        Path, typer.Argument(metavar="SPEC_FILE", help="A JSON file that `shamrun queue spec` has printed.")
    ],
) -> None:
    """Run one job in this process, without the queue.

    This is useful under a debugger, for example. SIGTERM makes the job save its work and stop. The exit
    status is 0 if the job is done, 1 if it failed, and 75 if it must be run again to finish.

    Example: shamrun job train-main.json
    """
    text = decode_utf8(spec_file.read_bytes(), spec_file)
    try:
        spec = engine.jobs.JobSpec.from_json(text)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise UserError(
            f"{spec_file} is not a job's spec. Make one with `shamrun queue spec JOB > FILE`."
        ) from None
    result = engine.jobs.run_job_in_foreground(spec)
    if result.status == "failed":
        raise UserError(f"{spec.title} failed: {result.cause}")
    if result.status == "preempted":
        print_message(f"{spec.title} has saved its work and stopped. Run it again to continue.")
        raise typer.Exit(EXIT_RUN_AGAIN)
    print_message(f"{spec.title} is done.")
