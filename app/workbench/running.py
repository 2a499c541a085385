"""The questions between pressing ``r`` and the jobs being queued."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from rich.console import RenderableType

from shamrun.app.panes.protocol.pane import ProtocolPane
from shamrun.app.text import plain
from shamrun.app.widgets.dialog import Dialog, coloured_diff
from shamrun.app.workbench.keys import is_typing
from shamrun.engine import starting
from shamrun.engine.errors import UserError
from shamrun.engine.starting import Preview
from shamrun.engine.study.folder import Study
from shamrun.engine.study.staleness import why_stale
from shamrun.engine.words import listed

T = TypeVar("T")
FETCHING = "fetching the model"


async def run_study(editor: ProtocolPane, agreed: bool, regrade: bool = False) -> int | None:
    """Return how many jobs are queued, or ``None`` if the user went back."""
    session = editor.session
    quick, path = session.engine.quick, session.path

    async def doing(what: str, call: Awaitable[T]) -> T:
        session.work_on(what)
        try:
            return await call
        finally:
            session.work_on(None)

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
    preview = await doing("checking the protocol", quick.ask(starting.preview, path, regrade))
    reason = None
    if preview.needs_reason and (reason := await ask(_amendment(preview))) is None:
        return None
    if (
        not preview.versions
        and not agreed
        and not await ask(_first_freeze(preview, editor.power.findings_for(preview.pinned.protocol)))
    ):
        return None
    outdated = await doing("freezing", quick.do(starting.freeze, path, preview, reason))
    session.adopt(await quick.ask(Study.open, path))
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
    jobs, warning = await doing(FETCHING, quick.do(starting.start, path, outdated))
    if warning:
        editor.app.push_screen(Dialog("Before you log out", [warning]))
    return jobs


def _first_freeze(preview: Preview, power: list[str]) -> Dialog:
    body: list[RenderableType] = [
        *_warnings(preview),
        *preview.summary,
        *(f"Power     {sentence}" for sentence in power),
        "",
        "After the freeze an edit is an amendment, and one made once results exist marks the verdict as not "
        "pre-registered. The jobs go on if you quit.",
    ]
    return Dialog("Freeze the protocol and run it?", body, {"y": "freeze and run"})


def _amendment(preview: Preview) -> Dialog:
    body: list[RenderableType] = [
        *_warnings(preview),
        *preview.changes,
        f"This leaves {preview.work}{f': {listed(preview.jobs, 24)}' if preview.jobs else ''}. "
        "Nothing is deleted.",
        "",
        *coloured_diff(preview.diff),
    ]
    return Dialog("Amend the frozen protocol?", body, {"enter": "amend and run"}, "A reason for the record")


def _warnings(preview: Preview) -> list[RenderableType]:
    return [plain(f"{warning}\n", "warn") for warning in preview.warnings]
