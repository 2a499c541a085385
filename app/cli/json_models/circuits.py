"""The JSON of ``patch``, ``mediate``, ``scrub`` and ``discover``."""

from pathlib import Path
from typing import Any

from pydantic import Field

from shamrun.app.cli.json_models.base import JsonModel
from shamrun.engine.circuits import (
    MEDIATION_DESCRIPTION,
    SCRUBBING_DESCRIPTIONS,
    Component,
    ComponentKind,
    DiscoveryResult,
    Estimate,
    MediationRequest,
    MediationResult,
    PatchRequest,
    PatchResult,
    ScrubRequest,
    disagrees_with_accuracy,
    discovered_heads,
    summarize_mediation,
    summarize_patching,
    summarize_scrub,
    tried_hypotheses,
)


class EstimateJson(JsonModel):
    """An estimate with its confidence interval."""

    value: float
    low: float
    high: float


class EffectJson(JsonModel):
    """An effect as a share of the gap, and in its own units."""

    share: EstimateJson | None
    raw: EstimateJson


class RandomBaselineJson(JsonModel):
    """The effects of random sets of the same size."""

    count: int
    mean: float
    best: float
    p_value: float


class ComponentSetJson(JsonModel):
    """A set of components that mediation chose."""

    members: list[str]
    held_out_items: int = Field(validation_alias="items")
    random: RandomBaselineJson | None = Field(validation_alias="random_baseline")
    into_base: EffectJson
    into_donor: EffectJson


class MediationMeasureJson(JsonModel):
    """The mediation of one measure."""

    measure: str = Field(validation_alias="name")
    base: float
    donor: float
    gap: EstimateJson
    gap_is_distinct: bool
    everything: EffectJson
    into_base: dict[str, EffectJson]
    into_donor: dict[str, EffectJson]
    sets: dict[str, ComponentSetJson]


class InterchangeJson(JsonModel):
    """The interchange interventions on one node."""

    trials: int
    right: int
    changing: int
    right_changing: int


class WorstPromptJson(JsonModel):
    """A prompt on which scrubbing changed the output most."""

    prompt: str
    kl: float
    model_says: str
    scrubbed_says: str


class NodeTestJson(JsonModel):
    """What the explained share loses without a node, or without one of its features."""

    node: str
    feature: str | None
    loss: EstimateJson
    status: str


class ScrubMeasureJson(JsonModel):
    """What a hypothesis explains of one measure, beyond the kept components."""

    explained: EstimateJson | None
    kept_alone: float | None
    rivals: RandomBaselineJson | None = Field(validation_alias="random_baseline")


class ScrubFiguresJson(JsonModel):
    """The estimates of a scrub. ``scrub_json`` puts them beside the result, and flattens the first three."""

    kl: EstimateJson
    recovered: EstimateJson
    logit_difference_recovered: EstimateJson | None
    kl_empty: float
    recovered_by_kept: float
    kl_floor: float | None
    recovered_at_floor: float | None
    rivals: RandomBaselineJson | None = Field(validation_alias="random_baseline")
    measures: dict[str, ScrubMeasureJson]
    worst: list[WorstPromptJson]


class ScrubJson(JsonModel):
    """The result of causal scrubbing."""

    result: str
    reason: str
    measure: str
    explained: EstimateJson | None
    node_tests: list[NodeTestJson]
    prompts: int
    left_out: int
    kept: list[str]
    without_donor: dict[str, float]
    interchanges: dict[str, InterchangeJson]


class EdgeJson(JsonModel):
    """One edge of a discovered circuit."""

    sender: str
    receiver: str
    effect: float | None
    estimate: float


class DiscoveryJson(JsonModel):
    """A discovered circuit."""

    edges: list[EdgeJson]
    possible: int
    tested: int
    faithfulness: float
    prompts: int
    seconds: float


