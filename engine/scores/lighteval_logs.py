"""Reads the details that lighteval saves with ``--save-details``: Parquet, with a row for each sample."""

import ast
import re
from pathlib import Path
from typing import Any

from pyarrow import ArrowException
from pyarrow.parquet import ParquetFile

from shamrun.engine.core import UserError, digest
from shamrun.engine.scores.logs import EvalLog, Measure

_COLUMNS = (
    *(f"doc.{name}" for name in ("id", "query", "choices", "gold_index")),
    "model_response.input",
    "metric",
    # Before release 0.11 the columns were flat.
    *("example", "choices", "gold", "gold_index", "full_prompt", "metrics"),
)
"""The columns that are read. The others hold tokens and logits, and are much larger."""


def from_parquet(path: Path) -> EvalLog:
    """Read one task's details. The task's name comes from the file's name."""
    name_match = re.match(r"details_(.+)_\d{4}-\d\d-\d\dT", path.name)
    log = EvalLog(path, task=name_match[1] if name_match else path.stem)
    try:
        with ParquetFile(path) as file:
            rows = file.read(list(_COLUMNS)).to_pylist()
    except ArrowException as error:
        raise UserError(f"{path} is not a complete Parquet file ({error}). Copy it again.") from None
    for row in rows:
        if "doc" in row:
            doc = row["doc"]
            question = [doc["query"], doc.get("choices"), doc.get("gold_index")]
            item = doc.get("id") or digest(question)[:12]
            prompt, metrics = (row.get("model_response") or {}).get("input"), row["metric"]
        else:
            question = [row["example"], row.get("choices"), row.get("gold"), row.get("gold_index")]
            item = digest(question)[:12]
            prompt, metrics = row.get("full_prompt"), _parse_metrics(row["metrics"])
        log.questions[item] = digest([question, prompt])
        for metric, value in metrics.items():
            log.values.setdefault(Measure(metric), {}).setdefault(item, []).append(value)
    return log


def _parse_metrics(metrics: Any) -> dict[str, Any]:
    """Older releases store the metrics as the text of a Python dict, with NumPy's names for its numbers."""
    if not isinstance(metrics, str):
        return dict(metrics)
    try:
        return dict(ast.literal_eval(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", metrics)))
    except (ValueError, SyntaxError):
        raise TypeError from None
