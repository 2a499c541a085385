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
# Shorter values are ignored, because one such as `none`, for a local server's key, is also ordinary text.
_MIN_LENGTH_TO_REDACT = 8
_MIN_LENGTH_TO_REFUSE = 12


def is_secret(name: str, value: str) -> bool:
    """Whether an environment variable looks like a secret, by its name or its value."""
    return bool(_SECRET_NAME.search(name) or _URL_WITH_PASSWORD.search(value) or _TOKEN.search(value))


def redact_secrets(text: str, min_length: int = _MIN_LENGTH_TO_REDACT) -> str:
    """Replace everything that looks like a token, or is the value of a secret environment variable."""
    for name, value in os.environ.items():
        if len(value) >= min_length and value in text and is_secret(name, value):
            text = text.replace(value, f"${name}")
    return _TOKEN.sub("(a token)", text)


def line_with_secret(text: str) -> int | None:
    """The number of the first line that holds a secret, or ``None`` if no line does."""
    redacted = redact_secrets(text, _MIN_LENGTH_TO_REFUSE)
    for number, (line, redacted_line) in enumerate(
        zip(text.split("\n"), redacted.split("\n"), strict=False), 1
    ):
        if line != redacted_line:
            return number
    return None
