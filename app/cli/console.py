"""Printing. Whatever a user or a model wrote reaches the terminal as text, never as markup or escapes."""

import json
import re
import sys
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:  # `shamrun queue` prints without Rich, and need not wait for it
    from rich.console import Console
    from rich.text import Text

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def harmless(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match.group())[1:-1], text)


def plain(value: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(harmless(str(value)), style=style)


def say(message: object, style: str = "") -> None:
    """A message on standard error. The terminal wraps it, so that paths and commands can be copied."""
    console(stderr=True).print(plain(message, style), soft_wrap=True)


def show(message: object, style: str = "") -> None:
    console().print(plain(message, style), soft_wrap=True)


def show_json(document: Any, indent: int | None = 2) -> None:
    print(json.dumps(document, indent=indent, allow_nan=False))


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
