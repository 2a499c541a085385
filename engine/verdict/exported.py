"""What a scores file that was exported from a study says beyond its scores.

It is JSON in a column of its own. It stands in the first row of every eval, so it survives when rows are
sorted, or runs are removed.
"""

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from shamrun.engine.core import RunId, UserError
from shamrun.engine.verdict.blockers import Blocker, Kind

STUDY_COLUMN = "shamrun_study"


class ExportedBlocker(BaseModel):
    """A blocker as the scores file stores it."""

    model_config = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)

    kind: Kind
    reason: str
    fix: str = Field(alias="mend")

    @classmethod
    def of(cls, blocker: Blocker) -> "ExportedBlocker":
        """The stored form of a blocker."""
        return cls(kind=blocker.kind, reason=blocker.reason, fix=blocker.fix)

    def blocker(self) -> Blocker:
        """The blocker that this stores."""
        return Blocker(self.kind, self.reason, self.fix)


class FromStudy(BaseModel):
    """All that a study's verdict rests on, other than the scores."""

    blockers: list[ExportedBlocker]
    unread: list[RunId]
    """The runs that came after the look at which a sequential study stopped."""
    diverged: list[tuple[RunId, int]]
    unchanged_arms: list[str]
    max_seeds: int | None
    pre_registered: bool
    e_value_threshold: float
    onset: int | None
    literal_clusters: dict[str, str]
    """For each outcome that has one, a cluster's name, such as NA, that would be read as no name."""
    notes: list[str]


def read_from_study(frame: pd.DataFrame) -> FromStudy | None:
    """If the exports of several studies were joined, whatever holds against one of them holds."""
    columns = [k for k, name in enumerate(frame.columns) if str(name).strip().lower() == STUDY_COLUMN]
    texts = {str(cell).strip() for k in columns for cell in frame.iloc[:, k].dropna().unique()} - {""}
    try:
        found = [FromStudy.model_validate_json(text) for text in sorted(texts)]
    except ValidationError:
        raise UserError(f"The column {STUDY_COLUMN} is damaged. Export the study again.") from None
    if not found:
        return None
    return FromStudy(
        blockers=[*dict.fromkeys(blocker for each in found for blocker in each.blockers)],
        unread=[run for each in found for run in each.unread],
        diverged=[pair for each in found for pair in each.diverged],
        unchanged_arms=[arm for each in found for arm in each.unchanged_arms],
        max_seeds=max((each.max_seeds for each in found if each.max_seeds), default=None),
        pre_registered=all(each.pre_registered for each in found),
        e_value_threshold=max(each.e_value_threshold for each in found),
        onset=found[0].onset,
        literal_clusters=dict(pair for each in found for pair in each.literal_clusters.items()),
        notes=[*dict.fromkeys(note for each in found for note in each.notes)],
    )
