"""Finds out which stored baseline, if any, was made in an environment that behaves as this job's does."""

import numpy as np

from shamrun.engine.core import digest
from shamrun.engine.model import Sampler, ask
from shamrun.engine.study import (
    Setup,
    StoredEval,
    Study,
    differences,
    eval_slot,
    label_differences,
    rounding_in,
    setting_differences,
    take_inventory,
)

_ANSWERS_AT_FULL_LENGTH = 32
_LENGTH_SHARE, _STANDARD_ERRORS = 0.05, 4
_FIRST_CHARACTERS = 16


def identify_environment(study: Study, sampler: Sampler, outcome: str, today: Setup) -> str:
    """The name of the stored evals whose probe agrees with today's, or a new name if there are none."""
    place = eval_slot(study.path, study.pinned, outcome)
    baselines = [*reversed(place.results()), *place.stale_results()]
    known: dict[str, StoredEval] = {}
    for each in (*baselines, *take_inventory(study.path, study.pinned).evals(outcome)):
        if not each.record.diverged:
            known.setdefault(each.environment, each)
    for name, each in known.items():
        setup = each.setup()
        if setup.probe is None:  # as in format 1
            matches = each in baselines and not setting_differences(setup.invariants, today.invariants)
        else:
            matches = not differences(setup, today)
        has_changed = setup.probe is None or label_differences(setup.invariants, today.invariants)
        if matches and not (has_changed and each in baselines and _answers_otherwise(study, sampler, each)):
            return name
    return digest([today.invariants, today.probe and today.probe.model_dump()])[:12]


def _answers_otherwise(study: Study, sampler: Sampler, baseline: StoredEval) -> bool:
    """Ask a baseline's first items again at full length, since a probe sees only the start of an answer.

    In 16 bits, rounding alone changes most long answers. It does not change how long they are on average.
    """
    decoding, dtype = study.protocol.decoding, sampler.invariants["dtype"]
    items = study.items(study.pinned.outcome_items[baseline.record.outcome])
    (answers,) = ask(sampler, items[: max(2, _ANSWERS_AT_FULL_LENGTH // decoding.samples)], decoding)
    pairs = [*zip(answers, baseline.samples().itertuples(), strict=False)]
    longer_by = np.array([len(answer.text) - len(row.completion) for answer, row in pairs])
    least = _LENGTH_SHARE * np.mean([len(row.completion) for _, row in pairs])
    if abs(longer_by.mean()) > max(least, _STANDARD_ERRORS * longer_by.std(ddof=1) / len(pairs) ** 0.5):
        return True
    if dtype != "float32" and decoding.temperature > 0:
        return False
    end = None if dtype == "float32" else _FIRST_CHARACTERS
    changed = sum(answer.text[:end] != row.completion[:end] for answer, row in pairs)
    return bool(changed > rounding_in(dtype).changed_answers * len(pairs))
