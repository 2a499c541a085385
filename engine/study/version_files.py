"""Reads and writes the frozen versions of a study's protocol.

Each version's record has a seal, which is the hash of the rest of the record, so that an edit is noticed.
"""

import json
from pathlib import Path

from pydantic import ValidationError

from shamrun.engine.core import UserError, atomic_path, digest, numbered_folders, write_text
from shamrun.engine.protocol import STUDY_FORMAT, ProtocolVersion
from shamrun.engine.study import layout


def write_version(study: Path, version: ProtocolVersion, text: str, diff: str, mode: int) -> None:
    """Write a version's record, protocol text and diff, as files with the permissions ``mode``."""
    record = version.model_dump(mode="json")
    sealed = {**record, "seal": digest(record)}
    with atomic_path(layout.version_folder(study, version.number)) as draft:
        draft.mkdir()
        write_text(draft / layout.VERSION_FILE, json.dumps(sealed, indent=1), mode)
        write_text(draft / layout.PROTOCOL_FILE, text, mode)
        if diff:
            write_text(draft / layout.DIFF_FILE, diff, mode)


def read_versions(study: Path) -> tuple[ProtocolVersion, ...]:
    """Read every version, oldest first. Raises ``UserError`` if one is missing or was edited."""
    count = len(numbered_folders(layout.frozen_folder(study)))
    return tuple(_read_version(study, number) for number in range(count))


def _read_version(study: Path, number: int) -> ProtocolVersion:
    path = layout.version_folder(study, number) / layout.VERSION_FILE
    damaged = UserError(
        f"{path} is missing, damaged or was edited. Restore it from a copy. To change a frozen protocol, "
        "edit protocol.yaml and run with --amend."
    )
    try:
        record = json.loads(path.read_bytes())
        is_too_new = record["format"] > STUDY_FORMAT
        seal = record.pop("seal", None)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise damaged from None
    if is_too_new:
        raise UserError(
            f"The study in {study} has format {record['format']}, but this release reads only up to format "
            f"{STUDY_FORMAT}. Upgrade shamrun."
        )
    if seal != digest(record) or record["number"] != number:
        raise damaged
    try:
        return ProtocolVersion.model_validate(record)
    except ValidationError:
        raise UserError(f"{path} has settings that this release does not know. Upgrade shamrun.") from None
