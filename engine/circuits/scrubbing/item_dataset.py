"""The items of a study's outcome as the prompts of a scrub."""

from collections.abc import Collection, Sequence

from typing_extensions import override

from shamrun.engine.circuits.item_prompts import ItemPrompts
from shamrun.engine.circuits.runtime.encoding import EncodedPair
from shamrun.engine.circuits.runtime.hooked_model import HookedModel
from shamrun.engine.circuits.runtime.item_pairs import ItemPairer
from shamrun.engine.circuits.scrubbing.dataset import (
    DEFAULT_SCRUB_PROMPTS,
    ListedDataset,
    TokenParts,
    prompt_annotations,
    require_enough_examples,
)
from shamrun.engine.tasks import ANSWER, AnnotatedPrompt, Prompt, question_text


class ItemDataset(ListedDataset):
    """The items that have a partner, whose answer is their distractor, and all of these ``positions``."""

    def __init__(self, hooked_model: HookedModel, prompts: ItemPrompts, positions: Collection[str]) -> None:
        self._prompts = prompts
        self._pairer = pairer = ItemPairer(hooked_model, prompts)
        self._pairs: dict[Prompt, EncodedPair] = {}
        self._units: dict[Prompt, object] = {}
        needed_positions = set(positions) & set(prompt_annotations(prompts).positions)
        examples = []
        for index, encoded in enumerate(pairer.items):
            item, features, spans = encoded.annotated
            if item.prompt in self._pairs or not needed_positions <= spans.keys():
                continue
            if (partner := pairer.nearest(index)) is not None:
                self._pairs[item.prompt] = pairer.encode_pair(index, partner)
                self._units[item.prompt] = item.unit
                examples.append(
                    AnnotatedPrompt(
                        prompt=item.prompt,
                        answer=encoded.answer,
                        distractor=pairer.items[partner].answer,
                        template=str(len(encoded.tokens)),  # a donor must have the same length
                        features=features,
                        named_positions={name: question_text(item)[:end] for name, (_, end) in spans.items()},
                    )
                )
        super().__init__(examples)

    @override
    def examples_to_score(self, skip: int, count: int | None) -> list[AnnotatedPrompt]:
        # The intervals treat prompts as independent, so only one item of each cluster is scored.
        pairer = self._pairer
        used_pairs = pairer.independent_pairs(max(skip, self._prompts.keep))
        used_units: set[object] = {
            pairer.items[index].annotated.item.unit for pair in used_pairs for index in pair
        }
        examples = []
        for example in self._examples:
            if self._units[example.prompt] not in used_units:
                used_units.add(self._units[example.prompt])
                examples.append(example)
        return require_enough_examples(examples[: count or DEFAULT_SCRUB_PROMPTS], self._prompts.name)

    @override
    def counterfactual(
        self, example: AnnotatedPrompt, source: AnnotatedPrompt, features: Sequence[str]
    ) -> AnnotatedPrompt | None:
        # How the answer follows from the data's other columns is not known.
        return source if ANSWER in features else None

    @override
    def tokens_of(self, example: AnnotatedPrompt) -> TokenParts:
        pair = self._pairs[example.prompt]
        return pair.clean, pair.answer, pair.distractor
