"""Editing a study's protocol: checking text as it is typed, saving it, and keeping what was not saved."""

import difflib
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shamrun.engine.core import UserError, atomic_path, digest, locked, state_folder, utc_now, write_text
from shamrun.engine.protocol import Problem, Protocol, ProtocolError, changes, reading, sketch
from shamrun.engine.study import (
    PROTOCOL_FILE,
    PlannedJob,
    Study,
    layout,
    plan_jobs,
    protocol_blockers,
    take_inventory,
)


@dataclass(frozen=True)
class Checked:
    text: str
    problems: list[Problem]
    protocol: Protocol | None = None
    warnings: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    """From the frozen protocol, if there is one."""
    jobs: list[PlannedJob] = field(default_factory=list)
    """What would be left to do after those changes."""
    diff: str = ""


class Unsaved(BaseModel):
    text: str
    base: str | None
    """The file as it was when the editing began."""
    time: datetime


class ChangedOnDiskError(UserError):
    def __init__(self, on_disk: str | None, diff: str) -> None:
        super().__init__(on_disk, diff)
        self.on_disk, self.diff = on_disk, diff

    def __str__(self) -> str:
        return f"{PROTOCOL_FILE} has changed on disk since you began to edit it."


def check_text(path: Path, text: str) -> Checked:
    """Quick enough for every key: it draws no items and looks for no model, as a freeze does."""
    try:
        protocol = reading.parse(text).protocol
    except ProtocolError as error:
        return Checked(text, error.problems)
    warnings = [str(blocker) for blocker in protocol_blockers(protocol)]
    study = Study.open_frozen(path)  # protocol.yaml may be gone
    if study.versions and (changed := changes(study.pinned, pinned := sketch(study.pinned, protocol))):
        jobs = plan_jobs(take_inventory(path, pinned))
        return Checked(text, [], protocol, warnings, changed, jobs, study.diff(text))
    return Checked(text, [], protocol, warnings)


def read_saved(path: Path) -> str | None:
    file = path / PROTOCOL_FILE
    return reading.read_text(file) if file.exists() else None


def save(path: Path, text: str, base: str | None) -> None:
    """Write the protocol, unless the file is no longer ``base``."""
    file = (path / PROTOCOL_FILE).resolve()
    if not path.is_dir():
        raise UserError(f"{path} was moved or deleted. Your text is kept, and y copies it.")
    if not os.access(file.parent, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        raise UserError(f"{file} is read-only. Your text is kept. To change the study, copy its folder.")
    with locked(path / layout.LOCK_FILE):
        if (on_disk := read_saved(path)) not in (base, text):
            lines = (on_disk or "").splitlines(), text.splitlines()
            diff = "\n".join(difflib.unified_diff(*lines, "on disk", "yours", lineterm=""))
            raise ChangedOnDiskError(on_disk, diff)
        with atomic_path(file) as draft:
            draft.write_text(text, encoding="utf-8", newline="")
            if on_disk is not None:
                shutil.copymode(file, draft)


def keep_unsaved(path: Path, editor: str, text: str | None, base: str | None) -> None:
    """Each editor of a study has its own place, outside the study. ``None`` clears it."""
    file = _shelf(path) / f"{editor}.json"
    if text is None:
        file.unlink(missing_ok=True)
    elif (kept := _kept(file)) is None or (kept.text, kept.base) != (text, base):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_text(file, Unsaved(text=text, base=base, time=utc_now()).model_dump_json())


def adopt_unsaved(path: Path, editor: str) -> Unsaved | None:
    """Take over the newest unsaved text. Its editor may live on, behind a connection that has dropped."""
    with suppress(FileNotFoundError):  # another editor that has just opened took it
        for file in sorted(_shelf(path).glob("*.json"), key=lambda file: -file.stat().st_mtime_ns):
            if unsaved := _kept(file):
                file.replace(file.with_stem(editor))
                return unsaved
    return None


def _kept(file: Path) -> Unsaved | None:
    with suppress(FileNotFoundError, ValidationError):
        return Unsaved.model_validate_json(file.read_bytes())
    return None


def _shelf(path: Path) -> Path:
    return state_folder() / "unsaved" / digest(str(path))[:16]
