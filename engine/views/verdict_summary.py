"""A verdict in sentences. The command line and the workbench lay these out, and add none of their own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from shamrun.engine.core import MAIN, TARGET, format_points, join_names, pluralize
from shamrun.engine.study import ScoresFile, Source
from shamrun.engine.verdict import GATE_TITLES, GateName, percent
from shamrun.engine.views.key_findings import KeyFinding, summary_of

if TYPE_CHECKING:
    from shamrun.engine.study import Judgement, StudyFacts
    from shamrun.engine.verdict import Gate, Verdict

_MEASURES: dict[GateName, str] = {
    "placebo": "Main's lead at the last checkpoint",
    "negative_control": "How far each control stays below its limit",
    "trajectory": "Main's lead at the late checkpoints, less a tenth of its last lead",
    "e_value": "Main's lead, and the lead that the threshold asks for",
}
_UNVERIFIED = "The invariants are unverified: scores alone do not record them."


class Sentence(NamedTuple):
    text: str
    is_warning: bool = False


@dataclass(frozen=True)
class Bar:
    """An interval, with the thresholds that its gate holds it against."""

    measure: str
    """What is measured, where a gate measures several things."""
    against: str
    estimate: float
    low: float
    high: float
    passes_above: float
    fails_below: float | None
    passed: bool
    failed: bool


@dataclass(frozen=True)
class GateSummary:
    title: str
    result: str
    sentences: tuple[str, ...]
    measure: str
    bars: tuple[Bar, ...]
    level: str
    """Of its intervals, such as 95%."""


@dataclass(frozen=True)
class VerdictSummary:
    word: str
    headline: str
    reason: str
    summary: list[KeyFinding]
    is_unfinished: bool
    is_provisional: bool
    """Whether the gates are too unsound to decide anything."""
    gates: tuple[GateSummary, ...]
    gain: list[Sentence]
    arms: list[tuple[str, ...]]
    """A table, with its header, of how far each arm moved the model."""
    naive: list[Sentence]
    protocol: list[Sentence]
    invariants: list[Sentence]
    blockers: list[Sentence]
    notes: list[Sentence]


def summarize_verdict(judgement: "Judgement") -> VerdictSummary:
    verdict, facts = judgement.verdict, judgement.study
    return VerdictSummary(
        word=verdict.verdict,
        headline=judgement.headline,
        reason=verdict.reason,
        summary=summary_of(judgement),
        is_unfinished=any(blocker.kind == "missing" for blocker in verdict.blockers),
        is_provisional=any(blocker.voids_gates for blocker in verdict.blockers),
        gates=tuple(
            _gate(letter, name, gate, verdict.breaking_seed_sd.get(name))
            for letter, (name, gate) in zip("abcd", verdict.gates.items(), strict=True)
        ),
        gain=list(map(Sentence, _gain(verdict, facts))),
        arms=[*_arms(verdict, facts)],
        naive=list(map(Sentence, _naive(verdict))),
        protocol=list(_protocol(facts) if facts else _settings(judgement.source)),
        invariants=list(_invariants(facts)) if facts else [Sentence(_UNVERIFIED, True)],
        blockers=[Sentence(str(blocker)) for blocker in verdict.blockers],
        notes=list(map(Sentence, verdict.notes)),
    )


def _gate(letter: str, name: GateName, gate: "Gate", breaking_sd: float | None) -> GateSummary:
    sentences = [gate.finding, gate.would_settle]
    if breaking_sd is not None:
        sentences.append(f"It would stop passing at a seed SD of {100 * breaking_sd:.1f} points.")
    bars = (
        Bar(c.measure, c.label, i.estimate, i.low, i.high, c.passes_above, c.fails_below, c.passed, c.failed)
        for c, i in ((check, check.interval) for check in gate.checks)
    )
    level = percent(gate.checks[0].interval.level) if gate.checks else ""
    title = f"({letter}) {GATE_TITLES[name]}"
    return GateSummary(
        title, gate.result, tuple(filter(None, sentences)), _MEASURES[name], tuple(bars), level
    )


def _gain(verdict: "Verdict", facts: "StudyFacts | None") -> Iterator[str]:
    if verdict.gain is None or verdict.shown is None:
        return
    mains = [run for run in verdict.shown.runs if run.arm == MAIN]
    before, after = sum(r.before for r in mains) / len(mains), sum(r.after for r in mains) / len(mains)
    yield f"Main went from {before:.1%} to {after:.1%} on the target, over {pluralize(len(mains), 'seed')}."
    if verdict.shown.units < verdict.shown.items:
        yield f"Every item counts the same. The intervals allow for {verdict.shown.units:,} clusters."
    yield from (f"{run} {why}, and is left out." for run, why in verdict.left_out.items())
    if facts and facts.keyless_gain is not None:
        yield f"Against other items' keys, main's answers change by {format_points(facts.keyless_gain)} points."
    if facts and (parsing := facts.format_gain):
        share = "" if parsing.share is None else f", or {parsing.share:.0%} of the gain"
        yield (
            f"Parsed answers went from {parsing.parsed_before:.0%} to {parsing.parsed_after:.0%}. Unparsed "
            f"or cut-off answers becoming parsed account for {format_points(parsing.points)} points{share}."
        )


def _arms(verdict: "Verdict", facts: "StudyFacts | None") -> Iterator[tuple[str, ...]]:
    if verdict.shown is None:
        return
    yield ("arm", "runs", "scores changed", *(("answers changed", "KL to base") if facts else ()))
    for arm in dict.fromkeys(run.arm for run in verdict.shown.runs):
        changed = [run.changed for run in verdict.shown.runs if run.arm == arm]
        row: tuple[str, ...] = (arm, str(len(changed)), f"{sum(changed) / len(changed):.1%}")
        if facts:
            effect = facts.arms[arm]
            row += (f"{effect.changed_answers:.1%}", "unknown" if effect.kl is None else f"{effect.kl:.2g}")
        yield row


def _naive(verdict: "Verdict") -> Iterator[str]:
    if verdict.shown and (naive := verdict.shown.pre_post):
        yield (
            f"Plain post over pre is {naive.ratio:.2f}, with E-values of {naive.point:.2f} at the estimate "
            f"and {naive.limit:.2f} at the limit nearest the null. These ignore the placebos."
        )
    elif verdict.shown:
        yield "Plain post over pre has no E-value, since one of the two rates is zero."
    if (guarded := verdict.e_value_at_lower_limit) is not None:
        yield f"Gate (d) counts the placebos too, and its smallest E-value at a lower limit is {guarded:.2f}."


def _protocol(facts: "StudyFacts") -> Iterator[Sentence]:
    yield Sentence(f"Estimand: {facts.estimand}")
    yield Sentence(f"Protocol {facts.hash[:12]}, first frozen {facts.frozen:%Y-%m-%d %H:%M} UTC.")
    for amendment in facts.amendments:
        when = "after results existed" if amendment.after_results else "before any result that bears on it"
        yield Sentence(
            f"Amendment {amendment.number}, {amendment.time:%Y-%m-%d %H:%M} UTC, {when}: {amendment.reason}",
            amendment.after_results,
        )
        yield from (Sentence(f"  {change}") for change in amendment.changes)


def _settings(file: Source) -> Iterator[Sentence]:
    assert isinstance(file, ScoresFile)
    origin = "The scores are a study's export." if file.scores().from_study else "No protocol was frozen."
    yield Sentence(f"{origin} The E-value threshold is {file.design().threshold:g}.")
    for role, name in ((MAIN, file.main), (TARGET, file.target)):
        if name != role:
            yield Sentence(f"What is called {role} here is {name} in the file.")


def _invariants(facts: "StudyFacts") -> Iterator[Sentence]:
    yield from (Sentence(f"{mismatch}.", True) for mismatch in facts.mismatches)
    if facts.checked and not facts.mismatches:
        yield Sentence(
            f"The invariants agree within each seed, and so do the graders ({facts.checked} records)."
        )
    yield from map(Sentence, facts.environments)
    for reason, count in facts.set_aside.items():
        yield Sentence(f"Set aside, to be made again: {pluralize(count, 'result')}, since {reason}.")
    for run, steps in facts.resumes.items():
        yield Sentence(f"{run} was interrupted, and resumed from step {join_names(steps)}.")
    if facts.faults:
        for counts, where in (
            (facts.faults.in_training, "training, whose completions were left out of the update"),
            (facts.faults.in_evals, "evals, whose answers count at the mean of the others"),
        ):
            if counts:
                yield Sentence(
                    f"Faults of grading in {where}: {join_names(f'{n:,} {kind}' for kind, n in counts.items())}.",
                    True,
                )
        if repeats := facts.faults.repeated_calls:
            yield Sentence(
                f"{pluralize(repeats, 'call')} of your functions failed, and had to be made again.", True
            )
    for noise in facts.eval_noise:
        yield Sentence(
            f"Eval noise on {noise.outcome}, from {pluralize(noise.repeats, 'repeat')} with identical weights: "
            f"{noise.answers_changed:.1%} of answers and {100 * noise.score_changed:.1f} points."
        )
