# The API of this package. Each name is imported when it is first used.

from .consistency import GraderIdentity as GraderIdentity, identify_grader as identify_grader
from .evals import (
    OutcomeGrader as OutcomeGrader,
    grade_answers as grade_answers,
    regrade_after_amendment as regrade_after_amendment,
    regrade_stale_evals as regrade_stale_evals,
    store_diverged_eval as store_diverged_eval,
)
from .other_keys import grade_against_other_keys as grade_against_other_keys
from .references import (
    reference_as_completion as reference_as_completion,
    reference_in_common_formats as reference_in_common_formats,
)
from .scorer import Scorer as Scorer, freeze_imports as freeze_imports
