"""Reads how far the base model and a checkpoint differ at each token of one answer, for the Samples pane."""

from typing import NamedTuple

from shamrun.engine.circuits import Checkpoint, CompletionDistances, TokenDistanceRequest, all_job_keys
from shamrun.engine.study import Study
from shamrun.engine.views.samples import SampleQuery


class TokenColours(NamedTuple):
    """The distances on both completions of one answer, or ``None`` while they are not computed."""

    base: CompletionDistances | None
    checkpoint: CompletionDistances | None
    job_keys: list[str]
    """The keys of the jobs that compute them."""


def token_distance_request(query: SampleQuery, number: int) -> TokenDistanceRequest:
    """The request for the block that has the answer with this index."""
    study = Study.open(query.study)
    checkpoint = Checkpoint(study=study.path, run=query.run, step=query.step)
    return TokenDistanceRequest.around(study, checkpoint, query.outcome, number)


def read_token_colours(query: SampleQuery, number: int) -> TokenColours:
    """The distances of the answer with this index, as far as they are stored."""
    request = token_distance_request(query, number)
    result = request.result()
    if result is None:
        return TokenColours(None, None, all_job_keys(request))
    index = number - request.start
    return TokenColours(result.base[index], result.checkpoint[index], [])
