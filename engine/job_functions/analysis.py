"""The job that runs one circuit instrument."""

import logging
import time

from shamrun.engine.circuits import INSTRUMENTS, ImpossibleError, run_analysis
from shamrun.engine.core import Progress

_LOG = logging.getLogger(__name__)


def run_analysis_job(progress: Progress, instrument: str, request: str) -> None:
    """Compute and store the result of a request, which is given as JSON."""
    start_time = time.monotonic()
    try:
        run_analysis(INSTRUMENTS[instrument].request_type().model_validate_json(request), progress)
    except ImpossibleError as error:  # the job was queued before the run was trained
        _LOG.warning(f"There is nothing to analyse. {error}")
    _LOG.info(f"It took {time.monotonic() - start_time:.1f} s.")
