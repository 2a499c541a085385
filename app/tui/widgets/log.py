"""The panel that shows a job's log."""

from collections.abc import Iterator

from rich.cells import chop_cells
from rich.text import Text
from textual import work

from shamrun.app.tui.keys import ALL_ROWS
from shamrun.app.tui.state.helper_process import HelperProcess
from shamrun.app.tui.state.session import POLL_SECONDS
from shamrun.app.tui.widgets.text_panel import TextPanel
from shamrun.engine.core import UserError, escape_control_chars
from shamrun.engine.jobs import JobStatus, LogChunk, read_log_chunk


class JobLogPanel(TextPanel):
    """Shows a job's log. It holds one chunk of the file at a time, so a log of any size opens at once."""

    def __init__(self, helper: HelperProcess) -> None:
        super().__init__(self._draw_lines, "log", "Log")
        self.chunk = _placeholder_chunk([])
        self._helper = helper
        self._job: JobStatus | None = None
        self._follows_end = True
        """Whether the view stays at the end of the log as it grows."""

    def on_mount(self) -> None:
        """Start to check the log for new lines."""
        self.set_interval(POLL_SECONDS, self._poll)

    def on_resize(self) -> None:
        """Keep the end of the log in view, if it is being followed."""
        if self._follows_end:
            self.scroll_by(ALL_ROWS)

    def show(self, job: JobStatus | None) -> None:
        """Show the log of a job. If it is another job than before, start at the end."""
        previous_job = self._job
        self._job = job
        if job is None:
            self._show_chunk(_placeholder_chunk([]), top_row=0)
        elif previous_job is None or previous_job.id != job.id or self._follows_end:
            self.follow_end()

    def follow_end(self) -> None:
        """Go to the end of the log, and stay there as it grows."""
        self._follows_end = True
        self._load_chunk(top_row=ALL_ROWS)

    def move(self, rows: int) -> None:
        """Scroll by a number of rows. At the edge of the chunk, load the next or the previous chunk."""
        if rows >= ALL_ROWS:
            self.follow_end()
            return
        self._follows_end = False
        if rows <= -ALL_ROWS:
            self._load_chunk(start=0, top_row=0)
        elif self.scroll_by(rows):
            self._update_title()
        elif rows < 0 and self.chunk.start > 0:
            self._load_chunk(end=self.chunk.start, top_row=ALL_ROWS)
        elif rows > 0 and self.chunk.end < self.chunk.size:
            self._load_chunk(start=self.chunk.end, top_row=0)
        elif rows > 0:
            self.follow_end()

    def _poll(self) -> None:
        if self._follows_end and self._job and self._job.state == "running" and self.is_on_screen:
            self.follow_end()

    @work(exclusive=True)
    async def _load_chunk(self, *, top_row: int, start: int | None = None, end: int | None = None) -> None:
        """Show the chunk that starts or ends at a byte offset. With neither, show the last chunk."""
        if self._job:
            try:
                chunk = await self._helper.call(read_log_chunk, self._job.id, start, end)
                self._show_chunk(chunk, top_row)
            except UserError as error:
                self._show_chunk(_placeholder_chunk([str(error)]), top_row=0)

    def _show_chunk(self, chunk: LogChunk, top_row: int) -> None:
        has_changed = chunk != self.chunk
        self.chunk = chunk
        self._update_title()
        if has_changed or not self._follows_end:
            self.redraw(top_row)
        else:
            self.scroll_by(ALL_ROWS)

    def _update_title(self) -> None:
        if not self._job:
            self.set_title("Log")
            return
        title = f"Log of job {self._job.id}, {self._job.title}"
        if self.chunk.size and not self._follows_end:
            title += f", at {self.chunk.start / self.chunk.size:.0%}"
        self.set_title(title)

    def _draw_lines(self, width: int, _: int) -> Iterator[Text]:
        if not self.chunk.lines and self._job:
            yield Text("This job has not run, so it has no log.", "muted")
        for line in self.chunk.lines:
            style = "muted" if line.startswith("--- ") else ""
            rows = chop_cells(escape_control_chars(line.expandtabs(4)), width) or [""]
            for row in rows:
                yield Text(row, style)


def _placeholder_chunk(lines: list[str]) -> LogChunk:
    """A chunk whose lines do not come from a log file."""
    return LogChunk(lines, start=0, end=0, size=0)
