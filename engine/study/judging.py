"""The verdict on a study: the rule on its scores, with all that only a study can vouch for."""

from dataclasses import replace

from shamrun.engine.core import MAIN, join_names, pluralize
from shamrun.engine.protocol import REWARD_KINDS
from shamrun.engine.study.arm_effects import arm_effects
from shamrun.engine.study.design import BLIND_ARM, protocol_blockers
from shamrun.engine.study.facts import StudyFacts, study_facts, study_notes
from shamrun.engine.study.faults import fault_blockers
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory, take_inventory
from shamrun.engine.study.keyless import keyless_blockers, keyless_gains
from shamrun.engine.study.results import whole_scores
from shamrun.engine.study.sequential import design_of, inventory_for_verdict
from shamrun.engine.verdict import Blocker, Look, Verdict, decide, format_blockers, idle_blockers, missing


def judge_study(study: Study) -> tuple[Verdict, StudyFacts]:
    inventory = inventory_for_verdict(study, take_inventory(study.path, study.pinned))
    scores = whole_scores(study, inventory)
    facts = study_facts(study, inventory, scores)
    blockers = [
        *missing(_gaps(inventory), "`shamrun run` continues the study."),
        *(
            Blocker(
                "invariant", f"Results are not comparable: {each}.", "`shamrun run --redo-stale` fixes it."
            )
            for each in facts.mismatches
        ),
        *protocol_blockers(study.protocol),
    ]
    verdict = decide(
        scores, design_of(inventory), blockers, lambda look: _blockers_at(look, study, inventory, facts)
    )
    reason = verdict.reason + _format_remark(verdict, study, facts)
    return replace(verdict, reason=reason, notes=tuple(study_notes(study, inventory))), facts


def _blockers_at(look: Look, study: Study, inventory: Inventory, facts: StudyFacts) -> list[Blocker]:
    """Those that depend on the gates, or on the answers themselves."""
    kinds = {arm: REWARD_KINDS[reward] for arm, reward in study.protocol.rewards.items()}
    screening, is_ahead = look.screening, look.gates["placebo"].result == "pass"
    counted_runs = [
        run for run in inventory.whole() if run not in screening.left_out and kinds[run.arm].is_blind
    ]
    changed = {
        arm: 0.0 if arm in screening.unchanged else effect.changed_in_all
        for arm, effect in arm_effects(inventory, counted_runs).items()
    }
    has_mismatched = any(kinds[arm].uses_other_keys for arm in screening.placebos)
    found = [
        *idle_blockers(changed, BLIND_ARM),
        *format_blockers(
            screening.scores.target, [arm for arm in kinds if kinds[arm].teaches_format], is_ahead
        ),
        *keyless_blockers(keyless_gains(study, inventory), look.evidence, has_mismatched),
    ]
    if look.decision == "promoted":
        return [*found, *fault_blockers(facts.faults, look.gates.values())]
    if diverged := [run for run in inventory.diverged() if run.arm == MAIN]:
        reason = f"{join_names(diverged)} diverged, so the reward was not fairly tested."
        found.append(Blocker("diverged", reason, "Lower training.learning_rate, as an amendment."))
    return found


def _gaps(inventory: Inventory) -> list[str]:
    return [
        f"{run} lacks {pluralize(len(inventory.lacking(run)), 'eval')}"
        if inventory.is_trained(run)
        else f"{run} is not trained"
        for run in inventory.run_ids
        if not inventory.is_whole(run)
    ]


def _format_remark(verdict: Verdict, study: Study, facts: StudyFacts) -> str:
    """Scores cannot say what an arm rewarded. A study can, and that explains why main is not ahead of it."""
    checks, gain = verdict.gates["placebo"].checks, facts.format_gain
    formats = {arm for arm, reward in study.protocol.rewards.items() if REWARD_KINDS[reward].reads_parsing}
    level = [each.label for each in checks if not each.passed and each.label in formats]
    if (
        not level
        or gain is None
        or gain.share is None
        or not verdict.final
        or any(b.voids_gates for b in verdict.blockers)
    ):
        return ""
    share = "all" if gain.share >= 1 else f"{max(gain.share, 0):.0%}"
    return (
        f" {level[0]} rewards any admissible answer, right or wrong, and {share} of main's gain "
        "is unparsed answers becoming parsed."
    )
