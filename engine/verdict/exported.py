"""What a scores file records about the study that it was exported from, besides the scores.

The record is JSON in a column of its own. It is repeated in the first row of every eval, so that it survives
when rows are sorted or runs are removed.
"""

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shamrun.engine.core import RunId, UserError
from shamrun.engine.verdict.blockers import Blocker, BlockerKind

STUDY_COLUMN = "shamrun_study"


class ExportedBlocker(BaseModel):
    """A blocker as the scores file stores it."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    kind: BlockerKind
    reason: str
    fix: str = Field(alias="mend")

    @classmethod
    def of(cls, blocker: Blocker) -> "ExportedBlocker":
        """The stored form of a blocker."""
        return cls(kind=blocker.kind, reason=blocker.reason, fix=blocker.fix)

    def blocker(self) -> Blocker:
        """The blocker that this stores."""
        return Blocker(self.kind, self.reason, self.fix)


class ExportedStudy(BaseModel):
    """Everything that a study's verdict depends on, other than the scores."""

    blockers: list[ExportedBlocker]
    unread: list[RunId]
    """The runs that the verdict ignores: comparators, and those after a sequential study had stopped."""
    diverged: list[tuple[RunId, int]]
    """Each run that diverged, with the step at which it did."""
    unchanged_arms: list[str]
    """The arms whose weights never changed."""
    max_seeds: int | None
    """The maximum number of seeds of a sequential design. ``None`` means a fixed number of seeds."""
    pre_registered: bool
    e_value_threshold: float
    onset: int | None
    """The step at which the interrupted time series may shift."""
    literal_clusters: dict[str, str]
    """By outcome, a real cluster's name, such as NA, that would otherwise be read as a missing value."""
    notes: list[str]


def read_exported_study(frame: pd.DataFrame) -> ExportedStudy | None:
    """The record of the study that a table was exported from, or ``None`` if the table is not an export."""
    texts: set[str] = set()
    for index, name in enumerate(frame.columns):
        if str(name).strip().lower() == STUDY_COLUMN:
            texts |= {str(cell).strip() for cell in frame.iloc[:, index].dropna().unique()}
    texts.discard("")
    if not texts:
        return None
    try:
        studies = [ExportedStudy.model_validate_json(text) for text in sorted(texts)]
    except ValidationError:
        raise UserError(f"The column {STUDY_COLUMN} is damaged. Export the study again.") from None
    return _merge(studies)


def _merge(studies: list[ExportedStudy]) -> ExportedStudy:
    """One record for the joined exports of several studies. What counts against one counts against all."""
    return ExportedStudy(
        blockers=list(dict.fromkeys(blocker for study in studies for blocker in study.blockers)),
        unread=[run for study in studies for run in study.unread],
        diverged=[pair for study in studies for pair in study.diverged],
        unchanged_arms=[arm for study in studies for arm in study.unchanged_arms],
        max_seeds=max((study.max_seeds for study in studies if study.max_seeds), default=None),
        pre_registered=all(study.pre_registered for study in studies),
        e_value_threshold=max(study.e_value_threshold for study in studies),
        onset=studies[0].onset,
        literal_clusters=dict(pair for study in studies for pair in study.literal_clusters.items()),
        notes=list(dict.fromkeys(note for study in studies for note in study.notes)),
    )
