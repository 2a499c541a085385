"""From the scores to a verdict: screen the placebos, take the gates, look at them, and apply the blockers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from shamrun.engine.core import MAIN, RunId
from shamrun.engine.verdict.blockers import Blocker, seed_blockers
from shamrun.engine.verdict.decision import Decision, look
from shamrun.engine.verdict.descriptives import Shown, shown
from shamrun.engine.verdict.evidence import Comparisons, Evidence, gather
from shamrun.engine.verdict.findings import with_findings
from shamrun.engine.verdict.gate_names import DEFAULT_THRESHOLD, GATE_TITLES, OPEN_FIRST, GateName
from shamrun.engine.verdict.gates import Gate, all_gates, smallest_e_value
from shamrun.engine.verdict.intervals import Interval, compare, over_training
from shamrun.engine.verdict.levels import level_for
from shamrun.engine.verdict.placebos import Screening, screen, too_few_runs
from shamrun.engine.verdict.scores import Scores
from shamrun.engine.verdict.share import RewardShare, reward_share
from shamrun.engine.verdict.side_effects import Sharpening, SideEffect, sharpening, side_effects
from shamrun.engine.verdict.timeseries import default_onset

Word = Literal["promoted", "rejected", "inconclusive"]


@dataclass(frozen=True)
class Verdict:
    """The result of the decision rule."""

    verdict: Word
    reason: str
    gates: dict[GateName, Gate]
    blockers: tuple[Blocker, ...]
    final: bool
    """False while results are missing, or a sequential design asks for another seed."""
    level: float
    """The confidence level of the gates' intervals."""
    gain: Interval | None = None
    """Main's change on the target at the last checkpoint; ``None`` until one run of main is complete."""
    comparisons: Comparisons = field(default_factory=dict)
    reward_share: RewardShare | None = None
    side_effects: tuple[SideEffect, ...] = ()
    sharpening: Sharpening | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """The placebo runs that do not count, each with the reason."""
    e_value_at_lower_limit: float | None = None
    breaking_seed_sd: dict[GateName, float] = field(default_factory=dict)
    """Where an arm has one seed: the seed SD at which each passing gate would stop passing."""
    shown: Shown | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class RuleSettings:
    """What the rule is told besides the scores."""

    threshold: float = DEFAULT_THRESHOLD
    onset: int | None = None
    max_seeds: int | None = None
    """Those of a sequential design. ``None`` is a fixed number of seeds."""
    diverged: Mapping[RunId, int] = field(default_factory=dict)
    unchanged: Collection[str] = ()
    """The arms whose weights are known never to have changed."""


@dataclass(frozen=True)
class Look:
    """The numbers behind a verdict."""

    screening: Screening
    evidence: Evidence
    gates: dict[GateName, Gate]
    to_come: int
    """The number of seeds that may still run."""
    decision: Decision


def take_look(scores: Scores, design: RuleSettings) -> Look:
    """Apply the rule to scores in which main has a complete run."""
    screening = screen(scores, design.diverged, design.unchanged)
    evidence = gather(screening, level_for(design.max_seeds))
    gates = all_gates(evidence, design.threshold)
    to_come = 0 if design.max_seeds is None else design.max_seeds - evidence.seeds
    return Look(screening, evidence, gates, to_come, look(evidence, gates, to_come))


