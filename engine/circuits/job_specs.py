"""Turns analysis requests into jobs."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from shamrun.engine.circuits.registry import INSTRUMENTS
from shamrun.engine.circuits.request import AnalysisRequest
from shamrun.engine.core import digest, machine
from shamrun.engine.jobs import JobSpec, Priority

AnalysisOrigin = Literal["planned", "asked", "viewed"]
"""Where a request came from: the protocol, a command or key, or the heatmap under the cursor."""
_ANALYSIS_JOB = "shamrun.engine.job_functions.analysis:run_analysis_job"


def analysis_job_kinds(origin: AnalysisOrigin) -> list[str]:
    """The kinds of the jobs of one origin. Each origin withdraws only its own jobs."""
    return [f"{origin} {name}" for name in INSTRUMENTS]


def analysis_job_key(request: AnalysisRequest[Any], origin: AnalysisOrigin) -> str:
    """The key of a request's job. Each origin has its own job, and the later one finds the stored result."""
    return digest([origin, request.instrument.name, request.model_dump(mode="json")])


def all_job_keys(request: AnalysisRequest[Any]) -> list[str]:
    """The keys of all the jobs that could compute a request."""
    return [analysis_job_key(request, origin) for origin in get_args(AnalysisOrigin)]


def analysis_job_specs(
    requests: Sequence[AnalysisRequest[Any]], priority: Priority, origin: AnalysisOrigin
) -> list[JobSpec]:
    """A job for each request. The requests must all be about one model or one study."""
    if not requests:
        return []
    machine.usable_gpu()  # refuses a GPU that cannot be used
    example_by_type = {type(request): request for request in requests}
    memory = {request_type: request.memory_to_start() for request_type, request in example_by_type.items()}
    return [
        JobSpec(
            key=analysis_job_key(request, origin),
            kind=f"{origin} {request.instrument.name}",
            title=request.title,
            function=_ANALYSIS_JOB,
            arguments={"instrument": request.instrument.name, "request": request.model_dump_json()},
            study=str(request.model.study) if request.model.study else None,
            priority=priority,
            total=100,
            memory=memory[type(request)],
        )
        for request in requests
    ]
