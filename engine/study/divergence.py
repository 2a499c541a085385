"""What diverged runs mean for the verdict.

From the step at which its numbers stop being finite, a run answers nothing and scores 0. That would make main
look good beside a placebo, so a placebo run that diverged is left out. A run of main never is.
"""

from shamrun.engine.study.inventory import Inventory
from shamrun.engine.verdict.blockers import Blocker
from shamrun.engine.words import MAIN, counted, listed

FEWEST_RUNS = 3
_FIX = "Lower training.learning_rate, or set model.dtype to bfloat16 or float32, as an amendment."


def divergence_notes(inventory: Inventory) -> list[str]:
    return [
        f"{run} diverged at step {step}, "
        + ("and scores 0 from there on." if run.arm == MAIN else "and is left out of the comparison.")
        for run, step in inventory.diverged().items()
    ]


def placebo_blockers(inventory: Inventory) -> list[Blocker]:
    """One for each placebo that has too few runs left."""
    left_out, seeds, found = inventory.left_out(), len(inventory.pinned.protocol.seeds), []
    for arm in dict.fromkeys(run.arm for run in left_out):
        own = [run for run in left_out if run.arm == arm]
        if (kept := seeds - len(own)) < FEWEST_RUNS:
            reason = (
                f"{listed(own)} diverged, which leaves {counted(kept, 'run')} of a placebo that "
                f"needs {FEWEST_RUNS}."
            )
            found.append(Blocker("diverged", reason, _FIX))
    return found


def main_blockers(inventory: Inventory) -> list[Blocker]:
    """For a study that is not promoted: a main that diverged does not show that its reward adds nothing."""
    runs = [run for run in inventory.diverged() if run.arm == MAIN]
    return (
        [Blocker("diverged", f"{listed(runs)} diverged, so the reward was not fairly tested.", _FIX)]
        if runs
        else []
    )
