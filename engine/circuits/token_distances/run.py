"""Lets the base model and a checkpoint read some stored completions, and compares them at each token."""

from shamrun.engine.circuits.outcome_items import outcome_items
from shamrun.engine.circuits.runtime.model_pair import ModelPair
from shamrun.engine.circuits.storage import AnalysisJob
from shamrun.engine.circuits.token_distances.request import (
    CompletionDistances,
    TokenDistanceRequest,
    TokenDistanceResult,
)
from shamrun.engine.study import Study


def run(request: TokenDistanceRequest, job: AnalysisJob) -> TokenDistanceResult:
    """Compare the models on both of their completions. An eval stores text, so that is tokenised again."""
    study = Study.open(request.model.study)
    pair = ModelPair(study, request.model)
    encoder = pair.sampler.encoder
    items = {item.id: item for item in outcome_items(study, request.outcome)}
    by_model: list[list[CompletionDistances]] = []
    for result in request.evals(study):
        job.progress.report(50 * len(by_model), 100)
        rows = result.samples(["item", "completion"])[request.start : request.start + request.size]
        prompts = encoder.encode([items[name].prompt for name in rows["item"]])
        encoded = encoder.tokenizer(
            list(rows["completion"]), add_special_tokens=False, return_offsets_mapping=True
        )
        compared = pair.compare(prompts, encoded["input_ids"])
        by_model.append(
            [
                CompletionDistances(
                    ends=[end for _, end in offsets], distances=[round(value, 3) for value in each.distances]
                )
                for offsets, each in zip(encoded["offset_mapping"], compared, strict=True)
            ]
        )
    return TokenDistanceResult(base=by_model[0], checkpoint=by_model[1])
