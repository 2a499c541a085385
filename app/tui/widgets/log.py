"""A job's log. It holds one stretch at a time, so a log of any size opens at once."""

from collections.abc import Iterator

from rich.cells import chop_cells
from rich.text import Text
from textual import work

from shamrun.app.tui.keys import FAR
from shamrun.app.tui.state.helper_process import HelperProcess
from shamrun.app.tui.state.session import POLL_SECONDS
from shamrun.app.tui.widgets.sheet import Sheet
from shamrun.engine.core import UserError, escape_control_chars
from shamrun.engine.jobs import JobStatus, LogChunk, read_log_chunk


class JobLog(Sheet):
    def __init__(self, helper_process: HelperProcess) -> None:
        super().__init__(self._lines, "log", "Log")
        self.stretch = LogChunk([], 0, 0, 0)
        self._backstage = helper_process
        self._job: JobStatus | None = None
        self._following = True

    def on_mount(self) -> None:
        self.set_interval(POLL_SECONDS, self._tick)

    def on_resize(self) -> None:
        if self._following:
            self.scroll_by(FAR)

    def show(self, job: JobStatus | None) -> None:
        before, self._job = self._job, job
        if job is None:
            self._put(LogChunk([], 0, 0, 0), 0)
        elif before is None or before.id != job.id or self._following:
            self.follow()

    def follow(self) -> None:
        self._following = True
        self._read(None, None, FAR)

    def move(self, rows: int) -> None:
        if rows >= FAR:
            return self.follow()
        self._following = False
        if rows <= -FAR:
            self._read(0, None, 0)
        elif self.scroll_by(rows):
            self._entitle()
        elif rows < 0 and self.stretch.start > 0:
            self._read(None, self.stretch.start, FAR)
        elif rows > 0 and self.stretch.end < self.stretch.size:
            self._read(self.stretch.end, None, 0)
        elif rows > 0:
            self.follow()
        return None

    def _tick(self) -> None:
        if self._following and self._job and self._job.state == "running" and self.is_on_screen:
            self.follow()

    @work(exclusive=True)
    async def _read(self, start: int | None, end: int | None, top: int) -> None:
        if self._job:
            try:
                self._put(await self._backstage.ask(read_log_chunk, self._job.id, start, end), top)
            except UserError as error:
                self._put(LogChunk([str(error)], 0, 0, 0), 0)

    def _put(self, stretch: LogChunk, top: int) -> None:
        before, self.stretch = self.stretch, stretch
        self._entitle()
        if stretch != before or not self._following:
            self.redraw(top)
        else:
            self.scroll_by(FAR)

    def _entitle(self) -> None:
        stretch = self.stretch
        place = "" if self._following or not stretch.size else f", at {stretch.start / stretch.size:.0%}"
        self.entitle(f"Log of job {self._job.id}, {self._job.title}{place}" if self._job else "Log")

    def _lines(self, width: int, _: int) -> Iterator[Text]:
        if not self.stretch.lines and self._job:
            yield Text("This job has not run, so it has no log.", "muted")
        for line in self.stretch.lines:
            style = "muted" if line.startswith("--- ") else ""
            yield from (
                Text(part, style)
                for part in chop_cells(escape_control_chars(line.expandtabs(4)), width) or [""]
            )
