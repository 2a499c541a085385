"""The request for causal scrubbing."""

from typing_extensions import override

from shamrun.engine.circuits.prompts import PairSource
from shamrun.engine.circuits.request import PairsRequest
from shamrun.engine.circuits.scrubbing.dataset import prompt_annotations
from shamrun.engine.circuits.scrubbing.hypothesis import Hypothesis
from shamrun.engine.circuits.scrubbing.result import ScrubResult
from shamrun.engine.circuits.scrubbing.validation import require_valid_hypothesis


class ScrubRequest(PairsRequest[ScrubResult]):
    """A request to test a hypothesis by causal scrubbing."""

    result_type = ScrubResult
    hypothesis: Hypothesis
    count: int | None = None
    """How many prompts are scored. By default ``DEFAULT_SCRUB_PROMPTS``, or all of a file."""

    @override
    def key_parts(self) -> list[object]:
        return [self.prompts.hash_with_features, self.hypothesis.hash, self.count]

    @override
    def is_outdated(self, result: ScrubResult) -> bool:
        return result.node_tests is None


def check_hypothesis_fits(hypothesis: Hypothesis, prompts: PairSource) -> None:
    """Raise ``UserError`` if a hypothesis is invalid, or names an unknown feature or position."""
    require_valid_hypothesis(hypothesis, prompts.name, *prompt_annotations(prompts))
