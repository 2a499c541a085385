"""Finds out which stored baseline, if any, was made in an environment that behaves as this job's does."""

from shamrun.engine.files import digest
from shamrun.engine.model.answering import short_answers
from shamrun.engine.model.samplers import Sampler
from shamrun.engine.study.evals import Eval, slot
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import take_inventory
from shamrun.engine.study.probes import rounding_in
from shamrun.engine.study.setups import Setup, differences, setting_differences


def identify_environment(study: Study, sampler: Sampler, outcome: str, today: Setup) -> str:
    """The name of the stored evals whose probe agrees with today's, or a new name if there are none."""
    place = slot(study.path, study.pinned, outcome)
    baselines = [*reversed(place.results()), *place.stale_results()]
    known: dict[str, Eval] = {}
    for each in (*baselines, *take_inventory(study.path, study.pinned).evals(outcome)):
        if not each.record.diverged:
            known.setdefault(each.environment, each)
    for name, each in known.items():
        if (setup := each.setup()).probe:
            if not differences(setup, today):
                return name
        elif each in baselines and _repeats_answers(study, sampler, each, today):
            return name
    return digest([today.invariants, today.probe and today.probe.model_dump()])[:12]


def _repeats_answers(study: Study, sampler: Sampler, baseline: Eval, today: Setup) -> bool:
    """A baseline of format 1 has no probe. Its own first answers are asked for again."""
    if setting_differences(baseline.record.invariants, today.invariants):
        return False
    items = study.items(study.pinned.outcome_items[baseline.record.outcome])
    answers, stored = short_answers(sampler, items, study.protocol.decoding), baseline.samples()
    changed = 0
    for answer, row in zip(answers, stored.itertuples(), strict=False):
        is_start = (
            bool(answer.text) and row.tokens > len(answer.tokens) and row.completion.startswith(answer.text)
        )
        changed += answer.text != row.completion and not is_start
    return changed <= rounding_in(today.invariants["dtype"]).changed_answers * len(answers)
