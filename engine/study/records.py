"""The stored records of runs and evals, and how a run or an eval is set aside.

A result that is set aside keeps its files, but no longer counts, so it is made again.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shamrun.engine.core import Digest, numbered_folders, utc_now, write_text
from shamrun.engine.study import layout
from shamrun.engine.study.probes import Probe
from shamrun.engine.study.setups import Invariants

BASE_WEIGHTS_HASH = "base"
"""Used in place of a hash for the base model's weights, and for an adapter that changes nothing."""
DIVERGED_WEIGHTS_HASH = "diverged"
"""Used in place of a hash for the checkpoints that a diverged run did not reach."""

# These texts in set-aside.txt mark a result as stale. They are part of the study format.
_STALE_MARKER = "It counts again when a job finds that it matches."
_FORMAT_1_STALE_MARKER = " and is now "


class Segment(BaseModel):
    """The part of a run that one process trained. Every segment after the first is a resume."""

    started: datetime
    from_step: int
    invariants: Invariants
    probe: Probe | None = None


class RunRecord(BaseModel):
    """The stored record of one attempt at a run."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    arm: str
    seed: int
    key: Digest
    """The hash of all that the protocol says about this run."""
    checkpoints: list[int]
    """The steps at which the weights are to be saved."""
    weights: dict[int, str]
    """The hash of each checkpoint that has been saved, by step."""
    start: Invariants
    """What the arms of one seed must share: the adapter's starting values and the prompt order."""
    segments: list[Segment] = Field(alias="sittings")
    """A run that was trained elsewhere has none."""
    finished: datetime | None = None
    diverged_at: int | None = None
    """The step that gave NaN or infinity, and so ended the run."""
    version_id: str | None = None
    """The id of the protocol's newest version when the first step was taken."""
    trained_steps: dict[int, int] = {}
    """For a comparator with another number of steps than main: its own step at each checkpoint."""

    def checkpoint_at(self, step: int) -> int | None:
        """The checkpoint that is to be saved after this many of the run's own steps, if there is one."""
        return next((each for each in self.checkpoints if self.trained_steps.get(each, each) == step), None)


class GraderChange(BaseModel):
    """How a grader's scores differ from those that it gave when the study began."""

    description: str
    is_users: bool
    """Whether the change is in one of the user's functions, and not in shamrun's built-in graders."""


class EvalRecord(BaseModel):
    """The stored record of one eval."""

    outcome: str
    key: Digest
    """The hash of all that the protocol says about this eval."""
    weights: str
    """The hash of the weights that were evaluated."""
    checkpoint: str
    """The checkpoint that was really evaluated, such as ``main/0 step 15``."""
    finished: datetime
    seconds: float
    """The time that generating and grading took."""
    invariants: Invariants
    faults: dict[str, int] = {}
    """The number of answers that could not be graded, by the kind of fault."""
    repeated_calls: int = 0
    """The number of calls of the grader that failed and were retried."""
    samples_hash: Digest
    """The SHA-256 of the samples file."""
    version_id: str | None = None
    """The id of the protocol's newest version when the eval was stored."""
    environment: str | None = None
    """An id that the evals of an outcome share if their probes of the base model agree."""
    grading: str | None = None
    """An id that the evals of an outcome share if one grader gives all of their scores."""
    grader_change: GraderChange | None = None
    diverged: bool = False
    """Whether the weights gave no finite output, so that every score is 0."""


RecordT = TypeVar("RecordT", RunRecord, EvalRecord)


def active_records(folder: Path, file_name: str, record_type: type[RecordT]) -> list[tuple[Path, RecordT]]:
    """The records in a folder's numbered subfolders that were not set aside, newest first."""
    newest_first = reversed(numbered_folders(folder))
    paths = (path for path in newest_first if not (path / layout.SET_ASIDE_FILE).exists())
    return read_records(paths, file_name, record_type)


def stale_records(folder: Path, file_name: str, record_type: type[RecordT]) -> list[tuple[Path, RecordT]]:
    """The records that were set aside only because their environment did not match, newest first."""
    newest_first = reversed(numbered_folders(folder))
    return read_records(filter(_is_marked_stale, newest_first), file_name, record_type)


def read_records(
    folders: Iterable[Path], file_name: str, record_type: type[RecordT]
) -> list[tuple[Path, RecordT]]:
    """Each folder with the record in it. A folder whose record is missing or damaged is left out."""
    records = []
    for folder in folders:
        with suppress(FileNotFoundError, ValidationError):
            records.append((folder, record_type.model_validate_json((folder / file_name).read_bytes())))
    return records


def set_aside(path: Path, reason: str, until_it_matches: bool = False) -> None:
    """Stop a run or an eval from counting, so that it is made again. Its files all stay.

    With ``until_it_matches``, a job that finds that the result matches its own environment may restore it.
    """
    text = f"{utc_now().isoformat()} {reason}\n"
    if until_it_matches:
        text += f"{_STALE_MARKER}\n"
    write_text(path / layout.SET_ASIDE_FILE, text)


def undo_set_aside(path: Path) -> None:
    """Make a run or an eval that was set aside count again."""
    (path / layout.SET_ASIDE_FILE).unlink(missing_ok=True)


def set_aside_reasons(study: Path) -> dict[str, int]:
    """The number of a study's runs and evals that were set aside, by reason."""
    counts: Counter[str] = Counter()
    for file in layout.set_aside_files(study):
        first_line = file.read_text("utf-8").partition("\n")[0]
        _timestamp, _, reason = first_line.partition(" ")
        counts[reason.strip()] += 1
    return dict(counts)


def _is_marked_stale(path: Path) -> bool:
    file = path / layout.SET_ASIDE_FILE
    if not file.exists():
        return False
    note = file.read_text("utf-8")
    return _STALE_MARKER in note or _FORMAT_1_STALE_MARKER in note
