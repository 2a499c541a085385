"""Grades stored answers against the answer keys of other items.

A gain that appears there too does not come from solving the questions. ``study.keyless`` makes that check.
"""

import logging

from shamrun.engine.core import UserError
from shamrun.engine.grading.scorer import Scorer
from shamrun.engine.study import Answer, Study, keyless, take_inventory

_MAX_FAULT_SHARE = 0.1


def grade_against_other_keys(study: Study) -> None:
    """Compute and store the scores against other items' keys, for each eval in which they are missing.

    If the grader keeps failing, this only logs a warning. The verdict then says what is not known.
    """
    evals = keyless.evals_to_check(take_inventory(study.path, study.pinned))
    unchecked_evals = [result for result in evals if not keyless.read_stored_scores(result)]
    with Scorer(study) as scorer:

        def score(answers: list[Answer]) -> list[float]:
            scorer.reset_fault_limit(len(answers), share=_MAX_FAULT_SHARE)
            return [grade.score for grade in scorer.grades(answers)]

        try:
            for result in unchecked_evals:
                keyless.store_scores(result, keyless.measure_scores(study, result, score))
        except UserError as error:
            logging.getLogger(__name__).warning(f"The answers cannot be graded against other keys. {error}")
