"""Chooses the runs that an instrument compares, and estimates how long generating their answers takes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from shamrun.engine.circuits.conditions.request import ConditionsRequest
from shamrun.engine.circuits.models import Checkpoint, NotReadyError
from shamrun.engine.circuits.outcome_items import outcome_items
from shamrun.engine.core import MAIN, RunId, format_duration, pluralize
from shamrun.engine.study import BASE_WEIGHTS_HASH, Study


def checkpoints_to_compare(
    study: Study, step: int, seeds: Sequence[int], placebo: str | None
) -> list[Checkpoint]:
    """The checkpoints of main and of a placebo that exist at this step, seed by seed.

    Raises ``NotReadyError`` if main has none.
    """
    checkpoints = []
    for seed in seeds:
        for arm in dict.fromkeys((MAIN, placebo or MAIN)):
            checkpoint = Checkpoint(study=study.path, run=RunId(arm, seed), step=step)
            with suppress(NotReadyError):
                if checkpoint.run in study.protocol.run_ids:
                    checkpoint.ref_in(study, checkpoint.attempt(study))
                    checkpoints.append(checkpoint)
    if not any(checkpoint.run.arm == MAIN for checkpoint in checkpoints):
        Checkpoint(study=study.path, run=RunId(MAIN, seeds[0]), step=step).ref()  # raises the reason
    return checkpoints


def describe_cost(requests: Sequence[ConditionsRequest[Any]]) -> str:
    """A sentence that says how much work these requests are. The time is from the study's own evals."""
    first = requests[0]
    study = Study.open(first.model.study)
    count = len(first.items(study))
    conditions = first.count_conditions(study)
    changed = [request for request in requests if request.model.ref().adapter_hash != BASE_WEIGHTS_HASH]
    sentence = (
        f"For {pluralize(len(requests), 'run')}, this costs about {conditions} evals each of "
        f"{pluralize(count, 'item')}."
    )
    stored = first.model.stored_eval(study, first.outcome)
    if stored and stored.record.seconds:
        seconds_per_eval = stored.record.seconds * count / len(outcome_items(study, first.outcome))
        duration = format_duration(seconds_per_eval * conditions * max(1, len(changed)))
        sentence += f" At the speed of the study's own evals, that takes {duration}."
    return sentence
