"""The base model's scores as the preflight measured them, kept for the prediction of power.

They are kept outside the study, since ``check`` writes nothing in it.
"""

from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shamrun.engine.core import digest, file_stamp, resolve_path, state_folder, write_text
from shamrun.engine.protocol import Protocol


class PreflightScore(BaseModel):
    """The base model's score on the first items of an outcome."""

    score: float
    items: int


def keep_score(study: Path, protocol: Protocol, outcome: str, found: PreflightScore) -> None:
    write_text(_file(study, protocol, outcome), found.model_dump_json())


def preflight_scores(study: Path, protocol: Protocol) -> dict[str, PreflightScore]:
    """Those that were measured with this model, these tasks and this decoding."""
    found = {}
    for outcome in protocol.tasks:
        with suppress(OSError, ValidationError):
            found[outcome] = PreflightScore.model_validate_json(_file(study, protocol, outcome).read_bytes())
    return found


def _file(study: Path, protocol: Protocol, outcome: str) -> Path:
    task = protocol.tasks[outcome]
    data = resolve_path(study, task.file) if task.file else None
    key = [
        str(study.resolve()),
        protocol.model.model_dump(mode="json"),
        task.model_dump(mode="json", exclude={"items"}),
        protocol.decoding.model_dump(mode="json", exclude={"batch_size", "samples"}),
        file_stamp(data) if data and data.exists() else None,
    ]
    return state_folder() / "preflight-scores" / f"{digest(key)[:24]}.json"
