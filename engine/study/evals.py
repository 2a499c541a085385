"""Evals on disk: ``evals/OUTCOME/SLOT/N``.

A slot is named by what was measured, not by who asked. So checkpoints with identical weights find
the same result. A run's last checkpoint has a slot to itself, and is always really evaluated.
The baseline's slot holds a result for each environment that the study has run in.
"""

import hashlib
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from shamrun.engine.core import (
    TARGET,
    Digest,
    atomic_path,
    digest,
    file_hash,
    next_numbered_folder,
    remove_partial_files,
    utc_now,
)
from shamrun.engine.protocol import Pinned, source_of
from shamrun.engine.study import layout
from shamrun.engine.study.first_results import note_result
from shamrun.engine.study.probes import Probe
from shamrun.engine.study.records import BASE, DIVERGED, EvalRecord, active_records, stale_records
from shamrun.engine.study.runs import Attempt, model_key
from shamrun.engine.study.setups import Invariants, Setup, name_from_labels

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class StoredEval:
    path: Path
    record: EvalRecord

    def samples(self, columns: list[str] | None = None) -> "pd.DataFrame":
        """A row for each answer: item, sample, completion, tokens, score, status, and how it ended."""
        from pyarrow.parquet import ParquetFile

        with ParquetFile(self.path / layout.SAMPLES_FILE) as file:
            return file.read(columns, use_threads=False).to_pandas(use_threads=False)

    def columns(self) -> list[str]:
        from pyarrow.parquet import read_schema

        return list(read_schema(self.path / layout.SAMPLES_FILE).names)

    @property
    def name(self) -> str:
        return f"{self.record.outcome} of {self.record.checkpoint}"

    @property
    def environment(self) -> str:
        """See ``EvalRecord``. A record of format 1 gets this name, and the next, from its labels."""
        return self.record.environment or name_from_labels(self.record.invariants)

    @property
    def grading(self) -> str:
        labels = [self.record.invariants.get(name) for name in ("grader", "math-verify")]
        return self.record.grading or digest(labels)[:12]

    def setup(self) -> Setup:
        """What its answers were generated with."""
        with suppress(FileNotFoundError, ValidationError):
            return Setup(
                self.record.invariants,
                Probe.model_validate_json((self.path / layout.PROBE_FILE).read_bytes()),
            )
        return Setup(self.record.invariants, None)

    def __hash__(self) -> int:
        return hash(self.record.samples_hash)

    def is_whole(self) -> bool:
        path = self.path / layout.SAMPLES_FILE
        return path.is_file() and file_hash(path) == self.record.samples_hash


@dataclass(frozen=True)
class EvalSlot:
    path: Path
    outcome: str
    key: Digest
    weights: str

    @classmethod
    def of(cls, result: StoredEval) -> "EvalSlot":
        return cls(result.path.parent, result.record.outcome, result.record.key, result.record.weights)

    @property
    def is_baseline(self) -> bool:
        return self.path.name.endswith(f"-{BASE}")

    def result(self) -> StoredEval | None:
        """The newest eval that counts."""
        return next(self._usable(active_records(self.path, layout.EVAL_RECORD_FILE, EvalRecord)), None)

    def results(self) -> list[StoredEval]:
        """All of its evals that were not set aside, newest first."""
        return [*self._usable(active_records(self.path, layout.EVAL_RECORD_FILE, EvalRecord))]

    def newest_of_each_environment(self) -> list[StoredEval]:
        found: dict[str, StoredEval] = {}
        for each in self.results():
            found.setdefault(each.environment, each)
        return [*found.values()]

    def stale_results(self) -> list[StoredEval]:
        """Those that were set aside only because they did not match."""
        return [*self._usable(stale_records(self.path, layout.EVAL_RECORD_FILE, EvalRecord))]

    def _usable(self, records: list[tuple[Path, EvalRecord]]) -> Iterator[StoredEval]:
        found = (StoredEval(path, record) for path, record in records)
        return (each for each in found if each.record.weights == self.weights and each.is_whole())

    def store(
        self,
        samples: "pd.DataFrame",
        checkpoint: str,
        seconds: float,
        invariants: Invariants,
        probe: Probe | None = None,
        **others: Any,
    ) -> StoredEval:
        """Write a new eval. ``others`` are further fields of its record."""
        data = io.BytesIO()
        samples.to_parquet(data, index=False, compression="zstd")
        record = EvalRecord(
            outcome=self.outcome,
            key=self.key,
            weights=self.weights,
            checkpoint=checkpoint,
            finished=utc_now(),
            seconds=round(seconds, 2),
            invariants=invariants,
            samples_hash=hashlib.sha256(data.getvalue()).hexdigest(),
            version_id=note_result(
                layout.study_of_slot(self.path), "baseline" if self.is_baseline else "training"
            ),
            **others,
        )
        remove_partial_files(self.path)
        with atomic_path(path := next_numbered_folder(self.path)) as draft:
            draft.mkdir()
            (draft / layout.SAMPLES_FILE).write_bytes(data.getvalue())
            (draft / layout.EVAL_RECORD_FILE).write_text(record.model_dump_json(indent=1), encoding="utf-8")
            if probe:
                (draft / layout.PROBE_FILE).write_text(probe.model_dump_json(), encoding="utf-8")
        return StoredEval(path, record)


def generation_key(pinned: Pinned) -> list[object]:
    """All that decides an eval's completions, but for its prompts and the checkpoint."""
    as_first = {"batch_size": pinned.memory_settings_in_keys.batch_size}
    decoding = pinned.protocol.decoding.model_copy(update=as_first)
    return [model_key(pinned), decoding.model_dump(mode="json", exclude_defaults=True)]


def is_planned(pinned: Pinned, outcome: str, attempt: Attempt | None, step: int) -> bool:
    """Whether an eval is needed. A control does without a checkpoint that was pruned."""
    if step not in pinned.protocol.steps_of(outcome):
        return False
    return attempt is None or outcome == TARGET or not attempt.is_pruned(step)


def eval_key(pinned: Pinned, outcome: str) -> Digest:
    code = pinned.code_key([source_of(pinned.protocol.tasks[outcome].grader) or ""])
    regraded = [pinned.regraded_with] if pinned.regraded_with else []
    return digest([*generation_key(pinned), pinned.outcome_items[outcome], *code, *regraded])


def eval_slot(
    study: Path, pinned: Pinned, outcome: str, attempt: Attempt | None = None, step: int = 0
) -> EvalSlot:
    """Where a saved checkpoint's result belongs. With no attempt, the baseline's."""
    key = eval_key(pinned, outcome)
    weights = attempt.record.weights[step] if attempt else BASE
    owner = None
    if attempt and (step == pinned.protocol.training.steps or weights == DIVERGED):
        owner = f"{attempt.record.arm}-{attempt.record.seed}-{attempt.path.name}"
    return EvalSlot(layout.slot_folder(study, outcome, key, weights, owner), outcome, key, weights)
