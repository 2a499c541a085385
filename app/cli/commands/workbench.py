"""``shamrun [STUDY]``."""

import difflib
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from shamrun import engine
from shamrun.app import tui
from shamrun.app.cli.console import MainFlag, MaxSeedsFlag, OnsetFlag, TargetFlag, ThresholdFlag, say
from shamrun.engine.core import UserError

if TYPE_CHECKING:
    from shamrun.engine.study import Source

OPEN = "open"


class Commands(TyperGroup):
    """A first word that is no command is a study."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] not in self.commands and not args[0].startswith("-"):
            if not Path(args[0]).exists():
                near = difflib.get_close_matches(args[0], self.commands, 1)
                fix = (
                    f"Did you mean {near[0]}?"
                    if near
                    else f"`shamrun init {shlex.quote(args[0])}` makes one."
                )
                raise UserError(f"{args[0]} is not a command, or a study. {fix}")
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

    source = (
        engine.study.open_source(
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
    message, return_code = tui.run_workbench(source, run)
    if message:
        say(message)
    if return_code:
        raise typer.Exit(return_code)
