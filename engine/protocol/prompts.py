"""Builds an item's prompt from a row: a text, or a conversation."""

import re
from typing import Any

from shamrun.engine.core import UserError
from shamrun.engine.protocol.task import Task
from shamrun.engine.protocol.template import fields_in, filled, styles_in, text_for_prompt, value_of
from shamrun.engine.tasks import LETTERS, Message, Row, plain

_CHOICES = "choices"
_ROLES = {"human": "user", "gpt": "assistant"}
"""ShareGPT's names for them."""


def template_of(task: Task) -> str:
    template = task.prompt or "prompt"
    return f"{{{template}}}" if re.fullmatch(r"[\w.]+", template) else template


def fields_asked(task: Task) -> list[str]:
    return fields_in(template_of(task)) + fields_in(task.system or "")


def build_prompt(task: Task, row: Row, options: list[str]) -> tuple[str | tuple[Message, ...], list[str]]:
    """The prompt, and the data that went into it.

    A field that holds messages gives the whole conversation. The rest of the template then goes around the
    last message of the user's.
    """
    template = template_of(task)

    def shows_options(name: str) -> bool:
        return bool(task.choices) and (name == _CHOICES or (name,) == task.choices)

    conversations = {
        name: messages
        for name, style in styles_in(template).items()
        if not style and not shows_options(name) and (messages := _messages(row, value_of(row, name)))
    }
    if len(conversations) > 1:
        raise UserError(f"{row.where}: {' and '.join(conversations)} both hold messages. Use one of them.")
    turns = next(iter(conversations.values()), [Message(role="user", content="")])
    last_user = max((k for k, turn in enumerate(turns) if turn.role == "user"), default=len(turns) - 1)

    def text_of(name: str, style: str | None) -> str:
        if shows_options(name) and not style:
            return "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False))
        return turns[last_user].content if name in conversations else text_for_prompt(row, name, style)

    texts = {name: text_of(name, style) for name, style in sorted(styles_in(template).items())}
    questions = [name for name in texts if not shows_options(name)] or [*texts]
    if not any(texts[name] for name in questions):
        raise UserError(f"{row.where}: {questions[0]} is empty. Fill it in, or remove the row.")
    asked = [plain(turn.content) for turn in turns if conversations and turn.role != "system"]
    asked += [plain(text) for name, text in texts.items() if name not in conversations]
    asking = turns[last_user].model_copy(update={"content": filled(template, text_of)})
    turns = [*turns[:last_user], asking, *turns[last_user + 1 :]]
    if not task.chat:
        return "\n\n".join(turn.content for turn in turns), asked
    if task.system:
        if any(turn.role == "system" for turn in turns):
            raise UserError(
                f"{row.where} has a system message of its own. Remove `system` from the protocol."
            )
        turns = [Message(role="system", content=filled(task.system, text_of)), *turns]
    return tuple(turns), asked


def prefilled_text(task: Task, row: Row) -> str:
    """The start of the assistant's turn, if the row's conversation ends with one."""
    for name in fields_in(template_of(task)):
        if (
            name != _CHOICES
            and (turns := _messages(row, value_of(row, name)))
            and turns[-1].role == "assistant"
        ):
            return turns[-1].content
    return ""


def _messages(row: Row, value: Any) -> list[Message] | None:
    """The messages in a field, or ``None`` if it holds something else."""
    if not (isinstance(value, list) and value):
        return None
    if not all(isinstance(each, dict) and each.keys() & {"role", "from"} for each in value):
        return None
    messages = []
    for each in value:
        role, content = each.get("role") or each.get("from"), each.get("content", each.get("value"))
        if isinstance(content, list) and all(
            isinstance(p, dict) and p.get("type") == "text" for p in content
        ):
            content = "".join(str(part.get("text") or "") for part in content)
        if not isinstance(role, str) or not isinstance(content, str):
            raise UserError(f'{row.where}: each message needs a "role", and a "content" that is text alone.')
        messages.append(Message(role=_ROLES.get(role, role), content=content))
    return messages
