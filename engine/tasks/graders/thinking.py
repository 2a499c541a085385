"""Separates a model's thinking, as in ``<think>…</think>``, from the later text that holds the answer."""

import re

from shamrun.engine.tasks.items import Message

_NAME = r"(?:\w{1,10}:)?(?:think|thinking|thought|reasoning|scratchpad)"
TAG = re.compile(
    rf"(?P<opens><{_NAME}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>)"
    rf"|</{_NAME}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>",
    re.IGNORECASE,
)
"""A tag that opens or closes the thinking. The group ``opens`` matches only in an opening tag."""


def answer_start(completion: str, starts_thinking: bool) -> int | None:
    """The index at which the text after the thinking starts, or ``None`` if the thinking never ends.

    ``starts_thinking`` is whether the prompt has already opened the thinking.
    """
    tags = list(TAG.finditer(completion))
    if not tags:
        return None if starts_thinking else 0
    return None if tags[-1]["opens"] else tags[-1].end()


def is_opened_by(prompt: str | tuple[Message, ...]) -> bool:
    """Whether a prompt ends inside the model's thinking. A prompt that only mentions the tag does not."""
    if not isinstance(prompt, str):
        last_message = prompt[-1]
        if last_message.role != "assistant":
            return False
        return answer_start(last_message.content, starts_thinking=False) is None
    ending = prompt.rstrip()[-40:]
    tags = list(TAG.finditer(ending))
    return bool(tags and tags[-1]["opens"] and tags[-1].end() == len(ending))
