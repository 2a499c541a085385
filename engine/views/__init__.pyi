# The API of this package. Each name is imported when it is first used.

from . import scrubs as scrubs
from .heatmap_details import build_cell_detail as build_cell_detail
from .heatmap_types import (
    CellDetail as CellDetail,
    Heatmap as Heatmap,
    HeatmapCell as HeatmapCell,
    HeatmapQuery as HeatmapQuery,
    HeatmapView as HeatmapView,
    nearby_steps as nearby_steps,
    read_ahead as read_ahead,
    read_detail as read_detail,
    read_heatmap as read_heatmap,
)
from .heatmaps import build_heatmap as build_heatmap
from .key_findings import KeyFinding as KeyFinding
from .plots import Curve as Curve, Layout as Layout, Plot as Plot, Point as Point, Unit as Unit, View as View
from .preflight_summary import (
    PreflightSummary as PreflightSummary,
    summarize_preflight as summarize_preflight,
)
from .queue_activity import QueueActivity as QueueActivity, has_work as has_work
from .samples import (
    FILTERS as FILTERS,
    GLIMPSE as GLIMPSE,
    Filter as Filter,
    Page as Page,
    Query as Query,
    SampleRow as SampleRow,
    ShownAnswer as ShownAnswer,
    read_page as read_page,
)
from .scrubs import (
    ScrubView as ScrubView,
    checkpoints_of_seed as checkpoints_of_seed,
    request_at_cursor as request_at_cursor,
)
from .snapshot import (
    HEAVY as HEAVY,
    FileStamps as FileStamps,
    ScoresFileResults as ScoresFileResults,
    StudyResults as StudyResults,
    StudySnapshot as StudySnapshot,
    poll_study as poll_study,
    read_scores_file_results as read_scores_file_results,
    read_study_results as read_study_results,
    read_verdict_summary as read_verdict_summary,
)
from .training_curves import training_plots as training_plots
from .trajectories import (
    scores_file_trajectories as scores_file_trajectories,
    study_trajectories as study_trajectories,
)
from .verdict_summary import (
    Bar as Bar,
    GateSummary as GateSummary,
    Sentence as Sentence,
    VerdictSummary as VerdictSummary,
    summarize_verdict as summarize_verdict,
)
