"""Grades and stores an eval's answers, whether they are new or were stored. Nothing here loads a model."""

import time
from collections.abc import Sequence

import pandas as pd

from shamrun.engine.core import Progress, locked, machine
from shamrun.engine.grading.consistency import Grading, grader_change, identify_grader
from shamrun.engine.grading.scorer import Scorer
from shamrun.engine.protocol import file_of, is_function, items_hash
from shamrun.engine.study import (
    Answer,
    EvalSlot,
    Invariants,
    Setup,
    StoredEval,
    Study,
    find_regrading,
    layout,
    reads_token_ids,
    set_aside,
    stored_answers,
    take_inventory,
)
from shamrun.engine.tasks import GRADER_HASH

_COLUMNS = ["item", "sample", "completion", "tokens", "finished", "starts_thinking", "score", "status"]
_CALLS_TO_CHECK_AGAIN = 2


def graded(scorer: Scorer, answers: Sequence[Answer], samples: int, out_of: int = 0) -> pd.DataFrame:
    """A row for each answer, given with the ``samples`` of each item together.

    If they are a few of a larger eval, its faults are a share of ``out_of``.
    """
    scorer.allow_for(max(len(answers), out_of))
    rows = [
        (
            each.item.id,
            number % samples,
            each.text,
            len(each.tokens),
            each.finished,
            each.starts_thinking,
            *grade,
        )
        for number, (each, grade) in enumerate(zip(answers, scorer.grades(answers), strict=True))
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def store_diverged(study: Study, place: EvalSlot, checkpoint: str) -> None:
    """Store the eval of weights that give no finite output: it answers nothing, and scores 0."""
    items, samples = study.items(study.pinned.outcome_items[place.outcome]), study.protocol.decoding.samples
    rows = [(item.id, k, "", 0, False, False, 0.0, "diverged") for item in items for k in range(samples)]
    place.store(pd.DataFrame(rows, columns=_COLUMNS), checkpoint, 0, {}, diverged=True)


class OutcomeGrader:
    """Grades the evals of one outcome, and records with each which grader it was."""

    def __init__(self, study: Study, scorer: Scorer, outcome: str) -> None:
        self._study, self._scorer, self._outcome = study, scorer, outcome
        self._grader = study.protocol.tasks[outcome].grader or ""
        file = file_of(self._grader)
        self._keeps_token_ids = reads_token_ids(self._grader, {file: study.sources(file)} if file else {})
        self.grading: Grading = identify_grader(study, scorer, outcome)
        evals = take_inventory(study.path, study.pinned).evals(outcome)
        self._latest = next((each for each in evals if each.grading == self.grading.name), None)

    def store(
        self,
        place: EvalSlot,
        answers: Sequence[Answer],
        checkpoint: str,
        seconds: float,
        setup: Setup,
        environment: str,
    ) -> StoredEval:
        """Grade and store one eval. ``seconds`` is the time that its answers took."""
        began, scorer, samples_each = time.monotonic(), self._scorer, self._study.protocol.decoding.samples
        samples, faults, repeats = graded(scorer, answers, samples_each), scorer.faults, scorer.repeated_calls
        if self._has_changed():
            self.grading = identify_grader(self._study, scorer, self._outcome)
            samples, faults, repeats = (
                graded(scorer, answers, samples_each),
                scorer.faults,
                scorer.repeated_calls,
            )
        if self._keeps_token_ids:
            samples["token_ids"] = [each.tokens for each in answers]
        self._study.require_in_place()
        self._latest = place.store(
            samples,
            checkpoint,
            seconds + time.monotonic() - began,
            setup.invariants | self._invariants(),
            setup.probe,
            faults=dict(faults),
            repeated_calls=repeats,
            environment=environment,
            grading=self.grading.name,
            grader_change=self.grading.change,
        )
        return self._latest

    def regrade(self, place: EvalSlot, source: StoredEval) -> None:
        """Store in ``place`` the completions of another eval, with today's grades."""
        stored = source.samples()
        if self._keeps_token_ids and "token_ids" not in stored:
            set_aside(source.path, "its grader reads token ids, which were not stored")
            return
        invariants, probe = source.setup()
        kept = {name: value for name, value in invariants.items() if not name.startswith("source of ")}
        answers = stored_answers(self._study, source, stored)
        self.store(place, answers, source.record.checkpoint, 0, Setup(kept, probe), source.environment)

    def regrade_others(self, progress: Progress | None = None) -> None:
        """Grade again each of the outcome's evals that another grader has scored."""
        for each in take_inventory(self._study.path, self._study.pinned).evals(self._outcome):
            if each.grading != self.grading.name and not each.record.diverged:
                with locked((place := EvalSlot.of(each)).path / layout.LOCK_FILE, progress):
                    self.regrade(place, each)

    def _has_changed(self) -> bool:
        """A function of the user's can change in the middle of a job, with a file that it reads."""
        if not (is_function(self._grader) and self._latest):
            return False
        return bool(grader_change(self._study, self._scorer, [self._latest], _CALLS_TO_CHECK_AGAIN))

    def _invariants(self) -> Invariants:
        found = {
            "grader": GRADER_HASH,
            "items": items_hash(self._study.items(self._study.pinned.outcome_items[self._outcome])),
            "math-verify": machine.libraries()["math-verify"],
        }
        if file := file_of(self._grader):
            found[f"source of {file}"] = self._study.pinned.code[file]
        return found


def regrade_amended(study: Study) -> int:
    """Make every missing eval whose completions are stored under an earlier version. Return how many."""
    outcomes = {name: study.items(pinned) for name, pinned in study.pinned.outcome_items.items()}
    code = {file: study.sources(file) for file in study.pinned.code}
    sources, graders = find_regrading(study, study.pinned, outcomes, code).sources, {}
    with Scorer(study) as scorer:
        for place, evals in sources.items():
            if place.outcome not in graders:
                graders[place.outcome] = OutcomeGrader(study, scorer, place.outcome)
            with locked(place.path / layout.LOCK_FILE):
                for source in reversed(evals) if place.result() is None else ():
                    graders[place.outcome].regrade(place, source)
    return len(sources)


def regrade_stale(study: Study) -> None:
    """Have today's graders give all of the study's scores."""
    with Scorer(study) as scorer:
        for outcome in study.pinned.outcome_items:
            OutcomeGrader(study, scorer, outcome).regrade_others()
