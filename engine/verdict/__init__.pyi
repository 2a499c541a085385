# The API of this package. Each name is imported when it is first used.

from . import scores as scores
from .baselines import baseline_blockers as baseline_blockers
from .blockers import (
    Blocker as Blocker,
    missing as missing,
    no_placebo as no_placebo,
    seed_blockers as seed_blockers,
    shape_blockers as shape_blockers,
)
from .decision import is_rejection_out_of_reach as is_rejection_out_of_reach
from .descriptives import Shown as Shown
from .evalue import (
    RatioScale as RatioScale,
    e_value as e_value,
    e_values_from_rates as e_values_from_rates,
    e_values_from_ratio as e_values_from_ratio,
)
from .evidence import (
    MIN_LATE_LEAD_SHARE as MIN_LATE_LEAD_SHARE,
    Evidence as Evidence,
    late_checkpoints as late_checkpoints,
)
from .exported import (
    STUDY_COLUMN as STUDY_COLUMN,
    ExportedBlocker as ExportedBlocker,
    FromStudy as FromStudy,
)
from .gate_names import (
    DEFAULT_THRESHOLD as DEFAULT_THRESHOLD,
    GATE_TITLES as GATE_TITLES,
    OPEN_FIRST as OPEN_FIRST,
    GateName as GateName,
)
from .gates import (
    CONTROL_BASELINE_RANGE as CONTROL_BASELINE_RANGE,
    Gate as Gate,
    cap_control_share as cap_control_share,
    control_can_move as control_can_move,
    control_share_of_gain as control_share_of_gain,
    is_flat as is_flat,
    rejection_bound as rejection_bound,
)
from .intervals import compare as compare, variance_and_freedom as variance_and_freedom
from .levels import (
    DESCRIPTIVE_LEVEL as DESCRIPTIVE_LEVEL,
    FEWEST_SEEDS as FEWEST_SEEDS,
    MOST_SEEDS as MOST_SEEDS,
    confidence_level as confidence_level,
    percent as percent,
)
from .outside import (
    blockers_from_scores as blockers_from_scores,
    design_for as design_for,
    judge as judge,
    judge_arranged as judge_arranged,
)
from .parsing import FormatGain as FormatGain, format_blockers as format_blockers, format_gain as format_gain
from .pivot import read_table as read_table
from .placebos import idle_blockers as idle_blockers
from .rule import (
    Look as Look,
    RuleSettings as RuleSettings,
    Verdict as Verdict,
    VerdictWord as VerdictWord,
    decide as decide,
    take_look as take_look,
)
from .scores import Outcome as Outcome, Scores as Scores, Units as Units, seeds_by_arm as seeds_by_arm
from .table import COLUMNS as COLUMNS, reads_as_no_value as reads_as_no_value
from .timeseries import (
    TERMS as TERMS,
    Fit as Fit,
    default_onset as default_onset,
    fit_arms as fit_arms,
    fit_time_series as fit_time_series,
    fitted as fitted,
)
