"""Tells a model's thinking from the text after it. Only that text can hold the answer."""

import re

from shamrun.engine.tasks.items import Message

_NAME = r"(?:\w{1,10}:)?(?:think|thinking|thought|reasoning|scratchpad)"
TAG = re.compile(
    rf"(?P<opens><{_NAME}>|\[THINK\]|◁think▷|<\|begin_of_thought\|>)"
    rf"|</{_NAME}>|\[/THINK\]|◁/think▷|<\|end_of_thought\|>",
    re.IGNORECASE,
)


def answer_start(completion: str, starts_thinking: bool) -> int | None:
    """Where the text after the thinking starts, or ``None`` if the thinking never ends."""
    if not (tags := [*TAG.finditer(completion)]):
        return None if starts_thinking else 0
    return None if tags[-1]["opens"] else tags[-1].end()


def is_opened_by(prompt: str | tuple[Message, ...]) -> bool:
    """Whether a prompt leaves the model inside its thinking. One that only mentions the tag does not."""
    if not isinstance(prompt, str):
        return prompt[-1].role == "assistant" and answer_start(prompt[-1].content, False) is None
    tags = [*TAG.finditer(ending := prompt.rstrip()[-40:])]
    return bool(tags and tags[-1]["opens"] and tags[-1].end() == len(ending))
