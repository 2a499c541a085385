"""The request for the logit lens, and its stored result."""

from shamrun.engine.circuits.request import PairsRequest
from shamrun.engine.circuits.storage import Array, StoredResult


class LogitLensResult(StoredResult):
    """What each layer predicts after each clean prompt. The arrays are layers by prompts."""

    logit_differences: Array
    """The logit of the answer minus that of the distractor."""
    answer_probabilities: Array
    answer_is_top: Array
    """1 where the answer is the likeliest token of all, and otherwise 0."""
    top_tokens: list[str]
    """For each layer, the likeliest token after the first prompt."""


class LogitLensRequest(PairsRequest[LogitLensResult]):
    """A request for the logit lens on the clean prompt of each pair."""

    result_type = LogitLensResult
