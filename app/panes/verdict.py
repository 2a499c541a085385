"""The verdict, and each gate's intervals against its thresholds."""

from collections.abc import Iterator
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType

from shamrun.app.panes.pane import Pane, notice
from shamrun.app.text import one_line, plain, summary_table
from shamrun.app.widgets.interval import draw_bars
from shamrun.app.widgets.sheet import Drawing, Sheet
from shamrun.app.workbench import look
from shamrun.app.workbench.keys import key, scrolling
from shamrun.app.workbench.viewing import Viewing
from shamrun.engine.overview.account import Account, GateAccount, Sentence
from shamrun.engine.sources import ScoresFile
from shamrun.engine.words import listed

_TWO_COLUMNS = 140
_GUTTER = 4


class VerdictPane(Pane[Viewing]):
    TITLE = "Verdict"
    BINDINGS: ClassVar[list[BindingType]] = [
        *scrolling("the verdict"),
        key("space", "page(1)", "A page down in the verdict", "scroll", "↑↓"),
    ]

    def __init__(self, session: Viewing) -> None:
        super().__init__(session)
        self._sheet = Sheet(self._draw, "account", self.TITLE)

    def compose(self) -> ComposeResult:
        yield self._sheet

    def queue_changed(self) -> None:
        if not self.session.decided:
            self.redraw()

    def copied(self) -> str:
        return self._sheet.as_text(100) if self.session.account else ""

    def action_move(self, rows: int) -> None:
        self._sheet.scroll_by(rows)

    def action_page(self, pages: int) -> None:
        self._sheet.page(pages)

    def _draw(self, width: int, _: int) -> Drawing:
        session, account = self.session, self.session.account
        if session.obstacle or not account:
            yield from notice(session.obstacle or "Judging…")
            return
        if session.decided:
            yield look.outcome(account.word, account.headline.capitalize())
            yield plain(account.reason)
            yield Text()
            yield summary_table(account.summary, "muted", "warn")
            yield Text()
            if isinstance(session.source, ScoresFile):
                yield from (plain(sentence.text, "warn") for sentence in account.invariants)
            if not account.blockers:  # or four ticks could stand under a verdict that they did not give
                yield Text("   ").join(look.outcome(gate.result, gate.title) for gate in account.gates)
        else:
            yield Text(f"No verdict yet: {session.verdict_so_far}", "bold")
            if waiting := session.waiting:
                yield plain(f"It needs {listed(waiting, 3)}. {session.advice}")
        columns = 2 if width >= _TWO_COLUMNS else 1
        inner = (width - _GUTTER * (columns - 1)) // columns
        blocks = [Group(Text(), *self._gate(gate, account, inner)) for gate in account.gates]
        blocks += [
            Group(Text(), Text(title, "heading"), *(plain(s.text, "warn" * s.is_warning) for s in sentences))
            for title, sentences in self._sections(account).items()
            if sentences
        ]
        if account.arms:
            blocks.insert(len(account.gates), Group(Text(), *self._arms(account)))
        if columns == 1:
            yield from blocks
            return
        for first in range(0, len(blocks), 2):
            pair = Table.grid()
            for column in (inner, _GUTTER, inner):
                pair.add_column(width=column)
            pair.add_row(blocks[first], "", *blocks[first + 1 : first + 2])
            yield pair

    def _sections(self, account: Account) -> dict[str, list[Sentence]]:
        decided = self.session.decided is not None
        return {
            "In the way of promotion": account.blockers if decided else [],
            "The gain" if decided else "Main so far": account.gain,
            "For contrast: before and after alone, and E-values": account.naive if decided else [],
            "Invariants": account.invariants,
            "Protocol and amendments": account.protocol,
            "Notes": account.notes,
        }

    def _arms(self, account: Account) -> Iterator[RenderableType]:
        yield Text("How far each arm moved the model", "heading")
        table = Table.grid(padding=(0, 2))
        table.add_row(*account.arms[0], style="muted")
        for arm, *figures in account.arms[1:]:
            table.add_row(self._comparator(arm), *figures)
        yield table

    def _result(self, gate: GateAccount, account: Account) -> Text:
        if not self.session.decided:
            return Text("open", "muted")
        return (
            Text(f"provisional: {gate.result}", "muted")
            if account.is_provisional
            else look.outcome(gate.result)
        )

    def _gate(self, gate: GateAccount, account: Account, width: int) -> Iterator[RenderableType]:
        decided = self.session.decided is not None
        yield Text.assemble((gate.title, "heading"), "  ", self._result(gate, account))
        if decided:  # a finding on some of the runs would read as one on the study
            yield from map(plain, gate.sentences)
        if gate.bars:
            scope = f"in points, {gate.level}" if decided else "so far, from whole runs"
            yield Text(f"{gate.measure} ({scope}):", "muted")
            yield from draw_bars(gate.bars, self._comparator, width, account.is_provisional or not decided)
        elif not decided:
            yield Text("Its intervals appear once a run of main is whole.", "muted")

    def _comparator(self, name: str) -> Text:
        layout = self.session.layout
        return look.arm(layout, name) if name in layout.rewards else one_line(f"  {name}")
