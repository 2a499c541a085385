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
from .decision import is_out_of_reach as is_out_of_reach
from .descriptives import Shown as Shown
from .evalue import (
    RatioScale as RatioScale,
    e_value as e_value,
    from_rates as from_rates,
    from_ratio as from_ratio,
)
from .evidence import FLUKE_SHARE as FLUKE_SHARE, Evidence as Evidence, late_checkpoints as late_checkpoints
from .exported import STUDY_COLUMN as STUDY_COLUMN, ExportedBlocker as ExportedBlocker, FromStudy as FromStudy
from .gate_names import (
    DEFAULT_THRESHOLD as DEFAULT_THRESHOLD,
    GATE_TITLES as GATE_TITLES,
    OPEN_FIRST as OPEN_FIRST,
    GateName as GateName,
)
from .gates import (
    MOVABLE as MOVABLE,
    Gate as Gate,
    can_move as can_move,
    capped_share as capped_share,
    is_flat as is_flat,
    odds_share as odds_share,
    rejection_bound as rejection_bound,
)
from .intervals import compare as compare, variance_and_freedom as variance_and_freedom
from .levels import (
    DESCRIPTIVE_LEVEL as DESCRIPTIVE_LEVEL,
    FEWEST_SEEDS as FEWEST_SEEDS,
    MOST_SEEDS as MOST_SEEDS,
    level_for as level_for,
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
    Word as Word,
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
    fit_series as fit_series,
    fitted as fitted,
)
