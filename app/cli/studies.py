"""The commands that make and run studies."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shamrun.app.cli.console import JsonFlag, can_ask, say, show, show_json
from shamrun.app.cli.queue import say_if_paused
from shamrun.app.cli.workbench import has_terminal, work_on
from shamrun.engine.errors import UserError
from shamrun.engine.words import counted

if TYPE_CHECKING:
    from shamrun.engine.study.folder import Study
    from shamrun.engine.study.review import Review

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
    from shamrun.engine.creating import create_demo

    study = create_demo(name, folder)
    if has_terminal() and not (detach or json):
        work_on(study, run=True)
    else:
        _run(study, None, False, detach, json)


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
    from shamrun.engine.creating import create
    from shamrun.engine.study.folder import PROTOCOL_FILE

    create(path, source)
    show(f"Wrote {path / PROTOCOL_FILE}. Edit it, then: shamrun check {shlex.quote(str(path))}")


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
    from shamrun.engine.study.folder import Study

    _run(Study.open(path), amend, redo_stale, detach, json, regrade)


def _run(
    study: "Study", reason: str | None, redo_stale: bool, detach: bool, json: bool, regrade: bool = False
) -> None:
    from shamrun.app.cli.follow import follow_study, how_to_return
    from shamrun.app.cli.results import verdict
    from shamrun.engine.queue import logout
    from shamrun.engine.queue.client import Queue
    from shamrun.engine.study.inventory import take_inventory
    from shamrun.engine.study.regrading import has_older_grades
    from shamrun.engine.submission import circuits_left, submit

    study = _freeze(study, reason, regrade)
    redo_stale = _offer_redo(study, redo_stale) or redo_stale
    queue = Queue()
    ids = submit(queue, study.path)
    if ids and (mend := logout.mend()):
        say(f"{logout.DANGER} {mend}", "yellow")
    if detach:
        count = len(ids) + circuits_left(queue, study.path)
        say(
            f"{counted(count, 'job')} in the queue. {how_to_return(study.path)}"
            if count
            else "Nothing is left to run."
        )
        if count:
            say_if_paused(queue)
        if json:
            show_json({"jobs": ids})
        return
    if ids:
        say(f"{counted(len(ids), 'job')} in the queue. Ctrl+C detaches, and they go on.")
    follow_study(queue, study.path, ids)
    # Only a job can probe the model, so a mismatch can be new.
    if ids and _offer_redo(study, redo_stale):
        follow_study(queue, study.path, submit(queue, study.path))
    if has_older_grades(take_inventory(study.path, study.pinned)):
        say("These scores are from the graders of an earlier release. --regrade applies this release's.")
    if left := circuits_left(queue, study.path):
        say(f"The protocol's circuit analyses go on in the background, as {counted(left, 'job')}.")
    verdict(study.path, json, brief=True)


def _freeze(study: "Study", reason: str | None, regrade: bool) -> "Study":
    from shamrun.engine.study.review import review

    if reason and reason.startswith("--"):
        raise UserError(f'--amend needs a reason, and {reason} is a flag. Write --amend "your reason".')
    found = review(study, regrade)
    warn(found)
    if found.changes:
        say(study.diff(found.proposal.draft.text).rstrip())
        say(f"This amendment leaves {found.work}. Nothing is deleted.")
        if reason is None and found.needs_reason and can_ask():
            reason = typer.prompt("Reason for the amendment (Ctrl+C to leave it)", err=True)
        if reason is None and regrade:
            raise UserError('Regrading is an amendment. Give its reason with --amend "your reason".')
    elif reason is not None and study.versions:
        raise UserError(
            "The protocol has not changed since it was frozen. Edit it first, or leave out --amend. "
            "To grade the stored completions with this release's graders, add --regrade."
        )
    frozen = study.freeze(found.proposal, reason)
    last = frozen.versions[-1]
    verb = "Continuing" if frozen.versions == study.versions else "Amended to" if last.number else "Froze"
    say(f"{verb} protocol {last.hash[:12]} in {study.path}.")
    return frozen


def _offer_redo(study: "Study", agreed: bool) -> bool:
    from shamrun.engine.redoing import find_stale, redo
    from shamrun.engine.study.staleness import why_stale

    if not (outdated := find_stale(study)):
        return False
    say("These results are stale, and block promotion:", "yellow")
    for line in why_stale(outdated):
        say(f"  {line}")
    if agreed or (can_ask() and typer.confirm("Redo them? The old results are kept.", err=True)):
        redo(study, outdated)
        return True
    say(f"To redo them: shamrun run {shlex.quote(str(study.path))} --redo-stale")
    return False


def warn(found: "Review") -> None:
    for warning in found.warnings:
        say(warning, "yellow")
