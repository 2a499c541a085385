# The API of this package. Each name is imported when it is first used.

from .launch import run_workbench as run_workbench
from .widgets.graph import draw_hypothesis_tree as draw_hypothesis_tree
from .widgets.instrument_summary import render_instrument_summary as render_instrument_summary
