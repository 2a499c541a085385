# The API of this package. Each name is imported when it is first used.

from .consistency import Grading as Grading, identify_grader as identify_grader
from .evals import (
    OutcomeGrader as OutcomeGrader,
    graded as graded,
    regrade_amended as regrade_amended,
    regrade_stale as regrade_stale,
    store_diverged as store_diverged,
)
from .other_keys import grade_against_other_keys as grade_against_other_keys
from .references import as_a_model_writes as as_a_model_writes, in_common_forms as in_common_forms
from .scorer import Scorer as Scorer, freeze_imports as freeze_imports
