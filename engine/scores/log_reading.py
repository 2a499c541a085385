"""Reads a log of any supported tool, and turns one of its measures into a score for each item."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

from shamrun.engine.core import UserError, decode_utf8, parse_json_documents
from shamrun.engine.scores import inspect_logs, lighteval_logs, lm_eval_logs, verl_logs
from shamrun.engine.scores.logs import EvalLog, Measure

MAX_BYTES = 2 * 1024**3


def read_log(path: Path) -> EvalLog:
    """Read a log of any supported tool. Raises ``UserError`` if it holds no scores."""
    try:
        log = _read_any_format(path)
    except (KeyError, TypeError, AttributeError, RecursionError, UnicodeDecodeError):
        raise UserError(
            f"{path} is not a sample log of lm-evaluation-harness or a log of Inspect, "
            "nor lighteval's details or a validation dump of verl."
        ) from None
    if not log.values:
        if any(log.questions.values()):
            reason = "Its samples were not scored. Score them with `inspect score`."
        else:
            reason = "It has no samples."
        raise UserError(f"{path} holds no scores. {reason}")
    return log


def item_scores(log: EvalLog, measure: Measure) -> dict[str, float]:
    """Each item's mean score. An item is left out unless all of its answers were scored."""
    scores = {}
    for item, values in log.values[measure].items():
        numbers = [_parse_score(value, f"{log.path}: {measure} of item {item}") for value in values]
        total = math.fsum(numbers)
        if len(numbers) >= log.repeats and not math.isnan(total):
            scores[item] = total / len(numbers)
    if not scores:
        raise UserError(f"{log.path} holds no scores: no item has {measure} for all of its answers.")
    return scores


def _read_any_format(path: Path) -> EvalLog:
    with path.open("rb") as file:
        start = file.read(4)
    if start.startswith(b"PK"):  # a zip archive
        return inspect_logs.from_archive(path)
    if start == b"PAR1":
        return lighteval_logs.from_parquet(path)
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} holds more than {MAX_BYTES >> 30} GB, the limit for a log in JSON.")
    documents = (document for _, document in parse_json_documents(decode_utf8(path.read_bytes(), path), path))
    first: Any = next(documents, [])
    if isinstance(first, list):
        return lm_eval_logs.from_rows(path, first)
    if "eval" in first:
        return inspect_logs.from_document(path, first, first.get("samples") or [])
    if verl_logs.is_dump_row(first):
        return verl_logs.from_rows(path, chain([first], documents))
    if "config_general" in first:
        raise UserError(
            f"{path} holds no scores for single items, only their means. Import the details_*.parquet, which "
            "lighteval writes with --save-details."
        )
    if "results" in first and "doc_id" not in first:
        raise UserError(
            f"{path} holds no scores for single items, only their means. Import the samples_*.jsonl beside "
            "it, which lm-evaluation-harness writes with --log_samples."
        )
    return lm_eval_logs.from_rows(path, chain([first], documents))


def _parse_score(value: Any, location: str) -> float:
    """Convert a log's value to a score from 0 to 1, or to NaN if it is missing."""
    try:
        number = math.nan if value is None else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.inf
    if number < 0 or number > 1:
        raise UserError(
            f"{location} is {str(value)[:40]!r}, but a score must be one number from 0 to 1. "
            "Choose another --metric."
        )
    return number
