"""A model's answer to an item, as a grader takes it."""

from typing import TYPE_CHECKING, NamedTuple

from shamrun.engine.study.evals import StoredEval
from shamrun.engine.study.folder import Study
from shamrun.engine.tasks import Item

if TYPE_CHECKING:
    import pandas as pd


class Answer(NamedTuple):
    """One completion, with the item that it answers."""

    item: Item
    text: str
    tokens: list[int]
    finished: bool
    starts_thinking: bool = False
    """Whether the chat template has opened the model's thinking."""


def stored_answers(study: Study, result: StoredEval, rows: "pd.DataFrame") -> list[Answer]:
    """Rows of an eval's samples as answers, with the items that the protocol has now."""
    items = {item.id: item for item in study.items(study.pinned.outcome_items[result.record.outcome])}
    if "finished" not in rows:
        # Format 1 lacks this column. An answer within the limit has ended by itself.
        finished = (rows["tokens"] < study.protocol.decoding.max_tokens) | (rows["status"] == "unparsed")
        rows = rows.assign(finished=finished, starts_thinking=False)
    return [
        Answer(
            items[row.item],
            row.completion,
            row.token_ids.tolist() if "token_ids" in rows else [0] * row.tokens,
            row.finished,
            row.starts_thinking,
        )
        for row in rows.itertuples()
    ]
