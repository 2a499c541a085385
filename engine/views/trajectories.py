"""Scores over training, from whatever evals have landed. A band has the gates' variance."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from shamrun.engine.core import MAIN, TARGET, pluralize
from shamrun.engine.study import Cell, Inventory, Scoring, Study, whole_scores
from shamrun.engine.verdict import (
    DESCRIPTIVE_LEVEL,
    Fit,
    Outcome,
    Scores,
    Units,
    compare,
    default_onset,
    fit_arms,
    fitted,
)
from shamrun.engine.views.plots import Curve, Plot, Point, View, joined

Ends = dict[int, dict[int, Float[np.ndarray, "2 items"]]]
"""For one arm, by step and then by seed: the scores at step 0 and at that step."""
_LEAST_SPAN = 0.1
_CHANGE = np.array([-1.0, 1.0])
_BAND = "The band is the 90% interval of the change from step 0, over items and seeds."


def study_trajectories(study: Study, inventory: Inventory) -> Iterator[Plot]:
    ends = {name: _ends(study, inventory, name) for name in inventory.pinned.outcome_items}
    return _trajectories(ends, whole_scores(study, inventory), study.protocol.design.onset)


def scores_file_trajectories(scores: Scores, onset: int | None) -> Iterator[Plot]:
    def ends(outcome: Outcome, arm: str) -> Ends:
        runs = dict(zip(scores.seeds[arm], outcome.arms[arm], strict=True))
        return {
            step: {seed: run[[0, k]] for seed, run in runs.items()} for k, step in enumerate(outcome.steps)
        }

    found = {name: {arm: ends(o, arm) for arm in scores.seeds} for name, o in scores.outcomes.items()}
    return _trajectories(found, scores, onset)


def _trajectories(ends: dict[str, dict[str, Ends]], whole: Scores, onset: int | None) -> Iterator[Plot]:
    yield (rates := _rates("target", "Target", ends[TARGET], whole.target.units, _LEAST_SPAN))
    values = [point.value for curve in rates.curves for point in curve.marks.values()] or [0.0]
    span = max(max(values) - min(values), _LEAST_SPAN)
    yield _time_series(whole, [*ends[TARGET]], onset or default_onset(whole.steps))
    yield _difference(ends[TARGET], whole.target.units)
    controls = [name for name in ends if name != TARGET]
    for name in controls:
        yield _rates(
            "control", f"{name}, on the target's scale", ends[name], whole.outcomes[name].units, span
        )
    if not controls:
        fix = "There is no negative control. Add an outcome that the training should not affect."
        yield Plot("control", "Control", "rate", fix, [])


def _ends(study: Study, inventory: Inventory, outcome: str) -> dict[str, Ends]:
    protocol = study.protocol
    arms: dict[str, Ends] = {arm: {} for arm in protocol.rewards}
    if outcome in inventory.baselines:
        read = Scoring(study, outcome).by_unit
        newest = inventory.baselines[outcome]
        for step in protocol.checkpoints:
            for run in inventory.run_ids:
                if (result := inventory.results.get(Cell(run, step, outcome))) or step == 0:
                    base = read(inventory.results.get(Cell(run, 0, outcome), newest))
                    scores = read(result) if result else base
                    arms[run.arm].setdefault(step, {})[run.seed] = np.array([base, scores])
    return arms


def _change(units: Units, main: dict[int, np.ndarray], placebo: dict[int, np.ndarray] | None = None) -> Point:
    arms = {name: np.array([*seeds.values()]) for name, seeds in ((MAIN, main), ("", placebo)) if seeds}
    interval = compare(
        Outcome(TARGET, (0, 1), arms, units), _CHANGE, "" if placebo else None, DESCRIPTIVE_LEVEL
    )
    # A placebo that has not moved, such as a constant arm that runs once, has no spread to miss.
    seeds = min(len(runs) for name, runs in arms.items() if name == MAIN or np.ptp(runs, axis=1).any())
    if seeds == 1:  # an interval that knows nothing of the spread between seeds would look too sure
        return Point(interval.estimate)
    return Point(interval.estimate, interval.low, interval.high, seeds)


def _rates(view: View, title: str, arms: dict[str, Ends], units: Units, span: float) -> Plot:
    def mean(step: int, seeds: dict[int, np.ndarray]) -> Point:
        base = float(np.mean([ends[0].mean() for ends in seeds.values()]))
        value, low, high, count = _change(units, seeds)
        if step == 0 or low is None or high is None:
            return Point(base + value, seeds=count)
        return Point(base + value, max(base + low, 0.0), min(base + high, 1.0), count)

    curves = []
    for arm, ends in arms.items():
        if ends:
            curves.append(joined(arm, None, {step: mean(step, seeds) for step, seeds in ends.items()}))
        for seed in ends.get(0, ()):
            marks = {
                step: Point(float(seeds[seed][1].mean())) for step, seeds in ends.items() if seed in seeds
            }
            curves.append(joined(arm, seed, marks))
    return Plot(view, title, "rate", _BAND if curves else "There are no scores to draw yet.", curves, span)


def _difference(arms: dict[str, Ends], units: Units) -> Plot:
    main, curves = arms.get(MAIN, {}), []
    for arm, ends in arms.items():
        steps = [step for step in ends if step in main and step > 0]
        if arm == MAIN or not steps:
            continue
        label = f"{MAIN} - {arm}"
        means = {step: _change(units, main[step], ends[step]) for step in steps}
        curves.append(joined(arm, None, {0: Point(0.0, seeds=len(ends[0]))} | means, label))
        for seed in ends[0]:
            paired = [step for step in (0, *steps) if seed in main[step] and seed in ends[step]]
            marks = {
                step: Point(float((_CHANGE @ (main[step][seed] - ends[step][seed])).mean()))
                for step in paired
            }
            curves += [joined(arm, seed, marks, label)] if marks else []
    caption = _BAND if curves else "This needs a checkpoint that both main and a placebo have been scored at."
    return Plot("difference", "Main minus each placebo", "points", caption, curves, _LEAST_SPAN)


def _time_series(scores: Scores, arms: list[str], onset: int) -> Plot:
    title = "Interrupted time series"
    if MAIN not in scores.seeds:
        return Plot("time series", title, "rate", "It is fitted once a run of main is whole.", [])
    target = scores.target
    main = fit_arms(target, onset)
    if not main.coefficients:
        return Plot("time series", title, "rate", main.note or "", [])
    leads = {placebo: fit_arms(target, onset, placebo) for placebo in arms if placebo in scores.placebos}

    def curve(arm: str, lead: Fit | None) -> Curve:
        def at(step: int, after: bool) -> tuple[float, float]:
            return step, fitted(main, step, after) - (fitted(lead, step, after) if lead else 0)

        lines = [[at(0, False), at(onset, False)], [at(onset, True), at(target.steps[-1], True)]]
        count = len(scores.seeds[arm])
        marks = {step: Point(target.rate(arm, k), seeds=count) for k, step in enumerate(target.steps)}
        return Curve(arm, None, marks, lines)

    fits = {MAIN: main} | {f"{MAIN} - {placebo}": fit for placebo, fit in leads.items()}
    caption = (
        f"Lines are the fit to {pluralize(sum(map(len, scores.seeds.values())), 'whole run')}, with the onset "
        f"at step {onset}. A placebo's line is main's counterfactual. The fit decides nothing."
    )
    if any(fit.errors == "OLS" for fit in fits.values()):
        caption += " With one seed its intervals are OLS, which are too narrow."
    curves = [curve(MAIN, None), *(curve(placebo, lead) for placebo, lead in leads.items())]
    terms = {
        name: {term: Point(c.estimate, c.low, c.high) for term, c in fit.coefficients.items()}
        for name, fit in fits.items()
    }
    return Plot("time series", title, "rate", caption, curves, _LEAST_SPAN, onset, terms)
