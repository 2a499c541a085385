"""How far each arm moved the model. A placebo that barely moved it has tested little."""

from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean

from shamrun.engine.core import TARGET, RunId
from shamrun.engine.study.evals import StoredEval
from shamrun.engine.study.inventory import Cell, Inventory

_LAST_STEPS = 5


@dataclass(frozen=True)
class ArmEffect:
    """Means over an arm's runs."""

    kl: float | None
    """To the base model, per token, over the last steps of training."""
    changed_answers: float
    """The share of the target's answers whose text differs from the base model's."""
    changed_in_all: float
    """The number of such answers over all outcomes."""


def arm_effects(inventory: Inventory, runs: list[RunId]) -> dict[str, ArmEffect]:
    last, found = inventory.pinned.protocol.training.steps, {}

    def changed(run: RunId, outcome: str) -> tuple[int, int]:
        return _changed(*(inventory.results[Cell(run, step, outcome)] for step in (0, last)))

    for arm in dict.fromkeys(run.arm for run in runs):
        own = [run for run in runs if run.arm == arm]
        steps = (step for run in own for step in inventory.attempts[run].last_steps(_LAST_STEPS))
        kls = [step.kl for step in steps if step.kl is not None]
        found[arm] = ArmEffect(
            fmean(kls) if kls else None,
            fmean(count / total for count, total in (changed(run, TARGET) for run in own)),
            fmean(sum(changed(run, name)[0] for name in inventory.pinned.outcome_items) for run in own),
        )
    return found


@lru_cache(maxsize=4096)
def _changed(before: StoredEval, after: StoredEval) -> tuple[int, int]:
    """How many answers differ, and how many there are."""
    first, last = (each.samples(["completion"])["completion"] for each in (before, after))
    return int((first != last).sum()), len(first)
