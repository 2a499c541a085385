"""``shamrun check``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shamrun import engine
from shamrun.app.cli import json_models
from shamrun.app.cli.commands.studies import StudyPath
from shamrun.app.cli.console import JsonFlag, console, say, show, show_json
from shamrun.app.text import plain
from shamrun.engine.core import UserError

if TYPE_CHECKING:
    from shamrun.engine.study import RunReview, Study
    from shamrun.engine.views import PreflightSummary


def check(
    path: StudyPath,
    quick: Annotated[
        bool, typer.Option("--quick", help="Leave out the preflight, which loads the model.")
    ] = False,
    gain: Annotated[
        float | None, typer.Option(metavar="G", help="The gain that you hope for; 0.1 is 10 points.")
    ] = None,
    pilot: Annotated[
        Path | None, typer.Option(metavar="STUDY_OR_SCORES_FILE", help="Measure noise on this.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Validate the protocol, give its power, and try its prompts, graders and a step of training.

    It writes nothing in the study, and runs the study's own functions.

    Example: shamrun check my-study --gain 0.1
    """

    found = engine.study.review_run(study := engine.study.Study.open(path))
    pinned = found.proposal.pinned
    power = engine.workflows.forecast(study.path, pinned.protocol, gain, pilot, found.proposal)
    for warning in found.warnings:
        say(warning, "yellow")
    if not json:
        _show_plan(found)
    if ready := _preflight(study, found) if found.jobs and not quick else None:
        power = engine.workflows.forecast(
            study.path, pinned.protocol, gain, pilot, found.proposal
        )  # with the measured baselines
    for warning in power.warnings if power else []:
        say(warning, "yellow")
    if json:
        show_json(json_models.check_json(found, power, ready))
    for title, sentences in ready.sections.items() if ready and not json else ():
        show(title, "bold")
        for text, is_warning in sentences:
            show(f"  {text}", "yellow" * is_warning)
    if power and not json:
        show("\n  ".join(["Power", *power.findings]))
        show("\n  ".join(["That rests on these:", *power.assumptions]), "dim")
    if ready and ready.problems:
        raise UserError("\n  ".join(["The study would not run.", *ready.problems]))


def _show_plan(found: "RunReview") -> None:
    show("The protocol is valid.", "green")
    for line in [*found.summary, *(f"Amends    {change}" for change in found.changes)]:
        show(f"  {line}")


def _preflight(study: "Study", found: "RunReview") -> "PreflightSummary":

    say("Trying it on the model. Ctrl+C cancels this, and --quick leaves it out.", "dim")
    try:
        with console(stderr=True).status("") as status:
            return engine.workflows.preflight_study(
                study,
                found,
                lambda job: status.update(plain(job.note or f"stage {job.done + 1} of {job.total}")),
            )
    except KeyboardInterrupt:
        say("Cancelled.")
        raise typer.Exit(130) from None
