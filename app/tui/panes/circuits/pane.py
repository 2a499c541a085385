"""Which components matter at the cursor's checkpoint, and what training changed."""

import asyncio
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

from shamrun.app.text import one_line, plain
from shamrun.app.tui.keys import FAR, key
from shamrun.app.tui.panes.circuits.cell import draw_cell, strongest
from shamrun.app.tui.panes.circuits.instruments import choose_and_run_instrument
from shamrun.app.tui.panes.circuits.scrubs import Scrubs
from shamrun.app.tui.panes.pane import Pane, notice
from shamrun.app.tui.state.session import cycled
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.heatmap import Grid, round_scale
from shamrun.app.tui.widgets.sheet import Drawing, Sheet, tabs
from shamrun.engine.circuits import SCRUBBING, Component, Hypothesis, patch_plan
from shamrun.engine.core import MAIN, TARGET, RunId, UserError
from shamrun.engine.protocol import PatchMethod
from shamrun.engine.tasks import PAIR_TASKS
from shamrun.engine.views import (
    CellDetail,
    Heatmap,
    HeatmapCell,
    HeatmapQuery,
    HeatmapView,
    read_ahead,
    read_detail,
    read_heatmap,
)
from shamrun.engine.workflows import submit_heatmap_jobs

VIEWS: list[HeatmapView] = list(get_args(HeatmapView))
_SETTLING_SECONDS = 0.4
_TOP = 5


