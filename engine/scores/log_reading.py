"""Tells the tools' logs apart, and gives one measure of a log as a score for each item."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

from shamrun.engine.core import UserError, decode_utf8, json_documents
from shamrun.engine.scores import inspect_logs, lm_eval_logs
from shamrun.engine.scores.logs import EvalLog, Measure

MOST_BYTES = 2 * 1024**3


def read_log(path: Path) -> EvalLog:
    try:
        log = _read(path)
    except (KeyError, TypeError, AttributeError, RecursionError, UnicodeDecodeError):
        raise UserError(
            f"{path} is not a sample log of lm-evaluation-harness, or a log of Inspect."
        ) from None
    if not log.values:
        why = (
            "Its samples were not scored; `inspect score` does that."
            if any(log.questions.values())
            else "It has no samples."
        )
        raise UserError(f"{path} holds no scores. {why}")
    return log


def scores_of(log: EvalLog, measure: Measure) -> dict[str, float]:
    """The mean of each item that has all of its answers scored."""
    scores = {}
    for item, values in log.values[measure].items():
        numbers = [_number(value, f"{log.path}: {measure} of item {item}") for value in values]
        if len(numbers) >= log.repeats and not math.isnan(total := math.fsum(numbers)):
            scores[item] = total / len(numbers)
    if not scores:
        raise UserError(f"{log.path} holds no scores: no item has {measure} for all of its answers.")
    return scores


def _read(path: Path) -> EvalLog:
    with path.open("rb") as file:
        if file.read(2) == b"PK":
            return inspect_logs.from_archive(path)
    if path.stat().st_size > MOST_BYTES:
        raise UserError(f"{path} holds more than {MOST_BYTES >> 30} GB, the limit for a log in JSON.")
    documents = (document for _, document in json_documents(decode_utf8(path.read_bytes(), path), path))
    first: Any = next(documents, [])
    if isinstance(first, list):
        return lm_eval_logs.from_rows(path, first)
    if "eval" in first:
        return inspect_logs.from_document(path, first, first.get("samples") or [])
    if "results" in first and "doc_id" not in first:
        raise UserError(
            f"{path} holds no scores for single items, only their means. Import the samples_*.jsonl beside "
            "it, which lm-evaluation-harness writes with --log_samples."
        )
    return lm_eval_logs.from_rows(path, chain([first], documents))


def _number(value: Any, where: str) -> float:
    """NaN where there is no score."""
    try:
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.inf
    if number < 0 or number > 1:
        raise UserError(
            f"{where} is {str(value)[:40]!r}, and a score is one number from 0 to 1. Choose another --metric."
        )
    return number
