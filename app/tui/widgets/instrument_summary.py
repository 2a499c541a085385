"""Draws the summary of a standard instrument, for its command and for the workbench."""

from rich.console import Group, RenderableType
from rich.table import Column, Table

from shamrun.app.text import safe_text
from shamrun.engine.circuits import InstrumentSummary


def render_instrument_summary(summary: InstrumentSummary) -> RenderableType:
    """Lay out a summary: its title, its sentences, what the instrument cannot show, and its table."""
    sentences = [safe_text(sentence) for sentence in summary.sentences]
    return Group(
        safe_text(summary.title, "bold"),
        *sentences,
        safe_text(f"{summary.description}\n", "dim"),
        instrument_table(summary),
        "",
    )


def instrument_table(summary: InstrumentSummary) -> Table:
    """A summary's table."""
    columns = [Column(safe_text(name), overflow="fold", header_style="dim") for name in summary.columns]
    table = Table(*columns, box=None)
    for row in summary.rows:
        table.add_row(*map(safe_text, row))
    return table
