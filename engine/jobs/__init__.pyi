# The API of this package. Each name is imported when it is first used.

from .executor import Executor as Executor, get_executor as get_executor
from .local.folder import QueueFolder as QueueFolder
from .local.logout import LOGOUT_WARNING as LOGOUT_WARNING, suggested_logout_fix as suggested_logout_fix
from .local.queue import LocalQueue as LocalQueue
from .logs import LogChunk as LogChunk, read_job_log as read_job_log, read_log_chunk as read_log_chunk
from .running import run_job_in_foreground as run_job_in_foreground
from .spec import JobSpec as JobSpec, NeedsOtherJobsError as NeedsOtherJobsError, Priority as Priority
from .status import (
    WITHDRAWN_AS_NOT_NEEDED as WITHDRAWN_AS_NOT_NEEDED,
    JobListing as JobListing,
    JobStatus as JobStatus,
    QueueMode as QueueMode,
)
from .waiting import await_jobs as await_jobs
