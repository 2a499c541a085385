"""Puts the results of several runs side by side, and checks their two ends against the study's own evals."""

from collections.abc import Iterator, Sequence
from typing import Any, Generic

import numpy as np
from pydantic import BaseModel

from shamrun.engine.circuits import estimates
from shamrun.engine.circuits.arms import ArmComparison
from shamrun.engine.circuits.conditions.request import ALL, NONE, ConditionsRequest, ScoresT
from shamrun.engine.circuits.descriptions import MethodDescription
from shamrun.engine.circuits.estimate_type import Estimate
from shamrun.engine.core import MAIN, RunId, format_points_interval, join_names
from shamrun.engine.study import DIVERGED_WEIGHTS_HASH, EvalScoreReader, Study, attempt_to_show

MOST_OF_THE_GAIN = 0.8
"""A part holds the gain if it gives this share of it."""


class ConditionJson(BaseModel):
    """A condition's score with its 90% interval, and its change from the base model with that one's."""

    name: str
    score: float
    low: float
    high: float
    change: float
    change_low: float
    change_high: float
    settings: dict[str, Any]


class RunJson(BaseModel):
    """One run's scores. ``stored`` has those of the study's own evals on the same items."""

    run: str
    arm: str
    seed: int
    step: int
    n_items: int
    conditions: list[ConditionJson]
    stored: dict[str, float]


class ArmJson(BaseModel):
    """One arm's scores over its seeds."""

    arm: str
    seeds: list[int]
    conditions: list[ConditionJson]


class ConditionsJson(BaseModel):
    """What ``ablate --json`` and ``swap --json`` print."""

    outcome: str
    instrument: dict[str, str]
    findings: list[str]
    results: list[RunJson]
    arms: list[ArmJson]


