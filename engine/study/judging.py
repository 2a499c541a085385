"""The verdict on a study: the rule on its scores, with all that only a study can vouch for."""

from dataclasses import dataclass, replace
from datetime import datetime

from shamrun.engine.protocol.schema import Protocol
from shamrun.engine.study.design import BLIND, protocol_blockers
from shamrun.engine.study.divergence import divergence_notes, main_blockers, placebo_blockers
from shamrun.engine.study.faults import Faults, count_faults, fault_blockers
from shamrun.engine.study.folder import PROTOCOL_FILE, Study
from shamrun.engine.study.invariants import Mismatch, environment_notes, mismatches
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.records import BASE, GraderChange, set_aside_reasons
from shamrun.engine.study.registration import late_versions
from shamrun.engine.study.results import EvalNoise, eval_noise, main_format_gain, whole_scores
from shamrun.engine.verdict.blockers import Blocker, format_blockers, missing, no_placebo, unlearned_format
from shamrun.engine.verdict.parsing import FormatGain
from shamrun.engine.verdict.rule import Verdict, decide
from shamrun.engine.words import counted, listed


@dataclass(frozen=True)
class Amendment:
    number: int
    time: datetime
    reason: str
    changes: tuple[str, ...]
    after_results: bool


@dataclass(frozen=True)
class StudyFacts:
    estimand: str
    hash: str
    frozen: datetime
    pre_registered: bool
    amendments: tuple[Amendment, ...]
    checked: int
    """How many runs and evals had their invariants compared."""
    mismatches: tuple[Mismatch, ...]
    environments: tuple[str, ...]
    """How the environments of the seeds differ, in sentences. That blocks nothing."""
    diverged: dict[str, int]
    """The step at which each diverged run did so."""
    set_aside: dict[str, int]
    """How many runs and evals were set aside and made again, by reason."""
    resumes: dict[str, list[int]]
    """The steps from which each interrupted run went on."""
    format_gain: FormatGain | None
    eval_noise: tuple[EvalNoise, ...]
    faults: Faults | None


def judge_study(study: Study) -> tuple[Verdict, StudyFacts]:
    protocol = study.protocol
    inventory = take_inventory(study.path, study.pinned)
    late, grader_changes = late_versions(study, inventory), _grader_changes(inventory)
    facts = StudyFacts(
        estimand=protocol.estimand,
        hash=study.versions[-1].hash,
        frozen=study.versions[0].time,
        pre_registered=not late and not any(change.is_users for change in grader_changes.values()),
        amendments=tuple(
            Amendment(v.number, v.time, v.reason or "", v.changes, v.number in late)
            for v in study.versions[1:]
        ),
        checked=len(inventory.attempts) + sum(len(inventory.evals(o.id)) for o in protocol.outcomes),
        mismatches=tuple(mismatches(inventory)),
        environments=tuple(environment_notes(inventory)),
        diverged={str(run): step for run, step in inventory.diverged().items()},
        set_aside=set_aside_reasons(study.path),
        resumes={
            str(run): [sitting.from_step for sitting in attempt.record.sittings[1:]]
            for run, attempt in inventory.attempts.items()
            if attempt.record.sittings[1:]
        },
        format_gain=main_format_gain(study, inventory),
        eval_noise=tuple(eval_noise(inventory)),
        faults=count_faults(study, inventory),
    )
    blockers = [
        *missing(_gaps(inventory), "`shamrun run` continues the study."),
        *(
            Blocker("invariant", f"Results are not comparable: {m}.", "`shamrun run --redo-stale` fixes it.")
            for m in facts.mismatches
        ),
        *placebo_blockers(inventory),
        *protocol_blockers(protocol),
        *_idle_placebos(inventory),
        *format_blockers(facts.format_gain, "format" in protocol.rewards.values()),
    ]
    scores, settings = (
        whole_scores(study, inventory),
        (protocol.decision.e_value_threshold, protocol.design.onset),
    )
    verdict = decide(scores, blockers, *settings)
    if verdict.verdict == "promoted":
        formats = (arm for arm, reward in protocol.rewards.items() if reward == "format")
        leads = [main_format_gain(study, inventory, arm) for arm in formats]
        if doubts := [*fault_blockers(facts.faults, verdict), *unlearned_format(facts.format_gain, leads)]:
            verdict = decide(scores, doubts, *settings)
    if verdict.verdict != "promoted" and (of_main := main_blockers(inventory)):
        verdict = decide(scores, [*of_main, *verdict.blockers], *settings)
    notes = [*_notes(study, late, grader_changes), *divergence_notes(inventory)]
    reason = verdict.reason + _format_remark(verdict, protocol, facts.format_gain)
    return replace(verdict, reason=reason, notes=tuple(notes)), facts


def _gaps(inventory: Inventory) -> list[str]:
    return [
        f"{run} lacks {counted(len(inventory.lacking(run)), 'eval')}"
        if inventory.is_trained(run)
        else f"{run} is not trained"
        for run in inventory.pinned.protocol.run_ids
        if not inventory.is_whole(run)
    ]


def _idle_placebos(inventory: Inventory) -> list[Blocker]:
    """A shuffled arm whose groups never had a signal is as empty a test as a constant one."""
    protocol = inventory.pinned.protocol
    blind = [run for run in protocol.run_ids if protocol.rewards[run.arm] in BLIND]
    idle = (
        inventory.is_trained(r) and set(inventory.attempts[r].record.weights.values()) == {BASE}
        for r in blind
    )
    if blind and all(idle):
        return [
            no_placebo("the shuffled reward never changed the weights", "Add an arm with `reward: random`.")
        ]
    return []


def _format_remark(verdict: Verdict, protocol: Protocol, gain: FormatGain | None) -> str:
    """Scores cannot say what an arm rewarded. A study can, and it is the why of this verdict."""
    level = [
        check.label
        for check in verdict.gates["placebo"].checks
        if not check.passed and protocol.rewards.get(check.label) == "format"
    ]
    if not level or gain is None or gain.share is None or any(b.voids_gates for b in verdict.blockers):
        return ""
    share = "all" if gain.share >= 1 else f"{max(gain.share, 0):.0%}"
    return (
        f" {level[0]} rewards any admissible answer, right or wrong, and {share} of main's gain "
        "is unparsed answers becoming parsed."
    )


def _grader_changes(inventory: Inventory) -> dict[str, GraderChange]:
    return {
        outcome: each.record.grader_change
        for outcome in inventory.pinned.outcome_items
        for each in inventory.evals(outcome)
        if each.record.grader_change
    }


def _notes(study: Study, late: set[int], grader_changes: dict[str, GraderChange]) -> list[str]:
    notes = []
    for outcome, change in grader_changes.items():
        whose = f"Your grader of {outcome}" if change.is_users else f"shamrun's grading of {outcome}"
        notes.append(f"{whose} changed after the first results: {change.description}.")
    if reformatted := [file for file, name in study.pinned.code.items() if study.code.was_reformatted(name)]:
        notes.append(
            f"The frozen copy of {listed(reformatted)} was rewritten, so its hash cannot be checked."
        )
    if 0 in late:
        notes.append("Results already existed when this protocol was frozen.")
    if study.is_edited():
        notes.append(
            f"{PROTOCOL_FILE} no longer matches the frozen protocol, and this verdict ignores the edit. "
            "`shamrun run --amend REASON` records it."
        )
    if edited := study.edited_files():
        notes.append(
            f"This verdict rests on the frozen copy of {listed(edited)}, and ignores what was saved since. "
            "`shamrun check --quick` shows whether that would be an amendment."
        )
    return notes
