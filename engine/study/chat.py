"""The variables that a chat template gets besides the messages."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from shamrun.engine.study.folder import Study

_STRFTIME_NOW_CALL = re.compile(r"""strftime_now\((["'])(.*?)\1\)""")
"""Matches a template's call for today's date. Group 2 is the date format."""
_BOOLEANS = {"true": True, "false": False}


class ChatVariables(NamedTuple):
    """The options and the date with which a chat template is rendered."""

    options: tuple[tuple[str, str], ...] = ()
    """The protocol's ``model.chat_options``, as pairs of name and value."""
    today: datetime | None = None
    """A fixed date for templates that print one. Otherwise every prompt would change at midnight."""

    @classmethod
    def of(cls, study: Study) -> "ChatVariables":
        """The variables of a frozen study. The date is that of its freeze."""
        options = tuple(sorted(study.protocol.model.chat_options.items()))
        return cls(options=options, today=study.versions[0].time)

    def for_tokenizer(self, tokenizer: Any) -> dict[str, Any]:
        """The keyword arguments for the tokenizer's ``apply_chat_template``."""
        arguments: dict[str, Any] = {
            name: _BOOLEANS.get(value.lower(), value) for name, value in self.options
        }
        today = self.today
        if today and tokenizer.chat_template:
            arguments["chat_template"] = _STRFTIME_NOW_CALL.sub(
                lambda call: repr(today.strftime(call[2])), tokenizer.get_chat_template()
            )
        return arguments
