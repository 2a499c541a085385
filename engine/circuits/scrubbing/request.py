"""The request for causal scrubbing."""

from typing_extensions import override

from shamrun.engine.circuits.models import AnalysedModel
from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.request import PairsRequest
from shamrun.engine.circuits.scrubbing.dataset import ScrubDataset
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis
from shamrun.engine.circuits.scrubbing.result import ScrubResult
from shamrun.engine.circuits.scrubbing.validation import require_valid_hypothesis


class ScrubRequest(PairsRequest[ScrubResult]):
    """A request to test a hypothesis by causal scrubbing."""

    result_type = ScrubResult
    hypothesis: Hypothesis
    count: int | None = None
    """How many prompts are scored. By default as many as a built-in task's pairs, or all of a file."""

    @override
    def key_parts(self) -> list[object]:
        return [self.prompts.hash_with_features, self.hypothesis.hash, self.count]


def check_hypothesis_fits(hypothesis: Hypothesis, prompts: PromptPairs) -> None:
    """Raise ``UserError`` if a hypothesis is invalid, or names an unknown feature or position."""
    dataset = ScrubDataset(prompts)
    require_valid_hypothesis(hypothesis, prompts.name, dataset.features, dataset.positions)


def scrub_request(
    model: AnalysedModel, prompts: PromptPairs, hypothesis: Hypothesis, count: int | None = None
) -> ScrubRequest:
    """Build a request. ``count`` applies only to a file, since a built-in task's pairs have their own."""
    return ScrubRequest(
        model=model, prompts=prompts, hypothesis=hypothesis, count=None if prompts.keep else count
    )
