"""The Circuits pane."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from textwrap import shorten
from typing import Any, ClassVar, get_args

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal, Vertical
from typing_extensions import override

from shamrun.app.text import safe_line, safe_text
from shamrun.app.tui.keys import KeyHint
from shamrun.app.tui.panes.circuits.bindings import ACTIONS_WITHOUT_A_MAP, CIRCUITS_KEYS, TOP_HEAD_COUNT
from shamrun.app.tui.panes.circuits.cell import draw_cell_details
from shamrun.app.tui.panes.circuits.findings import FindingsPanel
from shamrun.app.tui.panes.circuits.heatmap_jobs import HeatmapJobs
from shamrun.app.tui.panes.circuits.heatmap_state import HeatmapState
from shamrun.app.tui.panes.circuits.instruments import choose_and_run_instrument
from shamrun.app.tui.panes.circuits.scrubs import HypothesisPanel
from shamrun.app.tui.panes.pane import Pane, draw_placeholder
from shamrun.app.tui.state.session import next_in_cycle
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.heatmap import HeatmapGrid
from shamrun.app.tui.widgets.rows import tab_row
from shamrun.app.tui.widgets.text_panel import Drawing, TextPanel
from shamrun.engine.circuits import SCRUBBING_DESCRIPTIONS, Component, Hypothesis, patch_plan
from shamrun.engine.core import MAIN, TARGET, RunId, UserError
from shamrun.engine.protocol import PatchMethod
from shamrun.engine.tasks import PAIR_TASKS
from shamrun.engine.views import (
    FindingsView,
    Heatmap,
    HeatmapCell,
    HeatmapCellDetail,
    HeatmapQuery,
    HeatmapView,
    computed_steps,
    prefetch_heatmaps,
    read_cell_detail,
    read_heatmap,
)
from shamrun.engine.workflows import submit_attention

_FINDINGS_VIEWS: tuple[FindingsView, ...] = get_args(FindingsView)
_VIEWS: list[HeatmapView | FindingsView] = [*get_args(HeatmapView), *_FINDINGS_VIEWS]


class CircuitsPane(Pane[StudySession]):
    """Shows which components matter at the cursor's checkpoint, and what training changed.

    The CSS class ``zoomed`` is set while a component's details fill the pane, and ``hypothesis-zoomed``
    while the hypothesis does. ``shows-findings`` is set in the views that have no map.
    """

    TITLE = "Circuits"
    USES_CURSOR = True
    BINDINGS: ClassVar[list[BindingType]] = [*CIRCUITS_KEYS]

    def __init__(self, session: StudySession) -> None:
        super().__init__(session)
        self.map_state = HeatmapState()
        self.cell_detail: HeatmapCellDetail | None = None
        self._settings = HeatmapQuery(session.path, run=RunId(MAIN, 0), step=0)
        """The view, units, method and task that the user chose. Its run and step are not used."""
        self._findings_view: FindingsView | None = None
        """The view of text and charts that is shown in place of the map, if any."""
        self._mapped_steps: frozenset[int] = frozenset()
        self._load_error: str | None = None
        self._jobs = HeatmapJobs(self)
        self._grid = HeatmapGrid()
        self._view_tabs = TextPanel(self._draw_view_tabs, "views")
        self._map_panel = TextPanel(self._draw_map, "map")
        self._cell_panel = TextPanel(self._draw_cell, "cell")
        self._caption = TextPanel(self._draw_caption, "caption")
        self.hypothesis_panel = HypothesisPanel(self)
        self.findings_panel = FindingsPanel(self)

    @override
    def compose(self) -> ComposeResult:
        yield self._view_tabs
        yield self.findings_panel
        with Horizontal(id="map-and-side"):
            yield self._map_panel
            with Vertical(id="circuits-side"):
                yield self._cell_panel
                yield self.hypothesis_panel
        yield self._caption

    @property
    def query_at_cursor(self) -> HeatmapQuery:
        """The heatmap that should be shown: the user's settings, at the cursor's run and step."""
        outcomes = self.session.study.pinned.outcome_items
        outcome = self._settings.outcome if self._settings.outcome in outcomes else None
        return replace(self._settings, run=self.session.run, step=self.session.step, outcome=outcome)

    @property
    def heatmap(self) -> Heatmap | None:
        """The heatmap that is shown, once it has been read."""
        return self.map_state.heatmap

    @property
    def selected(self) -> HeatmapCell | None:
        """The selected component."""
        return self.map_state.selected_cell

    @override
    def redraw(self) -> None:
        if self.session.why_no_results:
            self._show_heatmap(None, None)
        else:
            self.queue_changed()
            if self._jobs.is_enabled and self.display:
                self._queue_missing_results()

    @override
    def queue_changed(self) -> None:
        if self.session.why_no_results:
            return
        if self._findings_view:
            self.findings_panel.show(self.query_at_cursor, self._findings_view)
        else:
            self._load_heatmap()
            self.hypothesis_panel.set_query(self.query_at_cursor)

    @override
    def computed_steps(self) -> frozenset[int] | None:
        if self._findings_view:
            findings = self.findings_panel.findings
            return findings.computed_steps if findings else None
        return (
            self.hypothesis_panel.scrubbed_steps
            if self.has_class("hypothesis-zoomed")
            else self._mapped_steps
        )

    @override
    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        needs_map = action not in ACTIONS_WITHOUT_A_MAP
        return super().check_action(action, parameters) and not (needs_map and self._findings_view)

    @override
    def hints(self) -> list[KeyHint]:
        if self._findings_view:
            compute = [] if self._findings_view == "summary" else [("c", "compute")]
            return [("d", "view"), *compute, ("↑↓", "scroll"), ("o", "outcome")]
        if self.has_class("hypothesis-zoomed"):
            scrub_hints = [("s", "scrub"), ("S", "scrub all")]
            return [("Esc", "back"), *scrub_hints, ("e", "edit"), ("W", "save"), ("L", "load")]
        if self.has_class("zoomed"):
            return [("Esc", "back to the map"), ("↑↓", "scroll"), ("n", "next strongest"), ("H", "attention")]
        hints = dict(super().hints()) | {"f": "features", "v": "scrubs", "x": f"top {TOP_HEAD_COUNT}"}
        if self._jobs.is_enabled:
            hints["c"] = "stop"
        if self.hypothesis_panel.hypothesis.nodes:
            first_keys = ["s", "f", "v"]
        else:
            first_keys = ["d", "Space" if self.selected else "c", "n"]
        return sorted(hints.items(), key=lambda hint: hint[0] not in first_keys)

    def text_to_copy(self) -> str:
        """The hypothesis as YAML if it fills the pane, and otherwise the map as tab-separated values."""
        if self._findings_view:
            return self.findings_panel.as_text()
        if self.has_class("hypothesis-zoomed"):
            return self.hypothesis_panel.hypothesis.to_yaml()
        if not self.heatmap:
            return ""
        lines = []
        for cell in self.heatmap.cells_by_strength:
            numbers = [f"{value:.6g}" for value in cell.estimate]
            lines.append("\t".join([cell.name, *numbers]))
        return "\n".join([f"component\t{self.heatmap.unit}\tlow\thigh", *lines]) if lines else ""

    def action_cycle_view(self, by: int) -> None:
        """Switch to the next or the previous view."""
        view = next_in_cycle(_VIEWS, self._findings_view or self._settings.view, by)
        self._findings_view = next((name for name in _FINDINGS_VIEWS if name == view), None)
        self.set_class(self._findings_view is not None, "shows-findings")
        self._change_settings(**{} if self._findings_view else {"view": view})
        self._view_tabs.redraw()
        self.screen.refresh_bindings()

    def action_toggle_positions(self) -> None:
        """Switch between the heads and MLPs, and the residual stream at each token position."""
        if self._settings.view == "mediation":
            self.show_message("Mediation moves entire components. Press d for a view that has positions.")
        else:
            self._change_settings(by_position=not self._settings.by_position)

    def action_toggle_units(self) -> None:
        """Switch between shares and raw effects."""
        self._change_settings(raw=not self._settings.raw)

    def action_next_method(self) -> None:
        """Switch to the next patching method or, in mediation, to the next direction or measure."""
        if self._settings.view == "mediation":
            self._change_settings(mediation_variant=self._settings.mediation_variant + 1)
        elif protocol := self.session.protocol:
            current = self._settings.method or patch_plan(protocol).method
            self._change_settings(method=next_in_cycle(list(get_args(PatchMethod)), current, 1))

    def action_next_task(self) -> None:
        """Switch to the next task of prompt pairs or, in a view that needs no pairs, to the next outcome."""
        protocol = self.session.protocol
        if protocol is None:
            return
        if self._settings.view != "mediation" and not self._findings_view:
            own_outcomes = [
                name for name, task in protocol.tasks.items() if not task.builtin and name != TARGET
            ]
            tasks: list[str | None] = [None, *own_outcomes, *PAIR_TASKS]  # None is the protocol's choice
            self._change_settings(task=next_in_cycle(tasks, self._settings.task, 1))
        else:
            plan = protocol.circuits.mediate
            current = self.query_at_cursor.outcome or (plan.outcome if plan else TARGET)
            outcomes = [outcome.id for outcome in protocol.outcomes]
            self._change_settings(outcome=next_in_cycle(outcomes, current, 1))

    def action_rescale(self, factor: float) -> None:
        """Multiply the colour scale by a factor."""
        if self.map_state.has_cells:
            self.map_state.rescale(factor)
            self._map_panel.redraw()

    def action_fit_scale(self) -> None:
        """Fit the colour scale to the largest effect in this map."""
        if self.map_state.has_cells:
            self.map_state.fit_scale()
            self._map_panel.redraw()

    def action_toggle_computing(self) -> None:
        """Start or stop queuing jobs for the results that are missing at the cursor."""
        if self._findings_view:
            self.findings_panel.ask_and_compute()
        elif self.session.protocol:
            self._jobs.is_enabled = not self._jobs.is_enabled
            self._queue_missing_results()
            self._show_heatmap(self.map_state.query, self.heatmap)

    @work(exclusive=True, group="instrument")
    async def action_run_instrument(self) -> None:
        """Offer the other instruments, and run one on the cursor's checkpoint."""
        if not self.session.why_no_results:
            await choose_and_run_instrument(self, self.query_at_cursor)

    @work(exclusive=True, group="attention")
    async def action_compute_attention(self) -> None:
        """Queue the attention of all heads at the cursor's step, for the details of each."""
        if not self.session.why_no_results:
            submitting = self.session.helpers.quick.submit(submit_attention, self.query_at_cursor)
            if (job_ids := await self.await_or_show_error(submitting)) is not None:
                state = "is being computed" if job_ids else "has been computed"
                self.show_message(f"The attention {state}. Enter on a head shows it.")
                self.session.poll_now()

    def action_toggle_component(self) -> None:
        """Add the selected component to the hypothesis, or remove it."""
        cell = self.selected
        if cell and Component.parse(cell.name).kind in ("head", "mlp", "embed"):
            self.hypothesis_panel.toggle_components([cell.name])
        else:
            self.show_message("A hypothesis is made of heads, MLPs and the embedding. Select one on the map.")

    def action_add_top_heads(self) -> None:
        """Add the strongest heads that are not yet in the hypothesis."""
        names = [cell.name for cell in self.heatmap.cells_by_strength] if self.heatmap else []
        included = self.hypothesis_panel.component_names
        heads = [name for name in names if Component.parse(name).kind == "head" and name not in included]
        self.hypothesis_panel.toggle_components(heads[:TOP_HEAD_COUNT])

    def action_new_hypothesis(self) -> None:
        """Replace the hypothesis with an empty one."""
        self.hypothesis_panel.set_hypothesis(Hypothesis())

    def action_scrub(self, all_checkpoints: bool) -> None:
        """Scrub the hypothesis, and show it in full if its results would not fit beside the map."""
        is_started = self.hypothesis_panel.start_scrub(all_checkpoints)
        if is_started and (all_checkpoints or not self.screen.has_class("wide", "tall")):
            self._set_hypothesis_zoomed(True)

    def action_set_features(self) -> None:
        """Ask which features the selected component's node depends on."""
        self.hypothesis_panel.ask_for_features(self.selected.name if self.selected else "")

    def action_edit_hypothesis(self) -> None:
        """Open the hypothesis in an editor."""
        self.hypothesis_panel.edit_as_yaml()

    def action_save_hypothesis(self) -> None:
        """Ask for a name, and save the hypothesis."""
        self.hypothesis_panel.ask_and_save()

    def action_load_hypothesis(self) -> None:
        """Ask for a hypothesis, and load it."""
        self.hypothesis_panel.ask_and_load()

    def action_zoom_hypothesis(self) -> None:
        """Let the hypothesis fill the pane, or go back to the map."""
        self._set_hypothesis_zoomed(not self.has_class("hypothesis-zoomed"))

    def action_zoom(self) -> None:
        """Let the selected component's details fill the pane, or go back to the map."""
        if self.has_class("hypothesis-zoomed"):
            self._set_hypothesis_zoomed(False)
            return
        self.set_class(not self.has_class("zoomed") and self.selected is not None, "zoomed")
        self._cell_panel.redraw(top_row=0)
        self.screen.refresh_bindings()

    def action_back(self) -> None:
        """Go back to the map."""
        self._set_hypothesis_zoomed(False)

    def action_move(self, rows: int, columns: int) -> None:
        """Move the selection on the map, or scroll the panel that fills the pane."""
        if self._findings_view:
            self.findings_panel.scroll_by(rows)
        elif self.has_class("hypothesis-zoomed"):
            self.hypothesis_panel.scroll_by(rows)
        elif self.has_class("zoomed"):
            self._cell_panel.scroll_by(rows)
        elif self.map_state.has_cells:
            self.map_state.move_selection(rows, columns)
            self._show_selection()

    def action_select_by_rank(self, by: int) -> None:
        """Select the next or the previous component in order of strength."""
        if self.map_state.has_cells:
            self.map_state.select_by_rank(by)
            self._show_selection()

    def on_hypothesis_panel_changed(self) -> None:
        """Redraw what shows the hypothesis: the ticks on the map, the caption and the key bar."""
        self.set_class(bool(self.hypothesis_panel.hypothesis.nodes), "has-hypothesis")
        self._map_panel.redraw()
        self._caption.redraw()
        self.post_message(self.RulerChanged())
        self.screen.refresh_bindings()

    def _set_hypothesis_zoomed(self, is_zoomed: bool) -> None:
        self.remove_class("zoomed").set_class(is_zoomed, "hypothesis-zoomed")
        self.hypothesis_panel.redraw(top_row=0)
        self._cell_panel.redraw(top_row=0)
        self.on_hypothesis_panel_changed()

    def _change_settings(self, **changes: Any) -> None:
        self._settings = replace(self._settings, **changes)
        self.redraw()

    @work(exclusive=True, group="map")
    async def _load_heatmap(self) -> None:
        query = self.query_at_cursor
        self._load_error = None
        helper = self.session.helpers.results
        try:
            self._show_heatmap(query, await helper.call(read_heatmap, query))
            self._mapped_steps = await helper.call(computed_steps, query)
        except UserError as error:
            self._load_error = str(error)
            self._mapped_steps = frozenset()
            self._show_heatmap(None, None)
        self.post_message(self.RulerChanged())

    @work(exclusive=True, group="cell")
    async def _load_cell_detail(self) -> None:
        """Read the selected component's details, and then prefetch the maps of the nearby checkpoints."""
        helper = self.session.helpers.results
        if self.map_state.query and (cell := self.selected):
            with suppress(UserError):
                self.cell_detail = await helper.call(read_cell_detail, self.map_state.query, cell.name)
                self._cell_panel.redraw()
                await helper.call(prefetch_heatmaps, self.map_state.query)

    @work(exclusive=True, group="compute")
    async def _queue_missing_results(self) -> None:
        await self._jobs.queue_missing(None if self._findings_view else self.query_at_cursor)

    def _show_heatmap(self, query: HeatmapQuery | None, heatmap: Heatmap | None) -> None:
        if query != self.map_state.query:
            self.cell_detail = None
        self.map_state.show(query, heatmap)
        self._map_panel.set_title(safe_line(heatmap.title) if heatmap else self.TITLE)
        self._show_selection()
        self._view_tabs.redraw()
        self._caption.redraw()
        self.screen.refresh_bindings()

    def _show_selection(self) -> None:
        cell = self.selected
        self.set_class(self.has_class("zoomed") and cell is not None, "zoomed")
        self._cell_panel.set_title(cell.name if cell else "")
        self._map_panel.redraw()
        self._cell_panel.redraw()
        self._load_cell_detail()

    def _draw_view_tabs(self, width: int, _: int) -> Iterator[Text]:
        line = tab_row(_VIEWS, self._findings_view or self._settings.view)
        if self._jobs.is_enabled and not self._findings_view:
            line.append("  computing on" if width > 90 else " c: on", "muted")
        line.no_wrap = True
        yield line

    def _draw_map(self, width: int, height: int) -> Drawing:
        heatmap = self.heatmap
        if heatmap is None:
            return draw_placeholder(self.session.why_no_results or self._load_error or "Reading…")
        if not heatmap.rows:
            reasons = [remark.text for remark in heatmap.remarks] or ["This has not been computed yet."]
            return draw_placeholder(*reasons, self._jobs.describe_progress(heatmap) or self.session.advice)
        return self._grid.draw(
            self.app.console,
            heatmap,
            selected=self.map_state.selected_position,
            ticked_names=self.hypothesis_panel.component_names,
            scale=self.map_state.colour_scale,
            size=(width, height),
        )

    def _draw_cell(self, width: int, height: int) -> Drawing:
        if self.heatmap and (cell := self.selected):
            size = (width, height)
            return draw_cell_details(self.app, self.session, self.heatmap, cell, self.cell_detail, size)
        return []

    def _draw_caption(self, width: int, _: int) -> Iterator[Text]:
        """The lines under the map: the most important remark, and what the instrument can and cannot show."""
        hypothesis = self.hypothesis_panel.hypothesis
        if self.has_class("hypothesis-zoomed"):
            yield safe_text(SCRUBBING_DESCRIPTIONS[self.hypothesis_panel.rung], "muted")
        elif heatmap := self.heatmap:
            has_warning = any(remark.is_warning for remark in heatmap.remarks)
            if hypothesis.nodes and not heatmap.missing_job_keys and not has_warning:
                yield self.hypothesis_panel.summary_line()
            elif heatmap.rows and heatmap.remarks:
                remark = heatmap.remarks[0]
                text = f"{self._jobs.describe_progress(heatmap)} {remark.text}"
                yield safe_line(shorten(text, width, placeholder="…"), "warn" if remark.is_warning else "")
            yield safe_text(heatmap.instrument, "muted")
