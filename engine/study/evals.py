"""Evals on disk: ``evals/OUTCOME/SLOT/N``.

A slot is named by what was measured, not by who asked. So checkpoints with identical weights find
the same result. A run's last checkpoint has a slot to itself, and is always really evaluated.
"""

import hashlib
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from shamrun.engine.files import Digest, digest, file_hash, next_numbered, now, staged, sweep_drafts
from shamrun.engine.protocol.task import file_of
from shamrun.engine.protocol.versions import Pinned
from shamrun.engine.study.records import BASE, EvalRecord, Invariants, standing
from shamrun.engine.study.runs import Attempt, model_key

if TYPE_CHECKING:
    import pandas as pd

_RECORD = "eval.json"
_SAMPLES = "samples.parquet"


@dataclass(frozen=True)
class Eval:
    path: Path
    record: EvalRecord

    def samples(self, columns: list[str] | None = None) -> "pd.DataFrame":
        """A row for each answer: item, sample, completion, tokens, score, status, and how it ended."""
        from pyarrow.parquet import ParquetFile

        with ParquetFile(self.path / _SAMPLES) as file:
            return file.read(columns, use_threads=False).to_pandas(use_threads=False)

    def __hash__(self) -> int:
        return hash(self.record.samples_hash)

    def is_whole(self) -> bool:
        path = self.path / _SAMPLES
        return path.is_file() and file_hash(path) == self.record.samples_hash


@dataclass(frozen=True)
class Slot:
    path: Path
    outcome: str
    key: Digest
    weights: str

    def result(self) -> Eval | None:
        found = (Eval(path, record) for path, record in standing(self.path, _RECORD, EvalRecord))
        return next((e for e in found if e.record.weights == self.weights and e.is_whole()), None)

    def store(
        self,
        samples: "pd.DataFrame",
        checkpoint: str,
        seconds: float,
        invariants: Invariants,
        faults: Mapping[str, int] | None = None,
    ) -> None:
        data = io.BytesIO()
        samples.to_parquet(data, index=False, compression="zstd")
        record = EvalRecord(
            outcome=self.outcome,
            key=self.key,
            weights=self.weights,
            checkpoint=checkpoint,
            finished=now(),
            seconds=round(seconds, 2),
            invariants=invariants,
            faults=dict(faults or {}),
            samples_hash=hashlib.sha256(data.getvalue()).hexdigest(),
        )
        sweep_drafts(self.path)
        with staged(next_numbered(self.path)) as draft:
            draft.mkdir()
            (draft / _SAMPLES).write_bytes(data.getvalue())
            (draft / _RECORD).write_text(record.model_dump_json(indent=1), encoding="utf-8")


def generation_key(pinned: Pinned) -> list[object]:
    """All that decides an eval's completions, but for its prompts and the checkpoint."""
    return [model_key(pinned), pinned.protocol.decoding.model_dump(mode="json", exclude_defaults=True)]


def eval_key(pinned: Pinned, outcome: str) -> Digest:
    code = [pinned.code[file] for file in [file_of(pinned.protocol.tasks[outcome].grader or "")] if file]
    regraded = [pinned.regraded_with] if pinned.regraded_with else []
    return digest([*generation_key(pinned), pinned.outcome_items[outcome], *code, *regraded])


def slot(study: Path, pinned: Pinned, outcome: str, attempt: Attempt | None = None, step: int = 0) -> Slot:
    """Where a saved checkpoint's result belongs. With no attempt, the baseline's."""
    key = eval_key(pinned, outcome)
    weights = attempt.record.weights[step] if attempt else BASE
    name = f"{key[:12]}-{weights[:16]}"
    if attempt and step == pinned.protocol.training.steps:
        name += f"-{attempt.record.arm}-{attempt.record.seed}-{attempt.path.name}"
    return Slot(study / "evals" / outcome / name, outcome, key, weights)
