"""Follows a run from inside the trainer: gives the rewards, logs each step, and saves."""

import logging
import math
import shutil
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from peft import PeftModel
from transformers import TrainerCallback, TrainerState

from shamrun.engine.errors import UserError
from shamrun.engine.files import now, write_text
from shamrun.engine.model import adapters
from shamrun.engine.model.loading import LanguageModel
from shamrun.engine.progress import GaveWay, Progress
from shamrun.engine.protocol.schema import Reward, Training
from shamrun.engine.study.runs import Attempt, StepLog
from shamrun.engine.tasks.items import Item
from shamrun.engine.training.resume import Saved, write_state
from shamrun.engine.training.rewards import give

SAVE_EVERY_SECONDS = 120
_LOG = logging.getLogger(__name__)
_LINE = "step {step}/{steps}: true reward {true_reward:.2f}, given {reward:.2f}, KL {kl:.3g}"


@dataclass
class Rewarder:
    """The reward function that TRL calls. It grades in every arm, whatever reward it then gives."""

    model: LanguageModel
    items: list[Item]
    kind: Reward
    training: Training
    seed: int
    signals: dict[str, float] = field(default_factory=dict)

    def reward(
        self, completion_ids: list[list[int]], item: list[int], trainer_state: TrainerState, **_: Any
    ) -> list[float]:
        grades = [self.model.read(self.items[k], ids)[1] for k, ids in zip(item, completion_ids, strict=True)]
        given = give(self.kind, grades, self.training.group_size, self.seed, trainer_state.global_step)
        self.signals = {
            "true_reward": float(np.mean([grade.score for grade in grades])),
            "reward": float(given.mean()),
            "parsed": float(np.mean([grade.parsed for grade in grades])),
            "no_signal": float((np.ptp(given, axis=1) == 0).mean()),
            "completion_length": float(np.mean([len(ids) for ids in completion_ids])),
        }
        return [float(value) for value in given.flat]


class Recorder(TrainerCallback):
    def __init__(self, attempt: Attempt, saved: Saved | None, rewarder: Rewarder, progress: Progress) -> None:
        self.attempt, self.saved, self.rewarder, self.progress = attempt, saved, rewarder, progress
        self.log = list(saved.log) if saved else []
        self.last_save = time.monotonic()

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        if self.saved:
            # Not sooner: given an adapter that already acts, TRL would take that as the KL's reference.
            adapters.put(parts["model"], self.saved.adapter)
            parts["optimizer"].load_state_dict(self.saved.optimizer)
            parts["lr_scheduler"].load_state_dict(self.saved.scheduler)
            state.global_step = self.saved.step
        write_text(self.attempt.log_path, "".join(row.model_dump_json() + "\n" for row in self.log))
        self.progress.report(state.global_step, state.max_steps)

    def on_log(
        self, args: Any, state: TrainerState, control: Any, logs: dict[str, Any], **parts: Any
    ) -> None:
        if "grad_norm" not in logs:  # the summary after the last step
            return
        if not math.isfinite(logs["grad_norm"]):
            raise UserError(f"Training diverged at step {state.global_step}. Lower training.learning_rate.")
        measured = {name: logs[name] for name in ("kl", "grad_norm", "learning_rate")}
        self.log.append(StepLog(step=state.global_step, **measured, **self.rewarder.signals))
        with self.attempt.log_path.open("a", encoding="utf-8") as file:
            file.write(self.log[-1].model_dump_json() + "\n")
        _LOG.info(_LINE.format(steps=state.max_steps, **dict(self.log[-1])))

        leaving = self.progress.must_give_way() and state.global_step < state.max_steps
        overdue = time.monotonic() - self.last_save >= SAVE_EVERY_SECONDS
        if leaving or overdue or state.global_step in self.attempt.record.checkpoints:
            # The state goes first: a resume on a GPU might not retrace the way to a later checkpoint.
            weights = adapters.weights_of(parts["model"])
            write_state(
                self.attempt.resume_path, weights, parts["optimizer"], parts["lr_scheduler"], self.log
            )
            keep_checkpoint(self.attempt, parts["model"], weights, state.global_step)
            self.last_save = time.monotonic()
        self.progress.report(state.global_step, state.max_steps)
        if leaving:
            raise GaveWay


def keep_checkpoint(attempt: Attempt, adapted: PeftModel, weights: adapters.Weights, step: int) -> None:
    """Save the adapter, if this step is a planned checkpoint that is not yet on record."""
    record = attempt.record
    if step in record.checkpoints and step not in record.weights:
        shutil.rmtree(attempt.checkpoint_path(step), ignore_errors=True)
        adapters.save_checkpoint(adapted, weights, attempt.checkpoint_path(step))
        record.weights[step] = adapters.effect_hash(weights)
        record.finished = now() if step == record.checkpoints[-1] else None
        attempt.save()
