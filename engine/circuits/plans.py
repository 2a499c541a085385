"""A study's inquiries: those that its protocol names, and the settings that any others start from."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from shamrun.engine.circuits.hypothesis import Hypothesis, require_sound
from shamrun.engine.circuits.inquiries import (
    Checkpoint,
    Mediation,
    Model,
    OutcomeItems,
    Patching,
    Prompts,
    Scrubbing,
)
from shamrun.engine.circuits.pools import Pool
from shamrun.engine.errors import UserError
from shamrun.engine.files import located
from shamrun.engine.protocol.arms import KINDS
from shamrun.engine.protocol.schema import MediatePlan, PatchPlan, Protocol
from shamrun.engine.study.folder import Study
from shamrun.engine.tasks.pair_tasks import draw_pairs
from shamrun.engine.tasks.pairs import read_pairs
from shamrun.engine.tasks.scenes import PAIR_TASKS
from shamrun.engine.words import MAIN, TARGET, RunId, listed

_SPARE = 4
"""A tokenizer may split some words, so this many times the pairs are drawn."""


@lru_cache(maxsize=32)
def task_prompts(task: str, count: int, chat: bool = False) -> Prompts:
    if task not in PAIR_TASKS:
        raise UserError(
            f"There is no task {task}. Choose {listed(PAIR_TASKS, 9, 'or')}, or give --pairs FILE."
        )
    pairs = tuple(draw_pairs(task, _SPARE * count))
    return Prompts(name=task, pairs=pairs, keep=count, chat=chat)


def file_prompts(path: Path, count: int | None, chat: bool = False) -> Prompts:
    return Prompts(name=path.name, pairs=tuple(read_pairs(path)[:count]), chat=chat)


def patch_plan(protocol: Protocol) -> PatchPlan:
    return protocol.circuits.patch or PatchPlan()


def has_pairs(protocol: Protocol) -> bool:
    plan = patch_plan(protocol)
    return bool(plan.pairs or plan.task or protocol.tasks[TARGET].builtin)


def pairs_seen(protocol: Protocol, task: str | None) -> int:
    """How many of a file's pairs the heatmap was made from. A scrub of what was chosen there skips them."""
    plan = patch_plan(protocol)
    return plan.prompts if plan.pairs and not task else 0


def for_discovery(prompts: Prompts) -> Prompts:
    """Half of a file is left for a scrub to score."""
    half = prompts.pairs[: max(2, len(prompts.pairs) // 2)]
    return prompts if prompts.keep else prompts.model_copy(update={"pairs": half})


def study_prompts(
    study: Study,
    task: str | None = None,
    count: int | None = None,
    chat: bool = False,
    whole_file: bool = False,
) -> Prompts:
    """By default the protocol's own."""
    plan = patch_plan(study.protocol)
    if task is None and plan.pairs:
        return file_prompts(
            located(study.path, plan.pairs), None if whole_file else count or plan.prompts, chat
        )
    if (task := task or plan.task or study.protocol.tasks[TARGET].builtin) is None:
        raise UserError(
            "Your own task has no pairs of prompts to patch. Name a file of them in "
            "circuits.patch.pairs, or use mediation, which needs none."
        )
    return task_prompts(task, count or plan.prompts, chat)


def require_fit(hypothesis: Hypothesis, prompts: Prompts) -> None:
    pool = Pool(prompts)
    require_sound(hypothesis, prompts.name, pool.features, pool.positions)


def scrubbing(model: Model, prompts: Prompts, hypothesis: Hypothesis, count: int | None = None) -> Scrubbing:
    return Scrubbing(
        model=model, prompts=prompts, hypothesis=hypothesis, count=None if prompts.keep else count
    )


def chief_placebo(protocol: Protocol) -> str | None:
    """The first that trains with no regard to the answer or, failing that, the first of any kind."""
    placebos = [arm for arm in protocol.rewards if arm != MAIN]
    return next(
        (arm for arm in placebos if KINDS[protocol.rewards[arm]].is_blind), placebos[0] if placebos else None
    )


def mediation(
    study: Study, run: RunId, step: int, outcome: str | None = None, count: int | None = None
) -> Mediation:
    """Of main or, if the run is a placebo's, of that as a share of main's gap."""
    plan = study.protocol.circuits.mediate or MediatePlan()
    main = Checkpoint(study=study.path, run=RunId(MAIN, run.seed), step=step)
    return Mediation(
        model=main,
        base=main.model_copy(update={"step": 0}),
        items=OutcomeItems(outcome=outcome or plan.outcome, count=count or plan.items),
        placebo=None if run.arm == MAIN else main.model_copy(update={"run": run}),
    )


def planned(study: Study) -> list[Patching | Mediation]:
    """The first seed's come first, so that there is soon something to look at."""
    protocol = study.protocol
    arms, last = [MAIN, *filter(None, [chief_placebo(protocol)])], protocol.training.steps
    by_seed: dict[int, list[Patching | Mediation]] = {seed: [] for seed in protocol.seeds}
    prompts = None
    with suppress(
        UserError
    ):  # a run names a faulty pairs file when it starts, and must not lose its verdict to one
        prompts = study_prompts(study) if protocol.circuits.patch else None
    if prompts and (patch := protocol.circuits.patch):
        for number, seed in enumerate(patch.seeds or protocol.seeds):
            for step in reversed(patch.steps or (0, last)):
                for arm in arms if step else arms[: number == 0]:
                    model = Checkpoint(study=study.path, run=RunId(arm, seed), step=step)
                    by_seed[seed].append(Patching(model=model, prompts=prompts, method=patch.method))
    if mediate := protocol.circuits.mediate:
        for seed in mediate.seeds or protocol.seeds[:1]:
            by_seed[seed] += [
                mediation(study, RunId(a, seed), s) for s in mediate.steps or [last] for a in arms
            ]
    return [inquiry for inquiries in by_seed.values() for inquiry in inquiries]
