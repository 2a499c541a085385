"""Draws pairs of a clean and a corrupted prompt from the built-in tasks, for activation patching."""

import random
from collections.abc import Iterator
from itertools import groupby

from shamrun.engine.tasks.annotated_prompts import PROMPT_FAMILIES, PairTask
from shamrun.engine.tasks.builtin import BuiltinTask, generate_items
from shamrun.engine.tasks.pairs import PromptPair

_MAX_DRAWS = 50_000
_SEED = 0
_OPPOSITE_VALUE = {
    "io first": "subject first",
    "subject first": "io first",
    "singular": "plural",
    "plural": "singular",
}


def draw_pairs(task: PairTask, count: int) -> list[PromptPair]:
    """Draw at most ``count`` distinct pairs. A smaller ``count`` gives the start of the same list."""
    rng = random.Random(f"{task} pairs {_SEED}")
    if task == "ioi" or task == "sva":
        candidates: Iterator[PromptPair] = (_draw_flipped_pair(task, rng) for _ in range(_MAX_DRAWS))
    else:
        candidates = _pairs_from_items(task, count, rng)
    pairs_by_clean_prompt: dict[object, PromptPair] = {}
    for pair in candidates:
        if len(pairs_by_clean_prompt) == count:
            break
        pairs_by_clean_prompt.setdefault(pair.clean, pair)
    return list(pairs_by_clean_prompt.values())


def _draw_flipped_pair(task: str, rng: random.Random) -> PromptPair:
    """Draw a prompt, and corrupt it so that its answer flips.

    In subject-verb agreement (sva) the subject's number changes. In IOI the other name is repeated.
    """
    family = PROMPT_FAMILIES[task]
    clean = family.sample(rng)
    features = {**clean.features, "template": clean.template}
    if task == "sva":
        flipped = {"number": _OPPOSITE_VALUE[features["number"]]}
    else:
        flipped = {
            "io": features["subject"],
            "subject": features["io"],
            "order": _OPPOSITE_VALUE[features["order"]],
        }
    corrupted = family.sample(rng, features | flipped)
    return PromptPair(
        clean=clean.prompt, corrupted=corrupted.prompt, answer=clean.answer, distractor=clean.distractor
    )


def _pairs_from_items(task: BuiltinTask, count: int, rng: random.Random) -> Iterator[PromptPair]:
    """Pair two questions on one held-out story, or two words. No story or word is used twice."""
    if task == "antonyms":
        items = generate_items(task, "test", None, _SEED)
        rng.shuffle(items)
        groups = [[first, second] for first, second in zip(items[::2], items[1::2], strict=False)]
    else:
        items = generate_items(task, "test", 3 * count, _SEED)
        groups = [list(questions) for _, questions in groupby(items, key=lambda item: item.cluster)]
    for group in groups:
        if len(group) < 2:  # the last story may be incomplete
            continue
        clean, corrupted = rng.sample(group, 2)
        if set(clean.answers).isdisjoint(corrupted.answers):
            yield PromptPair(
                clean=clean.prompt,
                corrupted=corrupted.prompt,
                answer=f" {clean.answers[0]}",
                distractor=f" {corrupted.answers[0]}",
            )
