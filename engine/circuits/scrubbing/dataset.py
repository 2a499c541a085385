"""The prompts of a scrub: those that are scored, and the donors whose activations replace theirs."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import cast

from shamrun.engine.circuits.prompts import PromptPairs
from shamrun.engine.core import UserError
from shamrun.engine.tasks import (
    PROMPT_FAMILIES,
    AnnotatedPrompt,
    PairTask,
    PromptFeatures,
    PromptPair,
    draw_pairs,
)

_MAX_DONOR_DRAWS = 200


class ScrubDataset:
    """All prompts that a built-in task can generate, or both prompts of every pair in a file."""

    def __init__(self, prompts: PromptPairs) -> None:
        self._prompts = prompts
        self._generator = PROMPT_FAMILIES[prompts.name] if prompts.keep is not None else None
        """What generates a built-in task's prompts. ``None`` for a file."""
        if self._generator:
            examples = [self._generator.sample(random.Random(0))]  # one shows the features and positions
        else:
            examples = [example for pair in prompts.pairs for example in _examples_of_pair(pair)]
        # A repeated prompt has the annotations of its first occurrence, and the place of its last.
        by_prompt = {example.prompt: example for example in reversed(examples)}
        self._examples = list(reversed(by_prompt.values()))
        self.features = [
            name for name in examples[0].features if all(name in example.features for example in examples)
        ]
        """The names of the features that every prompt has."""
        self.positions = [
            name
            for name in examples[0].named_positions
            if all(name in example.named_positions for example in examples)
        ]
        """The named positions that every prompt has."""
        self._groups: dict[tuple[str, ...], dict[tuple[str, ...], list[AnnotatedPrompt]]] = {}
        """For a file, by feature names: its examples, grouped by template and by those features' values."""

    def examples_to_score(self, skip: int, count: int | None) -> list[AnnotatedPrompt]:
        """Prompts that were not used to choose the hypothesis.

        That excludes the first ``skip`` pairs and, for a built-in task, the pairs that patching uses.
        """
        prompts = self._prompts
        excluded = self._prompts_used_for_selection(skip)
        if self._generator is None:
            clean_examples = {
                pair.clean: next(_examples_of_pair(pair))
                for pair in prompts.pairs
                if pair.clean not in excluded
            }
            examples = list(clean_examples.values())[:count]
            if len(examples) < 2:
                raise UserError(
                    f"{prompts.name} has too few prompts besides those that were used to choose the "
                    "hypothesis."
                )
            return examples

        rng = random.Random(f"{self._prompts.name} scrubs")
        count = count or prompts.keep or 0
        drawn = [self._generator.sample(rng) for _ in range(20 * count)]
        by_prompt = {example.prompt: example for example in drawn}
        unused = (example for prompt, example in by_prompt.items() if prompt not in excluded)
        examples = list(islice(unused, count))
        if len(examples) < 2:
            raise UserError(f"Patching uses nearly all of {prompts.name}'s prompts. Ask for fewer.")
        return examples

    def draw_donor(
        self,
        rng: random.Random,
        example: AnnotatedPrompt,
        features: Sequence[str],
        is_usable: Callable[[AnnotatedPrompt], bool],
    ) -> AnnotatedPrompt:
        """Draw another prompt of the template that agrees on these features, or else return ``example``."""
        values = {name: example.features[name] for name in features}
        for candidate in self._matching_examples(rng, example.template, values):
            if candidate.prompt != example.prompt and is_usable(candidate):
                return candidate
        return example

    def counterfactual(self, example: AnnotatedPrompt, changes: PromptFeatures) -> AnnotatedPrompt | None:
        """The prompt that differs from ``example`` in exactly these features, if there is one."""
        features = {name: example.features[name] for name in self.features} | dict(changes)
        if self._generator:
            return self._generator.example(features | {"template": example.template})
        return next(self._matching_examples(random.Random(0), example.template, features), None)

    def _prompts_used_for_selection(self, skip: int) -> set[object]:
        prompts = self._prompts
        pairs: Sequence[PromptPair]
        if prompts.keep:
            pairs = draw_pairs(cast(PairTask, prompts.name), 2 * max(skip, prompts.keep))
        else:
            pairs = prompts.pairs[:skip]
        return {prompt for pair in pairs for prompt in (pair.clean, pair.corrupted)}

    def _matching_examples(
        self, rng: random.Random, template: str, values: PromptFeatures
    ) -> Iterator[AnnotatedPrompt]:
        """Examples with this template and these values of features, in random order."""
        if self._generator:
            fixed = {**values, "template": template}
            return (self._generator.sample(rng, fixed) for _ in range(_MAX_DONOR_DRAWS))
        names = tuple(values)
        if names not in self._groups:
            self._groups[names] = {}
            for example in self._examples:
                key = (example.template, *(example.features[name] for name in names))
                self._groups[names].setdefault(key, []).append(example)
        return _in_random_order(rng, self._groups[names].get((template, *values.values()), []))


def _in_random_order(rng: random.Random, examples: list[AnnotatedPrompt]) -> Iterator[AnnotatedPrompt]:
    """Yield a few random examples and then all of them shuffled. Most callers stop before the shuffle."""
    if examples:
        yield from rng.choices(examples, k=8)
        yield from rng.sample(examples, len(examples))


def _examples_of_pair(pair: PromptPair) -> Iterator[AnnotatedPrompt]:
    """The clean prompt, and then the corrupted one if its features are known or the pair has none."""
    # Each named position is a token's index, or the clean prompt's text up to that token.
    positions: dict[str, str | int] = {}
    for name, position in pair.positions.items():
        if isinstance(position, int):
            positions[name] = position
        else:
            text = pair.clean if isinstance(pair.clean, str) else pair.clean[-1].content
            positions[name] = text[: text.rindex(position) + len(position)]
    yield AnnotatedPrompt(
        prompt=pair.clean,
        answer=pair.answer,
        distractor=pair.distractor,
        template=pair.template,
        features=pair.features,
        named_positions=positions,
    )
    if pair.corrupted_features or not pair.features:
        yield AnnotatedPrompt(
            prompt=pair.corrupted,
            answer=pair.distractor,
            distractor=pair.answer,
            template=pair.template,
            features={**pair.features, **pair.corrupted_features},
            named_positions=positions,
            positions_source=pair.clean,
        )
