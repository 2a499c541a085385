"""Printing, for the commands."""

import json
import sys
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer

from shamrun.app.text import plain

if TYPE_CHECKING:
    pass


if TYPE_CHECKING:  # `shamrun queue` prints without Rich, and need not wait for it
    from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]
# What a scores file cannot hold. A study takes these from its protocol.
MainFlag = Annotated[
    str | None, typer.Option("--main", metavar="ARM", help="Of a scores file: the real arm. By default main.")
]
TargetFlag = Annotated[
    str | None,
    typer.Option(
        "--target", metavar="OUTCOME", help="Of a scores file: the trained task. By default target."
    ),
]
ThresholdFlag = Annotated[
    float | None, typer.Option("--e-value-threshold", metavar="E", help="For a scores file. By default 1.25.")
]
MaxSeedsFlag = Annotated[
    int | None,
    typer.Option(
        "--max-seeds", metavar="N", help="For a scores file: one look of a design with up to N seeds."
    ),
]
OnsetFlag = Annotated[
    int | None,
    typer.Option("--onset", metavar="STEP", help="For a scores file. By default the middle checkpoint."),
]


@cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def say(message: object, style: str = "") -> None:
    """A message on standard error. The terminal wraps it, so that paths and commands can be copied."""
    console(stderr=True).print(plain(message, style), soft_wrap=True)


def show(message: object, style: str = "") -> None:
    console().print(plain(message, style), soft_wrap=True)


def show_json(document: Any, indent: int | None = 2) -> None:
    print(json.dumps(document, indent=indent, allow_nan=False))


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


PAUSED = "The queue is paused. `shamrun queue resume` lets it go on."
