"""Grades stored answers against the keys of other items, for the check in ``study/keyless.py``."""

import logging

from shamrun.engine.core import UserError
from shamrun.engine.grading.scorer import Scorer
from shamrun.engine.study import Answer, Study, keyless, take_inventory

_MOST_FAULTS = 0.1


def grade_against_other_keys(study: Study) -> None:
    """Do so for each eval that lacks it. If the grader keeps failing, the verdict says what is not known."""
    lacking = [
        each
        for each in keyless.evals_to_check(take_inventory(study.path, study.pinned))
        if not keyless.stored(each)
    ]
    with Scorer(study) as scorer:

        def score(answers: list[Answer]) -> list[float]:
            scorer.allow_for(len(answers), share=_MOST_FAULTS)
            return [grade.score for grade in scorer.grades(answers)]

        try:
            for result in lacking:
                keyless.store(result, keyless.measure(study, result, score))
        except UserError as error:
            logging.getLogger(__name__).warning(f"The answers cannot be graded against other keys. {error}")
