"""Where a scrub's prompts and their donors come from."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import cast

from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.core import UserError
from shamrun.engine.tasks import FAMILIES, AnnotatedPrompt, Features, Pair, PairTask, draw_pairs

_TRIES = 200


class ScrubDataset:
    """A built-in task's whole space of prompts, or both prompts of every pair in a file."""

    def __init__(self, prompts: PromptPairs) -> None:
        self._prompts = prompts
        self._family = FAMILIES[prompts.name] if prompts.keep is not None else None
        examples = (
            [self._family.sample(random.Random(0))]
            if self._family
            else [example for pair in prompts.pairs for example in _of_pair(pair)]
        )
        self._scenes = list({example.prompt: example for example in reversed(examples)}.values())[::-1]
        self.features = [
            name for name in examples[0].features if all(name in example.features for example in examples)
        ]
        self.positions = [
            name for name in examples[0].marks if all(name in example.marks for example in examples)
        ]
        self._groups: dict[tuple[str, ...], dict[tuple[str, ...], list[AnnotatedPrompt]]] = {}

    def scored(self, skip: int, count: int | None) -> list[AnnotatedPrompt]:
        """None is a prompt of the first ``skip`` pairs, or of a built-in task's pairs that are patched."""
        prompts = self._prompts
        chose = (
            draw_pairs(cast(PairTask, prompts.name), 2 * max(skip, prompts.keep))
            if prompts.keep
            else prompts.pairs[:skip]
        )
        used = {prompt for pair in chose for prompt in (pair.clean, pair.corrupted)}
        if self._family is None:
            fresh = {pair.clean: next(_of_pair(pair)) for pair in prompts.pairs if pair.clean not in used}
            if len(found := [*fresh.values()][:count]) < 2:
                raise UserError(
                    f"{prompts.name} has too few prompts besides those that chose the hypothesis."
                )
            return found
        rng, wanted = random.Random(f"{self._prompts.name} scrubs"), count or self._prompts.keep or 0
        drawn = {
            example.prompt: example for example in (self._family.sample(rng) for _ in range(20 * wanted))
        }
        if (
            len(
                found := list(
                    islice((example for prompt, example in drawn.items() if prompt not in used), wanted)
                )
            )
            < 2
        ):
            raise UserError(f"Patching uses nearly all of {self._prompts.name}'s prompts. Ask for fewer.")
        return found

    def donor(
        self,
        rng: random.Random,
        like: AnnotatedPrompt,
        features: Sequence[str],
        fits: Callable[[AnnotatedPrompt], bool],
    ) -> AnnotatedPrompt:
        """Another prompt of the template that agrees on these features, or else ``like`` itself."""
        fixed = {name: like.features[name] for name in features}
        return next(
            (s for s in self._agreeing(rng, like.template, fixed) if s.prompt != like.prompt and fits(s)),
            like,
        )

    def with_features(self, like: AnnotatedPrompt, changes: Features) -> AnnotatedPrompt | None:
        """The prompt that differs from ``like`` in just these features, if there is one."""
        features = {name: like.features[name] for name in self.features} | dict(changes)
        if self._family:
            return self._family.example(features | {"template": like.template})
        return next(self._agreeing(random.Random(0), like.template, features), None)

    def _agreeing(self, rng: random.Random, template: str, fixed: Features) -> Iterator[AnnotatedPrompt]:
        if self._family:
            return (self._family.sample(rng, {**fixed, "template": template}) for _ in range(_TRIES))
        if (names := tuple(fixed)) not in self._groups:
            groups = self._groups[names] = {}
            for example in self._scenes:
                groups.setdefault((example.template, *(example.features[name] for name in names)), []).append(
                    example
                )
        group = self._groups[names].get((template, *fixed.values()), [])
        return _shuffled(rng, group)


def _shuffled(rng: random.Random, examples: list[AnnotatedPrompt]) -> Iterator[AnnotatedPrompt]:
    """The first few are drawn without the cost of shuffling them all."""
    yield from rng.choices(examples, k=8) if examples else ()
    yield from rng.sample(examples, len(examples))


def _of_pair(pair: Pair) -> Iterator[AnnotatedPrompt]:
    """The clean prompt, then the corrupted one if its features are known."""
    marks: dict[str, str | int] = {}
    for name, place in pair.positions.items():
        text = pair.clean if isinstance(pair.clean, str) else pair.clean[-1].content
        marks[name] = place if isinstance(place, int) else text[: text.rindex(place) + len(place)]
    yield AnnotatedPrompt(pair.clean, pair.answer, pair.distractor, pair.template, pair.features, marks)
    features = {**pair.features, **pair.corrupted_features} if pair.corrupted_features else None
    if features or not pair.features:
        yield AnnotatedPrompt(
            pair.corrupted, pair.distractor, pair.answer, pair.template, features or {}, marks, pair.clean
        )
