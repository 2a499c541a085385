"""The pairs of prompts that an instrument runs on."""

from functools import cached_property, lru_cache
from pathlib import Path

from shamrun.engine.circuits.models import FrozenModel
from shamrun.engine.core import TARGET, Digest, UserError, digest, join_names, resolve_path
from shamrun.engine.protocol import PatchPlan, Protocol
from shamrun.engine.study import Study
from shamrun.engine.tasks import PAIR_TASKS, Pair, draw_pairs, read_pairs


class PromptPairs(FrozenModel):
    name: str
    pairs: tuple[Pair, ...]
    keep: int | None = None
    """For a built-in task: keep the first this many that the tokenizer can align. A file's must all align."""
    chat: bool = False

    @property
    def family(self) -> str:
        """What hypotheses are counted under. Renaming or editing a file does not start the count anew."""
        return self.name if self.keep else "pairs files"

    @cached_property
    def hash(self) -> Digest:
        """Of the text alone. Features and positions bear only on a scrub."""
        texts = {"__all__": {"clean", "corrupted", "answer", "distractor"}}
        return digest(self.model_dump(mode="json", include={"keep": True, "chat": True, "pairs": texts}))

    @cached_property
    def hash_with_features(self) -> Digest:
        return digest(self.model_dump(mode="json", exclude={"name": True, "pairs": {"__all__": {"line"}}}))


_SPARE = 4
"""A tokenizer may split some words, so this many times the pairs are drawn."""


@lru_cache(maxsize=32)
def task_prompts(task: str, count: int, chat: bool = False) -> PromptPairs:
    if task not in PAIR_TASKS:
        raise UserError(
            f"There is no task {task}. Choose {join_names(PAIR_TASKS, 9, 'or')}, or give --pairs FILE."
        )
    pairs = tuple(draw_pairs(task, _SPARE * count))
    return PromptPairs(name=task, pairs=pairs, keep=count, chat=chat)


def file_prompts(path: Path, count: int | None, chat: bool = False) -> PromptPairs:
    return PromptPairs(name=path.name, pairs=tuple(read_pairs(path)[:count]), chat=chat)


def patch_plan(protocol: Protocol) -> PatchPlan:
    return protocol.circuits.patch or PatchPlan()


def has_pairs(protocol: Protocol) -> bool:
    plan = patch_plan(protocol)
    return bool(plan.pairs or plan.task or protocol.tasks[TARGET].builtin)


def pairs_seen(protocol: Protocol, task: str | None) -> int:
    """How many of a file's pairs the heatmap was made from. A scrub of what was chosen there skips them."""
    plan = patch_plan(protocol)
    return plan.prompts if plan.pairs and not task else 0


def study_prompts(
    study: Study,
    task: str | None = None,
    count: int | None = None,
    chat: bool = False,
    whole_file: bool = False,
) -> PromptPairs:
    """By default the protocol's own."""
    plan = patch_plan(study.protocol)
    if task is None and plan.pairs:
        return file_prompts(
            resolve_path(study.path, plan.pairs), None if whole_file else count or plan.prompts, chat
        )
    if (task := task or plan.task or study.protocol.tasks[TARGET].builtin) is None:
        raise UserError(
            "Your own task has no pairs of prompts to patch. Name a file of them in "
            "circuits.patch.pairs, or use mediation, which needs none."
        )
    return task_prompts(task, count or plan.prompts, chat)
