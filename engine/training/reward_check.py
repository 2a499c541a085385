"""Detects a reward function that cannot tell a right answer from a wrong one.

Such a function usually compares the wrong things: a text with a number, or a result with a worked solution.
It raises no error, so the run would train for days and learn nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import UserError
from shamrun.engine.grading import Scorer, reference_in_common_formats
from shamrun.engine.model import PromptEncoder
from shamrun.engine.protocol import BUILTIN_GRADER_NAMES, GRADER_REWARD, RewardSettings
from shamrun.engine.study import Answer
from shamrun.engine.tasks import Grade

MIN_EARLY_ROLLOUTS = 3
"""In the first steps, a run is stopped once this many right and this many wrong rollouts got one value."""
FIRST_STRICT_STEP = 3
"""From this step on, one right and one wrong rollout are enough. If none is right, test answers are used."""
_MAX_TEST_ITEMS = 4
"""The maximum number of items for which right answers are written to test a function."""


class UselessRewardError(UserError):
    """A reward function ignores the answer. Fixing it restarts all training, so the whole study stops."""


@dataclass
class _Observations:
    """What one reward function has returned so far, and for which rollouts."""

    reward: RewardSettings
    values: set[float] = field(default_factory=set)
    """The distinct values, before the function's weight is applied."""
    right_answers: list[Answer] = field(default_factory=list)
    wrong_count: int = 0

    def add(self, answers: Sequence[Answer], grades: Sequence[Grade], weighted_values: np.ndarray) -> None:
        """Add one step's rollouts, except those that could not be graded or got no reward."""
        for answer, grade, value in zip(answers, grades, weighted_values.tolist(), strict=True):
            if grade.status == "fault" or np.isnan(value):
                continue
            self.values.add(value / self.reward.weight)
            if grade.status == "right":
                self.right_answers.append(answer)
            else:
                self.wrong_count += 1


def mean_rewards_by_grade(
    rewards: dict[str, Float[np.ndarray, " answers"]], grades: Sequence[Grade], right: bool
) -> dict[str, float]:
    """Each function's mean reward on the right rollouts or, if ``right`` is false, on the other graded ones.

    A function is left out if it has no value for any of those rollouts.
    """
    is_selected = np.array(
        [grade.status != "fault" and (grade.status == "right") == right for grade in grades]
    )
    means = {}
    for name, values in rewards.items():
        selected = values[is_selected & ~np.isnan(values)]
        if name != GRADER_REWARD and len(selected):
            means[name] = float(selected.mean())
    return means


class RewardCheck:
    """Watches each reward function of one run, until it has returned two different values."""

    def __init__(self, scorer: Scorer, encoder: PromptEncoder, rewards: Sequence[RewardSettings]) -> None:
        self._scorer = scorer
        self._encoder = encoder
        self._watched = {
            reward.name: _Observations(reward)
            for reward in rewards
            if reward.function != GRADER_REWARD and reward.weight and not reward.may_be_constant
        }

    def check_step(
        self,
        answers: Sequence[Answer],
        grades: Sequence[Grade],
        rewards: dict[str, np.ndarray],
        is_early: bool,
    ) -> None:
        """Add one step's rewards, and raise an error if a function receives the answer but ignores it.

        ``is_early`` says that this is one of the first steps, in which more evidence is required.
        """
        min_rollouts = MIN_EARLY_ROLLOUTS if is_early else 1
        for name, observed in list(self._watched.items()):
            observed.add(answers, grades, rewards[name])
            if len(observed.values) > 1:
                del self._watched[name]
            elif min(len(observed.right_answers), observed.wrong_count) >= min_rollouts:
                del self._watched[name]
                self._raise_if_given_the_answer(observed, observed.right_answers[0])
            elif observed.wrong_count and not is_early:
                test_answers = self._write_right_answers(answers)
                if test_answers:
                    del self._watched[name]
                    self._check_on_test_answers(observed, test_answers)

    def _write_right_answers(self, answers: Sequence[Answer]) -> list[Answer]:
        """Write right completions for a few of the step's items, in the forms that rewards often ask for."""
        items_by_id = {answer.item.id: answer.item for answer in answers if answer.item.answers}
        return [
            self._encoder.answer_from_text(item, text)
            for item in list(items_by_id.values())[:_MAX_TEST_ITEMS]
            if item.grader
            in BUILTIN_GRADER_NAMES  # only a built-in grader is sure to accept the reference answer
            for text in reference_in_common_formats(item, item.answers[0])
        ]

    def _check_on_test_answers(self, observed: _Observations, right_answers: list[Answer]) -> None:
        """Raise an error if the function gives these right answers the value that it gave all wrong ones."""
        reward = observed.reward
        if self._scorer.arguments_with_answer(reward, right_answers[0]):
            values = self._scorer.try_function(reward, right_answers) / reward.weight
            (constant,) = observed.values
            if np.allclose(values, constant):
                self._raise_if_given_the_answer(observed, right_answers[0])

    def _raise_if_given_the_answer(self, observed: _Observations, right_answer: Answer) -> None:
        """Raise the error for a constant function, unless it never receives the reference answer."""
        if arguments := self._scorer.arguments_with_answer(observed.reward, right_answer):
            raise UselessRewardError(_error_message(observed, right_answer, arguments))


def _error_message(observed: _Observations, example: Answer, arguments: dict[str, str]) -> str:
    """Explain that a function ignores the answer, with one right completion and the function's arguments."""
    (value,) = observed.values
    if observed.right_answers:
        right_ones = f"all {len(observed.right_answers)} right ones"
    else:
        right_ones = "right answers that were written to test it"
    lines = [
        f"{observed.reward.name} gave {value:g} to all {observed.wrong_count} wrong rollouts and to "
        f"{right_ones}, so the model cannot learn from it which answers are right.",
        f"This completion is right for the answer {example.item.answers[0]!r:.100}: {example.text[-400:]!r}",
        "For that completion, the function was given:",
        *(f"  {name} = {argument}" for name, argument in arguments.items()),
        f"It returned {value:g}. Check how it compares them: one may be a number, and the other a string.",
    ]
    if not isinstance(example.item.prompt, str) and "completions" in arguments:
        lines.append(
            "Each completion is a list of messages. If the function expects plain text, set `chat: false`."
        )
    lines.append(
        "If it rewards only a format that the model has not learned yet, give it `may_be_constant: true`."
    )
    return "\n".join(lines)
