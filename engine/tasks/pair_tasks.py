"""The built-in tasks as pairs."""

import random
from collections.abc import Iterator
from itertools import groupby

from shamrun.engine.tasks.annotated_prompts import FAMILIES, PairTask
from shamrun.engine.tasks.builtin import Builtin, generate
from shamrun.engine.tasks.pairs import Pair

_MOST_DRAWS, _SEED = 50_000, 0
_OTHER = {
    "io first": "subject first",
    "subject first": "io first",
    "singular": "plural",
    "plural": "singular",
}


def draw_pairs(task: PairTask, count: int) -> list[Pair]:
    """Distinct pairs. A short list is the start of a longer one, and a task may have fewer than are asked."""
    rng = random.Random(f"{task} pairs {_SEED}")
    if task == "ioi" or task == "sva":
        drawn: Iterator[Pair] = (_flipped(task, rng) for _ in range(_MOST_DRAWS))
    else:
        drawn = _from_items(task, count, rng)
    distinct: dict[object, Pair] = {}
    for pair in drawn:
        if len(distinct) == count:
            break
        distinct.setdefault(pair.clean, pair)
    return list(distinct.values())


def _flipped(task: str, rng: random.Random) -> Pair:
    """In IOI the other name is repeated, and in agreement the subject's number changes."""
    family = FAMILIES[task]
    clean = family.sample(rng)
    f = {**clean.features, "template": clean.template}
    flips = (
        {"number": _OTHER[f["number"]]}
        if task == "sva"
        else {"io": f["subject"], "subject": f["io"], "order": _OTHER[f["order"]]}
    )
    corrupted = family.sample(rng, f | flips)
    return Pair(
        clean=clean.prompt, corrupted=corrupted.prompt, answer=clean.answer, distractor=clean.distractor
    )


def _from_items(task: Builtin, count: int, rng: random.Random) -> Iterator[Pair]:
    """Two questions on one held-out story, or two words. No story or word is used twice."""
    items = generate(task, "test", None if task == "antonyms" else 3 * count, _SEED)
    if task == "antonyms":
        rng.shuffle(items)
        groups = [list(two) for two in zip(items[::2], items[1::2], strict=False)]
    else:
        groups = [list(story) for _, story in groupby(items, key=lambda item: item.cluster)]
    for group in groups:
        one, other = rng.sample(group, 2) if group[1:] else group * 2
        if not set(one.answers) & set(other.answers):
            answer, distractor = f" {one.answers[0]}", f" {other.answers[0]}"
            yield Pair(clean=one.prompt, corrupted=other.prompt, answer=answer, distractor=distractor)
