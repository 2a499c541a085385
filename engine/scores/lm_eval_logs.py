"""The sample logs of lm-evaluation-harness: a row for each document and filter."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from shamrun.engine.core import UserError, digest
from shamrun.engine.scores.logs import EvalLog, Measure

_NO_METRIC = re.compile(r"doc|doc_id|target|arguments|resps|filtered_resps|filter|metrics|\w+_hash")


def from_rows(path: Path, rows: Iterable[dict[str, Any]]) -> EvalLog:
    named = re.match(r"samples_(.+)_\d{4}-\d\d-\d\dT", path.name)
    log = EvalLog(path, named[1] if named else path.stem)
    seen: Counter[str] = Counter()
    for row in rows:
        item = str(row["doc_id"]).removesuffix(".0")
        seen[item] += 1
        # The arguments are the prompt, with its examples and template, and the settings of generation.
        log.questions[item] = digest(
            [row.get(name) for name in ("doc", "target", "arguments", "prompt_hash")]
        )
        # Older releases name neither the filter nor the metrics, and write each filter's rows in turn.
        for metric in row.get("metrics") or [name for name in row if not _NO_METRIC.fullmatch(name)]:
            measure = Measure(str(metric), str(row.get("filter") or f"number {seen[item]}"))
            value = [row.get(metric)]
            if repr(log.values.setdefault(measure, {}).setdefault(item, value)) != repr(value):
                raise UserError(f"{path} scores item {item} twice on {measure}, differently. Keep one row.")
    return log