def patching_json(request: PatchRequest) -> dict[str, Any]:
    """The result of patching on one task."""
    result = request.require_result()
    summary = summarize_patching(result)
    document = {
        "task": request.prompts.name,
        "method": request.method,
        "n_prompts": summary.prompts,
        "clean_ld": summary.clean,
        "corrupted_ld": summary.corrupted,
        "gap": EstimateJson.dump(summary.gap),
        "gap_is_distinct": summary.gap_is_distinct,
        "instrument": request.description.as_json(),
        "notes": result.notes,
    }
    if summary.random_baseline:
        joint = {
            "members": request.members,
            **EffectJson.dump(summary.effects["set"]),
            "random": RandomBaselineJson.dump(summary.random_baseline),
        }
        return document | {"set": joint, "heads": None, "mlps": None}
    shares = {name: effect.share for name, effect in summary.effects.items() if effect.share}
    raw = {name: effect.raw for name, effect in summary.effects.items()}
    return (
        document
        | _grids_with_limits(result, shares)
        | {"raw": _grids_with_limits(result, raw), "positions": result.columns}
    )


def mediation_json(request: MediationRequest) -> dict[str, Any]:
    """The result of a mediation analysis on one task, for main and for the placebo."""
    main = request.for_main().require_result()

    def donor_json(result: MediationResult, name: object) -> dict[str, Any]:
        measures = [MediationMeasureJson.dump(each) for each in summarize_mediation(result, main)]
        accuracy = None
        if result.stored_accuracy:
            base, donor = result.stored_accuracy
            accuracy = {"base": base, "donor": donor, "agrees": not disagrees_with_accuracy(result)}
        return {
            "model": str(name),
            "trained": result.trained,
            "measures": measures,
            "stored_accuracy": accuracy,
        }

    return {
        "task": request.items_name,
        "n_items": len(main.units),
        "instrument": MEDIATION_DESCRIPTION.as_json(),
        "main": donor_json(main, request.model),
        "placebo": donor_json(request.require_result(), request.placebo) if request.placebo else None,
    }


def scrub_json(request: ScrubRequest) -> dict[str, Any]:
    """The result of scrubbing one hypothesis on one task."""
    summary = summarize_scrub(request.require_result(), request.hypothesis)
    document = {"task": request.prompts.name, **ScrubJson.dump(summary)}
    if summary.figures:
        document |= ScrubFiguresJson.dump(summary.figures)
    else:
        document |= dict.fromkeys(ScrubFiguresJson.model_fields)
    for name in ("kl", "recovered", "logit_difference_recovered"):
        estimate = document[name]
        document[name] = estimate["value"] if estimate else None
        document[f"{name}_interval"] = [estimate["low"], estimate["high"]] if estimate else []
    return document | {
        "threshold": request.hypothesis.threshold,
        "instrument": SCRUBBING_DESCRIPTIONS[summary.rung].as_json(),
        "hypotheses_tried": len(tried_hypotheses(request.model, request.prompts.history_name)),
    }


def discovery_json(task: str, file: Path, result: DiscoveryResult) -> dict[str, Any]:
    """The circuit that was discovered on one task, and the file that it was written to."""
    return {"task": task, "file": str(file), "heads": discovered_heads(result), **DiscoveryJson.dump(result)}


def _grids_with_limits(result: PatchResult, estimates: dict[str, Estimate]) -> dict[str, Any]:
    return _grids(result, {name: each.value for name, each in estimates.items()}) | {
        "low": _grids(result, {name: each.low for name, each in estimates.items()}),
        "high": _grids(result, {name: each.high for name, each in estimates.items()}),
    }


def _grids(result: PatchResult, values: dict[str, float]) -> dict[str, Any]:
    """The values by layer, with ``None`` for a component that has none."""

    def grid(kind: ComponentKind, columns: int) -> list[list[float | None]]:
        return [
            [values.get(str(Component(kind, layer, column))) for column in range(columns)]
            for layer in range(result.layers)
        ]

    return {
        "heads": grid("head", result.heads),
        "mlps": [row[0] for row in grid("mlp", 1)],
        "embed": values.get("embed"),
        "stream": grid("stream", len(result.columns)),
    }