class ConditionComparison(ArmComparison, Generic[ScoresT]):
    """The stored results of requests that differ only in their run. At least one must be of main."""

    def __init__(self, requests: Sequence[ConditionsRequest[ScoresT]]) -> None:
        first = requests[0]
        self._study = study = Study.open(first.model.study)
        self.outcome = first.outcome
        self.step = first.model.step
        self.results = {request.model.run: request.require_result() for request in requests}
        self.fullest = max(self.results.values(), key=lambda result: len(result.names))
        """A result that has every condition."""
        names = self.fullest.names
        count = len(first.items(study)) if first.count else None
        values = {run: _scores_by_name(result, names)[:, :count] for run, result in self.results.items()}
        super().__init__(study, self.outcome, names, values)
        reader = EvalScoreReader(study, self.outcome)
        self._stored: dict[tuple[RunId, str], np.ndarray] = {}
        for request in requests:
            for name, step in ((NONE, 0), (ALL, self.step)):
                checkpoint = request.model.model_copy(update={"step": step})
                if stored := checkpoint.stored_eval(study, self.outcome):
                    self._stored[checkpoint.run, name] = reader.scores(stored)[: self.item_count]

    @property
    def gain(self) -> Estimate:
        """Main's score minus the base model's."""
        return self.change(MAIN, ALL, NONE)

    @property
    def noun(self) -> str:
        """What sentences call main's change: "gain" or "loss"."""
        return "loss" if self.gain.value < 0 else "gain"

    def share(self, name: str, arm: str = MAIN) -> float:
        """How much a condition gains over the base model, as a share of main's gain."""
        return self.change(arm, name, NONE).value / self.gain.value

    def holds_gain(self, name: str, chosen_among: int) -> bool:
        """Whether a condition keeps most of main's gain, and is clearly better than the base model."""
        change = self.change(MAIN, name, NONE, chosen_among)
        return change.excludes_zero and self.share(name) >= MOST_OF_THE_GAIN

    def gain_sentence(self) -> str:
        """A sentence that gives the scores of the base model, of main and of the placebo."""
        before, after = (self.value(MAIN, name).value for name in (NONE, ALL))
        gain = format_points_interval(*self.gain)
        sentence = f"The score goes from {before:.1%} to {after:.1%}, by {gain} points."
        if self.placebo:
            sentence += (
                f" The placebo's change is {format_points_interval(*self.change(self.placebo, ALL, NONE))}."
            )
        if not self.gain.excludes_zero:
            sentence += " On these items there is no clear gain to locate."
        return sentence

    def describe_condition(self, name: str) -> str:
        """A condition's gain, such as ``+30.0 [+25.0, +35.0] points, 75% of the gain (placebo 2%)``."""
        change = format_points_interval(*self.change(MAIN, name, NONE))
        text = f"{change} points, {round(100 * self.share(name))}% of the {self.noun}"
        return f"{text} (placebo {round(100 * self.share(name, self.placebo))}%)" if self.placebo else text

    def checks(self) -> Iterator[str]:
        """Sentences on the seeds that diverged, and on whether the two ends give the study's own scores."""
        study = self._study
        attempts = {
            run: attempt_to_show(study.path, study.pinned, run)
            for run in study.protocol.run_ids
            if run.arm in self.arms
        }
        if diverged := [
            run
            for run, attempt in attempts.items()
            if attempt and attempt.record.weights.get(self.step) == DIVERGED_WEIGHTS_HASH
        ]:
            yield f"Left out, because of divergence before this step: {join_names(diverged)}."
        differences = {
            f"{run if name == ALL else 'the base model'}": self.values[run][self.names.index(name)] - stored
            for (run, name), stored in self._stored.items()
        }
        if not differences:
            return
        differing = [
            name for name, difference in differences.items() if estimates.differs_from_zero(difference)
        ]
        largest = max(abs(difference.mean()) for difference in differences.values())
        if differing:
            yield (
                f"Warning: {join_names(differing)} did not score as in the study's own evals, by up to "
                f"{100 * largest:.1f} points. The machine, a library or the grader may have changed."
            )
        elif largest < 1e-6:
            yield "The two ends reproduce the study's own scores on these items."
        else:
            yield (
                f"The two ends are within {100 * largest:.1f} points of the study's own scores, "
                "which is noise."
            )

    def document(
        self,
        description: MethodDescription,
        findings: list[str],
        settings: dict[RunId, dict[str, dict[str, Any]]],
    ) -> ConditionsJson:
        """The JSON of all runs and arms. ``settings`` has further fields by run and by condition."""
        results = [
            RunJson(
                run=str(run),
                arm=run.arm,
                seed=run.seed,
                step=self.step,
                n_items=self.item_count,
                conditions=_conditions_json(
                    ArmComparison(self._study, self.outcome, self.names, {run: self.values[run]}),
                    run.arm,
                    settings[run],
                ),
                stored={
                    name: scores.mean() for (owner, name), scores in self._stored.items() if owner == run
                },
            )
            for run in self.runs
        ]
        arms = [
            ArmJson(
                arm=arm,
                seeds=[run.seed for run in self.runs if run.arm == arm],
                conditions=_conditions_json(self, arm, {}),
            )
            for arm in self.arms
        ]
        return ConditionsJson(
            outcome=self.outcome,
            instrument=description.as_json(),
            findings=findings,
            results=results,
            arms=arms,
        )


def _scores_by_name(result: ScoresT, names: list[str]) -> np.ndarray:
    """A row for each name. Weights that did not change score as the base model does in every condition."""
    return result.scores[[result.names.index(name if name in result.names else NONE) for name in names]]


def _conditions_json(
    comparison: ArmComparison, arm: str, settings: dict[str, dict[str, Any]]
) -> list[ConditionJson]:
    conditions = []
    for name in comparison.names:
        score, change = comparison.value(arm, name), comparison.change(arm, name, NONE)
        conditions.append(
            ConditionJson(
                name=name,
                score=score.value,
                low=score.low,
                high=score.high,
                change=change.value,
                change_low=change.low,
                change_high=change.high,
                settings=settings.get(name, {}),
            )
        )
    return conditions
