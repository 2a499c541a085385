"""Reads the dumps that verl writes to ``trainer.validation_data_dir``, which have a row for each answer."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shamrun.engine.core import digest
from shamrun.engine.scores.logs import EvalLog, Measure

_NOT_A_METRIC = ("step", "gts", "reward")
"""``gts`` is the right answer, and ``reward`` repeats ``score``."""


def is_dump_row(row: dict[str, Any]) -> bool:
    """Whether a row of JSON Lines is from such a dump."""
    return {"input", "output", "score"} <= row.keys() and "doc_id" not in row


def from_rows(path: Path, rows: Iterable[dict[str, Any]]) -> EvalLog:
    """Read a dump from its parsed rows. Items have no ids there, so each is named by a hash of its prompt.

    Answers to the same prompt are samples of one item. The metrics are ``score`` and any number that the
    reward function returned beside it, such as ``acc``.
    """
    log = EvalLog(path, task="validation")
    for row in rows:
        item = digest(row["input"])[:12]
        log.questions.setdefault(item, digest([row["input"], row.get("gts")]))
        for name, value in row.items():
            if name == "score" or (isinstance(value, int | float) and name not in _NOT_A_METRIC):
                log.values.setdefault(Measure(name), {}).setdefault(item, []).append(value)
    return log
