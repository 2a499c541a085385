"""Made-up tables of scores, for which the truth is known."""

import numpy as np
import pandas as pd

STEPS = (0, 10, 20, 30, 40, 50, 60)


def ramp(gain, steps=STEPS):
    """The change at each step, if it rises to ``gain`` by the middle of training and then stays there."""
    return [gain * min(1, 2 * step / steps[-1]) for step in steps]


def arm_rows(
    arm, outcome, changes, *, base=0.4, seeds=3, items=500, sd=0.01, flip_rate=0.18, steps=STEPS, world=0
):
    """One arm's rows for one outcome. Items keep their difficulty, and all runs share the baseline.

    ``changes`` has the true change at each step, and ``sd`` is the spread between seeds. ``world`` seeds the
    random numbers, together with the names of the arm and the outcome.
    """
    difficulty = np.random.default_rng([world, *outcome.encode()]).random(items)
    rng = np.random.default_rng([world, *arm.encode(), *outcome.encode()])
    frames = []
    for seed in range(seeds):
        seed_effect = rng.normal(0, sd)
        for step, change in zip(steps, changes, strict=True):
            redrawn = np.where(rng.random(items) < 2 * flip_rate, rng.random(items), difficulty)
            score = redrawn < base + change + seed_effect if step else difficulty < base
            labels = {"arm": arm, "seed": seed, "step": step, "outcome": outcome}
            frames.append(pd.DataFrame({**labels, "item": range(items), "score": score.astype(int)}))
    return pd.concat(frames, ignore_index=True)


def made_up_scores(main=0.25, placebo=0.0, shift=0.0, *, control=None, steps=STEPS, **options):
    """Scores of main and of a placebo named "sham", on the target and on one control.

    ``main`` and ``placebo`` are those arms' changes on the target, and ``shift`` is main's on the control.
    Each is the height of a ramp, or a change for each step. ``options`` go to ``arm_rows``, and those in
    ``control`` apply to the control only.
    """

    def rows(arm, outcome, changes, **outcome_options):
        changes = ramp(changes, steps) if np.isscalar(changes) else changes
        return arm_rows(arm, outcome, changes, steps=steps, **(options | outcome_options))

    control = {"items": 1000} | (control or {})
    frames = [rows("main", "target", main), rows("sham", "target", placebo)]
    frames += [rows("main", "control", shift, **control), rows("sham", "control", 0.0, **control)]
    return pd.concat(frames, ignore_index=True)


def gate_results(verdict):
    return {name: gate.result for name, gate in verdict.gates.items()}


def blocker_kinds(verdict):
    return [blocker.kind for blocker in verdict.blockers]
