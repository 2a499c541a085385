"""What a preflight finds, and how one is asked for. It leaves the study as it is."""

import shutil
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shamrun.engine.errors import UserError
from shamrun.engine.files import digest, state_folder
from shamrun.engine.protocol.pinning import Proposal
from shamrun.engine.queue.awaiting import await_jobs
from shamrun.engine.queue.client import Queue
from shamrun.engine.queue.jobs import Job, Priority, Request
from shamrun.engine.queue.launch import Launch
from shamrun.engine.study.folder import Study
from shamrun.engine.submission import make_ready
from shamrun.engine.tasks.graders import GRADER_HASH
from shamrun.engine.words import JOBS_MODULE

RESULT_FILE = "trial.json"
SCRATCH = "scratch"
"""The folder for what the preflight saves and then loads."""
TRAINING = "Training"
"""Among the outcomes, whose names are in lower case."""


class Example(BaseModel):
    completion: str
    expected: list[str]
    status: str


class TaskTrial(BaseModel):
    prompt: str
    """The first, with its special tokens."""
    longest_prompt: int
    references: int = 0
    references_right: int = 0
    """How many reference answers were given to the grader, and how many it took for right."""
    refused_reference: str | None = None
    refused_completion: str | None = None
    """That reference as a model would write it."""
    answers: int = 0
    score: float = 0.0
    shares: dict[str, float] = {}
    """Of the answers, by status."""
    examples: list[Example] = []
    seconds_an_answer: float = 0.0
    bytes_an_answer: float = 0.0


class StepTrial(BaseModel):
    """What two steps of training and a save took. A step's time is that of one run."""

    seconds: float
    signals: dict[str, object]
    seconds_at_full_length: float
    tokens_at_full_length: int
    peak_bytes: int
    device_bytes: int
    checkpoint_bytes: int
    runs_at_once: int
    saving_seconds: float


class Trial(BaseModel):
    tasks: dict[str, TaskTrial] = {}
    """Each outcome's, and one for training."""
    step: StepTrial | None = None
    on_written_answers: dict[str, dict[str, float]] = {}
    """Each reward function's weighted mean on made-up completions, "right" and "wrong"."""
    loading_seconds: float = 0.0
    """To start a training job."""
    eval_loading_seconds: float = 0.0
    eval_peak_bytes: int = 0
    """On a GPU."""
    problems: list[str] = []
    """What would stop the study."""


def try_out(study: Study, proposal: Proposal, watch: Callable[[Job], None] = lambda _: None) -> Trial:
    """As a job that goes ahead of all others. One that found no problem is not made again."""
    pinned = proposal.pinned
    tried = pinned.model_dump(
        mode="json", exclude={"protocol": {"seeds", "power", "estimand", "decision", "circuits"}}
    )
    key = digest([str(study.path.resolve()), tried, GRADER_HASH, pinned.invariants_here()])
    folder = state_folder() / "trials" / key[:24]
    if (kept := _read(folder)) and not kept.problems:
        return kept
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    try:
        trial = Study(folder, (), study.path.resolve()).freeze(proposal)
        request = Request(
            key=key,
            kind="preflight",
            title="preflight",
            function="shamrun.engine.preflight:execute",
            arguments={"path": str(folder), "original": str(trial.home)},
            study=str(trial.home),
            priority=Priority.INTERACTIVE,
            total=len(pinned.outcome_items) + 2,
            memory=make_ready(trial),
        )
        with closing(await_jobs(Queue(), [request], Launch.here(JOBS_MODULE))) as states:
            for _, job in states:
                watch(job)
    finally:
        for name in ("frozen", SCRATCH):
            shutil.rmtree(folder / name, ignore_errors=True)
    if (found := _read(folder)) is None:
        raise UserError("The preflight left no result. See `shamrun queue log`.")
    return found


def _read(folder: Path) -> Trial | None:
    with suppress(OSError, ValidationError):
        return Trial.model_validate_json((folder / RESULT_FILE).read_bytes())
    return None
