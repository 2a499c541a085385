"""The hypothesis that is being built, the questions that change it, and its results."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce

from rich.console import RenderableType
from rich.text import Text
from textual import work
from textual.message import Message

from shamrun.app.text import one_line, plain
from shamrun.app.tui import theme
from shamrun.app.tui.panes.pane import Pane
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets import chart
from shamrun.app.tui.widgets.chart import Chart, Series
from shamrun.app.tui.widgets.dialog import Dialog, TextDialog
from shamrun.app.tui.widgets.graph import draw_graph
from shamrun.app.tui.widgets.sheet import Drawing, Sheet
from shamrun.engine.circuits import (
    Hypothesis,
    find_hypothesis,
    owner,
    pairs_seen,
    parse_hypothesis,
    toggled,
    tried_sentence,
    with_features,
)
from shamrun.engine.core import MAIN, UserError, join_names, pluralize
from shamrun.engine.views import HeatmapQuery, ScrubView, scrubs
from shamrun.engine.workflows import check_hypothesis, queue_scrubs, save_hypothesis, warm_up

_NO_FEATURES = "-"
_CHART_ROWS = 10


class Scrubs(Sheet):
    class Changed(Message):
        pass

    def __init__(self, pane: Pane[StudySession]) -> None:
        super().__init__(self._draw, "scrubs", "Scrubs")
        self._pane, self._session = pane, pane.session
        self.hypothesis = Hypothesis()
        self.view: ScrubView | None = None
        self._query: HeatmapQuery | None = None
        self._jobs: list[int] = []

    @property
    def marked(self) -> set[str]:
        return {
            name.upper() if name != "embed" else name
            for n in self.hypothesis.nodes.values()
            for name in n.components
        }

    def look_at(self, query: HeatmapQuery) -> None:
        if query != self._query:
            self._query, self.view = query, None
            self._changed()
        self._load()

    def adopt(self, hypothesis: Hypothesis) -> None:
        self.hypothesis, self._jobs = hypothesis, []
        self._changed()
        self._load()

    def toggle(self, names: Sequence[str]) -> None:
        if protocol := self._session.protocol:
            chose = pairs_seen(protocol, self._query.task if self._query else None)
            hypothesis = reduce(toggled, names, self.hypothesis)
            self.adopt(hypothesis.model_copy(update={"selected_on": max(chose, hypothesis.selected_on)}))
            self._session.helpers.quick.do(warm_up)

    def scrub(self, everywhere: bool) -> bool:
        if not self.hypothesis.nodes or not self._query:
            self._pane.say("Select components with Space or x first, or load a hypothesis with L.")
            return False
        self._submit(self._query, everywhere)
        return True

    def summary(self) -> Text:
        size = pluralize(len(self.marked), "component")
        line = Text(f"{size}, rung {self.hypothesis.rung}: ")
        if (view := self._current()) and (result := view.result):
            line += Text.assemble(
                f"KL {result.kl:.2f}, {result.recovered.value:.0%} recovered ", theme.outcome(result.word)
            )
        else:
            line += one_line(self._progress())
        line.no_wrap, line.overflow = True, "ellipsis"
        return line

    @work(group="question", exclusive=True)
    async def ask_features(self, component: str) -> None:
        name = owner(self.hypothesis, component)
        if name is None or self.view is None:
            return self._pane.say("Move to a component that is in the hypothesis. Space adds one.")
        node, known = self.hypothesis.nodes[name], self.view.features
        body = [
            f"{name} is {join_names(node.components, 12)}. On which features of the prompt does it depend?",
            f"The task has {join_names(known, 20)}." if known else 'The pairs have no "features".',
            f"Type {_NO_FEATURES} to leave it on its parent's prompt. What you select next makes a new node.",
        ]
        question = Dialog(
            "Features", body, {"enter": "set them"}, "A list of features", " ".join(node.features or ())
        )
        if typed := await self.app.push_screen_wait(question):
            features = None if typed == _NO_FEATURES else tuple(typed.replace(",", " ").split())
            await self._adopt_if_sound(with_features(self.hypothesis, name, features))
        return None

    @work(group="question", exclusive=True)
    async def edit(self) -> None:
        if self._query is None or self.view is None:
            return
        text: str | None = self.hypothesis.to_yaml()
        known = (
            f"Features: {join_names(self.view.features, 20)}. Positions: "
            f"{join_names(['all', 'end', *self.view.positions], 20)}."
        )
        body = [plain(known)]
        while text := await self.app.push_screen_wait(TextDialog("Hypothesis", body, text or "")):
            try:
                quick = self._session.helpers.quick
                hypothesis = await quick.ask(parse_hypothesis, text, "hypothesis")
                self.adopt(await quick.ask(check_hypothesis, self._query, hypothesis))
                return
            except UserError as error:
                body = [plain("\n".join(str(error).splitlines()[:2]), "bad"), plain(known)]

    @work(group="question", exclusive=True)
    async def save(self) -> None:
        if not self.hypothesis.nodes:
            return self._pane.say("There is no hypothesis to save. Space adds a component.")
        body = ["It goes in the study's folder hypotheses/, where `shamrun scrub` finds it by name."]
        if name := await self.app.push_screen_wait(
            Dialog("Save the hypothesis", body, {"enter": "save"}, "A name")
        ):
            saving = self._session.helpers.quick.do(
                save_hypothesis, self._session.path, name, self.hypothesis
            )
            if path := await self._pane.attempt(saving):
                self._pane.say(f"Saved {path}")
                self._load()
        return None

    @work(group="question", exclusive=True)
    async def load(self) -> None:
        if (view := self.view) is None:
            return
        body: list[RenderableType] = [
            f"A file, a number from the history, or one of {join_names(view.loadable, 30, 'or')}.",
            *self._history(view),
        ]
        if name := await self.app.push_screen_wait(
            Dialog("Load a hypothesis", body, {"enter": "load"}, "A name")
        ):
            numbered = {str(number): entry.hypothesis for number, entry in enumerate(view.history, 1)}
            found = numbered.get(name) or await self._pane.attempt(
                self._session.helpers.quick.ask(find_hypothesis, name, self._session.path)
            )
            if found:
                await self._adopt_if_sound(found)

    async def _adopt_if_sound(self, hypothesis: Hypothesis) -> None:
        if query := self._query:
            checking = self._session.helpers.quick.ask(check_hypothesis, query, hypothesis)
            if await self._pane.attempt(checking):
                self.adopt(hypothesis)

    @work(group="submit")
    async def _submit(self, query: HeatmapQuery, everywhere: bool) -> None:
        call = self._session.helpers.quick.do(queue_scrubs, query, self.hypothesis, everywhere)
        self._jobs = await self._pane.attempt(call) or []
        self._session.refresh()
        self._changed()

    @work(group="view", exclusive=True)
    async def _load(self) -> None:
        if self._query:
            with suppress(UserError):  # the map shows the same error
                view = await self._session.helpers.results.ask(
                    scrubs.read_scrubs, self._query, self.hypothesis
                )
                if view != self.view:
                    self.view = view
                    self._changed()
        if self._jobs:
            self._changed()

    def _changed(self) -> None:
        self.redraw()
        self.post_message(self.Changed())

    def _current(self) -> ScrubView | None:
        """Never another hypothesis's results."""
        return self.view if self.view and self.view.hypothesis == self.hypothesis else None

    def _progress(self) -> str:
        jobs = (
            [job for job in self._session.activity.jobs if job.id in self._jobs]
            if self._session.activity
            else []
        )
        if failed := next((job for job in jobs if job.state == "failed"), None):
            return f"it failed: {failed.note}"
        left = len(self._jobs) - sum(not job.is_active for job in jobs)
        return f"scrubbing, {pluralize(left, 'checkpoint')} to go" if left else "press s to scrub it here"

    def _draw(self, width: int, height: int) -> Drawing:
        view = self._current()
        if not self.hypothesis.nodes:
            yield Text("No hypothesis yet. On the map, Space or x selects components. L loads one.")
        else:
            yield self.summary()
            if view and view.result:
                yield plain(view.result.reason)
            yield Text()
            yield from draw_graph(self.hypothesis)
            yield from (
                self._course(view, width)
                if view and sum(len(curve.marks) for curve in view.course) > 1
                else ()
            )
            if view and view.result:
                yield plain(f"\n{view.subject}", "heading")
                yield from map(plain, view.result.sentences)
        if view and view.history:
            yield Text("\nHistory", "heading")
            yield plain(tried_sentence(len(view.history)))
            yield from self._history(view)

    def _course(self, view: ScrubView, width: int) -> Drawing:
        protocol, series = self._session.study.protocol, []
        for curve in sorted(view.course, key=lambda curve: curve.arm == MAIN):
            # Far below zero there is nothing more to learn, and the scale would hide the rest.
            points = tuple((step, max(value, -1.0)) for step, value in curve.lines[0])
            series.append(
                Series(reward := protocol.rewards[curve.arm], theme.MARKERS[reward], (points,), points)
            )
        names = Text(" ").join(theme.arm(protocol, curve.arm) for curve in view.course)
        yield Text.assemble(("\nRecovered, against the threshold  ", "heading"), names)
        drawn = Chart(tuple(series), protocol.checkpoints, _percent, level=self.hypothesis.threshold)
        yield from chart.draw(
            drawn, self.app.console, width, _CHART_ROWS, self._session.step, self.app.no_color
        )

    def _history(self, view: ScrubView) -> Iterator[Text]:
        for number, entry in reversed([*enumerate(view.history, 1)]):
            parts = " ".join(name for node in entry.hypothesis.nodes.values() for name in node.components)
            yield one_line(
                f"{number:3} {entry.recovered:5.0%} rung {entry.hypothesis.rung}, {entry.model}: {parts}"
            )


def _percent(value: float) -> str:
    return f"{value:.0%}"
