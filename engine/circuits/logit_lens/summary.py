"""The result of the logit lens as a table, as sentences and as JSON."""

from pydantic import BaseModel

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.descriptions import OBSERVATION, InstrumentSummary, MethodDescription
from shamrun.engine.circuits.effects import to_estimates
from shamrun.engine.circuits.logit_lens.request import LogitLensRequest, LogitLensResult
from shamrun.engine.core import pluralize

LOGIT_LENS = MethodDescription(
    "Logit lens",
    OBSERVATION,
    "after which layer can the answer be read from the residual stream?",
    "that the model uses what is read there, or that earlier layers lack it in another form",
)


class LayerJson(BaseModel):
    """What one layer predicts. ``low`` and ``high`` are the 90% interval of the logit difference."""

    layer: int
    logit_difference: float
    low: float
    high: float
    answer_probability: float
    accuracy: float
    top_token: str


class LogitLensJson(BaseModel):
    """What ``logit-lens --json`` prints for one task."""

    task: str
    n_prompts: int
    instrument: dict[str, str]
    layers: list[LayerJson]


def summarize(request: LogitLensRequest, result: LogitLensResult) -> InstrumentSummary:
    """A row for each layer, and the layer from which the answer stays ahead of the distractor."""
    differences = to_estimates(estimates.mean(result.logit_differences))
    layers = [
        LayerJson(
            layer=layer,
            logit_difference=difference.value,
            low=difference.low,
            high=difference.high,
            answer_probability=result.answer_probabilities[layer].mean(),
            accuracy=result.answer_is_top[layer].mean(),
            top_token=result.top_tokens[layer],
        )
        for layer, difference in enumerate(differences)
    ]
    rows = [
        [
            str(row.layer),
            str(difference),
            f"{row.answer_probability:.2f}",
            f"{row.accuracy:.0%}",
            repr(row.top_token),
        ]
        for row, difference in zip(layers, differences, strict=True)
    ]
    prompts = result.logit_differences.shape[1]
    return InstrumentSummary(
        title=f"{request.prompts.name} on {request.model}, {pluralize(prompts, 'prompt')}",
        sentences=[_lead_sentence(layers), "The last column is the likeliest token after the first prompt."],
        columns=["layer", "logit difference (90%)", "P(answer)", "accuracy", "top token"],
        rows=rows,
        description=LOGIT_LENS,
        document=LogitLensJson(
            task=request.prompts.name, n_prompts=prompts, instrument=LOGIT_LENS.as_json(), layers=layers
        ),
    )


def _lead_sentence(layers: list[LayerJson]) -> str:
    last_without_lead = max((row.layer for row in layers if row.low <= 0), default=-1)
    if last_without_lead == layers[-1].layer:
        return "Even after the last layer, the answer is not clearly ahead of the distractor."
    return f"From layer {last_without_lead + 1} on, the answer is clearly ahead of the distractor."