def decide(
    scores: Scores,
    design: RuleSettings,
    blockers: Sequence[Blocker],
    more_blockers: Callable[[Look], Sequence[Blocker]],
) -> Verdict:
    """The verdict. ``more_blockers`` gives those that depend on the gates."""
    level = level_for(design.max_seeds)
    if MAIN not in scores.seeds:
        waiting = Gate("inconclusive", "No run of main has finished yet.", "Complete the missing results.")
        return Verdict(
            "inconclusive",
            blockers[0].reason,
            dict.fromkeys(GATE_TITLES, waiting),
            (*blockers,),
            False,
            level,
        )
    found = take_look(scores, design)
    screening, evidence = found.screening, found.evidence
    blockers = [*blockers, *_of_seeds(scores, found, blockers), *more_blockers(found)]
    blockers = [*{(each.kind, each.reason): each for each in blockers}.values()]
    blockers.sort(key=lambda each: each.kind != "no_key")  # first, since no other fix would get past it
    target, passing = scores.target, [name for name, gate in found.gates.items() if gate.result == "pass"]
    has_one_seed = any(blocker.kind == "one_seed" for blocker in blockers)
    verdict = Verdict(
        verdict="inconclusive",
        reason="",
        gates=with_findings(found.gates, evidence, design.threshold),
        blockers=(*blockers,),
        final=found.decision != "another seed" and all(each.kind != "missing" for each in blockers),
        level=level,
        gain=evidence.gain,
        comparisons=evidence.final
        | {arm: compare(target, over_training(target), arm, level) for arm in sorted(screening.unchanged)},
        reward_share=reward_share(screening),
        side_effects=side_effects(evidence),
        sharpening=sharpening(target, evidence.gain),
        left_out={str(run): why for run, why in screening.left_out.items()},
        e_value_at_lower_limit=smallest_e_value(evidence),
        breaking_seed_sd={
            name: _breaking_seed_sd(evidence, design.threshold, name) for name in passing if has_one_seed
        },
        shown=shown(
            scores, evidence.gain, default_onset(scores.steps) if design.onset is None else design.onset
        ),
    )
    word, reason = _conclusion(verdict, found)
    return replace(verdict, verdict=word, reason=" ".join([reason, *_losses(verdict)]))


def _of_seeds(scores: Scores, found: Look, others: Sequence[Blocker]) -> list[Blocker]:
    """While results are missing, the number of complete runs says nothing about the design."""
    if any(blocker.kind in ("missing", "one_seed", "few_seeds") for blocker in others):
        return []
    planned = {arm: len(scores.seeds[arm]) + found.to_come for arm in found.screening.runs}
    return seed_blockers(planned) or too_few_runs(found.screening, found.to_come)


def _conclusion(verdict: Verdict, found: Look) -> tuple[Word, str]:
    gates, share = verdict.gates, verdict.reward_share
    if voiding := [blocker for blocker in verdict.blockers if blocker.voids_gates]:
        return "inconclusive", voiding[0].reason
    if found.decision == "rejected":
        return "rejected", gates["placebo"].finding
    if found.decision == "another seed":
        seeds = found.evidence.seeds
        return (
            "inconclusive",
            f"This is not final. It has {seeds} of up to {seeds + found.to_come} seeds, and needs another.",
        )
    if verdict.blockers:
        return "inconclusive", verdict.blockers[0].reason
    if found.decision == "promoted":
        return "promoted", f"The gain is real, and {share or 'some'} of it needs the reward."
    if found.decision == "not specific":
        return (
            "inconclusive",
            f"The gain is not shown to be specific to the target. {gates['negative_control'].finding}",
        )
    still_open = next(gates[name] for name in OPEN_FIRST if gates[name].result != "pass")
    stop = " No further seed is likely to settle that." if found.to_come else ""
    return "inconclusive", still_open.finding + stop


def _losses(verdict: Verdict) -> list[str]:
    if any(blocker.voids_gates for blocker in verdict.blockers):
        return []
    return [
        f"Training also lowered {each.outcome}, from {each.before:.0%} to {each.after:.0%}."
        for each in verdict.side_effects
        if each.is_loss
    ]


def _breaking_seed_sd(evidence: Evidence, threshold: float, gate: GateName) -> float:
    passes, stops = 0.0, 1.0
    while stops - passes > 1e-4:
        middle = (passes + stops) / 2
        if all_gates(evidence.assuming_seed_sd(middle), threshold)[gate].result == "pass":
            passes = middle
        else:
            stops = middle
    return stops
