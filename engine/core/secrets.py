"""Keeps keys and tokens out of studies, logs and reports."""

import os
import re

_TOKEN = re.compile(
    r"\b(hf_[A-Za-z0-9]{30,}|sk-[\w-]{24,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|AKIA[A-Z0-9]{16}|AIza[\w-]{35})"
)
_SECRET_NAME = re.compile(
    r"(TOKEN|SECRET|PASS(WORD|WD)?|KEY|AUTH|CREDENTIAL)S?$|(^|_)(TOKEN|SECRET|PASSWORD|KEY)_(?!(FILE|PATH|DIR)$)",
    re.IGNORECASE,
)
_URL_WITH_PASSWORD = re.compile(r"://[^/\s]*@")
_SHORTEST_IN_LOGS, _SHORTEST_TO_REFUSE = 8, 12
"""A short value, such as `none` for a local server's key, also matches ordinary text."""


def is_secret(name: str, value: str) -> bool:
    """Whether an environment variable looks like a secret, by its name or its value."""
    return bool(_SECRET_NAME.search(name) or _URL_WITH_PASSWORD.search(value) or _TOKEN.search(value))


def redact_secrets(text: str, shortest: int = _SHORTEST_IN_LOGS) -> str:
    """The text without anything that looks like a token, or is the value of a secret variable."""
    for name, value in os.environ.items():
        if len(value) >= shortest and value in text and is_secret(name, value):
            text = text.replace(value, f"${name}")
    return _TOKEN.sub("(a token)", text)


def line_with_secret(text: str) -> int | None:
    """The number of the first line that holds a secret."""
    pairs = zip(text.split("\n"), redact_secrets(text, _SHORTEST_TO_REFUSE).split("\n"), strict=False)
    return next((number for number, (line, shown) in enumerate(pairs, 1) if line != shown), None)
