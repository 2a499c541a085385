"""The questions between pressing ``r`` and the jobs being queued."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from rich.console import RenderableType

from shamrun.app.text import plain
from shamrun.app.tui.keys import is_typing
from shamrun.app.tui.panes.protocol.pane import ProtocolPane
from shamrun.app.tui.widgets.dialog import Dialog, coloured_diff
from shamrun.engine.core import UserError, join_names
from shamrun.engine.study import why_stale
from shamrun.engine.workflows import StartPreview, freeze_if_unchanged, preview_start, queue_study

T = TypeVar("T")
FETCHING = "fetching the model"


async def run_study(editor: ProtocolPane, agreed: bool, regrade: bool = False) -> int | None:
    """Return how many jobs are queued, or ``None`` if the user went back."""
    session = editor.session
    quick, path = session.helpers.quick, session.path

    async def doing(what: str, call: Awaitable[T]) -> T:
        session.set_busy(what)
        try:
            return await call
        finally:
            session.set_busy(None)

    async def ask(question: Dialog) -> str | None:
        while is_typing(editor):  # or what is being typed would answer it
            await asyncio.sleep(0.1)
        if editor.buffer.is_unsaved:
            raise UserError("The protocol was edited meanwhile, so nothing was run. Press r again.")
        return await editor.app.push_screen_wait(question)

    await editor.buffer.loaded.wait()
    agreed = (
        agreed and not editor.buffer.is_unsaved
    )  # edits that came back from an earlier time were not agreed to
    if not await editor.buffer.save():
        return None
    preview = await doing("checking the protocol", quick.ask(preview_start, path, regrade))
    reason = None
    if preview.needs_reason and (reason := await ask(_amendment(preview))) is None:
        return None
    if (
        not preview.versions
        and not agreed
        and not await ask(_first_freeze(preview, editor.power.findings_for(preview.pinned.protocol)))
    ):
        return None
    frozen = await doing("freezing", quick.do(freeze_if_unchanged, path, preview, reason))
    session.adopt(frozen.study)
    outdated = frozen.stale
    if outdated:
        body = [
            "These results are stale, and block promotion. The old ones are kept.",
            "",
            *why_stale(outdated),
        ]
        if (
            choice := await ask(Dialog("Stale results", body, {"y": "redo them", "o": "go on with the old"}))
        ) is None:
            return None
        outdated = outdated if choice == "y" else []
    if outdated:
        session.forget_results()
    queued = await doing(FETCHING, quick.do(queue_study, path, outdated))
    if queued.logout_warning:
        editor.app.push_screen(Dialog("Before you log out", [queued.logout_warning]))
    return queued.job_count


def _first_freeze(preview: StartPreview, power: list[str]) -> Dialog:
    body: list[RenderableType] = [
        *_warnings(preview),
        *preview.summary,
        *(f"Power     {sentence}" for sentence in power),
        "",
        "After the freeze an edit is an amendment, and one made once results exist marks the verdict as not "
        "pre-registered. The jobs go on if you quit.",
    ]
    return Dialog("Freeze the protocol and run it?", body, {"y": "freeze and run"})


def _amendment(preview: StartPreview) -> Dialog:
    body: list[RenderableType] = [
        *_warnings(preview),
        *preview.changes,
        f"This leaves {preview.work}{f': {join_names(preview.jobs, 24)}' if preview.jobs else ''}. "
        "Nothing is deleted.",
        "",
        *coloured_diff(preview.diff),
    ]
    return Dialog("Amend the frozen protocol?", body, {"enter": "amend and run"}, "A reason for the record")


def _warnings(preview: StartPreview) -> list[RenderableType]:
    return [plain(f"{warning}\n", "warn") for warning in preview.warnings]
