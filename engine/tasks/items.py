"""The item, which is one prompt with its right answers, and how items are stored."""

import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

BuiltinGrader = Literal["first_word", "last_word", "exact", "numeric", "choice", "regex", "boxed"]
ColumnsByItem = dict[str, dict[str, Any]]
"""Each item's row of the dataset, by the item's id."""


class Message(BaseModel):
    """One message of a chat."""

    model_config = ConfigDict(frozen=True)

    role: str
    content: str


class Item(BaseModel):
    """One prompt of a task, with its right answers and the way to grade it."""

    model_config = ConfigDict(frozen=True)

    id: str
    prompt: str | tuple[Message, ...]
    """Plain text, or messages that go through the model's chat template."""
    answers: tuple[str, ...]
    """The answer key: the reference answers, of which any is right."""
    choices: tuple[str, ...] = ()
    """The admissible answers, right or wrong. If none is listed, any answer is admissible."""
    cluster: str | None = None
    """The name of a group of items that are not independent, such as the questions on one story."""
    grader: str = "first_word"
    """The name of a built-in grader, or a function of the user's as ``FILE.py:NAME``."""
    pattern: str | None = None
    """A regular expression that finds the answer in a completion."""
    full_marks: float = 1.0
    """The highest value that the user's grader gives. Its values are divided by this."""
    origin: str = ""
    """A hash of the data that went into the prompt. It does not depend on the prompt's template."""
    columns: dict[str, Any] = {}
    """The item's row of the dataset, which is passed to the user's functions."""

    @property
    def unit(self) -> tuple[str, str]:
        """The independent unit that the verdict counts as one observation: the cluster, or else the item."""
        return ("cluster", self.cluster) if self.cluster else ("item", self.id)

    @property
    def text(self) -> str:
        """The prompt as one text, for a person to read."""
        if isinstance(self.prompt, str):
            return self.prompt
        if len(self.prompt) == 1:
            return self.prompt[0].content
        return "\n".join(f"{message.role}: {message.content}" for message in self.prompt)


def items_to_jsonl(items: Iterable[Item]) -> str:
    """Write items as JSON Lines, without the fields that have their default value."""
    return "".join(item.model_dump_json(exclude_defaults=True) + "\n" for item in items)


def items_from_jsonl(text: str) -> list[Item]:
    """Read items from JSON Lines."""
    return [Item.model_validate_json(line) for line in text.split("\n") if line]


def normalize_text(text: str) -> str:
    """Normalize the Unicode form, letter case and spacing of a text, so that texts can be compared."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
