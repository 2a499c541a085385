"""Reads the sample logs of lm-evaluation-harness, which have a row for each document and filter."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shamrun.engine.core import UserError, digest
from shamrun.engine.scores.logs import EvalLog, Measure

_NOT_A_METRIC = re.compile(r"doc|doc_id|target|arguments|resps|filtered_resps|filter|metrics|\w+_hash")


def from_rows(path: Path, rows: Iterable[dict[str, Any]]) -> EvalLog:
    """Read a log from its parsed rows. The task's name comes from the file's name."""
    name_match = re.match(r"samples_(.+)_\d{4}-\d\d-\d\dT", path.name)
    log = EvalLog(path, task=name_match[1] if name_match else path.stem)
    rows_per_item: Counter[str] = Counter()
    for row in rows:
        item = str(row["doc_id"]).removesuffix(".0")
        rows_per_item[item] += 1
        # The arguments are the prompt, with its examples and template, and the generation settings.
        log.questions[item] = digest(
            [row.get(name) for name in ("doc", "target", "arguments", "prompt_hash")]
        )
        # Older releases name neither the filter nor the metrics, and write each filter's rows in turn.
        metrics = row.get("metrics") or [name for name in row if not _NOT_A_METRIC.fullmatch(name)]
        filter_name = str(row.get("filter") or f"number {rows_per_item[item]}")
        for metric in metrics:
            measure = Measure(str(metric), filter_name)
            values = [row.get(metric)]
            first_values = log.values.setdefault(measure, {}).setdefault(item, values)
            if repr(first_values) != repr(values):  # as text, so that NaN equals NaN
                raise UserError(f"{path} scores item {item} twice on {measure}, differently. Keep one row.")
    return log
