"""The items of a study's outcome as a source of pairs. Only a job, which has a tokenizer, pairs them."""

from functools import cached_property, lru_cache
from pathlib import Path
from typing import ClassVar

from shamrun.engine.circuits.answer_format import AnswerFormat, answer_format
from shamrun.engine.circuits.models import FrozenModel, ImpossibleError
from shamrun.engine.circuits.outcome_items import outcome_items
from shamrun.engine.core import Digest, digest
from shamrun.engine.study import Study, read_columns
from shamrun.engine.tasks import MAX_PAIRS, AnnotatedItem, annotate_items


class ItemPrompts(FrozenModel):
    """Pairs that are derived from an outcome: each item with the nearest one that has another answer."""

    study: Path
    outcome: str
    keep: int
    """How many pairs to use."""
    chat: ClassVar[bool] = False
    """An item's own prompt says whether it is a chat."""

    @property
    def name(self) -> str:
        """The outcome's name."""
        return self.outcome

    @property
    def history_name(self) -> str:
        """The name under which the scrub history counts the hypotheses that were tried on these items."""
        return self.outcome

    def annotated_items(self) -> list[AnnotatedItem]:
        """The items with their features and positions."""
        return annotated_items(Study.open(self.study), self.outcome)

    def answer_format(self) -> AnswerFormat:
        """How the model writes their answers. Raises ``ImpossibleError`` if these are not short."""
        study = Study.open(self.study)
        if not any(item.answers for item in outcome_items(study, self.outcome)):
            raise ImpossibleError(
                f"{self.outcome} has no reference answers to pair its items by. Ablate and swap need none."
            )
        return answer_format(study, self.outcome)

    @cached_property
    def hash(self) -> Digest:
        """The hash of the items, and of how their answers are written."""
        answers = self.answer_format()
        return digest([Study.open(self.study).pinned.outcome_items[self.outcome], self.keep, answers])

    @cached_property
    def hash_with_features(self) -> Digest:
        """The hash of the items with their features and positions."""
        return digest([self.hash, _annotations_hash(Study.open(self.study), self.outcome)])


@lru_cache(maxsize=4)
def annotated_items(study: Study, outcome: str) -> list[AnnotatedItem]:
    """An outcome's items with their features and positions. Only the first few thousand are used."""
    return annotate_items(outcome_items(study, outcome)[:MAX_PAIRS], read_columns(study, outcome))


@lru_cache(maxsize=4)
def _annotations_hash(study: Study, outcome: str) -> Digest:
    return digest([[each.features, each.spans] for each in annotated_items(study, outcome)])
