"""The commands that make and run studies."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shamrun import engine
from shamrun.app.cli import output
from shamrun.app.cli.commands.queue import say_if_paused
from shamrun.app.cli.commands.results import verdict
from shamrun.app.cli.commands.workbench import has_terminal, work_on
from shamrun.app.cli.console import JsonFlag, can_ask, say, show, show_json
from shamrun.engine.core import UserError, pluralize

if TYPE_CHECKING:
    from shamrun.engine.study import StaleResult, Study
    from shamrun.engine.workflows import FrozenStudy

StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's folder.", show_default=False)]
DetachFlag = Annotated[bool, typer.Option("--detach", help="Queue the jobs, and return at once.")]


def demo(
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="binding, a real gain, or mirage, a false one.")
    ] = "binding",
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="STUDY", help="By default NAME-demo.")
    ] = None,
    detach: DetachFlag = False,
    json: JsonFlag = False,
) -> None:
    """Run a bundled study to its verdict, on a GPU or a CPU. On a terminal, in the workbench.

    Example: shamrun demo mirage --dir studies/mirage
    """

    study = engine.workflows.create_demo(name, folder)
    if has_terminal() and not (detach or json):
        work_on(study, run=True)
    else:
        _run(study.path, None, False, detach, json)


def init(
    path: StudyPath,
    source: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="FILE_OR_NAME",
            help="A protocol, an outline or a study; or binding, mirage, gsm8k or spurious-rewards.",
        ),
    ] = None,
) -> None:
    """Write STUDY/protocol.yaml, by default a commented template.

    Example: shamrun init my-study --from binding
    """

    engine.workflows.create_study(path, source)
    show(f"Wrote {path / engine.study.PROTOCOL_FILE}. Edit it, then: shamrun check {shlex.quote(str(path))}")


def run(
    path: StudyPath,
    amend: Annotated[
        str | None, typer.Option(metavar="REASON", help="Record edits to a frozen protocol, with the reason.")
    ] = None,
    redo_stale: Annotated[
        bool,
        typer.Option(
            "--redo-stale", help="Redo or regrade the results that are not comparable with the others."
        ),
    ] = False,
    regrade: Annotated[
        bool,
        typer.Option(
            "--regrade", help="Grade the stored completions with this release's graders, as an amendment."
        ),
    ] = False,
    detach: DetachFlag = False,
    json: JsonFlag = False,
) -> None:
    """Freeze the protocol and run the study to its verdict. Running again continues.

    Example: shamrun run my-study --amend "add two seeds"
    """
    _run(path, amend, redo_stale, detach, json, regrade)


def _run(
    path: Path, reason: str | None, redo_stale: bool, detach: bool, json: bool, regrade: bool = False
) -> None:
    frozen = _freeze(path, reason, regrade)
    study = frozen.study
    to_redo = _choose_results_to_redo(study, frozen.stale, redo_stale)
    queued = engine.workflows.queue_study(study.path, to_redo)
    executor = engine.jobs.get_executor()
    if queued.logout_warning:
        say(queued.logout_warning, "yellow")
    if detach:
        if queued.job_count:
            say(f"{pluralize(queued.job_count, 'job')} in the queue. {output.how_to_return(study.path)}")
            say_if_paused(executor)
        else:
            say("Nothing is left to run.")
        if json:
            show_json({"jobs": queued.job_ids})
        return

    if queued.job_ids:
        say(f"{pluralize(len(queued.job_ids), 'job')} in the queue. Ctrl+C detaches, and they go on.")
        output.follow_study(executor, study.path, queued.job_ids)
        # Only a job can probe the model, so the jobs may have found a new mismatch.
        stale = engine.workflows.find_stale(study)
        if to_redo := _choose_results_to_redo(study, stale, redo_stale or bool(to_redo)):
            output.follow_study(
                executor, study.path, engine.workflows.queue_study(study.path, to_redo).job_ids
            )
    if engine.study.has_older_grades(engine.study.take_inventory(study.path, study.pinned)):
        say("These scores are from the graders of an earlier release. --regrade applies this release's.")
    if left := engine.workflows.count_planned_analyses(executor, study.path):
        say(f"The protocol's circuit analyses go on in the background, as {pluralize(left, 'job')}.")
    verdict(study.path, json, brief=True)


def _freeze(path: Path, reason: str | None, regrade: bool) -> "FrozenStudy":
    """Show what would be frozen, ask for an amendment's reason if none was given, and freeze."""
    if reason and reason.startswith("--"):
        raise UserError(f'--amend needs a reason, and {reason} is a flag. Write --amend "your reason".')
    pending = engine.workflows.PendingStart(path, regrade)
    preview = pending.preview
    for warning in preview.warnings:
        say(warning, "yellow")
    if preview.changes:
        say(preview.diff.rstrip())
        say(f"This amendment leaves {preview.work}. Nothing is deleted.")
    elif reason is not None and preview.versions:
        raise UserError(
            "The protocol has not changed since it was frozen. Edit it first, or leave out --amend. "
            "To grade the stored completions with this release's graders, add --regrade."
        )

    if preview.changes and reason is None and preview.needs_reason and can_ask():
        reason = typer.prompt("Reason for the amendment (Ctrl+C to leave it)", err=True)
        frozen = engine.workflows.freeze_if_unchanged(path, preview, reason)
    elif preview.changes and reason is None and regrade:
        raise UserError('Regrading is an amendment. Give its reason with --amend "your reason".')
    else:
        frozen = pending.freeze(reason)

    versions = frozen.study.versions
    if len(versions) == preview.versions:
        verb = "Continuing"
    else:
        verb = "Amended to" if len(versions) > 1 else "Froze"
    say(f"{verb} protocol {versions[-1].hash[:12]} in {frozen.study.path}.")
    return frozen


def _choose_results_to_redo(study: "Study", stale: "list[StaleResult]", agreed: bool) -> "list[StaleResult]":
    """The stale results if the user agrees to redo them, and otherwise none."""
    if not stale:
        return []
    say("These results are stale, and block promotion:", "yellow")
    for line in engine.study.why_stale(stale):
        say(f"  {line}")
    if agreed or (can_ask() and typer.confirm("Redo them? The old results are kept.", err=True)):
        return stale
    say(f"To redo them: shamrun run {shlex.quote(str(study.path))} --redo-stale")
    return []
