"""Reads and writes the frozen versions of a study's protocol."""

import json
from pathlib import Path

from pydantic import ValidationError

from shamrun.engine.core import UserError, atomic_path, digest, numbered_folders, write_text
from shamrun.engine.protocol import STUDY_FORMAT, Version
from shamrun.engine.study import layout


def write_version(study: Path, version: Version, text: str, diff: str, mode: int) -> None:
    """``mode`` is the permissions of its files."""
    record = version.model_dump(mode="json")
    with atomic_path(layout.version_folder(study, version.number)) as draft:
        draft.mkdir()
        write_text(
            draft / layout.VERSION_FILE, json.dumps({**record, "seal": digest(record)}, indent=1), mode
        )
        write_text(draft / layout.PROTOCOL_FILE, text, mode)
        if diff:
            write_text(draft / layout.DIFF_FILE, diff, mode)


def read_versions(study: Path) -> tuple[Version, ...]:
    """Every version, oldest first. An edited record, or a gap among them, is refused."""
    versions = []
    for number in range(len(numbered_folders(layout.frozen_folder(study)))):
        path = layout.version_folder(study, number) / layout.VERSION_FILE
        damaged = UserError(
            f"{path} is missing, damaged or was edited. Restore it from a copy. To change a frozen protocol, "
            "edit protocol.yaml and run with --amend."
        )
        try:
            record = json.loads(path.read_bytes())
            newer, seal = record["format"] > STUDY_FORMAT, record.pop("seal", None)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise damaged from None
        if newer:
            fault = f"has format {record['format']}, and this release reads up to {STUDY_FORMAT}"
            raise UserError(f"The study in {study} {fault}. Upgrade shamrun.")
        if seal != digest(record) or record["number"] != number:
            raise damaged
        try:
            versions.append(Version.model_validate(record))
        except ValidationError:
            raise UserError(
                f"{path} has settings that this release does not know. Upgrade shamrun."
            ) from None
    return tuple(versions)
