# The API of this package. Each name is imported when it is first used.

from . import create as create, edit as edit
from .analyses import (
    await_analyses as await_analyses,
    run_standard_instrument as run_standard_instrument,
    submit_heatmap_jobs as submit_heatmap_jobs,
)
from .create import create_demo as create_demo, create_study as create_study
from .doctor import examine as examine
from .edit import ChangedOnDiskError as ChangedOnDiskError, Checked as Checked
from .follow import StudyProgress as StudyProgress, follow_jobs as follow_jobs
from .hypotheses import (
    check_hypothesis as check_hypothesis,
    queue_scrubs as queue_scrubs,
    save_hypothesis as save_hypothesis,
    warm_up as warm_up,
)
from .power_analysis import Forecast as Forecast, forecast as forecast
from .preferences import (
    Known as Known,
    known_studies as known_studies,
    read_preferences as read_preferences,
    remember as remember,
)
from .preflight import (
    preflight_saved_protocol as preflight_saved_protocol,
    preflight_study as preflight_study,
)
from .queue_control import call_executor as call_executor
from .redo import find_stale as find_stale
from .start import (
    FrozenStudy as FrozenStudy,
    PendingStart as PendingStart,
    StartPreview as StartPreview,
    freeze_if_unchanged as freeze_if_unchanged,
    preview_start as preview_start,
    queue_study as queue_study,
)
from .study_jobs import count_planned_analyses as count_planned_analyses, require_trained as require_trained
