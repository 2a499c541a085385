"""Every scrub that has been run. The more hypotheses were tried, the less one that passes means."""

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
    time: datetime
    of: str
    """The study's first frozen hash or, without a study, the model's revision."""
    model: str
    task: str
    hypothesis: Hypothesis
    recovered: float


def record_scrub(request: ScrubRequest, result: ScrubResult) -> None:
    entry = ScrubHistoryEntry(
        time=utc_now(),
        of=_owner(request.model),
        model=str(request.model),
        task=request.prompts.family,
        hypothesis=request.hypothesis,
        recovered=1 - result.kl.mean() / result.kl_empty.mean(),
    )
    folder = writable_folder(request.model.study)
    folder.mkdir(exist_ok=True)
    with (folder / layout.SCRUB_HISTORY_FILE).open("a", encoding="utf-8") as file:
        file.write(f"\n{entry.model_dump_json()}")  # the break comes first, so a torn line spoils no other


def tried_hypotheses(model: AnalysedModel, task: str) -> list[ScrubHistoryEntry]:
    """The first scrub of each hypothesis on this study or model and this task, oldest first."""
    owner, entries = _owner(model), []
    for file in filter(
        Path.exists, (folder / layout.SCRUB_HISTORY_FILE for folder in result_folders(model.study))
    ):
        for line in file.read_bytes().split(b"\n"):
            with suppress(ValidationError):
                entries.append(ScrubHistoryEntry.model_validate_json(line))
    first: dict[str, ScrubHistoryEntry] = {}
    for entry in sorted(entries, key=lambda entry: entry.time):
        if (
            (entry.of, entry.task) == (owner, task)
            and entry.hypothesis.nodes
            and not entry.hypothesis.is_everything
        ):
            first.setdefault(entry.hypothesis.hash, entry)
    return list(first.values())


def _owner(model: AnalysedModel) -> str:
    return model.revision if model.study is None else Study.open(model.study).versions[0].hash
