"""The editor, and the way from it to a frozen and running study."""

import pytest
from textual.events import Key

from shamrun.engine.core.files import state_folder
from shamrun.engine.core.ids import RunId
from shamrun.engine.study.folder import Study
from shamrun.engine.study.records import set_aside_reasons
from shamrun.engine.workflows import edit
from support import fabricated, own, studies
from support.queues import until

WIDE = (160, 48)


@pytest.fixture
def fresh(tmp_path):
    (tmp_path / "new" / "model").mkdir(parents=True)
    (tmp_path / "new" / "model" / "config.json").write_text("{}")
    return studies.create(tmp_path / "new", "./model")


def on_disk(study):
    return (study.path / "protocol.yaml").read_bytes().decode()


def shelved():
    return list(state_folder().glob("unsaved/*/*.json"))


async def go_to(user, text):
    """Enter the editor at the end of the line that holds this text."""
    await user.press("1")
    await user.sees("Valid")
    line = next(k for k, line in enumerate(user.pane.editor.text.splitlines()) if text in line)
    await user.pilot.resize_terminal(*WIDE)  # where no line wraps
    await user.press("g", *["down"] * line, "enter", "end")


async def test_the_editor_takes_keys_only_once_entered(workbench, fresh):
    async with workbench(fresh) as user:
        await user.sees("Valid")
        await user.press("x", "z", "backspace")
        assert not user.pane.buffer.is_unsaved
        await go_to(user, "estimand")
        await user.type(" 2q?r[s")
        assert user.pane.TITLE == "Protocol" and "model 2q?r[s\n" in user.pane.editor.text
        await user.sees("unsaved", "Esc leave the editor")
        await user.press("ctrl+c", "escape", "s")
        await user.no_longer_sees("unsaved")
        assert "model 2q?r[s\n" in on_disk(fresh)
        await user.press("y")
        assert user.app.clipboard == on_disk(fresh)


async def test_a_fault_is_found_as_it_is_typed_and_n_goes_to_it(workbench, fresh):
    async with workbench(fresh) as user:
        await go_to(user, "group_size")
        await user.sees("training.group_size Completions sampled", "Default: 8.")
        await user.press("enter")
        await user.type("stepz: 3")
        await user.sees("1 fault", "training.stepz: Unknown key. Did you mean steps?")
        line = user.pane.editor.cursor_location[0]
        await user.press("escape", "G", "r")
        await user.sees("The protocol has a fault")
        assert not Study.open(fresh.path).versions
        await user.press("g", "n")
        assert user.pane.editor.cursor_location[0] == line and user.pane.editor.has_focus
        await user.press(*["backspace"] * 8, "ctrl+s")
        await user.sees("✓ Valid")
        await user.until(lambda: "stepz" not in on_disk(fresh))


async def test_r_freezes_after_asking_and_queues_the_jobs(workbench, fresh, paused):
    async with workbench(fresh, WIDE) as user:
        await user.sees("seed 0 1 2", "○ to train")
        await user.press("r")
        await user.answer("7 runs to train", "escape")
        assert not Study.open(fresh.path).versions
        await user.press("r")
        await user.answer("Freeze the protocol", "y")
        await user.sees("15 jobs in the queue", "queue paused", "waiting for 7 runs", "no scores to draw")
    assert len(paused.listing().jobs) == 15


async def test_only_what_was_shown_is_frozen(workbench, fresh):
    async with workbench(fresh) as user:
        await user.press("r")
        await user.sees("Freeze the protocol")
        studies.edit(fresh, {"seeds": [7, 8]})
        await user.press("y")
        await user.sees("The study changed while you were reading")
    assert not Study.open(fresh.path).versions


async def test_a_fault_that_only_a_freeze_finds_is_shown_on_its_line(workbench, tmp_path):
    async with workbench(studies.create(tmp_path / "new", "./absent")) as user:
        await user.press("3", "r")
        await user.sees("✗ Line 4: model.name: There is no model in")


