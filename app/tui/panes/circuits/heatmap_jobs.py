"""Queues the jobs that compute the missing results of a heatmap, and describes their progress."""

import asyncio

from shamrun.app.tui.panes.job_progress import describe_jobs
from shamrun.app.tui.panes.pane import Pane
from shamrun.app.tui.state.study_session import StudySession
from shamrun.engine.views import Heatmap, HeatmapQuery
from shamrun.engine.workflows import submit_heatmap_jobs

_DEBOUNCE_SECONDS = 0.4
"""How long the cursor must stay on a checkpoint before jobs are queued for it."""


class HeatmapJobs:
    """The jobs that the Circuits pane has queued for the checkpoint at the cursor."""

    def __init__(self, pane: Pane[StudySession]) -> None:
        self._pane = pane
        self._session = pane.session
        self.is_enabled = False
        """Whether the user has switched computing on."""
        self._last_request: object = None
        self._job_ids: list[int] = []

    async def queue_missing(self, query: HeatmapQuery | None) -> None:
        """Queue what the query needs, in place of earlier jobs. If computing is off, only withdraw those."""
        session = self._session
        request = None
        if self.is_enabled and query:
            # A checkpoint that does not exist yet cannot be queued, so ask again whenever a job finishes.
            remaining_jobs = session.results.jobs if session.results else None
            request = (query, remaining_jobs)
            if request == self._last_request:
                return
        await asyncio.sleep(0 if self._last_request is None else _DEBOUNCE_SECONDS)
        call = session.helpers.quick.submit(submit_heatmap_jobs, query if request else None, session.path)
        self._job_ids = await self._pane.await_or_show_error(call) or []
        self._last_request = request
        session.poll_now()

    def describe_progress(self, heatmap: Heatmap) -> str:
        """What is being done about the heatmap's missing results, or how to compute them."""
        if not heatmap.missing_job_keys:
            return ""
        if progress := describe_jobs(self._session, self._job_ids, heatmap.missing_job_keys):
            return progress
        if self.is_enabled:
            return "Waiting for the queue."
        return "Press c to compute the rest." if heatmap.rows else "Press c to compute it."
