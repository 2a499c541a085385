"""Notes, kept beside the freeze, that results exist. Results that are deleted later have still been seen."""

from pathlib import Path
from typing import Literal

from shamrun.engine.files import now, write_once
from shamrun.engine.protocol.versions import read_versions

Kind = Literal["baseline", "training"]
_FILES: dict[Kind, str] = {"baseline": "first-baseline.txt", "training": "first-result.txt"}


def note_result(study: Path, kind: Kind) -> str:
    """Call this before a result is written. Return the id of the newest version, for its record."""
    write_once(study / "frozen" / _FILES[kind], f"{now().isoformat()}\n")
    return read_versions(study / "frozen")[-1].id


def has_had_result(study: Path, kind: Kind) -> bool:
    return (study / "frozen" / _FILES[kind]).exists()