async def test_editing_a_frozen_protocol_shows_the_cost_and_asks_why(workbench, copy, paused):
    async with workbench(copy, WIDE) as user:
        await user.press("1", "d")
        await user.sees("Nothing has changed since the freeze", "✓ ✓ ✓", "All records agree")
        await user.press("i")
        await user.answer("The same in evals of control", "escape")
        await go_to(user, "- 2")
        await user.press("enter", *"- 3")
        await user.sees("seeds: [0, 1, 2] -> [0, 1, 2, 3]", "✓ ✓ ✓ ○", "3 runs to train")
        await user.press("escape", "d")
        await user.sees("+- 3", "train main/3")
        await user.press("escape", "r")
        await user.sees(
            "Amend the frozen protocol?", "+- 3", "not pre-registered, for good", "eval shuffled/3"
        )
        await user.press("enter")
        assert len(Study.open(copy.path).versions) == 1
        await user.answer("Amend the frozen", *"a jog, y?", "enter")
        await user.sees("6 jobs in the queue", "waiting for 3 runs")
        assert "promoted" not in user.text
    assert Study.open(copy.path).versions[-1].reason == "a jog, y?"
    assert not set_aside_reasons(copy.path)


async def test_stale_results_are_redone_once_agreed(workbench, tmp_path, paused):
    study = fabricated.frozen(tmp_path / "story")
    fabricated.add_baseline(study)
    fabricated.add_run(study, RunId("main", 0))
    fabricated.add_run(study, RunId("shuffled", 0), invariants=fabricated.INVARIANTS | {"dtype": "bfloat16"})
    async with workbench(study) as user:
        await user.press("r")
        await user.answer("dtype differs between the arms of seed 0", "y")
        await user.sees("14 jobs in the queue")
    assert set_aside_reasons(study.path)


async def test_unsaved_text_survives_a_quit_until_it_is_dropped(workbench, fresh):
    before = on_disk(fresh)
    async with workbench(fresh) as user:
        await go_to(user, "estimand")
        await user.press(*" kept", "escape", "q")
    until(lambda: any("model kept" in file.read_text() for file in shelved()))
    async with workbench(fresh, WIDE) as user:
        await user.sees("model kept", "unsaved", "are back")
        await user.press("u")
        await user.answer("Drop the unsaved edits?", "y")
        await user.no_longer_sees("model kept")
        await user.until(lambda: not shelved())
    assert on_disk(fresh) == before


async def test_quitting_asks_when_unsaved_text_could_not_be_kept(workbench, fresh):
    (state_folder() / "unsaved").write_text("in the way")
    async with workbench(fresh) as user:
        await go_to(user, "estimand")
        await user.press("x", "escape")
        await user.sees("would not survive a quit")
        await user.press("q")
        await user.answer("Lose your edits?", "escape")
        assert user.app.is_running


async def test_two_workbenches_never_write_over_each_other(workbench, fresh):
    async with workbench(fresh) as first:
        await first.sees("Valid")
        async with workbench(fresh) as second:
            await go_to(second, "estimand")
            await second.press(*" one", "escape", "s")
            await first.until(lambda: "model one" in first.pane.editor.text)
            await go_to(first, "estimand")
            await first.press(*" two", "escape")
            await second.press("e", *" three", "escape", "s")
            await second.until(lambda: "one three" in on_disk(fresh))
        await first.sees("changed on disk too", "one two")
        await first.press("s")
        await first.sees("-estimand", "one three")
        await first.answer("The file has changed", "escape")
        assert "one three" in on_disk(fresh)
        await first.press("s")
        await first.answer("The file has changed", "d")
        await first.sees("one three")
        await first.press("e", "ctrl+z", "escape")
        await first.sees("one two")
        studies.edit(fresh, {"seeds": [5, 6]})
        await first.press("s")
        await first.answer("The file has changed", "m")
        await first.until(lambda: "one two" in on_disk(fresh))


async def test_restored_text_does_not_replace_a_file_that_changed_meanwhile(workbench, fresh):
    async with workbench(fresh) as user:
        await go_to(user, "estimand")
        await user.press("x")
    until(shelved)
    studies.edit(fresh, {"seeds": [5, 6]})
    async with workbench(fresh, WIDE) as user:
        await user.sees("modelx", "changed on disk too")
        await user.press("r")
        await user.answer("The file has changed", "escape")
    assert Study.open(fresh.path).draft().protocol.seeds == (5, 6)


