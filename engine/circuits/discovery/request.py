"""The request for circuit discovery."""

from typing_extensions import override

from shamrun.engine.circuits.discovery.result import DiscoveryResult
from shamrun.engine.circuits.prompts import PairSource, PromptPairs
from shamrun.engine.circuits.request import PairsRequest


class DiscoveryRequest(PairsRequest[DiscoveryResult]):
    """A request to find a circuit by pruning edges."""

    result_type = DiscoveryResult
    threshold: float
    """An edge stays in the circuit if cutting it changes the metric by at least this share of the gap."""
    seconds: float
    """The time limit for exact tests. After it, edges are judged by attribution alone."""

    @override
    def key_parts(self) -> list[object]:
        return [self.prompts.hash, self.threshold, self.seconds]


def discovery_prompts(prompts: PairSource) -> PairSource:
    """The pairs that discovery uses. Of a file it takes the first half, and leaves the rest for a scrub."""
    if not isinstance(prompts, PromptPairs) or prompts.keep:
        return prompts
    first_half = prompts.pairs[: max(2, len(prompts.pairs) // 2)]
    return prompts.model_copy(update={"pairs": first_half})
