"""The reward function that TRL calls. It grades the rollouts of every arm, also those of a placebo."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from transformers import TrainerState

from shamrun.engine.grading import Scorer
from shamrun.engine.model import PromptEncoder
from shamrun.engine.protocol import GRADER_REWARD, REWARD_KINDS, RewardKindName, TrainingSettings
from shamrun.engine.study import Answer
from shamrun.engine.tasks import Grade, Item, KeyDonorSampler, borrow_key_by_position
from shamrun.engine.training.reward_check import FIRST_STRICT_STEP, RewardCheck, mean_rewards_by_grade
from shamrun.engine.training.rewards import arm_rewards

_MIN_STEPS_FOR_FAULT_SHARE = 10
"""The share of faults is taken over at least this many steps, so that an early fault does not end a run."""
_CHECKED_STEPS = 20
"""``RewardCheck`` runs only in this many first steps. A run resumed later has lost its earlier values."""


@dataclass
class RewardFunction:
    """Computes one run's rewards, real or placebo, and the statistics that are logged about them."""

    encoder: PromptEncoder
    scorer: Scorer
    items: list[Item]
    """The items of the training task."""
    kind: RewardKindName
    """The arm's kind of reward, such as ``verifiable`` or ``shuffled``."""
    training: TrainingSettings
    seed: int
    total_faulty: int = 0
    """The number of completions in the run so far that a grader or a reward function could not score."""
    signals: dict[str, Any] = field(default_factory=dict)
    """The latest step's statistics, by their field names in ``StepLog``."""

    def __post_init__(self) -> None:
        self._check = RewardCheck(self.scorer, self.encoder, self.training.rewards)
        self._donors = KeyDonorSampler(self.items)

    def reward(
        self, completion_ids: list[list[int]], item: list[int], trainer_state: TrainerState, **_: Any
    ) -> list[float]:
        """Return the reward of each completion of a step. TRL calls this.

        ``item`` is a column of the training dataset. It holds each completion's index into ``items``.
        """
        step = trainer_state.global_step
        answers = [
            self.encoder.decode_answer(self.items[index], tokens)
            for index, tokens in zip(item, completion_ids, strict=True)
        ]
        counted_steps = max(step + 1, min(_MIN_STEPS_FOR_FAULT_SHARE, self.training.steps))
        self.scorer.reset_fault_limit(counted_steps * len(answers), self.total_faulty)
        grades = self.scorer.grades(answers, step)
        by_function = self._call_reward_functions(answers, grades, step)
        real = sum(by_function.values(), np.zeros(len(answers)))
        rewards = arm_rewards(
            self.kind, real, grades, group_size=self.training.group_size, seed=self.seed, step=step
        )
        self.total_faulty += self.scorer.faulty
        self.signals = self._step_statistics(answers, grades, by_function, rewards)
        return [float(value) for value in rewards.flat]

    def _call_reward_functions(
        self, answers: list[Answer], grades: list[Grade], step: int
    ) -> dict[str, np.ndarray]:
        """The weighted values of each of the protocol's reward functions, or none if this arm uses none."""
        kind = REWARD_KINDS[self.kind]
        if kind.uses_other_keys:
            mismatched = self._with_other_answer_keys(answers, step)
            if any(reward.function == GRADER_REWARD for reward in self.training.rewards):
                grades = self.scorer.grades(mismatched, step)
            return self.scorer.rewards(mismatched, grades, step)
        if not kind.calls_rewards:
            return {}
        by_function = self.scorer.rewards(answers, grades, step)
        if by_function and step < _CHECKED_STEPS:
            is_early = step + 1 < min(FIRST_STRICT_STEP, self.training.steps)
            self._check.check_step(answers, grades, by_function, is_early)
        return by_function

    def _with_other_answer_keys(self, answers: list[Answer], step: int) -> list[Answer]:
        """Pair the completions with the answer key of another item, the same one for all of a group."""
        rng = np.random.default_rng([self.seed, step, *b"donors"])
        group_size = self.training.group_size
        group_items = [
            borrow_key_by_position(answer.item, self._donors.draw(answer.item, rng))
            for answer in answers[::group_size]
        ]
        return [
            answer._replace(item=group_items[index // group_size]) for index, answer in enumerate(answers)
        ]

    def _step_statistics(
        self,
        answers: list[Answer],
        grades: list[Grade],
        by_function: dict[str, np.ndarray],
        rewards: np.ndarray,
    ) -> dict[str, Any]:
        """The step's fields of ``StepLog``. ``rewards`` is what the arm was given, with a row per group."""
        scorer = self.scorer
        has_no_signal = [len(set(group[~np.isnan(group)])) < 2 for group in rewards]
        return {
            "true_reward": _mean_without_nan([grade.score for grade in grades]),
            "reward": _mean_without_nan(rewards),
            "parsed": _mean_without_nan([grade.parsed for grade in grades]),
            "no_signal": _mean_without_nan(has_no_signal),
            "completion_length": _mean_without_nan([len(answer.tokens) for answer in answers]),
            "faults": dict(scorer.faults),
            "faulty": scorer.faulty,
            "repeated_calls": scorer.repeated_calls,
            "rewards": {
                name: _mean_without_nan(values)
                for name, values in by_function.items()
                if name != GRADER_REWARD
            },
            "rewards_if_right": mean_rewards_by_grade(by_function, grades, right=True),
            "rewards_if_wrong": mean_rewards_by_grade(by_function, grades, right=False),
        }


def _mean_without_nan(values: Any) -> float:
    """The mean of the values that are not NaN, which marks a fault. It is 0 if there are none."""
    array = np.array(values, dtype=float)
    known = array[~np.isnan(array)]
    return float(known.mean()) if len(known) else 0.0
