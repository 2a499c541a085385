"""Grades completions and adds up their rewards. A fault is counted, and never becomes a zero."""

import itertools
import json
import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float

from shamrun.engine.core import UserError, digest, join_names, pluralize, resolve_path
from shamrun.engine.grading.failed_calls import call_again
from shamrun.engine.grading.grader_process import Fault, GraderProcess
from shamrun.engine.protocol import (
    GRADER,
    VERLS_ANSWER,
    RewardSettings,
    answer_field,
    entry_in,
    has_field,
    is_function,
    path_to,
    value_of,
)
from shamrun.engine.study import Answer, Study
from shamrun.engine.tasks import MATHS_SECONDS, Grade, Item, Row, can_hang, grade_item

FAULT = Grade(math.nan, "fault")
EVAL_CALL_SIZE = 32
"""The number of an eval's answers that a grader gets in one call."""
_BUILTIN_SECONDS = 4 * MATHS_SECONDS
_LOG = logging.getLogger(__name__)


class Scorer:
    """For one job. Leaving it ends the processes that it started."""

    def __init__(self, study: Study, seed: int = 0) -> None:
        """``seed`` is that of the run, in training."""
        self._study, self._limits, self._seed = study, study.protocol.grading, seed
        self._enclosures: dict[str, GraderProcess] = {}
        self.faults: Counter[str] = Counter()
        """By kind, since ``allow_for`` was last called."""
        self.repeated_calls = 0
        """How many calls failed and were made again, in the same time."""
        self._faulty: set[int] = set()
        self._before = self._allowed = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for enclosure in self._enclosures.values():
            enclosure.close()

    @property
    def faulty(self) -> int:
        return len(self._faulty)

    def allow_for(self, answers: int, faulty_so_far: int = 0, share: float | None = None) -> None:
        """Count faults anew, and stop past a share of this many answers, by default the protocol's."""
        self.faults, self._faulty, self.repeated_calls = Counter(), set(), 0
        self._before, self._allowed = (
            faulty_so_far,
            math.floor((share or self._limits.max_faults) * answers + 1e-9),
        )

    def grades(self, answers: Sequence[Answer], step: int | None = None) -> list[Grade]:
        """All of one task. In an eval there is no step."""
        forms = [self._builtin(k, answer) for k, answer in enumerate(answers)]
        if not answers or not is_function(function := answers[0].item.grader):
            return forms
        values, _ = self._values(RewardSettings(function=function), answers, step)
        return [_own_grade(*parts) for parts in zip(answers, forms, values.tolist(), strict=True)]

    def rewards(
        self, answers: Sequence[Answer], grades: Sequence[Grade], step: int
    ) -> dict[str, Float[np.ndarray, " answers"]]:
        """Each reward's weighted values.

        NaN leaves a completion out of the update. It has had a fault or, as in TRL, no reward applies to it.
        """
        found, unscored = {}, np.ones(len(answers), dtype=bool)
        for reward in self._study.protocol.training.rewards:
            if reward.function == GRADER:
                values, absent = np.array([each.score for each in grades]), np.zeros_like(unscored)
            else:
                values, absent = self._values(reward, answers, step)
            found[reward.name] = reward.weight * values
            unscored &= absent
        return {name: np.where(unscored, math.nan, values) for name, values in found.items()}

    def _values(
        self, reward: RewardSettings, answers: Sequence[Answer], step: int | None
    ) -> tuple[Float[np.ndarray, " answers"], Bool[np.ndarray, " answers"]]:
        """And where it said that it does not apply."""
        values, absent = np.full(len(answers), math.nan), np.zeros(len(answers), dtype=bool)
        for k, value in self._results(reward, answers, step):
            if value is None and not reward.optional:
                value = Fault("None", "it returned None, which only a reward with `optional: true` may")
            elif isinstance(value, float) and not math.isfinite(value):
                value = Fault("NaN", f"it returned {value}")
            if isinstance(value, Fault):
                self._count(k, answers[k], reward.name, value)
            else:
                values[k], absent[k] = value or 0.0, value is None
        return values, absent

    def _results(
        self, function: RewardSettings, answers: Sequence[Answer], step: int | None
    ) -> Iterator[tuple[int, float | Fault | None]]:
        """Each answer's number and value, in any order. A step is one call, as in TRL."""
        size = EVAL_CALL_SIZE if step is None else len(answers)
        for start in range(0, len(answers), size):
            batch = answers[start : start + size]
            attempts = itertools.count()

            def call(
                numbers: list[int], batch: Sequence[Answer] = batch, attempts: Iterator[int] = attempts
            ) -> Any:
                return self._call(function, [batch[k] for k in numbers], step, attempt=next(attempts))

            if isinstance(found := self._call(function, batch, step), Fault):
                _LOG.warning(f"A call of {function.name} failed, and is made again: {found.detail}.")
                self.repeated_calls += 1
                group_size = 1 if step is None else self._study.protocol.training.group_size
                yield from ((start + k, value) for k, value in call_again(call, len(batch), group_size))
            else:
                yield from enumerate(found, start)

    def _builtin(self, number: int, answer: Answer) -> Grade:
        if not can_hang(answer.item):
            return grade_item(answer.item, answer.text, answer.finished, answer.starts_thinking)
        setup = {
            "module": "math_verify" if answer.item.grader == "boxed" else "re"
        }  # its import is not timed
        enclosure = self._enclosures.setdefault(
            f" {setup['module']}", GraderProcess("The grader", Path("/"), setup)
        )
        order = {
            "item": answer.item.model_dump(exclude={"columns"}),
            "text": answer.text,
            "finished": answer.finished,
            "starts_thinking": answer.starts_thinking,
        }
        if isinstance(found := enclosure.call(order, min(_BUILTIN_SECONDS, self._limits.timeout)), Fault):
            self._count(number, answer, "the grader", found)
            return FAULT
        return Grade(*found)

    def try_function(
        self, reward: RewardSettings, answers: Sequence[Answer]
    ) -> Float[np.ndarray, " answers"]:
        """Its weighted values on made-up answers. If it cannot be called on any of them, that is an error."""
        results = [value for _, value in sorted(self._results(reward, answers, 0))]
        if all(isinstance(each, Fault) for each in results) and isinstance(fault := results[0], Fault):
            raise UserError(f"{reward.name} failed on every answer: {fault.detail}.")
        return np.array([reward.weight * each if isinstance(each, float) else math.nan for each in results])

    def arguments_with_answer(self, reward: RewardSettings, answer: Answer) -> dict[str, str]:
        """The completion and the answer as this function gets them, or nothing if it takes no answer."""
        row = Row("", answer.item.columns)
        field = answer_field(self._study.protocol.training.task, row)
        name = path_to(row, field)[0] if has_field(row, field) else field
        found = self._call(reward, [answer], 0, {"answer_field": name})
        return {} if isinstance(found, Fault) else found

    def _call(
        self,
        reward: RewardSettings,
        answers: Sequence[Answer],
        step: int | None,
        question: dict[str, str] | None = None,
        attempt: int = 0,
    ) -> Any:
        """The function's values, or a ``Fault``. Each ``attempt`` has another random seed."""
        source, _, name = reward.function.rpartition(":")
        if source not in self._enclosures:
            self._enclosures[source] = _enclosure_for(self._study, source)
        place = [answers[0].item.id] if step is None else [self._seed, step]
        order = {
            "function": name,
            "own_arguments": reward.arguments,
            "batch": self._batch(answers, step or 0),
            "seed": int(digest([*place, name, attempt])[:8], 16),
        }
        return self._enclosures[source].call(order | (question or {}), self._limits.timeout)

    def _batch(self, answers: Sequence[Answer], step: int) -> dict[str, Any]:
        """What ``RewardCaller`` makes a function's arguments from."""
        items = [answer.item for answer in answers]
        names = dict.fromkeys(
            name for item in items for name in item.columns if name not in ("prompt", "completion")
        )
        is_chat = not isinstance(items[0].prompt, str)
        arguments: dict[str, Any] = {name: [item.columns.get(name) for item in items] for name in names}
        arguments |= {
            "prompts": [item.model_dump(include={"prompt"})["prompt"] for item in items],
            "completions": [
                [{"role": "assistant", "content": a.text}] if is_chat else a.text for a in answers
            ],
            "completion_ids": [answer.tokens for answer in answers],
            "trainer_state": {
                "global_step": step,
                "max_steps": self._study.protocol.training.steps,
                "epoch": 0.0,
            },
        }
        return {
            "arguments": arguments,
            "texts": [a.text for a in answers],
            "answers": [*map(_reference, items)],
        }

    def _count(self, number: int, answer: Answer, name: str, fault: Fault) -> None:
        self.faults[fault.kind] += 1
        self._faulty.add(number)
        _LOG.warning(cause := f"{name} failed on item {answer.item.id}: {fault.detail}.")
        if (total := self._before + len(self._faulty)) > self._allowed:
            kinds = join_names(f"{count} {kind}" for kind, count in self.faults.items())
            raise UserError(
                f"{cause} With {pluralize(total, 'faulty answer')} (lately {kinds}), that is past "
                f"grading.max_faults, {self._limits.max_faults:.0%}. Fix the "
                f"function{', or raise grading.timeout' * (fault.kind == 'timeout')}."
            )


