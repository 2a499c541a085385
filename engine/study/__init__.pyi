# The API of this package. Each name is imported when it is first used.

from . import keyless as keyless, layout as layout, pruning as pruning
from .answers import Answer as Answer, stored_answers as stored_answers
from .chat import ChatVariables as ChatVariables
from .design import protocol_blockers as protocol_blockers
from .evals import (
    EvalSlot as EvalSlot,
    StoredEval as StoredEval,
    eval_key as eval_key,
    eval_slot as eval_slot,
    is_planned as is_planned,
)
from .exporting import export_scores as export_scores
from .facts import StudyFacts as StudyFacts
from .first_results import note_result as note_result
from .folder import Study as Study
from .invariants import (
    agreed as agreed,
    find_mismatches as find_mismatches,
    grading_mismatch as grading_mismatch,
)
from .inventory import (
    Cell as Cell,
    Inventory as Inventory,
    baseline_for_environment as baseline_for_environment,
    take_inventory as take_inventory,
)
from .judgement import Judgement as Judgement
from .layout import PROTOCOL_FILE as PROTOCOL_FILE, run_folder as run_folder
from .plan import (
    JOB_KINDS as JOB_KINDS,
    PlannedJob as PlannedJob,
    describe_work as describe_work,
    list_work as list_work,
    plan_jobs as plan_jobs,
    runs_in_one_job as runs_in_one_job,
)
from .preflight_result import (
    PREFLIGHT_RESULT_FILE as PREFLIGHT_RESULT_FILE,
    PREFLIGHT_SCRATCH as PREFLIGHT_SCRATCH,
    TRAINING_TASK as TRAINING_TASK,
    PreflightExample as PreflightExample,
    PreflightResult as PreflightResult,
    PreflightStep as PreflightStep,
    PreflightTask as PreflightTask,
)
from .preflight_scores import (
    PreflightScore as PreflightScore,
    keep_score as keep_score,
    preflight_scores as preflight_scores,
)
from .probes import (
    PROBE_ITEMS as PROBE_ITEMS,
    PROBE_TOKENS as PROBE_TOKENS,
    Probe as Probe,
    rounding_in as rounding_in,
)
from .records import (
    BASE as BASE,
    DIVERGED as DIVERGED,
    GraderChange as GraderChange,
    RunRecord as RunRecord,
    Segment as Segment,
    restore as restore,
    set_aside as set_aside,
)
from .regrading import (
    find_regrading as find_regrading,
    has_older_grades as has_older_grades,
    reads_token_ids as reads_token_ids,
)
from .results import Scoring as Scoring, whole_scores as whole_scores
from .review import RunReview as RunReview, review_run as review_run
from .runs import (
    Attempt as Attempt,
    StepLog as StepLog,
    attempt_to_show as attempt_to_show,
    current_attempt as current_attempt,
    read_training_log as read_training_log,
    run_key as run_key,
    stale_attempts as stale_attempts,
)
from .sequential import stop_if_final as stop_if_final
from .setups import (
    Invariants as Invariants,
    Setup as Setup,
    differences as differences,
    label_differences as label_differences,
    setting_differences as setting_differences,
)
from .sources import ScoresFile as ScoresFile, Source as Source, open_source as open_source
from .staleness import StaleResult as StaleResult, stale_results as stale_results, why_stale as why_stale
