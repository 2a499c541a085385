"""Notes, kept beside the freeze, that results exist. Results that are deleted later have still been seen."""

from pathlib import Path

from shamrun.engine.core import utc_now, write_once
from shamrun.engine.study import layout
from shamrun.engine.study.version_files import read_versions


def note_result(study: Path, kind: layout.ResultKind) -> str:
    """Call this before a result is written. Return the id of the newest version, for its record."""
    write_once(layout.first_result_file(study, kind), f"{utc_now().isoformat()}\n")
    return read_versions(study)[-1].id


def has_had_result(study: Path, kind: layout.ResultKind) -> bool:
    return layout.first_result_file(study, kind).exists()
