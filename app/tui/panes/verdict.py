"""The verdict, and each gate's intervals against its thresholds."""

from collections.abc import Iterator
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType

from shamrun.app.text import one_line, plain, summary_table
from shamrun.app.tui import theme
from shamrun.app.tui.keys import key, scrolling
from shamrun.app.tui.panes.pane import Pane, notice
from shamrun.app.tui.state.session import Session
from shamrun.app.tui.widgets.interval import draw_bars
from shamrun.app.tui.widgets.sheet import Drawing, Sheet
from shamrun.engine.core import join_names
from shamrun.engine.study import ScoresFile
from shamrun.engine.views import GateSummary, Sentence, VerdictSummary

_TWO_COLUMNS = 140
_GUTTER = 4


class VerdictPane(Pane[Session]):
    TITLE = "Verdict"
    BINDINGS: ClassVar[list[BindingType]] = [
        *scrolling("the verdict"),
        key("space", "page(1)", "A page down in the verdict", "scroll", "↑↓"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._sheet = Sheet(self._draw, "account", self.TITLE)

    def compose(self) -> ComposeResult:
        yield self._sheet

    def queue_changed(self) -> None:
        if not self.session.decided:
            self.redraw()

    def copied(self) -> str:
        return self._sheet.as_text(100) if self.session.verdict_summary else ""

    def action_move(self, rows: int) -> None:
        self._sheet.scroll_by(rows)

    def action_page(self, pages: int) -> None:
        self._sheet.page(pages)

    def _draw(self, width: int, _: int) -> Drawing:
        session, verdict_summary = self.session, self.session.verdict_summary
        if session.obstacle or not verdict_summary:
            yield from notice(session.obstacle or "Judging…")
            return
        if session.decided:
            yield theme.outcome(verdict_summary.word, verdict_summary.headline.capitalize())
            yield plain(verdict_summary.reason)
            yield Text()
            yield summary_table(verdict_summary.summary, "muted", "warn")
            yield Text()
            if isinstance(session.source, ScoresFile):
                yield from (plain(sentence.text, "warn") for sentence in verdict_summary.invariants)
            if (
                not verdict_summary.blockers
            ):  # or four ticks could stand under a verdict that they did not give
                yield Text("   ").join(
                    theme.outcome(gate.result, gate.title) for gate in verdict_summary.gates
                )
        else:
            yield Text(f"No verdict yet: {session.verdict_so_far}", "bold")
            if waiting := session.waiting:
                yield plain(f"It needs {join_names(waiting, 3)}. {session.advice}")
        columns = 2 if width >= _TWO_COLUMNS else 1
        inner = (width - _GUTTER * (columns - 1)) // columns
        blocks = [Group(Text(), *self._gate(gate, verdict_summary, inner)) for gate in verdict_summary.gates]
        blocks += [
            Group(Text(), Text(title, "heading"), *(plain(s.text, "warn" * s.is_warning) for s in sentences))
            for title, sentences in self._sections(verdict_summary).items()
            if sentences
        ]
        if verdict_summary.arms:
            blocks.insert(len(verdict_summary.gates), Group(Text(), *self._arms(verdict_summary)))
        if columns == 1:
            yield from blocks
            return
        for first in range(0, len(blocks), 2):
            pair = Table.grid()
            for column in (inner, _GUTTER, inner):
                pair.add_column(width=column)
            pair.add_row(blocks[first], "", *blocks[first + 1 : first + 2])
            yield pair

    def _sections(self, verdict_summary: VerdictSummary) -> dict[str, list[Sentence]]:
        decided = self.session.decided is not None
        return {
            "In the way of promotion": verdict_summary.blockers if decided else [],
            "The gain" if decided else "Main so far": verdict_summary.gain,
            "For contrast: before and after alone, and E-values": verdict_summary.naive if decided else [],
            "Invariants": verdict_summary.invariants,
            "Protocol and amendments": verdict_summary.protocol,
            "Notes": verdict_summary.notes,
        }

    def _arms(self, verdict_summary: VerdictSummary) -> Iterator[RenderableType]:
        yield Text("How far each arm moved the model", "heading")
        table = Table.grid(padding=(0, 2))
        table.add_row(*verdict_summary.arms[0], style="muted")
        for arm, *figures in verdict_summary.arms[1:]:
            table.add_row(self._comparator(arm), *figures)
        yield table

    def _result(self, gate: GateSummary, verdict_summary: VerdictSummary) -> Text:
        if not self.session.decided:
            return Text("open", "muted")
        return (
            Text(f"provisional: {gate.result}", "muted")
            if verdict_summary.is_provisional
            else theme.outcome(gate.result)
        )

    def _gate(
        self, gate: GateSummary, verdict_summary: VerdictSummary, width: int
    ) -> Iterator[RenderableType]:
        decided = self.session.decided is not None
        yield Text.assemble((gate.title, "heading"), "  ", self._result(gate, verdict_summary))
        if decided:  # a finding on some of the runs would read as one on the study
            yield from map(plain, gate.sentences)
        if gate.bars:
            scope = f"in points, {gate.level}" if decided else "so far, from whole runs"
            yield Text(f"{gate.measure} ({scope}):", "muted")
            yield from draw_bars(
                gate.bars, self._comparator, width, verdict_summary.is_provisional or not decided
            )
        elif not decided:
            yield Text("Its intervals appear once a run of main is whole.", "muted")

    def _comparator(self, name: str) -> Text:
        layout = self.session.layout
        return theme.arm(layout, name) if name in layout.rewards else one_line(f"  {name}")
