"""Records, beside the frozen protocol, that a study has had results.

The record stays when results are deleted, because the user may already have seen them.
"""

from pathlib import Path

from shamrun.engine.core import utc_now, write_once
from shamrun.engine.study import layout
from shamrun.engine.study.version_files import read_versions


def record_first_result(study: Path, kind: layout.ResultKind) -> str:
    """Record that a result of this kind exists, and return the id of the protocol's newest version.

    Call this before writing any result, and put the id in the result's record.
    """
    write_once(layout.first_result_file(study, kind), f"{utc_now().isoformat()}\n")
    return read_versions(study)[-1].id


def has_had_result(study: Path, kind: layout.ResultKind) -> bool:
    """Whether the study has ever had a result of this kind, even one that was deleted."""
    return layout.first_result_file(study, kind).exists()
