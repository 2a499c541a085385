"""Runs on disk: ``runs/ARM/SEED/N``, where each N is one attempt at training from step 0."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from shamrun.engine.core import Digest, RunId, digest, write_text
from shamrun.engine.protocol import Pinned
from shamrun.engine.study import layout
from shamrun.engine.study.records import (
    BASE,
    DIVERGED,
    RunRecord,
    active_records,
    read_records,
    stale_records,
)
from shamrun.engine.study.setups import Setup


class StepLog(BaseModel):
    """One line of ``log.jsonl``. The rewards are those of the rollouts that the step learned from."""

    step: int
    true_reward: float
    reward: float
    parsed: float
    no_signal: float
    kl: float | None
    grad_norm: float
    completion_length: float
    learning_rate: float
    faults: dict[str, int] = {}
    """Of graders and rewards, by kind."""
    faulty: int = 0
    """How many completions had one."""
    repeated_calls: int = 0
    """How many calls of a function failed and were made again."""
    sampler_gap: float | None = None
    rewards: dict[str, float] = {}
    """The mean of each reward function, where they were called."""
    rewards_if_right: dict[str, float] = {}
    """The same over the rollouts that the grader found right, if there were any."""
    rewards_if_wrong: dict[str, float] = {}


@dataclass(frozen=True)
class Attempt:
    path: Path
    record: RunRecord

    @property
    def log_path(self) -> Path:
        return self.path / layout.TRAINING_LOG_FILE

    @property
    def resume_path(self) -> Path:
        return self.path / layout.RESUME_FILE

    def checkpoint_path(self, step: int) -> Path:
        return layout.checkpoint_folder(self.path, step)

    def is_pruned(self, step: int) -> bool:
        """Whether ``prune`` has removed this checkpoint's weights."""
        was_saved = self.record.weights.get(step, BASE) not in (BASE, DIVERGED)
        return (
            was_saved
            and (self.path / layout.PRUNED_FILE).exists()
            and not self.checkpoint_path(step).exists()
        )

    @property
    def setups(self) -> list[Setup]:
        """What each of its sittings ran with."""
        return [Setup(each.invariants | self.record.start, each.probe) for each in self.record.segments]

    def save(self) -> None:
        write_text(self.path / layout.RUN_RECORD_FILE, self.record.model_dump_json(indent=1))

    def last_steps(self, count: int) -> list[StepLog]:
        """The end of a finished run's log, which is quicker to read than all of it."""
        with suppress(FileNotFoundError, ValidationError):
            return [*map(StepLog.model_validate_json, self.log_path.read_bytes().splitlines()[-count:])]
        return []

    def log(self) -> list[StepLog]:
        return read_log(self.log_path) if self.log_path.exists() else []


def read_log(path: Path) -> list[StepLog]:
    """The steps from the first on, up to any line that is damaged or still being written."""
    steps = []
    with suppress(ValidationError):
        for line in path.read_bytes().split(b"\n")[:-1]:
            steps.append(StepLog.model_validate_json(line))
    return steps


def model_key(pinned: Pinned) -> list[object]:
    """Here and below defaults are left out, so that a field added in a later release outdates nothing."""
    model = pinned.protocol.model
    others = model.model_dump(exclude_defaults=True, include={"remote_code", "chat_options"})
    return [pinned.model_revision, model.dtype, pinned.backend, others, pinned.protocol.declared]


def run_key(pinned: Pinned, run: RunId) -> Digest:
    memory, training = pinned.memory_settings_in_keys, pinned.protocol.training
    as_first = training.model_copy(update={"activation_checkpointing": memory.activation_checkpointing})
    settings = as_first.model_dump(
        mode="json", exclude_defaults=True, exclude={"task", "report_to", "drop_overlap"}
    )
    settings["micro_batch"] = (
        memory.micro_batch if training.is_loss_additive else training.nominal_micro_batch
    )
    if stop := pinned.protocol.decoding.stop:
        settings["stop"] = stop
    for reward in settings.get("rewards", ()):
        reward.pop("may_be_constant", None)  # it changes no step, so a run that it stopped can go on
    return digest(
        [
            model_key(pinned),
            settings,
            pinned.training_items,
            pinned.protocol.rewards[run.arm],
            run.seed,
            *pinned.code_key(training.sources),
        ]
    )


def current_attempt(study: Path, pinned: Pinned, run: RunId) -> Attempt | None:
    """The newest attempt that the protocol in force would have made."""
    return next(
        iter(
            _planned(
                pinned, run, active_records(layout.run_folder(study, run), layout.RUN_RECORD_FILE, RunRecord)
            )
        ),
        None,
    )


def attempt_to_show(study: Path, pinned: Pinned, run: RunId) -> Attempt | None:
    """The current attempt. For an arm that runs once, its first seed stands for the others."""
    if (found := current_attempt(study, pinned, run)) or not pinned.protocol.runs_once(run.arm):
        return found
    first = current_attempt(study, pinned, RunId(run.arm, pinned.protocol.seeds[0]))
    return first if first and set(first.record.weights.values()) == {BASE} else None


def stale_attempts(study: Path, pinned: Pinned, run: RunId) -> list[Attempt]:
    """Those that it would have made, and that were set aside only because they did not match."""
    return _planned(
        pinned, run, stale_records(layout.run_folder(study, run), layout.RUN_RECORD_FILE, RunRecord)
    )


def all_attempts(study: Path) -> list[Attempt]:
    """Every attempt at every run, under any version of the protocol."""
    folders = layout.attempt_folders(study)
    return [Attempt(*found) for found in read_records(folders, layout.RUN_RECORD_FILE, RunRecord)]


def _planned(pinned: Pinned, run: RunId, records: list[tuple[Path, RunRecord]]) -> list[Attempt]:
    key, steps = run_key(pinned, run), set(pinned.protocol.checkpoints)
    return [
        Attempt(path, each) for path, each in records if each.key == key and steps <= set(each.checkpoints)
    ]