async def test_a_windows_file_keeps_its_line_endings_its_mode_and_its_link(workbench, fresh, tmp_path):
    real, text = tmp_path / "real.yaml", on_disk(fresh).replace("\n", "\r\n")
    real.write_text(text, "utf-8-sig", newline="")
    real.chmod(0o640)
    (fresh.path / "protocol.yaml").unlink()
    (fresh.path / "protocol.yaml").symlink_to(real)
    async with workbench(fresh) as user:
        await go_to(user, "estimand")
        assert not user.pane.buffer.is_unsaved
        await user.press("x", "escape", "s")
        await user.until(lambda: real.read_bytes().decode() == text.replace("tiny model", "tiny modelx"))
    assert (fresh.path / "protocol.yaml").is_symlink() and real.stat().st_mode & 0o777 == 0o640


async def test_escapes_in_the_file_are_not_sent_and_other_encodings_are_not_edited(workbench, fresh):
    file = fresh.path / "protocol.yaml"
    file.write_text(f"# \x1b[2J [b]\n{on_disk(fresh)}")
    async with workbench(fresh) as user:
        await user.sees("# �[2J [b]", "control character")
        assert "\x1b" not in user.text
        file.write_bytes(b"# caf\xe9\n")
        await user.sees("this is not UTF-8 text")
        await user.press("e", "x", "s")
    assert file.read_bytes() == b"# caf\xe9\n"


async def test_kept_text_outlasts_an_unreadable_file_and_another_workbench(workbench, fresh):
    file, text = fresh.path / "protocol.yaml", on_disk(fresh)
    async with workbench(fresh) as user:
        await go_to(user, "estimand")
        await user.press("x")
        (taken,) = await user.until(shelved)
        taken.unlink()
        await user.until(shelved)
    file.write_bytes(b"\xe9")
    async with workbench(fresh, WIDE) as user:
        await user.sees("not UTF-8")
        file.write_text(text)
        await user.sees("modelx", "unsaved")
        file.unlink()
        await user.press("s")
        await user.answer("The file has changed", "m")
        await user.until(lambda: file.exists() and "modelx" in on_disk(fresh))


async def test_a_demo_does_not_freeze_edits_that_came_back(workbench, fresh):
    text = on_disk(fresh)
    edit.keep_unsaved(fresh.path, "earlier", text.replace("- 2\n", "- 77\n"), text)
    async with workbench(fresh, run=True) as user:
        await user.answer("Freeze the protocol", "escape")
    assert not Study.open(fresh.path).versions


async def test_typing_cannot_answer_a_question(workbench, fresh):
    async with workbench(fresh) as user:
        await user.sees("Valid")
        for key in "re":
            user.app.post_message(Key(key, key))
        await user.until(lambda: user.pane.editor.has_focus and not user.session.busy)
        await user.press(*"yyy", "escape")
        await user.sees("nothing was run")
    assert not Study.open(fresh.path).versions


async def test_a_run_that_was_only_typed_is_never_whole(workbench, copy):
    async with workbench(copy) as user:
        await go_to(user, "- 2")
        await user.press("enter", *"- 3")
        await user.sees("✓ ✓ ✓ ○")
        await user.press("enter", "{")
        await user.sees("1 fault", "as last valid", "✓ ✓ ✓ ○")


async def test_c_tries_the_protocol_on_the_model_and_freezes_nothing(workbench, tiny_model, tmp_path):
    study = own.create(tmp_path / "own", tiny_model, edits=own.SMALL)
    async with workbench(study, WIDE) as user:
        await user.sees("Valid")
        await user.press("c")
        await user.until(lambda: "The model reads '<s> Today" in user.text, 300)
        await user.sees("the base model scores", "memory peaks at")
        await user.press("escape")
        await user.no_longer_sees("trying the protocol")
    assert not (study.path / "frozen").exists()
