"""The request for the heads' attention on an outcome's items, and its stored result."""

from functools import lru_cache

from typing_extensions import override

from shamrun.engine.circuits.answer_format import all_lead_ins, format_source
from shamrun.engine.circuits.item_prompts import annotated_items
from shamrun.engine.circuits.models import Checkpoint
from shamrun.engine.circuits.outcome_items import first_items
from shamrun.engine.circuits.request import AnalysisRequest
from shamrun.engine.circuits.storage import Array, StoredResult
from shamrun.engine.core import Digest, digest
from shamrun.engine.study import StoredEval, Study
from shamrun.engine.tasks import AnnotatedItem

DEFAULT_ATTENTION_ITEMS = 48


class AttentionResult(StoredResult):
    """Each head's attention from the last token before the answer, added up by the role of the tokens."""

    roles: list[str]
    weights: Array
    """Layers by heads by roles by items."""


class AttentionRequest(AnalysisRequest[AttentionResult]):
    """A request for the attention of all heads of a checkpoint. Every checkpoint reads the same texts."""

    result_type = AttentionResult
    model: Checkpoint
    outcome: str
    count: int = DEFAULT_ATTENTION_ITEMS

    def texts(self) -> list[tuple[AnnotatedItem, str]]:
        """The items, each with the text that the trained model wrote before its answer."""
        study = Study.open(self.model.study)
        return _texts(study, format_source(study, self.outcome), self.count)

    @override
    def key_parts(self) -> list[object]:
        study = Study.open(self.model.study)
        return [_texts_hash(study, format_source(study, self.outcome), self.count)]


def _texts(study: Study, source: StoredEval, count: int) -> list[tuple[AnnotatedItem, str]]:
    outcome = source.record.outcome
    items = annotated_items(study, outcome)[: len(first_items(study, outcome, count))]
    lead_ins = all_lead_ins(study, source)
    return [(each, lead_ins.get(each.item.id, "")) for each in items]


@lru_cache(maxsize=8)
def _texts_hash(study: Study, source: StoredEval, count: int) -> Digest:
    texts = _texts(study, source, count)
    return digest([[each.item.text, each.item.choices, each.spans, lead_in] for each, lead_in in texts])
