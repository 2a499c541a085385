"""Grades stored answers against the keys of other items, for the check in ``study/keyless.py``."""

import logging

from shamrun.engine.errors import UserError
from shamrun.engine.grading.marker import Marker
from shamrun.engine.study import keyless
from shamrun.engine.study.answers import Answer
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import take_inventory

_MOST_FAULTS = 0.1


def grade_against_other_keys(study: Study) -> None:
    """Do so for each eval that lacks it. If the grader keeps failing, the verdict says what is not known."""
    lacking = [
        each
        for each in keyless.evals_to_check(take_inventory(study.path, study.pinned))
        if not keyless.stored(each)
    ]
    with Marker(study) as marker:

        def score(answers: list[Answer]) -> list[float]:
            marker.allow_for(len(answers), share=_MOST_FAULTS)
            return [grade.score for grade in marker.grades(answers)]

        try:
            for result in lacking:
                keyless.store(result, keyless.measure(study, result, score))
        except UserError as error:
            logging.getLogger(__name__).warning(f"The answers cannot be graded against other keys. {error}")