class CircuitsPane(Pane[StudySession]):
    TITLE = "Circuits"
    USES_CURSOR = True
    BINDINGS: ClassVar[list[BindingType]] = [
        key("d", "view(1)", "The next view: minus base, minus placebo, mediation", "view"),
        key("D", "view(-1)", "The view before"),
        key("c", "compute", "Compute what is missing as the cursor moves, or stop", "compute"),
        key("n", "strongest(1)", "Select the next strongest component", "strongest"),
        key("N", "strongest(-1)", "Select the strongest before"),
        key("p", "positions", "Switch between heads and the residual stream by position", "positions"),
        key("enter", "zoom", "Read the component's details in full, or go back", "details"),
        key("escape", "back", "Go back to the map"),
        key("u", "units", "Switch between shares and raw effects", "units"),
        key("m", "method", "The next method or, in mediation, direction and measure", "method"),
        key("o", "task", "The next task or, in mediation, outcome", "task"),
        key("space", "select", "Add the component to the hypothesis, or take it out", "select"),
        key("x", "top", f"Add the next {_TOP} strongest heads"),
        key("X", "clear", "Start a new hypothesis"),
        key("s", "scrub(False)", "Scrub the hypothesis at this checkpoint", "scrub"),
        key("S", "scrub(True)", "Scrub it at every checkpoint of every arm of this seed"),
        key("f", "features", "Give the component's node its features"),
        key("e", "edit", "Edit the hypothesis as YAML"),
        key("W", "write", "Save the hypothesis in the study"),
        key("L", "load", "Load a hypothesis: saved, bundled, a file, or from the history"),
        key("v", "scrubs", "Show the hypothesis, its results and the history in full"),
        key("i", "instrument", "Run another instrument at this checkpoint, such as the logit lens"),
        key("+", "scale(0.5)", "Deepen the colours"),
        key("-", "scale(2)", "Lighten the colours"),
        key("=", "scale(0)", "Fit the scale to this map"),
        key("down,j", "move(1, 0)", "Down a layer, or in the details"),
        key("up,k", "move(-1, 0)", "Up a layer, or in the details"),
        key("right,l", "move(0, 1)", "Right a cell"),
        key("left,h", "move(0, -1)", "Left a cell"),
        key("pagedown", "move(10, 0)", "Down ten layers"),
        key("pageup", "move(-10, 0)", "Up ten layers"),
        key("home,g", f"move({-FAR}, 0)", "To the first layer"),
        key("end,G", f"move({FAR}, 0)", "To the last layer"),
    ]

    def __init__(self, session: StudySession) -> None:
        super().__init__(session)
        self.heatmap: Heatmap | None = None
        self.detail: CellDetail | None = None
        self.is_computing = False
        self._settings = HeatmapQuery(session.path, RunId(MAIN, 0), 0)
        self._shown: HeatmapQuery | None = None
        self._asked: object = None
        self._trouble: str | None = None
        self._place: tuple[int, int] | None = None
        self._scales: dict[object, float] = {}
        self._jobs: list[int] = []
        self._grid = Grid()
        self._views, self._caveat = Sheet(self._draw_views, "views"), Sheet(self._draw_caveat, "caveat")
        self._map = Sheet(self._draw_map, "map")
        self._cell = Sheet(self._draw_cell, "cell")
        self.scrubs = Scrubs(self)

    def compose(self) -> ComposeResult:
        yield self._views
        with Horizontal():
            yield self._map
            with Vertical(id="beside"):
                yield self._cell
                yield self.scrubs
        yield self._caveat

    @property
    def wanted(self) -> HeatmapQuery:
        outcomes = self.session.study.pinned.outcome_items
        outcome = self._settings.outcome if self._settings.outcome in outcomes else None
        return replace(self._settings, run=self.session.run, step=self.session.step, outcome=outcome)

    @property
    def selected(self) -> HeatmapCell | None:
        if not self.heatmap or not self.heatmap.rows:
            return None
        row, column = self._held(self.heatmap)
        return [*self.heatmap.rows.values()][row][column]

    @property
    def scale(self) -> float:
        """Fixed when a kind of map is first shown, so that colours compare between steps and arms."""
        assert self.heatmap
        return self._scales.setdefault(self._kind(), round_scale(self.heatmap.reach))

    def redraw(self) -> None:
        if self.session.obstacle:
            self._show(None, None)
        else:
            self._load()
            self.scrubs.look_at(self.wanted)
            if self.is_computing and self.display:
                self._compute()

    def queue_changed(self) -> None:
        if not self.session.obstacle:
            self._load()
            self.scrubs.look_at(self.wanted)

    def hints(self) -> list[tuple[str, str]]:
        if self.has_class("scrubbing"):
            return [
                ("Esc", "back"),
                ("s", "scrub"),
                ("S", "scrub all"),
                ("e", "edit"),
                ("W", "save"),
                ("L", "load"),
            ]
        if self.has_class("zoomed"):
            return [("Esc", "back to the map"), ("↑↓", "scroll"), ("n", "next strongest")]
        pairs = [
            (name, "stop" if name == "c" and self.is_computing else hint) for name, hint in super().hints()
        ]
        first = (
            ["s", "f", "v"] if self.scrubs.hypothesis.nodes else ["d", "Space" if self.selected else "c", "n"]
        )
        pairs += [("f", "features"), ("v", "scrubs"), ("x", f"top {_TOP}")]
        return sorted(pairs, key=lambda pair: pair[0] not in first)

    def copied(self) -> str:
        if self.has_class("scrubbing"):
            return self.scrubs.hypothesis.to_yaml()
        cells = strongest(self.heatmap) if self.heatmap else []
        rows = ["\t".join([cell.name, *(f"{value:.6g}" for value in cell.figure)]) for cell in cells]
        return (
            "\n".join([f"component\t{self.heatmap.unit}\tlow\thigh", *rows]) if rows and self.heatmap else ""
        )

    def action_view(self, by: int) -> None:
        self._change(view=cycled(VIEWS, self._settings.view, by))

    def action_positions(self) -> None:
        if self._settings.view == "mediation":
            self.say("Mediation moves whole components. Press d for a view by position.")
        else:
            self._change(by_position=not self._settings.by_position)

    def action_units(self) -> None:
        if self._settings.view.startswith("minus"):
            self.say("Differences are always raw, since two models' shares are of different gaps.")
        else:
            self._change(raw=not self._settings.raw)

    def action_method(self) -> None:
        if self._settings.view == "mediation":
            self._change(way=self._settings.way + 1)
        elif protocol := self.session.protocol:
            self._change(
                method=cycled(
                    [*get_args(PatchMethod)], self._settings.method or patch_plan(protocol).method, 1
                )
            )

    def action_task(self) -> None:
        if self._settings.view != "mediation":
            self._change(task=cycled(list[str | None]([None, *PAIR_TASKS]), self._settings.task, 1))
        elif protocol := self.session.protocol:
            plan = protocol.circuits.mediate
            current = self.wanted.outcome or (plan.outcome if plan else TARGET)
            self._change(outcome=cycled([outcome.id for outcome in protocol.outcomes], current, 1))

    def action_scale(self, factor: float) -> None:
        if self.heatmap and self.heatmap.rows:
            largest = max(abs(cell.figure.value) for cell in strongest(self.heatmap))
            self._scales[self._kind()] = round_scale(self.scale * factor or largest)
            self._map.redraw()

    def action_compute(self) -> None:
        if self.session.protocol:
            self.is_computing = not self.is_computing
            self._compute()
            self._show(self._shown, self.heatmap)

    @work(exclusive=True, group="instrument")
    async def action_instrument(self) -> None:
        if not self.session.obstacle:
            await choose_and_run_instrument(self, self.wanted)

    def action_select(self) -> None:
        if (cell := self.selected) and Component.named(cell.name).kind in ("head", "mlp", "embed"):
            self.scrubs.toggle([cell.name])
        else:
            self.say("A hypothesis is made of heads, MLPs and the embedding. Select one on the map.")

    def action_top(self) -> None:
        names = (cell.name for cell in strongest(self.heatmap)) if self.heatmap else ()
        heads = [
            name for name in names if Component.named(name).kind == "head" and name not in self.scrubs.marked
        ]
        self.scrubs.toggle(heads[:_TOP])

    def action_clear(self) -> None:
        self.scrubs.adopt(Hypothesis())

    def action_scrub(self, everywhere: bool) -> None:
        if self.scrubs.scrub(everywhere) and (everywhere or not self.screen.has_class("wide", "tall")):
            self._show_scrubs(True)

    def action_features(self) -> None:
        self.scrubs.ask_features(self.selected.name if self.selected else "")

    def action_edit(self) -> None:
        self.scrubs.edit()

    def action_write(self) -> None:
        self.scrubs.save()

    def action_load(self) -> None:
        self.scrubs.load()

    def action_scrubs(self) -> None:
        self._show_scrubs(not self.has_class("scrubbing"))

    def on_scrubs_changed(self) -> None:
        self.set_class(bool(self.scrubs.hypothesis.nodes), "hypothesised")
        self._map.redraw()
        self._caveat.redraw()
        self.screen.refresh_bindings()

    def _show_scrubs(self, shown: bool) -> None:
        self.remove_class("zoomed").set_class(shown, "scrubbing")
        self.scrubs.redraw(top=0)
        self.on_scrubs_changed()

    def action_zoom(self) -> None:
        if self.has_class("scrubbing"):
            self._show_scrubs(False)
            return
        self.set_class(not self.has_class("zoomed") and self.selected is not None, "zoomed")
        self._cell.redraw(top=0)
        self.screen.refresh_bindings()

    def action_back(self) -> None:
        self._show_scrubs(False)

    def action_move(self, rows: int, columns: int) -> None:
        if self.has_class("scrubbing"):
            self.scrubs.scroll_by(rows)
        elif self.has_class("zoomed"):
            self._cell.scroll_by(rows)
        elif self.heatmap and self.heatmap.rows:
            row, column = self._held(self.heatmap)
            self._place = max(0, row + rows), max(0, column + columns)
            self._select()

    def action_strongest(self, by: int) -> None:
        if self.heatmap and self.heatmap.rows:
            self._place = _place_of(self.heatmap, cycled(strongest(self.heatmap), self.selected, by))
            self._select()

    def _change(self, **settings: Any) -> None:
        self._settings = replace(self._settings, **settings)
        self.redraw()

    def _kind(self) -> object:
        assert self.heatmap and self._shown
        view = "minus" if self._shown.view.startswith("minus") else self._shown.view
        return replace(self._shown, run=RunId("", 0), step=0, view="checkpoint"), view, self.heatmap.unit

    def _held(self, heatmap: Heatmap) -> tuple[int, int]:
        """The selected place. It starts on the strongest head, and then stays put while the map changes."""
        if self._place is None:
            heads = (cell for cell in strongest(heatmap) if "MLP" not in cell.name)
            self._place = _place_of(heatmap, next(heads))
        return min(self._place[0], len(heatmap.rows) - 1), min(self._place[1], len(heatmap.columns) - 1)

    @work(exclusive=True, group="map")
    async def _load(self) -> None:
        query, self._trouble = self.wanted, None
        try:
            self._show(query, await self.session.helpers.results.ask(read_heatmap, query))
        except UserError as error:
            self._trouble = str(error)
            self._show(None, None)

    @work(exclusive=True, group="cell")
    async def _load_detail(self) -> None:
        if self._shown and (cell := self.selected):
            with suppress(UserError):
                self.detail = await self.session.helpers.results.ask(read_detail, self._shown, cell.name)
                self._cell.redraw()
                await self.session.helpers.results.ask(read_ahead, self._shown)

    @work(exclusive=True, group="compute")
    async def _compute(self) -> None:
        query = self.wanted if self.is_computing else None
        # What the study has yet to make cannot be queued, so each new result is a reason to ask again.
        asked = query and (query, self.session.results and self.session.results.jobs)
        if asked is None or asked != self._asked:
            await asyncio.sleep(
                _SETTLING_SECONDS * (self._asked is not None)
            )  # the cursor may be passing through
            self._jobs = (
                await self.attempt(
                    self.session.helpers.quick.do(submit_heatmap_jobs, query, self.session.path)
                )
                or []
            )
            self._asked = asked
            self.session.refresh()

    def _show(self, query: HeatmapQuery | None, heatmap: Heatmap | None) -> None:
        if query != self._shown:
            self.detail = None
        if query and self._shown and _is_by_position(query) != _is_by_position(self._shown):
            self._place = None
        self._shown, self.heatmap = query, heatmap
        self._map.entitle(one_line(heatmap.title) if heatmap else self.TITLE)
        self._select()
        self._views.redraw()
        self._caveat.redraw()
        self.screen.refresh_bindings()

    def _select(self) -> None:
        cell = self.selected
        self.set_class(self.has_class("zoomed") and cell is not None, "zoomed")
        self._cell.entitle(cell.name if cell else "")
        self._map.redraw()
        self._cell.redraw()
        self._load_detail()

    def _progress(self) -> str:
        """What is being done about the results that this map lacks."""
        if not self.heatmap or not self.heatmap.missing_job_keys:
            return ""
        jobs = self.session.activity.jobs if self.session.activity else []
        if failed := next((job for job in jobs if job.id in self._jobs and job.state == "failed"), None):
            return f"Failed: {failed.note}"
        running = self.session.activity and self.session.activity.running
        if running and running.key in self.heatmap.missing_job_keys:
            return f"Computing: {running.title}, {running.done}%."
        if self.is_computing:
            return "Waiting for the queue."
        return "Press c to compute the other seeds." if self.heatmap.rows else "Press c to compute it."

    def _draw_views(self, width: int, _: int) -> Iterator[Text]:
        line = tabs(VIEWS, self._settings.view).append("  computing on" * self.is_computing, "muted")
        line.no_wrap = True
        yield line

    def _draw_map(self, width: int, height: int) -> Drawing:
        if (heatmap := self.heatmap) is None:
            return notice(self.session.obstacle or self._trouble or "Reading…")
        if not heatmap.rows:
            why = [remark.text for remark in heatmap.remarks] or ["This has not been computed yet."]
            return notice(*why, self._progress() or self.session.advice)
        return self._grid.draw(
            self.app.console, heatmap, self._held(heatmap), self.scrubs.marked, self.scale, (width, height)
        )

    def _draw_cell(self, width: int, height: int) -> Drawing:
        if self.heatmap and (cell := self.selected):
            return draw_cell(self.app, self.session, self.heatmap, cell, self.detail, width, height)
        return []

    def _draw_caveat(self, width: int, _: int) -> Iterator[Text]:
        if self.has_class("scrubbing"):
            yield plain(SCRUBBING[self.scrubs.hypothesis.rung], "muted")
        elif heatmap := self.heatmap:
            if self.scrubs.hypothesis.nodes and not (
                heatmap.missing_job_keys or any(r.is_warning for r in heatmap.remarks)
            ):
                yield self.scrubs.summary()
            elif heatmap.rows and heatmap.remarks:
                first = heatmap.remarks[0]
                text = shorten(f"{self._progress()} {first.text}", width, placeholder="…")  # at a whole word
                yield one_line(text, "warn" * first.is_warning)
            yield plain(heatmap.instrument, "muted")


def _is_by_position(query: HeatmapQuery) -> bool:
    return query.by_position and query.view != "mediation"


def _place_of(heatmap: Heatmap, cell: HeatmapCell) -> tuple[int, int]:
    return next((number, row.index(cell)) for number, row in enumerate(heatmap.rows.values()) if cell in row)
