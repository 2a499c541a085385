# The API of this package. Each name is imported when it is first used.

from .circuits import render_mediation as render_mediation, render_patching as render_patching
from .progress import (
    follow_analyses as follow_analyses,
    follow_study as follow_study,
    follow_trials as follow_trials,
    reattach_hint as reattach_hint,
)
from .sweep import render_trials as render_trials
from .verdict import render_verdict as render_verdict