def freeze_imports(study: Study) -> None:
    """Import the user's code once, which freezes what it loads. An error is left for a job to report."""
    for source in study.protocol.sources:
        if not (folder := study.modules(source).folder).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with suppress(UserError), closing(_enclosure_for(study, source, hides_gpu=True)) as enclosure:
                enclosure.load()


def _enclosure_for(study: Study, source: str, hides_gpu: bool = False) -> GraderProcess:
    """The process for the functions of a file, or of an installed module."""
    setup: dict[str, Any] = {"module": source, "modules": str(study.modules(source).folder.resolve())}
    if source in study.pinned.code:
        sources, path = study.sources(source), resolve_path(study.home, source)
        parts = Path(entry_in(sources, path.parent.resolve() / path.name)).with_suffix("").parts
        module = ".".join(parts).removesuffix(".__init__")
        setup |= {"module": module, "folder": str(study.code.root(source, sources)), "sources": sources}
    return GraderProcess(source, study.home, setup, hides_gpu)


def _reference(item: Item) -> Any:
    """The answer for a function that asks for one: verl's ground truth as it is, or the item's as a text."""
    if has_field(row := Row("", item.columns), VERLS_ANSWER):
        return value_of(row, VERLS_ANSWER)
    if len(item.answers) != 1:
        return [*item.answers] or None
    objects = (value for value in item.columns.values() if isinstance(value, dict))
    is_object = item.answers[0].startswith('{"')
    return next(
        (each for each in objects if is_object and each == json.loads(item.answers[0])), item.answers[0]
    )


def _own_grade(answer: Answer, form: Grade, value: float) -> Grade:
    if math.isnan(value) or form is FAULT:
        return FAULT
    if not 0 <= (score := value / answer.item.full_marks) <= 1:
        raise UserError(
            f"The grader {answer.item.grader} gave {value:g} on item {answer.item.id}, and a score lies "
            "from 0 to full_marks. Set the task's `full_marks`, or keep this function for training.rewards."
        )
    # The pattern alone says what is admissible, or the format placebo would be paid for being right.
    return Grade(score, "right" if score >= 0.5 else "wrong") if form.parsed else form
