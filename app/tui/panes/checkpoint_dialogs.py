"""The dialogs that use the checkpoint at the cursor: one asks it a question, and one exports its weights."""

import re
from pathlib import Path

from shamrun.app.text import replies_table, safe_text
from shamrun.app.tui.keys import wait_while_typing
from shamrun.app.tui.panes.pane import Pane
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.dialog import Dialog
from shamrun.engine.circuits import Checkpoint
from shamrun.engine.core import UserError
from shamrun.engine.workflows import ask_models, export_checkpoint


def _checkpoint_at_cursor(session: StudySession) -> Checkpoint:
    if not session.protocol or session.step == 0:
        raise UserError("This needs a trained checkpoint. Once there is one, move to it with ].")
    return Checkpoint(study=session.path, run=session.run, step=session.step)


async def ask_question(pane: Pane[StudySession], example: str) -> None:
    """Ask for a prompt, which starts as ``example``, and show the answers of both models."""
    session = pane.session
    checkpoint = _checkpoint_at_cursor(session)
    about = f"The base model and {checkpoint} both answer it. Write ↵ or \\n for a line break."
    typed = await pane.app.push_screen_wait(
        Dialog("Ask", [about], choices={"enter": "ask"}, prompt="A prompt", value=example.replace("\n", "↵"))
    )
    if typed is None:
        return
    prompt = re.sub(r"↵|\\n(?![a-z])", "\n", typed)  # but not the start of a LaTeX command, as \neq
    session.set_busy("asking the models")
    try:
        result = await session.helpers.quick.call(ask_models, checkpoint, prompt)
    finally:
        session.set_busy(None)
    await wait_while_typing(pane)
    pane.app.push_screen(
        Dialog("Answers", [safe_text(result.prompt, "muted"), "", replies_table(result, "muted")])
    )


async def export_weights(pane: Pane[StudySession]) -> None:
    """Ask whether to merge an adapter and where to write it, and write the weights."""
    session = pane.session
    checkpoint = _checkpoint_at_cursor(session)
    title = f"Export the weights of {checkpoint}"
    choice: str | None = "w"
    if session.study.protocol.training_of(checkpoint.run.arm).weights == "lora":
        about = (
            "PEFT loads the adapter, which is small. transformers alone loads the whole model, in float32."
        )
        choices = {"a": "the adapter", "w": "merged into a whole model"}
        choice = await pane.app.push_screen_wait(Dialog(title, [about], choices=choices))
    if choice is None:
        return
    name = f"{session.path.name}-{checkpoint.run.arm}-{checkpoint.run.seed}-step-{checkpoint.step}"
    typed = await pane.app.push_screen_wait(
        Dialog(title, ["Name a new folder."], choices={"enter": "write it"}, prompt="A folder", value=name)
    )
    if typed is None:
        return
    session.set_busy("writing the weights")
    try:
        folder = Path(typed).expanduser().absolute()
        pane.show_message(
            await session.helpers.quick.submit(export_checkpoint, checkpoint, folder, choice == "w")
        )
    finally:
        session.set_busy(None)
