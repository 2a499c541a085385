"""The result of a preflight, which is a short trial of a protocol on the real model."""

from pydantic import BaseModel

PREFLIGHT_RESULT_FILE = "trial.json"
PREFLIGHT_SCRATCH = "scratch"
"""The folder for what the preflight saves and then loads."""
TRAINING_TASK = "Training"
"""Among the outcomes, whose names are in lower case."""


class PreflightExample(BaseModel):
    completion: str
    expected: list[str]
    status: str


class PreflightTask(BaseModel):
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
    examples: list[PreflightExample] = []
    seconds_an_answer: float = 0.0
    bytes_an_answer: float = 0.0


class PreflightStep(BaseModel):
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


class PreflightResult(BaseModel):
    tasks: dict[str, PreflightTask] = {}
    """Each outcome's, and one for training."""
    step: PreflightStep | None = None
    on_written_answers: dict[str, dict[str, float]] = {}
    """Each reward function's weighted mean on made-up completions, "right" and "wrong"."""
    loading_seconds: float = 0.0
    """To start a training job."""
    eval_loading_seconds: float = 0.0
    eval_peak_bytes: int = 0
    """On a GPU."""
    problems: list[str] = []
    """What would stop the study."""
