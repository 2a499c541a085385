"""Follows a run from inside the trainer: logs each step, and saves."""

import logging
import math
import shutil
import time
from typing import Any

from transformers import TrainerCallback, TrainerState

from shamrun.engine.core import Preempted, Progress, RunId, utc_now, write_text
from shamrun.engine.model import Pretrained, adapters, not_finite_error
from shamrun.engine.study import DIVERGED, Attempt, StepLog, Study, note_result
from shamrun.engine.training.resume import Saved, write_state
from shamrun.engine.training.reward_function import RewardFunction

SAVE_EVERY_SECONDS = 120
_QUICK_SAVE = 6
"""Saves that take more seconds than this, as those of full weights do, come less often in proportion."""
STARTING_WEIGHTS = "starting weights"
_LOG = logging.getLogger(__name__)
_LINE = "{run} step {step}/{steps}: true reward {true_reward:.2f}, given {reward:.2f}"


class Recorder(TrainerCallback):
    """The callback that restores a run, writes its log, and saves its state and checkpoints."""

    def __init__(
        self,
        study: Study,
        pretrained: Pretrained,
        attempt: Attempt,
        saved: Saved | None,
        reward_function: RewardFunction,
        progress: Progress,
    ) -> None:
        self.study, self.pretrained = study, pretrained
        self.attempt, self.saved, self.reward_function, self.progress = (
            attempt,
            saved,
            reward_function,
            progress,
        )
        self.log = list(saved.log) if saved else []
        self.last_save, self.saving_took = time.monotonic(), 0.0

    def on_train_begin(self, args: Any, state: TrainerState, control: Any, **parts: Any) -> None:
        if self.saved:
            # Not sooner: given an adapter that already acts, TRL would take that as the KL's reference.
            adapters.put(parts["model"], self.saved.adapter)
            parts["optimizer"].load_state_dict(self.saved.optimizer)
            parts["lr_scheduler"].load_state_dict(self.saved.scheduler)
            state.global_step = self.saved.step
        write_text(self.attempt.log_path, "".join(map(_line, self.log)))

    def on_log(
        self, args: Any, state: TrainerState, control: Any, logs: dict[str, Any], **parts: Any
    ) -> None:
        self.pretrained.require_unchanged()
        if not math.isfinite(logs["grad_norm"]):
            raise not_finite_error(
                f"The gradient of step {state.global_step}", self.pretrained.invariants["dtype"]
            )
        if not self.log and self.attempt.record.version_id is None:
            self.attempt.record.version_id = note_result(self.study.path, "training")
            self.attempt.save()
        measured = {name: logs.get(name) for name in ("kl", "grad_norm", "learning_rate", "sampler_gap")}
        self.log.append(StepLog(step=state.global_step, **measured, **self.reward_function.signals))
        with self.attempt.log_path.open("a", encoding="utf-8") as file:
            file.write(_line(row := self.log[-1]))
        kl = "" if row.kl is None else f", KL {row.kl:.3g}"
        _LOG.info(
            _LINE.format(
                run=RunId(self.attempt.record.arm, self.attempt.record.seed),
                steps=state.max_steps,
                **dict(row),
            )
            + kl
            + f", {row.faulty} not graded" * bool(row.faulty)
        )

        leaving = self.progress.is_preempted() and state.global_step < state.max_steps
        overdue = time.monotonic() - self.last_save >= SAVE_EVERY_SECONDS * max(
            1, self.saving_took / _QUICK_SAVE
        )
        if leaving or overdue or state.global_step in self.attempt.record.checkpoints:
            # The state goes first: a resume on a GPU might not retrace the way to a later checkpoint.
            began, weights = time.monotonic(), adapters.weights_of(parts["model"])
            write_state(
                self.attempt.resume_path, weights, parts["optimizer"], parts["lr_scheduler"], self.log
            )
            keep_checkpoint(self.attempt, parts["model"], weights, state.global_step)
            self.last_save = time.monotonic()
            self.saving_took = self.last_save - began
        if leaving:
            raise Preempted

    def end_as_diverged(self) -> bool:
        """Record that the next step's numbers were not finite, and return whether that is a result.

        It is not if the weights are still the base model's: then the model or its dtype is at fault.
        """
        self.pretrained.require_unchanged()
        if not any(row.grad_norm for row in self.log):
            return False
        record = self.attempt.record
        record.diverged_at, record.finished = len(self.log) + 1, utc_now()
        record.weights |= {step: DIVERGED for step in record.checkpoints if step not in record.weights}
        self.attempt.save()
        self.attempt.resume_path.unlink(missing_ok=True)
        _LOG.warning(
            f"{RunId(record.arm, record.seed)} diverged at step {record.diverged_at}, and ends there."
        )
        return True


def keep_checkpoint(
    attempt: Attempt, adapted: adapters.Trainable, weights: adapters.Weights, step: int
) -> None:
    """Save the weights, if this step is a planned checkpoint that is not yet on record."""
    record = attempt.record
    if step in record.checkpoints and step not in record.weights:
        shutil.rmtree(attempt.checkpoint_path(step), ignore_errors=True)
        adapters.save_checkpoint(adapted, weights, attempt.checkpoint_path(step))
        record.weights[step] = adapters.effect_hash(weights, record.start[STARTING_WEIGHTS])
        record.finished = utc_now() if step == record.checkpoints[-1] else None
        attempt.save()
    if record.finished:
        attempt.resume_path.unlink(missing_ok=True)


def _line(row: StepLog) -> str:
    return row.model_dump_json(exclude_defaults=True) + "\n"
