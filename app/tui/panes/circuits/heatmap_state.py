"""The heatmap that the Circuits pane shows, with its selected cell and its colour scale."""

from dataclasses import replace

from shamrun.app.tui.state.session import next_in_cycle
from shamrun.app.tui.widgets.heatmap import round_scale
from shamrun.engine.core import RunId
from shamrun.engine.views import Heatmap, HeatmapCell, HeatmapQuery


class HeatmapState:
    """The heatmap on the screen. Its selection and colour scale last while the user moves the cursor."""

    def __init__(self) -> None:
        self.heatmap: Heatmap | None = None
        self.query: HeatmapQuery | None = None
        """The query that the heatmap answers."""
        self._position: tuple[int, int] | None = None
        self._scales: dict[object, float] = {}

    @property
    def has_cells(self) -> bool:
        """Whether there is a heatmap with computed results."""
        return bool(self.heatmap and self.heatmap.rows)

    @property
    def selected_position(self) -> tuple[int, int]:
        """The selected ``(row, column)``. It starts on the strongest head, and stays when the map changes."""
        heatmap = self.heatmap
        assert heatmap
        if self._position is None:
            heads = (cell for cell in heatmap.cells_by_strength if "MLP" not in cell.name)
            self._position = heatmap.position_of(next(heads))
        row, column = self._position
        return min(row, len(heatmap.rows) - 1), min(column, len(heatmap.columns) - 1)

    @property
    def selected_cell(self) -> HeatmapCell | None:
        """The selected component, or ``None`` if there is none at the selected position."""
        if not self.heatmap or not self.heatmap.rows:
            return None
        row, column = self.selected_position
        return list(self.heatmap.rows.values())[row][column]

    @property
    def colour_scale(self) -> float:
        """The magnitude that gets the strongest colour.

        It is fixed when a kind of map is first shown, so that colours can be compared across steps and arms.
        """
        assert self.heatmap
        return self._scales.setdefault(self._scale_key(), round_scale(self.heatmap.scale_limit))

    def show(self, query: HeatmapQuery | None, heatmap: Heatmap | None) -> None:
        """Replace the heatmap. The selection is reset if the columns change between heads and positions."""
        if query and self.query and _is_by_position(query) != _is_by_position(self.query):
            self._position = None
        self.query = query
        self.heatmap = heatmap

    def move_selection(self, rows: int, columns: int) -> None:
        """Move the selection by rows and columns."""
        row, column = self.selected_position
        self._position = (max(0, row + rows), max(0, column + columns))

    def select_by_rank(self, by: int) -> None:
        """Move the selection through the components in order of strength."""
        assert self.heatmap
        cell = next_in_cycle(self.heatmap.cells_by_strength, self.selected_cell, by)
        self._position = self.heatmap.position_of(cell)

    def rescale(self, factor: float) -> None:
        """Multiply the colour scale by a factor, and round it."""
        self._scales[self._scale_key()] = round_scale(self.colour_scale * factor)

    def fit_scale(self) -> None:
        """Set the colour scale to the largest magnitude in this heatmap."""
        assert self.heatmap
        largest = max(abs(cell.estimate.value) for cell in self.heatmap.cells_by_strength)
        self._scales[self._scale_key()] = round_scale(largest)

    def _scale_key(self) -> object:
        """A key that is equal for maps that share a scale: all runs and steps, and both "minus" views."""
        assert self.heatmap and self.query
        view = "minus" if self.query.view.startswith("minus") else self.query.view
        other_settings = replace(self.query, run=RunId("", 0), step=0, view="checkpoint")
        return other_settings, view, self.heatmap.unit


def _is_by_position(query: HeatmapQuery) -> bool:
    return query.by_position and query.view != "mediation"
