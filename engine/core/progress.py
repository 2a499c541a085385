"""What passes between a job and whoever runs it."""

from shamrun.engine.core.errors import UserError

MAX_SHARE_TO_WAIT_FOR = 0.9
"""The largest share of a GPU that a job waits for. A display and the driver always keep some."""
ENVIRONMENT_LOST = "SHAMRUN_ENVIRONMENT_LOST"
"""Set for a job whose submitter's environment variables are gone, as after a restart of the machine."""


class Preempted(Exception):
    """The job has saved its work and stopped, as it was asked to. Running it again goes on from there."""


class NeedsMemoryError(UserError):
    """The job fits on the GPU, but not in what is free now. The queue runs it again when that much is."""

    def __init__(self, message: str, needed: int) -> None:
        super().__init__(message)
        self.needed = needed


class Progress:
    """This one tells nobody, and never asks a job to stop."""

    def report(self, done: int, total: int) -> None:
        """Called when the work starts, and after each unit of it."""

    def set_note(self, note: str | None) -> None:
        """Called with the reason why the job stands still, and with ``None`` when it goes on."""

    def require_new_process(self) -> None:
        """Called by a job that leaves its process unfit for another."""

    def is_preempted(self) -> bool:
        return False

    def stop_if_preempted(self) -> None:
        """Called where all that has been done is saved."""
        if self.is_preempted():
            raise Preempted
