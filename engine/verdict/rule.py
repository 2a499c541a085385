"""From gates and blockers to a verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import pandas as pd

from shamrun.engine.errors import UserError
from shamrun.engine.verdict.arranging import read_table
from shamrun.engine.verdict.baselines import baseline_blockers
from shamrun.engine.verdict.blockers import Blocker, design_blockers, missing, no_placebo
from shamrun.engine.verdict.evidence import Comparisons, Evidence, gather
from shamrun.engine.verdict.gates import Gate, all_gates, e_value_limits
from shamrun.engine.verdict.intervals import Interval
from shamrun.engine.verdict.scores import Scores
from shamrun.engine.verdict.settle import what_would_settle
from shamrun.engine.verdict.shown import Shown, shown
from shamrun.engine.verdict.timeseries import default_onset
from shamrun.engine.words import DEFAULT_THRESHOLD, GATE_TITLES, MAIN, TARGET, GateName, listed

Word = Literal["promoted", "rejected", "inconclusive"]
_SCORES_ALONE = (
    "Scores alone do not say which answers were parsed, so this verdict cannot tell skill from format "
    "unless one of the arms rewards format only.",
    "Scores alone do not show that the runs were alike in all but the reward, or that the design was "
    "fixed beforehand. Neither has been verified.",
)
_EXPORTED = (
    "These scores were exported from a study, and whatever blocked it then blocks them too. That they are "
    "unedited has not been verified."
)


@dataclass(frozen=True)
class Verdict:
    verdict: Word
    reason: str
    gates: dict[GateName, Gate]
    blockers: tuple[Blocker, ...]
    gain: Interval | None = None
    """Main's change on the target at the last checkpoint; ``None`` until one run of main is whole."""
    comparisons: Comparisons = field(default_factory=dict)
    e_value_at_lower_limit: float | None = None
    breaking_seed_sd: dict[GateName, float] = field(default_factory=dict)
    """Where an arm has one seed: the seed SD at which each passing gate would stop passing."""
    shown: Shown | None = None
    notes: tuple[str, ...] = ()


def judge(
    scores: pd.DataFrame,
    *,
    main: str = MAIN,
    target: str = TARGET,
    e_value_threshold: float | None = None,
    onset: int | None = None,
) -> Verdict:
    """Judge a table with the columns ``arm, seed, step, outcome, item, score`` and perhaps ``cluster``.

    ``main`` names the real arm, and ``target`` the trained task. The threshold is by default 1.25, or that
    of the study that the table was exported from. Raises ``ValueError``, naming the row, if the table cannot
    be read.
    """
    return judge_arranged(read_table(scores, main, target), e_value_threshold, onset)


def threshold_for(scores: Scores, given: float | None) -> float:
    """The E-value threshold that was given, or else that of the scores' study, or else the default."""
    if given is not None:
        return given
    return scores.from_study.e_value_threshold if scores.from_study else DEFAULT_THRESHOLD


def judge_arranged(arranged: Scores, e_value_threshold: float | None, onset: int | None) -> Verdict:
    """The verdict on scores that come with no study folder."""
    study, e_value_threshold = arranged.from_study, threshold_for(arranged, e_value_threshold)
    if onset is None and study and (study.onset or 0) <= arranged.steps[-1]:
        onset = study.onset
    if not 1 < e_value_threshold < math.inf:
        raise UserError(f"The E-value threshold must be above 1, but it is {e_value_threshold:g}.")
    if onset is not None and not 0 < onset <= arranged.steps[-1]:
        raise UserError(f"The onset must be a step from 1 to {arranged.steps[-1]}, but it is {onset}.")
    arms = pd.Series([run.arm for run in arranged.runs]).value_counts(sort=False).to_dict()
    blockers = [
        *missing(arranged.gaps, "Add those rows, or remove the run, step or item everywhere."),
        *design_blockers(arms, len(arranged.controls), len(arranged.steps)),
        *baseline_blockers(arranged),
    ]
    if len(arms) == 1:
        blockers.append(no_placebo("main is the only arm"))
    elif not arranged.gaps and not _some_placebo_moved(arranged):
        blockers.append(no_placebo("no placebo's scores changed on any outcome"))
    notes = (*_SCORES_ALONE, *arranged.notes)
    if study:
        kinds = {blocker.kind for blocker in study.blockers}
        blockers = [*study.blockers, *(blocker for blocker in blockers if blocker.kind not in kinds)]
        notes = (_EXPORTED, *study.notes, *arranged.notes)
    main = arranged.target.arms.get(MAIN)
    if main is not None and len(main) > 1 and (main == main[0]).all():
        notes += (
            "Main's seeds have the very same scores. If the seed never reached training, they are one run.",
        )
    return replace(decide(arranged, blockers, e_value_threshold, onset), notes=notes)


def decide(scores: Scores, blockers: Sequence[Blocker], threshold: float, onset: int | None) -> Verdict:
    if MAIN not in scores.seeds:
        waiting = Gate("inconclusive", "No run of main is whole yet.", "Complete the missing results.")
        return _conclude(dict.fromkeys(GATE_TITLES, waiting), blockers)
    evidence = gather(scores)
    gates = {name: _with_advice(gate) for name, gate in all_gates(evidence, threshold).items()}
    one_seed = any(blocker.kind == "one_seed" for blocker in blockers)
    passing = [name for name in GATE_TITLES if one_seed and gates[name].result == "pass"]
    return replace(
        _conclude(gates, blockers),
        gain=evidence.gain,
        comparisons=evidence.final,
        e_value_at_lower_limit=e_value_limits(evidence)[0],
        breaking_seed_sd={name: _breaking_seed_sd(evidence, threshold, name) for name in passing},
        shown=shown(scores, evidence.gain, default_onset(scores.steps) if onset is None else onset),
    )


def _with_advice(gate: Gate) -> Gate:
    if gate.result != "inconclusive" or gate.would_settle:
        return gate
    return replace(gate, would_settle=what_would_settle(gate.checks))


def _conclude(gates: dict[GateName, Gate], blockers: Sequence[Blocker]) -> Verdict:
    voiding = [blocker for blocker in blockers if blocker.voids_gates]
    failed = [gate for gate in gates.values() if gate.result == "fail"]
    unsettled = [GATE_TITLES[name] for name, gate in gates.items() if gate.result != "pass"]
    word: Word = "inconclusive"
    if voiding:
        reason = voiding[0].reason
    elif failed:
        word, reason = "rejected", failed[0].finding
    elif blockers:
        reason = blockers[0].reason
    elif unsettled:
        reason = f"No gate failed, but the evidence does not settle: {listed(unsettled)}."
    else:
        word, reason = (
            "promoted",
            "All four gates pass: the evidence supports that the reward caused the gain.",
        )
    return Verdict(word, reason, gates, tuple(blockers))


def _some_placebo_moved(scores: Scores) -> bool:
    arrays = (outcome.arms[arm] for outcome in scores.outcomes.values() for arm in scores.placebos)
    return any((abs(values - values[:, :1]) > 1e-9).any() for values in arrays)


def _breaking_seed_sd(evidence: Evidence, threshold: float, gate: GateName) -> float:
    passes, stops = 0.0, 1.0
    while stops - passes > 1e-4:
        middle = (passes + stops) / 2
        if all_gates(evidence.assuming_seed_sd(middle), threshold)[gate].result == "pass":
            passes = middle
        else:
            stops = middle
    return stops
