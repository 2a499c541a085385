# The API of this package. Each name is imported when it is first used.

from .launch import run_workbench as run_workbench
from .widgets.graph import draw_graph as draw_graph
from .widgets.instrument_summary import render_instrument_summary as render_instrument_summary
