"""``shamrun [STUDY]``."""

import difflib
import gc
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from shamrun.app.cli.console import MainFlag, MaxSeedsFlag, OnsetFlag, TargetFlag, ThresholdFlag, say
from shamrun.engine.errors import UserError

if TYPE_CHECKING:
    from shamrun.app.workbench.session import Session
    from shamrun.engine.sources import Source

OPEN = "open"


class Commands(TyperGroup):
    """A first word that is no command is a study."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-"):
            if not Path(args[0]).exists():
                near = difflib.get_close_matches(args[0], self.commands, 1)
                mend = (
                    f"Did you mean {near[0]}?"
                    if near
                    else f"`shamrun init {shlex.quote(args[0])}` makes one."
                )
                raise UserError(f"{args[0]} is not a command, or a study. {mend}")
            args = [OPEN, *args]
        return super().resolve_command(ctx, args)


def open_study(
    path: Annotated[Path | None, typer.Argument(metavar="[STUDY_OR_SCORES_FILE]", show_default=False)] = None,
    main: MainFlag = None,
    target: TargetFlag = None,
    threshold: ThresholdFlag = None,
    onset: OnsetFlag = None,
    max_seeds: MaxSeedsFlag = None,
) -> None:
    """Open the workbench. The word `open` can be left out.

    Example: shamrun open my-study
    """
    from shamrun.engine.sources import open_source

    source = (
        open_source(
            path, main=main, target=target, e_value_threshold=threshold, onset=onset, max_seeds=max_seeds
        )
        if path
        else None
    )
    if not has_terminal():
        raise UserError(
            "The workbench needs a terminal; over SSH, use `ssh -t`. "
            "`shamrun run` and `shamrun verdict` need none."
        )
    work_on(source)


def has_terminal() -> bool:
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"


def work_on(source: "Source | None", run: bool = False) -> None:
    # Textual reads these once. Its defaults hold each repaint back by up to 17 ms, and Esc by 100.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    os.environ.setdefault("ESCDELAY", "25")
    from shamrun.app.workbench.app import Workbench
    from shamrun.app.workbench.session import Session
    from shamrun.app.workbench.terminal import exit_with_terminal, keep_pastes_whole
    from shamrun.app.workbench.viewing import Engine

    exit_with_terminal()
    keep_pastes_whole()
    app = Workbench(source, Engine(), run)
    # Drawing makes many short-lived objects. At the defaults, collecting them stalls a key by 100 ms.
    gc.freeze()
    gc.set_threshold(5000, 4, 1000)
    app.run(mouse=False)  # which leaves selecting text to the terminal
    app.engine.quick.close()
    app.engine.results.close()
    if isinstance(app.session, Session) and (words := parting_words(app.session)):
        say(words)
    if app.return_code:
        raise typer.Exit(app.return_code)


def parting_words(session: "Session") -> str:
    """The queue is asked afresh, since the screen's view of it can be a second or more old."""
    from shamrun.app.workbench.running import FETCHING
    from shamrun.engine.overview.activity import has_work

    going = session.busy == FETCHING
    with suppress(UserError):
        going = going or has_work(session.path)
    said = [f"Verdict: {session.decided.headline}."] if session.decided else []
    said += ["The jobs go on in the background."] * going
    again = f"`shamrun {shlex.quote(str(session.path))}` opens the study again."
    return " ".join([*said, again]) if said else ""
