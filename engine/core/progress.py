"""How a job communicates with whatever runs it: progress reports, preemption and requests for memory."""

from shamrun.engine.core.errors import UserError

MAX_GPU_SHARE_TO_WAIT_FOR = 0.9
"""The largest share of a GPU's memory that a job waits for. A display and the driver always hold some."""
ENVIRONMENT_LOST_VARIABLE = "SHAMRUN_ENVIRONMENT_LOST"
"""An environment variable that is set for a job whose submitter's variables are lost, as after a reboot."""


class Preempted(Exception):
    """Raised by a job that has saved its work and stopped on request. Running it again continues the work."""


class NeedsMemoryError(UserError):
    """Raised by a job that fits on the GPU, but not in the memory that is free now.

    The queue runs the job again when ``needed`` bytes are free.
    """

    def __init__(self, message: str, needed: int) -> None:
        super().__init__(message)
        self.needed = needed


class Progress:
    """The object through which a job reports its progress and learns that it should stop.

    This base class ignores the reports and never preempts the job. Whatever runs jobs uses a subclass.
    """

    def report(self, done: int, total: int) -> None:
        """Report how many units of work are done. A job calls this when it starts, and after each unit."""

    def set_note(self, note: str | None) -> None:
        """Say why the job is waiting, or pass ``None`` when it continues."""

    def require_new_process(self) -> None:
        """Say that no other job may run in this process after this one."""

    def is_preempted(self) -> bool:
        """Whether the job has been asked to save its work and stop."""
        return False

    def stop_if_preempted(self) -> None:
        """Raise ``Preempted`` if the job has been asked to stop. Call it only where all work is saved."""
        if self.is_preempted():
            raise Preempted
