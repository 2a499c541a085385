"""What is recorded about each run and each eval, and how a record is set aside."""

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

BASE = "base"
"""Stands for the weights' hash wherever an adapter changes nothing."""
DIVERGED = "diverged"
"""Stands for the weights' hash at the checkpoints that a diverged run did not reach."""
_UNTIL_IT_MATCHES = "It counts again when a job finds that it matches."
_STALE_IN_FORMAT_1 = " and is now "


class Segment(BaseModel):
    """One stretch of a run in one process. Every sitting after the first is a resume."""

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
    weights: dict[int, str]
    """The hash of each checkpoint that has been saved."""
    start: Invariants
    """What the arms of one seed must share: the adapter's starting values and the prompt order."""
    segments: list[Segment] = Field(alias="sittings")
    finished: datetime | None = None
    diverged_at: int | None = None
    """The step whose numbers were not finite. It ended the run."""
    version_id: str | None = None
    """The id of the protocol's newest version when the first step was taken."""


class GraderChange(BaseModel):
    """How a grader's scores differ from those that it gave when the study began."""

    description: str
    is_users: bool
    """Whether the change is in a function of the user's, and not in shamrun's own graders."""


class EvalRecord(BaseModel):
    outcome: str
    key: Digest
    """The hash of all that the protocol says about this eval."""
    weights: str
    checkpoint: str
    """The checkpoint that was really evaluated, such as ``main/0 step 15``."""
    finished: datetime
    seconds: float
    invariants: Invariants
    faults: dict[str, int] = {}
    """How many answers could not be graded, by the kind of fault."""
    repeated_calls: int = 0
    """How many calls of the grader failed and were made again."""
    samples_hash: Digest
    version_id: str | None = None
    """The id of the protocol's newest version when it was stored."""
    environment: str | None = None
    """A name that the evals of an outcome share if their probes of the base model agree."""
    grading: str | None = None
    """A name that the evals of an outcome share if one grader gives all of their scores."""
    grader_change: GraderChange | None = None
    diverged: bool = False
    """Whether the weights gave no finite output, so that every score is 0."""


Record = TypeVar("Record", RunRecord, EvalRecord)


def active_records(folder: Path, name: str, kind: type[Record]) -> list[tuple[Path, Record]]:
    """The numbered records in a folder, newest first, without those that are torn or were set aside."""
    paths = (
        path for path in reversed(numbered_folders(folder)) if not (path / layout.SET_ASIDE_FILE).exists()
    )
    return read_records(paths, name, kind)


def stale_records(folder: Path, name: str, kind: type[Record]) -> list[tuple[Path, Record]]:
    """The records that were set aside only because they did not match, newest first."""

    def may_count_again(path: Path) -> bool:
        note = (
            (path / layout.SET_ASIDE_FILE).read_text("utf-8")
            if (path / layout.SET_ASIDE_FILE).exists()
            else ""
        )
        return _UNTIL_IT_MATCHES in note or _STALE_IN_FORMAT_1 in note

    return read_records(filter(may_count_again, reversed(numbered_folders(folder))), name, kind)


def read_records(folders: Iterable[Path], name: str, kind: type[Record]) -> list[tuple[Path, Record]]:
    found = []
    for path in folders:
        with suppress(FileNotFoundError, ValidationError):
            found.append((path, kind.model_validate_json((path / name).read_bytes())))
    return found


def set_aside(path: Path, reason: str, until_it_matches: bool = False) -> None:
    """Stop a run or an eval from counting, so that it is done again. Its files all stay."""
    lines = [f"{utc_now().isoformat()} {reason}", *([_UNTIL_IT_MATCHES] if until_it_matches else [])]
    write_text(path / layout.SET_ASIDE_FILE, "".join(f"{line}\n" for line in lines))


def restore(path: Path) -> None:
    """Have a run or an eval that was set aside count again."""
    (path / layout.SET_ASIDE_FILE).unlink(missing_ok=True)


def set_aside_reasons(study: Path) -> dict[str, int]:
    notes = (note.read_text("utf-8") for note in layout.set_aside_files(study))
    return dict(Counter(note.partition("\n")[0].partition(" ")[2].strip() for note in notes))
