"""One head's attention in the base model, in main and in the placebo, as a table and as JSON."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from shamrun.engine.circuits.arms import ArmComparison
from shamrun.engine.circuits.attention.request import AttentionRequest
from shamrun.engine.circuits.components import Component
from shamrun.engine.circuits.descriptions import OBSERVATION, InstrumentSummary, MethodDescription
from shamrun.engine.circuits.estimate_type import Estimate, format_percent_estimate
from shamrun.engine.core import MAIN, UserError, format_points_interval
from shamrun.engine.study import Study

ATTENTION_DESCRIPTION = MethodDescription(
    "Attention",
    OBSERVATION,
    "where does a head look just before the answer?",
    "that what it reads there is used",
)
_MIN_WEIGHT = 0.02
_MAX_ROLES = 8


class AttentionRow(NamedTuple):
    """The share of a head's attention that goes to the tokens with one role."""

    role: str
    base: Estimate
    main: Estimate
    change: Estimate
    """Main's share minus the base model's."""
    placebo: Estimate | None


class HeadAttention(NamedTuple):
    """The roles that get most of a head's attention, with a sentence on what the intervals cover."""

    rows: list[AttentionRow]
    note: str


class AttentionJson(BaseModel):
    """What ``attention --json`` prints for one head. An estimate is a list of value, low and high."""

    head: str
    instrument: dict[str, str]
    roles: list[dict[str, str | Estimate | None]]


def head_attention(
    head: Component, base: AttentionRequest, trained: Sequence[AttentionRequest]
) -> HeadAttention:
    """Compare a head's attention between the base model and some runs, of which at least one is of main."""
    base_result = base.require_result()
    layers, heads, *_ = base_result.weights.shape
    if head.kind != "head" or head.layer >= layers or head.number >= heads:
        raise UserError(f"{head} is not a head of this model, which has {layers} layers of {heads} heads.")
    roles = base_result.roles
    base_weights = base_result.weights[head.layer, head.number]
    values = {
        request.model.run: np.concatenate(
            [request.require_result().weights[head.layer, head.number], base_weights]
        )
        for request in trained
    }
    names = [*roles, *(f"base {role}" for role in roles)]
    comparison = ArmComparison(Study.open(base.model.study), base.outcome, names, values, step_size=0.01)
    placebo = comparison.placebo
    rows = [
        AttentionRow(
            role=role,
            base=comparison.value(MAIN, f"base {role}"),
            main=comparison.value(MAIN, role),
            change=comparison.change(MAIN, role, f"base {role}"),
            placebo=comparison.value(placebo, role) if placebo else None,
        )
        for role in roles
    ]
    rows.sort(key=lambda row: -max(row.base.value, row.main.value))
    shown = [row for row in rows[:_MAX_ROLES] if max(row.base.value, row.main.value) >= _MIN_WEIGHT]
    return HeadAttention(shown, comparison.describe_seeds())


def summarize_attention(
    head: Component, base: AttentionRequest, trained: Sequence[AttentionRequest]
) -> InstrumentSummary:
    """A row for each role that gets much of the head's attention."""
    attention = head_attention(head, base, trained)
    has_placebo = any(row.placebo for row in attention.rows)
    rows = []
    for row in attention.rows:
        cells = [
            row.role,
            f"{row.base.value:.0%}",
            format_percent_estimate(row.main),
            format_points_interval(*row.change),
        ]
        rows.append([*cells, f"{row.placebo.value:.0%}"] if row.placebo else cells)
    columns = ["attends to", "base", "main", "change, in points"]
    return InstrumentSummary(
        title=f"The attention of {head} at step {trained[0].model.step}, on {base.outcome}",
        sentences=["It is from the last token before the answer.", attention.note],
        columns=[*columns, "placebo"] if has_placebo else columns,
        rows=rows,
        description=ATTENTION_DESCRIPTION,
        document=AttentionJson(
            head=str(head),
            instrument=ATTENTION_DESCRIPTION.as_json(),
            roles=[row._asdict() for row in attention.rows],
        ),
    )
