"""The history of all scrubs that were run. The more hypotheses were tried, the less a pass means."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shamrun.engine.circuits.models import AnalysedModel
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis
from shamrun.engine.circuits.scrubbing.request import ScrubRequest
from shamrun.engine.circuits.scrubbing.result import ScrubResult
from shamrun.engine.circuits.storage import result_folders, writable_folder
from shamrun.engine.core import utc_now
from shamrun.engine.study import Study, layout


class ScrubHistoryEntry(BaseModel):
    """One line of the history file: a hypothesis, what it was tested on, and its result."""

    time: datetime
    of: str
    """What was analysed: the hash of the study's first freeze or, without a study, the model's revision."""
    model: str
    task: str
    hypothesis: Hypothesis
    recovered: float
    """1 minus the ratio of the scrubbed model's KL to that of the empty hypothesis."""
    explained: float | None = None
    """The share that decided the result, if there was one."""
    result: str | None = None


def record_scrub(request: ScrubRequest, result: ScrubResult, decision: str, explained: float | None) -> None:
    """Append a finished scrub to the history."""
    entry = ScrubHistoryEntry(
        time=utc_now(),
        of=_history_id(request.model),
        model=str(request.model),
        task=request.prompts.history_name,
        hypothesis=request.hypothesis,
        recovered=1 - result.kl.mean() / result.kl_empty.mean(),
        explained=explained,
        result=decision,
    )
    folder = writable_folder(request.model.study)
    folder.mkdir(exist_ok=True)
    with (folder / layout.SCRUB_HISTORY_FILE).open("a", encoding="utf-8") as file:
        # The newline comes first, so an earlier line that was cut off cannot damage this one.
        file.write(f"\n{entry.model_dump_json()}")


def tried_hypotheses(model: AnalysedModel, task: str) -> list[ScrubHistoryEntry]:
    """The first scrub of each hypothesis on this study or model and this task, oldest first.

    The empty hypothesis and the whole model are baselines, and do not count.
    """
    history_id = _history_id(model)
    first_by_hash: dict[str, ScrubHistoryEntry] = {}
    for entry in sorted(_read_history(model.study), key=lambda entry: entry.time):
        if entry.of == history_id and entry.task == task and not entry.hypothesis.is_baseline:
            first_by_hash.setdefault(entry.hypothesis.hash, entry)
    return list(first_by_hash.values())


def _read_history(study: Path | None) -> list[ScrubHistoryEntry]:
    """All entries in the study's history file and the user's. Damaged lines are skipped."""
    entries = []
    for folder in result_folders(study):
        file = folder / layout.SCRUB_HISTORY_FILE
        if file.exists():
            for line in file.read_bytes().split(b"\n"):
                with suppress(ValidationError):
                    entries.append(ScrubHistoryEntry.model_validate_json(line))
    return entries


def _history_id(model: AnalysedModel) -> str:
    return model.revision if model.study is None else Study.open(model.study).versions[0].hash
