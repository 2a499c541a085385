"""The request for circuit discovery."""

from typing_extensions import override

from shamrun.engine.circuits.discovery.result import DiscoveryResult
from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.circuits.request import PairsRequest


class DiscoveryRequest(PairsRequest[DiscoveryResult]):
    result_type = DiscoveryResult
    threshold: float
    seconds: float

    @override
    def key_parts(self) -> list[object]:
        return [self.prompts.hash, self.threshold, self.seconds]


def discovery_prompts(prompts: PromptPairs) -> PromptPairs:
    """Half of a file is left for a scrub to score."""
    half = prompts.pairs[: max(2, len(prompts.pairs) // 2)]
    return prompts if prompts.keep else prompts.model_copy(update={"pairs": half})
