"""The request for causal scrubbing."""

from typing_extensions import override

from shamrun.engine.circuits.models import AnalysedModel
from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.request import PairsRequest
from shamrun.engine.circuits.scrubbing.dataset import ScrubDataset
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis, require_sound
from shamrun.engine.circuits.scrubbing.result import ScrubResult


class ScrubRequest(PairsRequest[ScrubResult]):
    result_type = ScrubResult
    hypothesis: Hypothesis
    count: int | None = None
    """How many prompts are scored. By default as many as the task's pairs, or a whole file."""

    @override
    def key_parts(self) -> list[object]:
        return [self.prompts.hash_with_features, self.hypothesis.hash, self.count]


def check_hypothesis_fits(hypothesis: Hypothesis, prompts: PromptPairs) -> None:
    dataset = ScrubDataset(prompts)
    require_sound(hypothesis, prompts.name, dataset.features, dataset.positions)


def scrub_request(
    model: AnalysedModel, prompts: PromptPairs, hypothesis: Hypothesis, count: int | None = None
) -> ScrubRequest:
    return ScrubRequest(
        model=model, prompts=prompts, hypothesis=hypothesis, count=None if prompts.keep else count
    )
