"""The prompts of a scrub: those that are scored, and the donors whose activations replace theirs."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, cast

from typing_extensions import override

from shamrun.engine.circuits.item_prompts import ItemPrompts
from shamrun.engine.circuits.prompts import PairSource, PromptPairs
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


TokenParts = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
"""The tokens of a prompt, of its answer and of its distractor."""
DEFAULT_SCRUB_PROMPTS = 64
"""How many prompts of a built-in task or an outcome are scored. Of a file, all are."""


class ScrubDataset(ABC):
    """The prompts that a scrub can score, and can draw donors from."""

    @abstractmethod
    def examples_to_score(self, skip: int, count: int | None) -> list[AnnotatedPrompt]:
        """Up to ``count`` prompts that are neither in the first ``skip`` pairs nor used by patching."""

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

    @abstractmethod
    def counterfactual(
        self, example: AnnotatedPrompt, source: AnnotatedPrompt, features: Sequence[str]
    ) -> AnnotatedPrompt | None:
        """A prompt with the answer that ``example`` would have with the source's values of these features."""

    def tokens_of(self, example: AnnotatedPrompt) -> TokenParts | None:
        """An example's tokens, if they are not simply those of its texts."""
        return None

    @abstractmethod
    def _matching_examples(
        self, rng: random.Random, template: str, values: PromptFeatures
    ) -> Iterator[AnnotatedPrompt]:
        """Examples with this template and these values of features, in random order."""


class GeneratedDataset(ScrubDataset):
    """All prompts that a built-in task can generate."""

    def __init__(self, prompts: PromptPairs) -> None:
        self._prompts = prompts
        self._family = PROMPT_FAMILIES[prompts.name]

    @override
    def examples_to_score(self, skip: int, count: int | None) -> list[AnnotatedPrompt]:
        name = self._prompts.name
        used_pairs = draw_pairs(cast(PairTask, name), 2 * max(skip, self._prompts.keep or 0))
        excluded = _prompts_of(used_pairs)
        rng = random.Random(f"{name} scrubs")
        count = count or DEFAULT_SCRUB_PROMPTS
        drawn = [self._family.sample(rng) for _ in range(20 * count)]
        by_prompt = {example.prompt: example for example in drawn}
        examples = list(islice((each for prompt, each in by_prompt.items() if prompt not in excluded), count))
        if len(examples) < 2:
            raise UserError(f"Patching uses nearly all of {name}'s prompts. Ask for fewer.")
        return examples

    @override
    def counterfactual(
        self, example: AnnotatedPrompt, source: AnnotatedPrompt, features: Sequence[str]
    ) -> AnnotatedPrompt | None:
        changes = {name: source.features[name] for name in features}
        return self._family.example({**example.features, **changes, "template": example.template})

    @override
    def _matching_examples(
        self, rng: random.Random, template: str, values: PromptFeatures
    ) -> Iterator[AnnotatedPrompt]:
        fixed = {**values, "template": template}
        return (self._family.sample(rng, fixed) for _ in range(_MAX_DONOR_DRAWS))


class ListedDataset(ScrubDataset):
    """A fixed list of prompts."""

    def __init__(self, examples: list[AnnotatedPrompt]) -> None:
        self._examples = examples
        self._groups: dict[tuple[str, ...], dict[tuple[str, ...], list[AnnotatedPrompt]]] = {}
        """By feature names: the examples, grouped by template and by those features' values."""

    @override
    def _matching_examples(
        self, rng: random.Random, template: str, values: PromptFeatures
    ) -> Iterator[AnnotatedPrompt]:
        names = tuple(values)
        if names not in self._groups:
            self._groups[names] = {}
            for example in self._examples:
                key = (example.template, *(example.features[name] for name in names))
                self._groups[names].setdefault(key, []).append(example)
        return _in_random_order(rng, self._groups[names].get((template, *values.values()), []))


class FileDataset(ListedDataset):
    """Both prompts of every pair in a file. Only the clean ones are scored."""

    def __init__(self, prompts: PromptPairs) -> None:
        # A repeated prompt has the annotations of its first occurrence, and the place of its last.
        by_prompt = {example.prompt: example for example in reversed(_examples_of_file(prompts))}
        super().__init__(list(reversed(by_prompt.values())))
        self._prompts = prompts
        self._features = prompt_annotations(prompts).features

    @override
    def examples_to_score(self, skip: int, count: int | None) -> list[AnnotatedPrompt]:
        pairs = self._prompts.pairs
        excluded = _prompts_of(pairs[:skip])
        clean = {pair.clean: next(_examples_of_pair(pair)) for pair in pairs if pair.clean not in excluded}
        return require_enough_examples(list(clean.values())[:count], self._prompts.name)

    @override
    def counterfactual(
        self, example: AnnotatedPrompt, source: AnnotatedPrompt, features: Sequence[str]
    ) -> AnnotatedPrompt | None:
        values = {name: (source if name in features else example).features[name] for name in self._features}
        return next(self._matching_examples(random.Random(0), example.template, values), None)


class PromptAnnotations(NamedTuple):
    """The names that a hypothesis can use on some prompts."""

    features: list[str]
    positions: list[str]


def prompt_annotations(prompts: PairSource) -> PromptAnnotations:
    """The features and the named positions of a built-in task, a file or an outcome."""
    if isinstance(prompts, ItemPrompts):
        items = prompts.annotated_items()
        positions = dict.fromkeys(name for item in items for name in item.spans)
        return PromptAnnotations(list(items[0].features), list(positions))
    if prompts.keep:
        examples = [PROMPT_FAMILIES[prompts.name].sample(random.Random(0))]
    else:
        examples = _examples_of_file(prompts)
    first = examples[0]
    return PromptAnnotations(
        [name for name in first.features if all(name in each.features for each in examples)],
        [name for name in first.named_positions if all(name in each.named_positions for each in examples)],
    )


def require_enough_examples(examples: list[AnnotatedPrompt], name: str) -> list[AnnotatedPrompt]:
    """Return the examples that are left to score, or raise ``UserError`` if they are too few."""
    if len(examples) < 2:
        raise UserError(f"{name} has too few prompts besides those that were used to choose the hypothesis.")
    return examples


def _prompts_of(pairs: Sequence[PromptPair]) -> set[object]:
    return {prompt for pair in pairs for prompt in (pair.clean, pair.corrupted)}


def _examples_of_file(prompts: PromptPairs) -> list[AnnotatedPrompt]:
    return [example for pair in prompts.pairs for example in _examples_of_pair(pair)]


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
