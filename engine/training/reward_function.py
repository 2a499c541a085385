"""The reward function that TRL calls. It grades in every arm, whatever reward it then gives."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from transformers import TrainerState

from shamrun.engine.grading import Scorer
from shamrun.engine.model import PromptEncoder
from shamrun.engine.protocol import GRADER, REWARD_KINDS, Reward, Training
from shamrun.engine.study import Answer
from shamrun.engine.tasks import Donors, Item, key_by_position
from shamrun.engine.training.reward_check import PATIENT_STEPS, RewardCheck, means_by_grade
from shamrun.engine.training.rewards import give

_LEAST_STEPS = 10
"""Faults are a share of the run so far, or of this many steps, so that an early one does not end it."""
_CHECKED_STEPS = 20
"""A run that is resumed later than this has forgotten what its functions gave, and is not stopped."""


@dataclass
class RewardFunction:
    encoder: PromptEncoder
    scorer: Scorer
    items: list[Item]
    kind: Reward
    training: Training
    seed: int
    faulty: int = 0
    """In the run so far."""
    signals: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._check = RewardCheck(self.scorer, self.encoder, self.training.rewards)
        self._donors = Donors(self.items)

    def reward(
        self, completion_ids: list[list[int]], item: list[int], trainer_state: TrainerState, **_: Any
    ) -> list[float]:
        step, scorer = trainer_state.global_step, self.scorer
        answers = [self.encoder.read(self.items[k], ids) for k, ids in zip(item, completion_ids, strict=True)]
        scorer.allow_for(max(step + 1, min(_LEAST_STEPS, self.training.steps)) * len(answers), self.faulty)
        grades = scorer.grades(answers, step)
        kind, parts = REWARD_KINDS[self.kind], {}
        if kind.uses_other_keys:
            others = self._with_other_keys(answers, step)
            uses_grader = any(each.function == GRADER for each in self.training.rewards)
            parts = scorer.rewards(others, scorer.grades(others, step) if uses_grader else grades, step)
        elif kind.calls_rewards:
            parts = scorer.rewards(answers, grades, step)
        if parts and not kind.uses_other_keys and step < _CHECKED_STEPS:
            is_patient = step + 1 < min(PATIENT_STEPS, self.training.steps)
            self._check.note(answers, grades, parts, is_patient)
        given = give(
            self.kind,
            sum(parts.values(), np.zeros(len(answers))),
            grades,
            self.training.group_size,
            self.seed,
            step,
        )
        self.faulty += scorer.faulty
        self.signals = {
            "true_reward": _mean([grade.score for grade in grades]),
            "reward": _mean(given),
            "parsed": _mean([grade.parsed for grade in grades]),
            "no_signal": _mean([len(set(group[~np.isnan(group)])) < 2 for group in given]),
            "completion_length": _mean([len(ids) for ids in completion_ids]),
            "faults": dict(scorer.faults),
            "faulty": scorer.faulty,
            "repeated_calls": scorer.repeated_calls,
            "rewards": {name: _mean(values) for name, values in parts.items() if name != GRADER},
            "rewards_if_right": means_by_grade(parts, grades, True),
            "rewards_if_wrong": means_by_grade(parts, grades, False),
        }
        return [float(value) for value in given.flat]

    def _with_other_keys(self, answers: list[Answer], step: int) -> list[Answer]:
        """The completions of a group all get the same other item."""
        rng, size = np.random.default_rng([self.seed, step, *b"donors"]), self.training.group_size
        items = [key_by_position(each.item, self._donors.draw(each.item, rng)) for each in answers[::size]]
        return [each._replace(item=items[k // size]) for k, each in enumerate(answers)]


def _mean(values: Any) -> float:
    """Of those that are no fault."""
    known = np.array(values, dtype=float)[~np.isnan(np.array(values, dtype=float))]
    return float(known.mean()) if len(known) else 0.0
