"""What a client asks of the queue, and what the queue says about a job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal

State = Literal["queued", "running", "done", "failed", "cancelled"]
NOT_NEEDED = 2


class Priority(IntEnum):
    """A running job gives way to a ready one that is higher in this list."""

    INTERACTIVE = 0
    """Someone is waiting for it. It runs even while the queue is paused."""
    NORMAL = 1
    SPECULATIVE = 2
    """Work done ahead, in case it is wanted. It runs only when nothing else can."""


@dataclass(frozen=True)
class Request:
    key: str
    """Requests with the same key are the same work, and share one job."""
    kind: str
    title: str
    function: str
    """``module:name``, called with a ``Progress`` and the arguments. Running it twice must be harmless."""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    study: str | None = None
    needs: tuple[str, ...] = ()
    """The keys of jobs that must be done first, submitted earlier or with this one."""
    priority: Priority = Priority.NORMAL
    total: int = 1
    memory: int = 0
    """The bytes of GPU memory that must be free before it starts."""


@dataclass
class Job:
    id: int
    kind: str
    title: str
    study: str | None
    state: State
    priority: int
    done: int
    total: int
    pid: int | None
    note: str | None
    """Why it failed, waits, or was stopped."""
    waiting: int
    """1 if it is next, but held up by the GPU."""
    kills: int
    withdrawn: int
    """1 if it was cancelled because its submitter no longer wants it, or ``NOT_NEEDED``."""
    submitted: float
    started: float | None
    ended: float | None
    needs: list[int] = field(default_factory=list)
    blocked_by: int | None = None
    """The failed or cancelled job that it depends on, directly or not."""
    seconds_left: float | None = None

    @property
    def remark(self) -> str | None:
        return f"needs job {self.blocked_by}, which did not finish" if self.blocked_by else self.note

    @property
    def is_active(self) -> bool:
        """Whether it is running, or will run with no help."""
        return self.state == "running" or (self.state == "queued" and self.blocked_by is None)
