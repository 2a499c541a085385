"""Made-up scores with a known truth."""

import numpy as np
import pandas as pd

STEPS = (0, 10, 20, 30, 40, 50, 60)


def ramp(gain, steps=STEPS):
    return [gain * min(1, 2 * step / steps[-1]) for step in steps]


def block(arm, outcome, changes, *, base=0.4, seeds=3, items=500, sd=0.01, flips=0.18, steps=STEPS, world=0):
    """One arm's rows for one outcome. Items keep their difficulty, and all runs share the baseline."""
    skill = np.random.default_rng([world, *outcome.encode()]).random(items)
    rng = np.random.default_rng([world, *arm.encode(), *outcome.encode()])
    frames = []
    for seed in range(seeds):
        luck = rng.normal(0, sd)
        for step, change in zip(steps, changes, strict=True):
            redrawn = np.where(rng.random(items) < 2 * flips, rng.random(items), skill)
            score = redrawn < base + change + luck if step else skill < base
            labels = {"arm": arm, "seed": seed, "step": step, "outcome": outcome}
            frames.append(pd.DataFrame({**labels, "item": range(items), "score": score.astype(int)}))
    return pd.concat(frames, ignore_index=True)


def table(main=0.25, placebo=0.0, shift=0.0, *, control=None, steps=STEPS, **options):
    """Main and one placebo, on the target and one control. A number is the height of a ramp."""

    def rows(arm, outcome, changes, **more):
        changes = ramp(changes, steps) if np.isscalar(changes) else changes
        return block(arm, outcome, changes, steps=steps, **options | more)

    control = {"items": 1000} | (control or {})
    blocks = [rows("main", "target", main), rows("sham", "target", placebo)]
    blocks += [rows("main", "control", shift, **control), rows("sham", "control", 0.0, **control)]
    return pd.concat(blocks, ignore_index=True)


def results(verdict):
    return {name: gate.result for name, gate in verdict.gates.items()}


def blockers(verdict):
    return [blocker.kind for blocker in verdict.blockers]
