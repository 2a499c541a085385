"""``shamrun [STUDY]``, which opens the workbench."""

import difflib
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup
from typing_extensions import override

from shamrun import engine
from shamrun.app import tui
from shamrun.app.cli.console import (
    MainArmOption,
    MaxSeedsOption,
    OnsetOption,
    TargetOption,
    ThresholdOption,
    print_message,
)
from shamrun.engine.core import UserError

if TYPE_CHECKING:
    from shamrun.engine.study import VerdictSource

OPEN_COMMAND = "open"


class CommandsOrStudy(TyperGroup):
    """The group of all commands. A first word that is not a command is opened as a study or scores file."""

    @override
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        word = args[0]
        if word not in self.commands and not word.startswith("-"):
            if not Path(word).exists():
                if similar := difflib.get_close_matches(word, self.commands, 1):
                    hint = f"Did you mean {similar[0]}?"
                else:
                    hint = f"`shamrun init {shlex.quote(word)}` makes one."
                raise UserError(f"{word} is not a command, or a study. {hint}")
            args = [OPEN_COMMAND, *args]
        return super().resolve_command(ctx, args)


def open_study(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[STUDY_OR_SCORES_FILE]",
            help="A study's folder, or a CSV file of scores.",
            show_default=False,
        ),
    ] = None,
    main: MainArmOption = None,
    target: TargetOption = None,
    threshold: ThresholdOption = None,
    onset: OnsetOption = None,
    max_seeds: MaxSeedsOption = None,
) -> None:
    """Open the workbench, an interface in the terminal.

    The word `open` can be left out.

    Example: shamrun open my-study
    """
    source = None
    if path:
        source = engine.study.open_verdict_source(
            path, main=main, target=target, e_value_threshold=threshold, onset=onset, max_seeds=max_seeds
        )
    if not has_terminal():
        raise UserError(
            "The workbench needs a terminal; over SSH, use `ssh -t`. "
            "`shamrun run` and `shamrun verdict` work without one."
        )
    open_workbench(source)


def has_terminal() -> bool:
    """Whether all three standard streams are a terminal that can show the workbench."""
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") != "dumb"


def open_workbench(source: "VerdictSource | None", run: bool = False) -> None:
    """Show the workbench until the user quits. With ``run``, it also starts the study."""
    # Textual reads these once, on import. Its defaults delay each repaint by up to 17 ms, and Esc by 100 ms.
    os.environ.setdefault("TEXTUAL_FPS", "240")
    os.environ.setdefault("ESCDELAY", "25")
    message, return_code = tui.run_workbench(source, run)
    if message:
        print_message(message)
    if return_code:
        raise typer.Exit(return_code)
