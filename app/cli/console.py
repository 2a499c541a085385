"""Printing. Whatever a user or a model wrote reaches the terminal as text, never as markup or escapes."""

import json
import re
import sys
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document on standard output.")]

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(value: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: ascii(match.group())[1:-1], str(value)), style=style)


def say(message: object, style: str = "") -> None:
    """A message on standard error. The terminal wraps it, so that paths and commands can be copied."""
    err.print(plain(message, style), soft_wrap=True)


def show(message: object, style: str = "") -> None:
    out.print(plain(message, style), soft_wrap=True)


def show_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def can_ask() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
