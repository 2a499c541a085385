"""The Samples pane."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container
from typing_extensions import override

from shamrun.app.text import safe_line, safe_text
from shamrun.app.tui import theme
from shamrun.app.tui.keys import KeyHint, bind_key, is_typing, scroll_keys
from shamrun.app.tui.panes.checkpoint_dialogs import ask_question, export_weights
from shamrun.app.tui.panes.pane import Pane, draw_placeholder
from shamrun.app.tui.panes.token_colours import TokenColourer, draw_coloured
from shamrun.app.tui.state.session import next_in_cycle
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.fields import LineInput
from shamrun.app.tui.widgets.rows import tab_row, table_row, visible_range, wrap_lazily
from shamrun.app.tui.widgets.text_panel import Drawing, TextPanel
from shamrun.engine.circuits import CompletionDistances
from shamrun.engine.core import TARGET, UserError, join_names
from shamrun.engine.views import (
    SAMPLE_FILTERS,
    SAMPLE_PREVIEW_CHARS,
    SampleAnswer,
    SampleFilter,
    SamplePage,
    SampleQuery,
    SampleRow,
    read_sample_page,
)

# The symbol and the style of each status that a graded answer can have.
_STATUS_MARKS = {
    "right": ("✓", "good"),
    "wrong": ("✗", "bad"),
    "unparsed": ("?", "warn"),
    "cut_off": ("…", "warn"),
    "fault": ("!", "bad"),
    "diverged": ("!", "bad"),
}
_MAX_PROMPT_PREVIEW_LENGTH = 4000
_MIN_WIDTH_FOR_PROMPT_COLUMN = 70


class SamplesPane(Pane[StudySession]):
    """Shows the base model's answer to each item beside that of the checkpoint at the cursor.

    The CSS class ``zoomed`` is set while one item fills the pane, and ``searching`` while there is a search.
    """

    TITLE = "Samples"
    USES_CURSOR = True
    ACTIONS_WHILE_TYPING = ("back", "zoom")
    BINDINGS: ClassVar[list[BindingType]] = [
        bind_key("f,right,l", "cycle_filter(1)", "The next filter", "filter"),
        bind_key("F,left,h", "cycle_filter(-1)", "The previous filter"),
        bind_key("/", "search", "Search prompts, answers and item names", "search"),
        bind_key("o", "next_outcome", "The next outcome", "outcome"),
        bind_key("c", "toggle_colours", "Colour each token by how far the two models differ there", "colour"),
        bind_key("i", "ask", "Ask the base model and this checkpoint a prompt of your own", "ask"),
        bind_key("X", "export_weights", "Export this checkpoint's weights"),
        bind_key("enter", "zoom", "Read this item in full, or go back to the list", "read"),
        bind_key("escape", "back", "Go back to the list, or clear the search"),
        *scroll_keys("the list or the open item"),
    ]

    def __init__(self, session: StudySession) -> None:
        super().__init__(session)
        self.filter: SampleFilter = "all"
        self.page: SamplePage | None = None
        """The rows around the selected item, once they have been read."""
        self._chosen_outcome = TARGET
        self._why_no_page = "Reading…"
        self._chosen_item = 0
        """The index, among all of the outcome's items, of the one that the user last moved to."""
        self._pending_move = 0
        """How many rows the user has moved since the page was last read."""
        self._first_visible_index = 0
        self.colourer = TokenColourer(session)
        self._search = LineInput(placeholder="Search prompts, answers and item names", id="search")
        self._list = TextPanel(self._draw_list, "answers")
        self._detail = TextPanel(self._draw_detail, "detail")

    @override
    def compose(self) -> ComposeResult:
        yield TextPanel(self._draw_filters, "filters")
        yield self._search
        with Container():
            yield self._list
            yield self._detail

    @property
    def outcome(self) -> str:
        """The outcome whose items are listed. It is the target if an amendment has removed the chosen one."""
        outcomes = self.session.study.pinned.outcome_items
        return self._chosen_outcome if self._chosen_outcome in outcomes else TARGET

    @property
    def selected(self) -> SampleRow | None:
        """The selected item, with both answers to it."""
        return self.page.rows.get(self.page.selected) if self.page else None

    @override
    def redraw(self) -> None:
        if self.session.why_no_results:
            self._show_page(None)
        else:
            self._load_page()

    @override
    def queue_changed(self) -> None:
        if self.page is None:
            self._show_page(None)
        elif self.colourer.is_enabled:
            self._load_colours()

    @override
    def hints(self) -> list[KeyHint]:
        if is_typing(self):
            return [("Enter", "keep the search"), ("Esc", "clear it")]
        if self.has_class("zoomed"):
            return [("Esc", "back to the list"), ("↑↓", "scroll"), ("c", "colour")]
        return super().hints()

    @override
    def text_to_copy(self) -> str:
        sample = self.selected
        if not sample or not self.page:
            return ""
        return (
            f"{sample.name}\n{sample.prompt}\n\nExpected: {join_names(sample.expected, 20, 'or')}\n\n"
            f"Base model, {_status_label(sample.base)}:\n{sample.base.text}\n\n"
            f"{_checkpoint_label(self.page)}, {_status_label(sample.checkpoint)}:\n{sample.checkpoint.text}"
        )

    def on_resize(self) -> None:
        """Read as many rows as now fit."""
        self.redraw()

    def on_input_changed(self) -> None:
        """Search as the user types."""
        self.redraw()

    def action_cycle_filter(self, by: int) -> None:
        """Switch to the next or the previous filter."""
        self.filter = next_in_cycle(list(SAMPLE_FILTERS), self.filter, by)
        self.redraw()

    def action_next_outcome(self) -> None:
        """List the items of the next outcome, from its first."""
        if self.session.protocol:
            outcomes = list(self.session.study.pinned.outcome_items)
            self._chosen_outcome = next_in_cycle(outcomes, self.outcome, 1)
            self._chosen_item = 0
            self.redraw()

    def action_toggle_colours(self) -> None:
        """Turn the colours of the tokens on or off."""
        self.colourer.toggle()
        self._show_page(self.page)

    @work(group="checkpoint")
    async def action_ask(self) -> None:
        """Have both models answer a prompt, which starts as the selected item's."""
        await self.await_or_show_error(ask_question(self, self.selected.prompt if self.selected else ""))

    @work(group="checkpoint")
    async def action_export_weights(self) -> None:
        """Write the weights of the checkpoint at the cursor to a folder."""
        await self.await_or_show_error(export_weights(self))

    def action_search(self) -> None:
        """Show the search field, and focus it."""
        self.add_class("searching")
        self.screen.set_focus(self._search)

    def action_zoom(self) -> None:
        """Let the selected item fill the pane, or go back to the list. In the search field, leave it."""
        if is_typing(self):
            self._leave_search_field()
            return
        self.set_class(not self.has_class("zoomed") and self.selected is not None, "zoomed")
        self._detail.redraw(top_row=0)
        self.screen.refresh_bindings()

    def action_back(self) -> None:
        """Go back from an item to the list, or clear the search."""
        if self.has_class("zoomed") and not is_typing(self):
            self.action_zoom()
        else:
            self._search.clear()
            self._leave_search_field()

    def action_move(self, rows: int) -> None:
        """Move the selection by rows, or scroll the item if it fills the pane."""
        if self.has_class("zoomed"):
            self._detail.scroll_by(rows)
        else:
            self._pending_move += rows
            self.redraw()

    def action_page(self, pages: int) -> None:
        """Move the selection, or scroll the item, by pages."""
        panel = self._detail if self.has_class("zoomed") else self._list
        self.action_move(pages * max(1, panel.size.height - 1))

    def _leave_search_field(self) -> None:
        self.set_class(bool(self._search.value), "searching")
        self.screen.set_focus(self)

    @work(exclusive=True)
    async def _load_page(self) -> None:
        session = self.session
        query = SampleQuery(
            session.path,
            run=session.run,
            step=session.step,
            outcome=self.outcome,
            filter=self.filter,
            search=self._search.value,
        )
        self._why_no_page = f"{session.run} has no eval at step {session.step} yet."
        try:
            page = await session.helpers.results.call(
                read_sample_page, query, self._chosen_item, self._pending_move, self.app.size.height
            )
        except UserError as error:
            page = None
            self._why_no_page = str(error)
        # Only a move changes the chosen item, so one that a filter hides for a while is selected again later.
        if self._pending_move and page and page.rows:
            self._chosen_item = page.rows[page.selected].number
        self._pending_move = 0
        self._show_page(page)

    def _show_page(self, page: SamplePage | None) -> None:
        previous_sample = self.selected
        self.page = page
        sample = self.selected
        title = page.query.outcome if page else self.TITLE
        if page and sample:
            title += f", {page.selected + 1:,} of {page.counts[page.query.filter]:,}"
        self._list.set_title(title)
        self._detail.set_title(safe_line(sample.name) if sample else "")
        is_same_item = previous_sample and sample and previous_sample.number == sample.number
        if not is_same_item:
            self._detail.top_row = 0
        if page and sample and self.colourer.is_enabled:
            self.colourer.select(page.query, sample.number)
            self._load_colours()
        super().redraw()

    @work(exclusive=True, group="colours")
    async def _load_colours(self) -> None:
        if self.display:
            await self.colourer.load()
            self._detail.redraw()

    def _draw_filters(self, *_: int) -> Iterator[Text]:
        labels = {
            name: f"{name} {self.page.counts[name]:,}" if self.page else name for name in SAMPLE_FILTERS
        }
        line = tab_row(labels.values(), labels[self.filter])
        line.no_wrap = True
        yield line

    def _draw_list(self, width: int, height: int) -> Drawing:
        page = self.page
        if page is None or not page.rows:
            yield from self._draw_why_empty()
            return
        count = page.counts[page.query.filter]
        visible = visible_range(count, page.selected, height - 1, self._first_visible_index)
        self._first_visible_index = visible.start
        name_width = min(16, max(4, *(len(sample.name) for sample in page.rows.values())))
        remaining_width = width - name_width - 5
        if width >= _MIN_WIDTH_FOR_PROMPT_COLUMN:
            answer_width = remaining_width // 3
            prompt_width = remaining_width - 2 * answer_width
        else:
            answer_width = remaining_width // 2
            prompt_width = 0
        widths = [name_width, answer_width, answer_width, prompt_width]
        headings = ["item", "base model", f"step {page.query.step}", "prompt"]
        yield table_row([Text(heading, "muted") for heading in headings], widths)
        for index in visible:
            if sample := page.rows.get(index):
                cells = [
                    safe_line(sample.name),
                    _answer_preview(sample.base),
                    _answer_preview(sample.checkpoint),
                    _end_of_prompt(sample.prompt, prompt_width),
                ]
                yield table_row(cells, widths, selected=index == page.selected)

    def _draw_why_empty(self) -> Drawing:
        if self.page is None:
            if self.session.why_no_results:
                return draw_placeholder(self.session.why_no_results)
            return draw_placeholder(self._why_no_page, self.session.advice)
        if not self.page.counts["all"]:
            return draw_placeholder("Nothing matches the search. Press Esc to clear it.")
        return draw_placeholder(
            f"No answer here matches the filter “{self.filter}”.",
            "Press f for the next filter, or [ and ] for another checkpoint.",
        )

    def _draw_detail(self, width: int, height: int) -> Iterator[Text]:
        """The selected item's prompt, its expected answer, and the two models' answers side by side."""
        sample = self.selected
        if not sample or not self.page:
            return
        query = self.page.query
        yield from self._draw_prompt(sample.prompt, width, height, query.search)
        yield Text.assemble(("Expected: ", "muted"), safe_text(join_names(sample.expected, 6, "or")))
        yield self.colourer.legend() if self.colourer.is_enabled else Text()
        colours = self.colourer.colours if self.colourer.is_enabled else None
        on_base, on_checkpoint = (colours.base, colours.checkpoint) if colours else (None, None)
        column_width = (width - 3) // 2
        title = theme.arm_label(self.session.study.protocol, query.run.arm, _checkpoint_label(self.page))
        base_rows = self._draw_answer(
            Text("Base model", "bold"), sample.base, on_base, column_width, query.search
        )
        checkpoint_rows = self._draw_answer(
            title, sample.checkpoint, on_checkpoint, column_width, query.search
        )
        for left, right in zip_longest(base_rows, checkpoint_rows, fillvalue=Text()):
            left = left.copy()  # the fill value is shared, so it must not be padded
            left.truncate(column_width, overflow="ellipsis", pad=True)
            right.truncate(column_width, overflow="ellipsis")
            yield Text.assemble(left, (" │ ", "line"), right)

    def _draw_prompt(self, prompt: str, width: int, height: int, search: str) -> Iterator[Text]:
        """All of the prompt if the item fills the pane, and otherwise only its last rows."""
        if self.has_class("zoomed"):
            yield from wrap_lazily(self.app.console, prompt, width, search)
            return
        rows = list(wrap_lazily(self.app.console, prompt[-_MAX_PROMPT_PREVIEW_LENGTH:], width, search))
        max_rows = max(2, height // 3)
        if len(rows) > max_rows:
            yield Text("… Enter shows the full prompt.", "muted")
            rows = rows[-(max_rows - 1) :]
        yield from rows

    def _draw_answer(
        self,
        title: Text,
        answer: SampleAnswer,
        distances: CompletionDistances | None,
        width: int,
        search: str,
    ) -> Iterator[Text]:
        symbol, style = _STATUS_MARKS.get(answer.status, ("?", ""))
        yield title
        yield safe_line(f"{symbol} {_status_label(answer)}", style)
        if distances:
            yield from draw_coloured(self.app.console, answer.text, distances, width)
        elif answer.text:
            yield from wrap_lazily(self.app.console, answer.text, width, search)
        else:
            yield Text("(empty)", "muted")


def _checkpoint_label(page: SamplePage) -> str:
    return f"Step {page.query.step} of {page.query.run}"


def _status_label(answer: SampleAnswer) -> str:
    return answer.status.replace("_", " ")


def _answer_preview(answer: SampleAnswer) -> Text:
    """The symbol of an answer's status, and the start of its text."""
    start = answer.text[:SAMPLE_PREVIEW_CHARS].lstrip(" ")
    return Text.assemble(_STATUS_MARKS.get(answer.status, "?"), " ", safe_line(start))


def _end_of_prompt(prompt: str, width: int) -> Text:
    """A prompt on one line. If it is too long, its start is cut."""
    line = safe_line(prompt, "muted")
    return line if len(line) <= width else Text("…", "muted") + line[1 - width :]
