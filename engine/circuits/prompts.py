"""The pairs of prompts that an instrument runs on."""

from functools import cached_property, lru_cache
from pathlib import Path

from shamrun.engine.circuits.item_prompts import ItemPrompts
from shamrun.engine.circuits.models import FrozenModel
from shamrun.engine.core import TARGET, Digest, UserError, digest, join_names, resolve_path
from shamrun.engine.protocol import PatchPlan, Protocol
from shamrun.engine.study import Study
from shamrun.engine.tasks import PAIR_TASKS, PromptPair, draw_pairs, read_pairs


class PromptPairs(FrozenModel):
    """Pairs of a clean and a corrupted prompt, from a built-in task or from a file."""

    name: str
    pairs: tuple[PromptPair, ...]
    keep: int | None = None
    """For a built-in task, how many pairs to use: the first ones whose prompts align in the tokenizer.

    ``None`` for a file, whose pairs must all align.
    """
    chat: bool = False
    """Whether each prompt is put in the chat template, as a user's turn."""

    @property
    def history_name(self) -> str:
        """The name under which the scrub history counts the hypotheses that were tried on these prompts.

        All files share one name, so renaming or editing a file does not reset the count.
        """
        return self.name if self.keep else "pairs files"

    @cached_property
    def hash(self) -> Digest:
        """The hash of the texts. It leaves out features and positions, which only causal scrubbing uses."""
        texts = {"__all__": {"clean", "corrupted", "answer", "distractor"}}
        return digest(self.model_dump(mode="json", include={"keep": True, "chat": True, "pairs": texts}))

    @cached_property
    def hash_with_features(self) -> Digest:
        """The hash of the texts, features and positions."""
        return digest(self.model_dump(mode="json", exclude={"name": True, "pairs": {"__all__": {"line"}}}))


PairSource = PromptPairs | ItemPrompts
"""Where an instrument's pairs come from."""
_OVERSAMPLING = 4
"""This many times the wanted pairs are drawn, since a tokenizer may split words and misalign a pair."""


@lru_cache(maxsize=32)
def task_prompts(task: str, count: int, chat: bool = False) -> PromptPairs:
    """``count`` pairs of a built-in task."""
    if task not in PAIR_TASKS:
        raise UserError(
            f"There is no task {task}. Choose {join_names(PAIR_TASKS, 9, 'or')}, or give --pairs FILE."
        )
    pairs = tuple(draw_pairs(task, _OVERSAMPLING * count))
    return PromptPairs(name=task, pairs=pairs, keep=count, chat=chat)


def file_prompts(path: Path, count: int | None, chat: bool = False) -> PromptPairs:
    """The first ``count`` pairs of a file, or all of them."""
    return PromptPairs(name=path.name, pairs=tuple(read_pairs(path)[:count]), chat=chat)


def patch_plan(protocol: Protocol) -> PatchPlan:
    """The protocol's settings for patching, or the defaults if it has none."""
    return protocol.circuits.patch or PatchPlan()


def count_heatmap_pairs(protocol: Protocol, task: str | None) -> int:
    """How many pairs of the protocol's file the heatmap was computed on, or 0 for a built-in task.

    A scrub of components that were selected on the heatmap skips those pairs.
    """
    plan = patch_plan(protocol)
    return plan.prompts if plan.pairs and not task else 0


def study_prompts(
    study: Study,
    task: str | None = None,
    count: int | None = None,
    chat: bool = False,
    whole_file: bool = False,
) -> PairSource:
    """The pairs for an analysis of a study. ``task`` is a built-in task or one of the study's outcomes.

    By default they are those that the protocol names, or else those of its target.
    """
    protocol = study.protocol
    plan = patch_plan(protocol)
    if task is None and plan.pairs:
        limit = None if whole_file else (count or plan.prompts)
        return file_prompts(resolve_path(study.path, plan.pairs), limit, chat)
    task = task or plan.task or protocol.tasks[TARGET].builtin or TARGET
    is_own_outcome = task in protocol.tasks and not protocol.tasks[task].builtin
    if task.lower() in PAIR_TASKS and not is_own_outcome:
        return task_prompts(task.lower(), count or plan.prompts, chat)
    if task not in protocol.tasks:
        known = join_names([*protocol.tasks, *PAIR_TASKS], 20, "or")
        raise UserError(f"There is no outcome or task {task}. Choose {known}, or give --pairs FILE.")
    if chat:
        raise UserError(f"The items of {task} are prompted as the protocol says. Leave out --chat.")
    return ItemPrompts(study=study.path, outcome=task, keep=count or plan.prompts)
