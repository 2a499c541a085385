"""The training logs, as curves."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import file_stamp
from shamrun.engine.protocol import GRADER
from shamrun.engine.study import Inventory, read_log
from shamrun.engine.views.plots import Curve, Plot, Point, Unit

_MOST_POINTS = 120
_SIGNALS: dict[str, tuple[str, Unit, str]] = {
    "true_reward": ("true reward", "rate", "The real score of each step's rollouts, in placebo arms too."),
    "reward": ("reward given", "number", "The mean reward that each arm gave."),
    "kl": ("KL to the base model", "number", "Per token. It shows how far each arm moved."),
    "no_signal": ("groups with no signal", "rate", "Groups whose rewards were all equal teach nothing."),
    "parsed": ("parsed rollouts", "rate", "The share of rollouts with an admissible answer."),
    "grad_norm": ("gradient norm", "number", "Before it is clipped to 1."),
    "completion_length": ("rollout length", "number", "The mean, in tokens."),
    "learning_rate": ("learning rate", "number", "The same in every arm."),
    "faulty": (
        "rollouts not graded",
        "number",
        "A grader or a reward failed on these, so they taught nothing.",
    ),
    "sampler_gap": (
        "gap to the sampler",
        "number",
        "The mean difference in log-probability between vLLM and the trainer.",
    ),
}
_WHERE_SEEN = ("faulty", "sampler_gap")


def training_plots(inventory: Inventory) -> Iterator[Plot]:
    protocol = inventory.pinned.protocol
    paths = {run: attempt.log_path for run, attempt in inventory.attempts.items()}
    logs = {
        run: log for run, path in paths.items() if path.exists() and (log := _read(path, file_stamp(path)))
    }
    stride = -(-protocol.training.steps // _MOST_POINTS)

    def curve(arm: str, seed: int | None, runs: list[np.ndarray]) -> Curve:
        counts, sums = np.zeros((2, max(map(len, runs))))
        for values in runs:
            counts[: len(values)] += ~np.isnan(values)
            sums[: len(values)] += np.nan_to_num(values)
        known, means = counts > 0, sums / np.maximum(counts, 1)
        steps = [step for step in protocol.checkpoints if 0 < step <= len(means) and known[step - 1]]
        marks = {step: Point(float(means[step - 1]), seeds=int(counts[step - 1])) for step in steps}
        starts = np.arange(0, len(means), stride)
        middles, sizes = (
            starts + (np.diff(starts, append=len(means)) + 1) / 2,
            np.add.reduceat(known.astype(int), starts),
        )
        x, y = middles[sizes > 0], np.add.reduceat(means, starts)[sizes > 0] / sizes[sizes > 0]
        return Curve(arm, seed, marks, [list(zip(x.tolist(), y.tolist(), strict=True))])

    shown = dict(_SIGNALS)
    for reward in protocol.training.rewards:
        for kind in ("right", "wrong") if reward.function != GRADER else ():
            caption = (
                f"Its weighted mean on the rollouts that are {kind} by the grader. A reward for being "
                "right should differ between the two."
            )
            shown[f"{kind} {reward.name}"] = (f"{reward.name} on {kind} rollouts", "number", caption)
    for name, (title, unit, caption) in shown.items():
        series = {
            run: log[name] for run, log in logs.items() if name in log and not np.isnan(log[name]).all()
        }
        if name in _WHERE_SEEN and not any(np.nan_to_num(values).any() for values in series.values()):
            continue
        curves = []
        for arm in protocol.rewards:
            if runs := {run.seed: values for run, values in series.items() if run.arm == arm}:
                curves.append(curve(arm, None, [*runs.values()]))
                curves += [curve(arm, seed, [values]) for seed, values in runs.items()]
        if stride > 1:
            caption += f" Lines average {stride} steps at a time."
        yield Plot(
            "training",
            f"Training: {title}",
            unit,
            caption if curves else "It was not measured." if logs else "No step is trained yet.",
            curves,
        )


@lru_cache(maxsize=1000)
def _read(path: Path, _: tuple[int, ...]) -> dict[str, Float[np.ndarray, " steps"]]:
    """Each signal's values, with NaN at a step that has none."""
    rows = [
        {name: getattr(row, name) for name in _SIGNALS}
        | {f"right {name}": mean for name, mean in row.rewards_if_right.items()}
        | {f"wrong {name}": mean for name, mean in row.rewards_if_wrong.items()}
        for row in read_log(path)
    ]
    names = {name for row in rows for name in row}
    return {name: np.array([row.get(name) for row in rows], dtype=float) for name in names}
