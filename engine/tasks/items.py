"""An item is one prompt with its right answers."""

import unicodedata
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

BuiltinGrader = Literal["first_word", "last_word", "exact", "numeric", "choice", "regex", "boxed"]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: str
    content: str


class Item(BaseModel):
    model_config = ConfigDict(frozen=True)

    id: str
    prompt: str | tuple[Message, ...]
    """Messages go through the model's chat template."""
    answers: tuple[str, ...]
    choices: tuple[str, ...] = ()
    """The admissible answers, right or wrong. With none listed, any is admissible."""
    cluster: str | None = None
    """Items of one cluster, such as the questions on one story, are not independent."""
    grader: str = "first_word"
    """A built-in one, or ``FILE.py:NAME``."""
    pattern: str | None = None
    """Finds the answer in a completion."""
    full_marks: float = 1.0
    origin: str = ""
    """A hash of the data that went into the prompt, whatever the template made of it."""
    columns: dict[str, Any] = {}
    """Its row, for the user's own functions."""

    @property
    def unit(self) -> tuple[str, str]:
        """What the verdict counts as one observation."""
        return ("cluster", self.cluster) if self.cluster else ("item", self.id)

    @property
    def text(self) -> str:
        """The prompt, for a person to read."""
        if isinstance(self.prompt, str):
            return self.prompt
        if len(self.prompt) == 1:
            return self.prompt[0].content
        return "\n".join(f"{message.role}: {message.content}" for message in self.prompt)


def to_jsonl(items: Iterable[Item]) -> str:
    return "".join(item.model_dump_json(exclude_defaults=True) + "\n" for item in items)


def from_jsonl(text: str) -> list[Item]:
    return [Item.model_validate_json(line) for line in text.split("\n") if line]


def plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
