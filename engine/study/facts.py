"""What a study knows besides its scores, for those who read its verdict."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from shamrun.engine.core import MAIN, join_names
from shamrun.engine.study.arm_effects import ArmEffect, arm_effects
from shamrun.engine.study.faults import Faults, count_faults
from shamrun.engine.study.folder import Study
from shamrun.engine.study.invariants import Mismatch, environment_notes, mismatches
from shamrun.engine.study.inventory import Inventory
from shamrun.engine.study.keyless import keyless_gains
from shamrun.engine.study.layout import PROTOCOL_FILE
from shamrun.engine.study.records import GraderChange, set_aside_reasons
from shamrun.engine.study.registration import late_versions
from shamrun.engine.study.results import EvalNoise, Scoring, eval_noise
from shamrun.engine.verdict import FormatGain, Scores, format_gain

_EARLIER_RULE = (
    "This study was frozen by release 0.1, and is judged by the present decision rule, which came later. "
    "Release 0.1 may have given another verdict."
)


@dataclass(frozen=True)
class Amendment:
    """One recorded change to a frozen protocol."""

    number: int
    time: datetime
    reason: str
    changes: tuple[str, ...]
    after_results: bool


@dataclass(frozen=True)
class StudyFacts:
    """The ``study`` part of a verdict."""

    estimand: str
    hash: str
    frozen: datetime
    pre_registered: bool
    amendments: tuple[Amendment, ...]
    seeds: tuple[int, ...]
    """Those that the verdict reads. A sequential design may have planned more."""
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
    arms: dict[str, ArmEffect]
    format_gain: FormatGain | None
    keyless_gain: float | None
    """How much main's score rose against the keys of other items."""
    eval_noise: tuple[EvalNoise, ...]
    faults: Faults | None


def study_facts(study: Study, inventory: Inventory, scores: Scores) -> StudyFacts:
    late, keyless = late_versions(study, inventory), keyless_gains(study, inventory) or {}
    return StudyFacts(
        estimand=study.protocol.estimand,
        hash=study.versions[-1].hash,
        frozen=study.versions[0].time,
        pre_registered=not late and not any(each.is_users for each in _grader_changes(inventory).values()),
        amendments=tuple(
            Amendment(v.number, v.time, v.reason or "", v.changes, v.number in late)
            for v in study.versions[1:]
        ),
        seeds=inventory.seeds,
        checked=len(inventory.attempts) + sum(len(inventory.evals(name)) for name in study.protocol.tasks),
        mismatches=tuple(mismatches(inventory)),
        environments=tuple(environment_notes(inventory)),
        diverged={str(run): step for run, step in inventory.diverged().items()},
        set_aside=set_aside_reasons(study.path),
        resumes={
            str(run): [segment.from_step for segment in attempt.record.segments[1:]]
            for run, attempt in inventory.attempts.items()
            if attempt.record.segments[1:]
        },
        arms=arm_effects(inventory, inventory.whole()),
        format_gain=format_gain(scores.target),
        keyless_gain=max(keyless[MAIN], key=abs) if MAIN in keyless else None,
        eval_noise=tuple(eval_noise(inventory)),
        faults=count_faults(study, inventory),
    )


def study_notes(study: Study, inventory: Inventory) -> Iterator[str]:
    """What a reader should know, and that blocks nothing."""
    for outcome, change in _grader_changes(inventory).items():
        whose = f"Your grader of {outcome}" if change.is_users else f"shamrun's grading of {outcome}"
        yield f"{whose} changed after the first results: {change.description}."
    if reformatted := [file for file, name in study.pinned.code.items() if study.code.was_reformatted(name)]:
        yield f"The frozen copy of {join_names(reformatted)} was rewritten, so its hash cannot be checked."
    if 0 in late_versions(study, inventory):
        yield "Results already existed when this protocol was frozen."
    if study.is_edited():
        yield (
            f"{PROTOCOL_FILE} no longer matches the frozen protocol, and this verdict ignores the edit. "
            "`shamrun run --amend REASON` records it."
        )
    if edited := study.edited_files():
        yield (
            f"This verdict rests on the frozen copy of {join_names(edited)}, and ignores what was saved since. "
            "`shamrun check --quick` shows whether that would be an amendment."
        )
    for run, step in inventory.diverged().items():
        if run.arm == MAIN:
            yield f"{run} diverged at step {step}, and scores 0 from there on."
    for outcome in study.protocol.tasks:
        if templates := Scoring(study, outcome).templates:
            yield templates.remark(outcome)
    if study.versions[0].format == 1:
        yield _EARLIER_RULE


def _grader_changes(inventory: Inventory) -> dict[str, GraderChange]:
    return {
        outcome: each.record.grader_change
        for outcome in inventory.pinned.outcome_items
        for each in inventory.evals(outcome)
        if each.record.grader_change
    }
