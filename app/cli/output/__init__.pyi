# The API of this package. Each name is imported when it is first used.

from .circuits import render_mediation as render_mediation, render_patching as render_patching
from .progress import (
    follow_analyses as follow_analyses,
    follow_study as follow_study,
    how_to_return as how_to_return,
)
from .verdict import render_verdict as render_verdict
