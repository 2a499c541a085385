"""What the model said: the base model beside the checkpoint at the cursor."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container

from shamrun.app.text import one_line, plain
from shamrun.app.tui import theme
from shamrun.app.tui.keys import is_typing, key, scrolling
from shamrun.app.tui.panes.pane import Pane, notice
from shamrun.app.tui.state.session import cycled
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.fields import LineInput
from shamrun.app.tui.widgets.sheet import Drawing, Sheet, row, tabs, window, wrapped
from shamrun.engine.core import TARGET, UserError, join_names
from shamrun.engine.views import FILTERS, GLIMPSE, Filter, Page, Query, SampleRow, ShownAnswer, read_page

_STATUS = {
    "right": ("✓", "good"),
    "wrong": ("✗", "bad"),
    "unparsed": ("?", "warn"),
    "cut_off": ("…", "warn"),
    "fault": ("!", "bad"),
    "diverged": ("!", "bad"),
}
_PROMPT_END = 4000


class SamplesPane(Pane[StudySession]):
    TITLE = "Samples"
    USES_CURSOR = True
    WHILE_TYPING = ("back", "zoom")
    BINDINGS: ClassVar[list[BindingType]] = [
        key("f,right,l", "filter(1)", "The next filter", "filter"),
        key("F,left,h", "filter(-1)", "The filter before"),
        key("/", "search", "Search prompts, answers and item names", "search"),
        key("o", "outcome", "The next outcome", "outcome"),
        key("enter", "zoom", "Read this item in full, or go back to the list", "read"),
        key("escape", "back", "Go back to the list, or clear the search"),
        *scrolling("the list, or the item that is being read"),
    ]

    def __init__(self, session: StudySession) -> None:
        super().__init__(session)
        self.filter: Filter = "all"
        self.page: Page | None = None
        self._outcome, self._missing = TARGET, "Reading…"
        self._anchor = self._move = self._top = 0
        self._search = LineInput(placeholder="Search prompts, answers and item names", id="search")
        self._list = Sheet(self._draw_list, "answers")
        self._detail = Sheet(self._draw_detail, "detail")

    def compose(self) -> ComposeResult:
        yield Sheet(self._draw_filters, "filters")
        yield self._search
        with Container():
            yield self._list
            yield self._detail

    @property
    def outcome(self) -> str:
        return self._outcome if self._outcome in self.session.study.pinned.outcome_items else TARGET

    @property
    def selected(self) -> SampleRow | None:
        return self.page.rows.get(self.page.selected) if self.page else None

    def redraw(self) -> None:
        if self.session.obstacle:
            self._show(None)
        else:
            self._load()

    def queue_changed(self) -> None:
        if self.page is None:
            self._show(None)

    def hints(self) -> list[tuple[str, str]]:
        if is_typing(self):
            return [("Enter", "keep the search"), ("Esc", "clear it")]
        return (
            [("Esc", "back to the list"), ("↑↓", "scroll")] if self.has_class("zoomed") else super().hints()
        )

    def copied(self) -> str:
        if not (found := self.selected) or not self.page:
            return ""
        return (
            f"{found.name}\n{found.prompt}\n\nExpected: {join_names(found.expected, 20, 'or')}\n\n"
            f"Base model, {_said(found.base)}:\n{found.base.text}\n\n"
            f"{self._checkpoint(self.page)}, {_said(found.checkpoint)}:\n{found.checkpoint.text}"
        )

    def on_resize(self) -> None:
        self.redraw()

    def on_input_changed(self) -> None:
        self.redraw()

    def action_filter(self, by: int) -> None:
        self.filter = cycled(list(FILTERS), self.filter, by)
        self.redraw()

    def action_outcome(self) -> None:
        if self.session.protocol:
            self._outcome, self._anchor = (
                cycled([*self.session.study.pinned.outcome_items], self.outcome, 1),
                0,
            )
            self.redraw()

    def action_search(self) -> None:
        self.add_class("searching")
        self.screen.set_focus(self._search)

    def action_zoom(self) -> None:
        if is_typing(self):
            return self._end_search()
        self.set_class(not self.has_class("zoomed") and self.selected is not None, "zoomed")
        self._detail.redraw(top=0)
        return self.screen.refresh_bindings()

    def action_back(self) -> None:
        if self.has_class("zoomed") and not is_typing(self):
            self.action_zoom()
        else:
            self._search.clear()
            self._end_search()

    def action_move(self, rows: int) -> None:
        if self.has_class("zoomed"):
            self._detail.scroll_by(rows)
        else:
            self._move += rows
            self.redraw()

    def action_page(self, pages: int) -> None:
        self.action_move(
            pages * max(1, (self._detail if self.has_class("zoomed") else self._list).size.height - 1)
        )

    def _end_search(self) -> None:
        self.set_class(bool(self._search.value), "searching")
        self.screen.set_focus(self)

    @work(exclusive=True)
    async def _load(self) -> None:
        session = self.session
        query = Query(session.path, session.run, session.step, self.outcome, self.filter, self._search.value)
        self._missing = f"{session.run} has no eval at step {session.step} yet."
        try:
            page = await session.helpers.results.ask(
                read_page, query, self._anchor, self._move, self.app.size.height
            )
        except UserError as error:
            page, self._missing = None, str(error)
        # Only a move changes the anchor, so an item that a filter hides for a while is found again.
        if self._move and page and page.rows:
            self._anchor = page.rows[page.selected].number
        self._move = 0
        self._show(page)

    def _show(self, page: Page | None) -> None:
        before, self.page = self.selected, page
        found = self.selected
        place = f", {page.selected + 1:,} of {page.counts[page.query.filter]:,}" if page and found else ""
        self._list.entitle(f"{page.query.outcome}{place}" if page else self.TITLE)
        self._detail.entitle(one_line(found.name) if found else "")
        if not (before and found and before.number == found.number):
            self._detail.top = 0
        super().redraw()

    def _draw_filters(self, *_: int) -> Iterator[Text]:
        names = {name: f"{name} {self.page.counts[name]:,}" if self.page else name for name in FILTERS}
        line = tabs(names.values(), names[self.filter])
        line.no_wrap = True
        yield line

    def _draw_list(self, width: int, height: int) -> Drawing:
        if self.page is None or not self.page.rows:
            yield from self._why_empty()
            return
        page = self.page
        shown = window(page.counts[page.query.filter], page.selected, height - 1, self._top)
        self._top = shown.start
        name = min(16, max(4, *(len(found.name) for found in page.rows.values())))
        answer = (width - name - 5) // (3 if width >= 70 else 2)
        widths = [name, answer, answer, (width - name - 5 - 2 * answer) * (width >= 70)]
        heads = ["item", "base model", f"step {page.query.step}", "prompt"]
        yield row([Text(head, "muted") for head in heads], widths)
        for place in shown:
            if found := page.rows.get(place):
                prompt = one_line(found.prompt, "muted")
                prompt = prompt if len(prompt) <= widths[3] else Text("…", "muted") + prompt[1 - widths[3] :]
                cells = [one_line(found.name), _glimpse(found.base), _glimpse(found.checkpoint), prompt]
                yield row(cells, widths, place == page.selected)

    def _why_empty(self) -> Drawing:
        if self.page is None:
            return notice(
                *([self.session.obstacle] if self.session.obstacle else [self._missing, self.session.advice])
            )
        if not self.page.counts["all"]:
            return notice("Nothing matches the search. Press Esc to clear it.")
        return notice(
            f"No answer here is under “{self.filter}”. Press f for the next filter, or [ and ] to step."
        )

    def _draw_detail(self, width: int, height: int) -> Iterator[Text]:
        if not (found := self.selected) or not self.page:
            return
        console, search = self.app.console, self.page.query.search
        if self.has_class("zoomed"):
            yield from wrapped(console, found.prompt, width, search)
        else:
            rows, room = (
                list(wrapped(console, found.prompt[-_PROMPT_END:], width, search)),
                max(2, height // 3),
            )
            if len(rows) > room:
                rows = [Text("… Enter shows the whole prompt.", "muted"), *rows[1 - room :]]
            yield from rows
        yield Text.assemble(("Expected: ", "muted"), plain(join_names(found.expected, 6, "or")))
        yield Text()
        half = (width - 3) // 2
        mine = theme.arm(self.session.study.protocol, self.page.query.run.arm, self._checkpoint(self.page))
        sides = [
            self._side(title, answer, half, search)
            for title, answer in ((Text("Base model", "bold"), found.base), (mine, found.checkpoint))
        ]
        for left, right in zip_longest(*sides, fillvalue=Text()):
            left = left.copy()
            left.truncate(half, overflow="ellipsis", pad=True)
            right.truncate(half, overflow="ellipsis")
            yield Text.assemble(left, (" │ ", "line"), right)

    def _side(self, title: Text, answer: ShownAnswer, width: int, search: str) -> Iterator[Text]:
        mark, style = _STATUS.get(answer.status, ("?", ""))
        yield title
        yield one_line(f"{mark} {_said(answer)}", style)
        yield from (
            wrapped(self.app.console, answer.text, width, search)
            if answer.text
            else [Text("(empty)", "muted")]
        )

    def _checkpoint(self, page: Page) -> str:
        return f"Step {page.query.step} of {page.query.run}"


def _said(answer: ShownAnswer) -> str:
    return answer.status.replace("_", " ")


def _glimpse(answer: ShownAnswer) -> Text:
    return Text.assemble(_STATUS.get(answer.status, "?"), " ", one_line(answer.text[:GLIMPSE].lstrip(" ")))
