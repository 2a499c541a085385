"""Reads the lists of words from which tasks are generated."""

from functools import cache
from importlib.resources import files


@cache
def word_list(name: str) -> list[str]:
    """The lines of the file ``assets/NAME.txt``."""
    return (files("shamrun.assets") / f"{name}.txt").read_text(encoding="utf-8").splitlines()
