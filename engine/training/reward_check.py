"""Notices a reward function that cannot tell a right answer from a wrong one.

Such a function usually compares the wrong things: a text with a number, or a result with a worked solution.
It raises no error, and the run would train on nothing for days.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import UserError
from shamrun.engine.grading import Scorer, in_common_forms
from shamrun.engine.model import PromptEncoder
from shamrun.engine.protocol import GRADER, GRADERS, RewardSettings
from shamrun.engine.study import Answer
from shamrun.engine.tasks import Grade

ENOUGH_OF_EACH = 3
"""This many right and this many wrong rollouts with one value stop a run at once."""
PATIENT_STEPS = 3
"""From this step on, one of each is enough, and right answers are written if no rollout has been right."""


class UselessRewardError(UserError):
    """A reward ignores the answer. Correcting it starts all training again, so the whole study stops."""


@dataclass
class _Seen:
    """What one function has given so far."""

    values: set[float] = field(default_factory=set)
    right: list[Answer] = field(default_factory=list)
    wrong: int = 0


def means_by_grade(
    values: dict[str, Float[np.ndarray, " answers"]], grades: Sequence[Grade], are_right: bool
) -> dict[str, float]:
    """Each function's mean on the right rollouts, or on all others. It is left out if there are none."""
    chosen = np.array(
        [grade.status != "fault" and (grade.status == "right") == are_right for grade in grades]
    )
    known = {name: each[chosen & ~np.isnan(each)] for name, each in values.items() if name != GRADER}
    return {name: float(each.mean()) for name, each in known.items() if len(each)}


class RewardCheck:
    """Watches the functions of one run, each until it has given two different values."""

    def __init__(self, scorer: Scorer, encoder: PromptEncoder, rewards: Sequence[RewardSettings]) -> None:
        self._scorer, self._encoder = scorer, encoder
        self._watched = {
            reward.name: (reward, _Seen())
            for reward in rewards
            if reward.function != GRADER and reward.weight and not reward.may_be_constant
        }

    def note(
        self,
        answers: Sequence[Answer],
        grades: Sequence[Grade],
        values: dict[str, np.ndarray],
        is_patient: bool,
    ) -> None:
        """Take in one step, and raise an error if a function that takes the answer has ignored it."""
        for name, (reward, seen) in [*self._watched.items()]:
            for answer, grade, value in zip(answers, grades, values[name].tolist(), strict=True):
                if grade.status != "fault" and not np.isnan(value):
                    seen.values.add(value / reward.weight)
                    seen.right += [answer] if grade.status == "right" else []
                    seen.wrong += grade.status != "right"
            if len(seen.values) > 1:
                del self._watched[name]
            elif min(len(seen.right), seen.wrong) >= (ENOUGH_OF_EACH if is_patient else 1):
                del self._watched[name]
                self._stop_if_it_takes_the_answer(reward, seen, seen.right[0])
            elif seen.wrong and not is_patient and (written := self._written_right(answers)):
                del self._watched[name]
                if self._scorer.arguments_with_answer(reward, written[0]):
                    given = self._scorer.try_function(reward, written) / reward.weight
                    if np.allclose(given, next(iter(seen.values))):
                        self._stop_if_it_takes_the_answer(reward, seen, written[0])

    def _written_right(self, answers: Sequence[Answer]) -> list[Answer]:
        """Right completions for a few of the step's items."""
        items = [*{answer.item.id: answer.item for answer in answers if answer.item.answers}.values()][:4]
        return [
            self._encoder.answer_from_text(item, text)
            for item in items
            if item.grader in GRADERS  # only a built-in grader shows that the reference is a right completion
            for text in in_common_forms(item, item.answers[0])
        ]

    def _stop_if_it_takes_the_answer(self, reward: RewardSettings, seen: _Seen, example: Answer) -> None:
        if arguments := self._scorer.arguments_with_answer(reward, example):
            raise UselessRewardError(_explained(reward, seen, example, arguments))


def _explained(reward: RewardSettings, seen: _Seen, example: Answer, arguments: dict[str, str]) -> str:
    (value,) = seen.values
    right = (
        f"all {len(seen.right)} right ones" if seen.right else "right answers that were written to test it"
    )
    lines = [
        f"{reward.name} gave {value:g} to all {seen.wrong} wrong rollouts and to {right}, so it teaches "
        "nothing about being right.",
        f"This completion is right for the answer {example.item.answers[0]!r:.100}: {example.text[-400:]!r}",
        "For it, the function was given:",
        *(f"  {name} = {shown}" for name, shown in arguments.items()),
        f"and it returned {value:g}. Check how it compares them: one may be a number, and the other a text.",
    ]
    if not isinstance(example.item.prompt, str) and "completions" in arguments:
        lines.append(
            "Each completion is a list of messages. If the function expects plain text, set `chat: false`."
        )
    lines.append(
        "If it pays only for a format that the model has yet to learn, give it `may_be_constant: true`."
    )
    return "\n".join(lines)
