"""The jobs that evaluate the baseline, or the checkpoints of some runs, on every outcome."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from filelock import FileLock

from shamrun.engine.errors import UserError
from shamrun.engine.grading.evals import graded, grading_invariants
from shamrun.engine.grading.marker import Answer, Marker
from shamrun.engine.model import adapters
from shamrun.engine.model.samplers import Sampler, open_sampler
from shamrun.engine.model.sampling import Sampling
from shamrun.engine.progress import Progress
from shamrun.engine.protocol.schema import Decoding
from shamrun.engine.study.evals import Slot, slot
from shamrun.engine.study.folder import Study
from shamrun.engine.study.records import BASE, Invariants, set_aside
from shamrun.engine.study.runs import Attempt, current_attempt
from shamrun.engine.tasks.items import Item
from shamrun.engine.words import RunId

_LOG = logging.getLogger(__name__)


class DamagedCheckpointError(UserError):
    """The run has been set aside, and must be trained again."""


class _Checkpoint(NamedTuple):
    """A checkpoint that lacks some of its evals."""

    name: str
    attempt: Attempt | None
    """``None`` for the baseline."""
    step: int


def evaluate_baseline(study: Study, progress: Progress) -> None:
    _evaluate(study, [_Checkpoint("the baseline", None, 0)], progress)


def evaluate_runs(study: Study, runs: Sequence[RunId], progress: Progress) -> None:
    """Evaluate the checkpoints that have been saved. One model serves them all; its weights are swapped."""
    checkpoints = [
        _Checkpoint(f"{run} step {step}", attempt, step)
        for run in runs
        if (attempt := current_attempt(study.path, study.pinned, run))
        for step in study.protocol.checkpoints[1:]
        if step in attempt.record.weights
    ]
    _evaluate(study, checkpoints, progress)


def _evaluate(study: Study, checkpoints: list[_Checkpoint], progress: Progress) -> None:
    if not (waiting := [each for each in checkpoints if _empty_slots(study, each)]):
        return
    with open_sampler(study, progress) as sampler, Marker(study) as marker:
        progress.report(0, len(waiting))
        for start in range(0, len(waiting), sampler.slots):
            batch = waiting[start : start + sampler.slots]
            weights = [_weights(each) for each in batch]
            for outcome in study.pinned.outcome_items:
                progress.give_way_if_asked()
                _evaluate_outcome(study, sampler, marker, outcome, batch, weights)
            progress.report(start + len(batch), len(waiting))


def _evaluate_outcome(
    study: Study,
    sampler: Sampler,
    marker: Marker,
    outcome: str,
    checkpoints: list[_Checkpoint],
    weights: list[adapters.Weights | None],
) -> None:
    """Evaluate the checkpoints in one batch. Those with identical weights have one slot, and one eval."""
    study.require_in_place()  # or locking would make its old folder anew
    wanted: dict[Slot, int] = {}
    for k, each in enumerate(checkpoints):
        wanted.setdefault(slot(study.path, study.pinned, outcome, each.attempt, each.step), k)
    with ExitStack() as locks:
        for place in sorted(wanted, key=lambda place: place.path):
            locks.enter_context(FileLock(place.path / ".lock"))
        if not (wanted := {place: k for place, k in wanted.items() if place.result() is None}):
            return
        began, items = time.monotonic(), study.items(study.pinned.outcome_items[outcome])
        sampler.use(*(weights[k] for k in wanted.values()))
        answers, invariants = ask(sampler, items, study.protocol.decoding)
        invariants |= grading_invariants(study, items)
        seconds_each = (time.monotonic() - began) / len(wanted)
        for (place, k), own in zip(wanted.items(), answers, strict=True):
            began, name = time.monotonic(), checkpoints[k].name
            samples = graded(marker, own, study.protocol.decoding.samples)
            study.require_in_place()
            place.store(samples, name, seconds_each + time.monotonic() - began, invariants, marker.faults)
            faults = f", {marker.faulty} not graded" if marker.faulty else ""
            _LOG.info(f"{outcome} of {name}: {samples['score'].mean():.1%}{faults}")


def ask(sampler: Sampler, items: list[Item], decoding: Decoding) -> tuple[list[list[Answer]], Invariants]:
    """The answers of each checkpoint in use, item by item, and the invariants under which they were given."""
    prompts, invariants = sampler.codec.prepare(items, decoding.max_tokens)
    sampling = Sampling(decoding.max_tokens, decoding.temperature, decoding.top_p, decoding.top_k)
    # Sorted by their tokens, prompts with a common start fall in one batch, which forwards it once.
    asked = [
        (k, n) for k in sorted(range(len(items)), key=prompts.__getitem__) for n in range(decoding.samples)
    ]
    completions = sampler.generate(
        [prompts[k] for k, _ in asked], sampling, [[decoding.seed, k, n, *b"eval"] for k, n in asked]
    )
    answers = [
        [sampler.codec.read(items[k], tokens) for (k, _), tokens in sorted(zip(asked, own, strict=True))]
        for own in completions
    ]
    return answers, sampler.invariants | invariants | decoding.recorded("decoding")


def _empty_slots(study: Study, checkpoint: _Checkpoint) -> list[Slot]:
    slots = (
        slot(study.path, study.pinned, outcome, checkpoint.attempt, checkpoint.step)
        for outcome in study.pinned.outcome_items
    )
    return [place for place in slots if place.result() is None]


def _weights(checkpoint: _Checkpoint) -> adapters.Weights | None:
    """``None`` is the base model."""
    _, attempt, step = checkpoint
    if attempt is None or attempt.record.weights[step] == BASE:
        return None
    path = attempt.checkpoint_path(step)
    if (weights := adapters.read_checkpoint(path, attempt.record.weights[step])) is not None:
        return weights
    set_aside(attempt.path, f"its checkpoint at step {step} was lost or damaged")
    raise DamagedCheckpointError(f"{path} is missing or damaged, so its run has to be trained again.")
