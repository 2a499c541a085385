"""The JSON of ``check``."""

from typing import Any

from pydantic import Field

from shamrun.app.cli.json_models.base import JsonModel
from shamrun.app.cli.json_models.verdict import BlockerJson
from shamrun.engine.study import StudyReview
from shamrun.engine.views import PreflightSummary, suggested_controls
from shamrun.engine.workflows import PowerForecast


class DesignChangeJson(JsonModel):
    """A larger design that would have enough power."""

    seeds: int | None
    target_items: int | None
    control_items: int | None
    promotion: float
    work: float


class PowerJson(JsonModel):
    """The chance that the design promotes a real gain."""

    gain: float
    promotion: float
    gates: dict[str, float]
    limiting_gate: str
    smallest_gain: float | None
    mends: list[DesignChangeJson] = Field(validation_alias="fixes")
    warnings: list[str]
    seeds_used: float | None


class ContrastPowerJson(JsonModel):
    """The chances that a comparison with a comparator is settled."""

    lead: float
    better: float
    smallest_lead: float | None
    margin: float
    equivalent: float


class AssumedNoiseJson(JsonModel):
    """What the power analysis assumed about one outcome."""

    items: int
    baseline: float
    flips: float = Field(validation_alias="flip_rate")
    seed_sd: float
    shared: float = Field(validation_alias="seed_correlation")
    cluster_size: int | float
    in_common: float = Field(validation_alias="cluster_correlation")
    samples: int | None
    placebo_seed_sd: float | None
    large_clusters: tuple[int, int, float] | None
    cut_off: float


class ExampleJson(JsonModel):
    """One answer of the base model."""

    completion: str
    expected: list[str]
    status: str


class PreflightTaskJson(JsonModel):
    """What the preflight found for one task."""

    prompt: str
    longest_prompt: int
    references: int
    references_right: int
    refused_reference: str | None
    refused_completion: str | None
    answers: int
    score: float
    shares: dict[str, float]
    examples: list[ExampleJson]
    seconds_an_answer: float
    bytes_an_answer: float


class PreflightStepJson(JsonModel):
    """The time and memory of a training step."""

    seconds: float
    signals: dict[str, Any]
    seconds_at_full_length: float
    tokens_at_full_length: int
    peak_bytes: int
    device_bytes: int
    checkpoint_bytes: int
    runs_at_once: int
    saving_seconds: float


class PreflightJson(JsonModel):
    """What the preflight measured."""

    tasks: dict[str, PreflightTaskJson]
    step: PreflightStepJson | None
    on_written_answers: dict[str, dict[str, float]]
    control_scores: dict[str, float]
    loading_seconds: float
    eval_loading_seconds: float
    eval_peak_bytes: int
    problems: list[str]


class StudyCostJson(JsonModel):
    """The estimated time and disk space of the whole study."""

    hours: float
    hours_at_full_length: float
    disk_bytes: int


def check_json(
    review: StudyReview, forecast: PowerForecast | None, preflight: PreflightSummary | None
) -> dict[str, Any]:
    """The whole document."""
    return {
        "model_revision": review.proposal.pinned.model_revision,
        "backend": review.proposal.pinned.backend,
        "items": review.proposal.sizes,
        "changes": review.changes,
        "jobs": [job.title for job in review.jobs],
        "blockers": [BlockerJson.dump(blocker) for blocker in review.blockers],
        "power": _power_json(forecast) if forecast and forecast.power else None,
        "contrast_power": ContrastPowerJson.dump(forecast.contrast)
        if forecast and forecast.contrast
        else None,
        "preflight": _preflight_json(preflight) if preflight else None,
        "suggested_controls": suggested_controls(preflight.result, review.proposal.pinned.protocol)
        if preflight
        else [],
    }


def _power_json(forecast: PowerForecast) -> dict[str, Any]:
    assumed = {outcome: AssumedNoiseJson.dump(noise) for outcome, noise in forecast.assumed.items()}
    return PowerJson.dump(forecast.power) | {"assumed": assumed}


def _preflight_json(summary: PreflightSummary) -> dict[str, Any]:
    cost = StudyCostJson.dump(summary.cost) if summary.cost else {}
    return PreflightJson.dump(summary.result) | cost | {"problems": summary.problems}
