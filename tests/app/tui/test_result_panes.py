"""Trajectories, Verdict and Samples."""

import pytest

from shamrun.app.tui.screens.study_screen import StudyScreen
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.text import format_points
from shamrun.engine.grading.other_keys import grade_against_other_keys
from shamrun.engine.study.inventory import Cell
from shamrun.engine.study.judgement import Judgement
from support import fabricated, studies

MAIN = RunId("main", 0)


def samples(study, run, step, outcome="target"):
    return studies.inventory(study).results[Cell(run, step, outcome)].samples()


async def test_brackets_step_through_checkpoints_with_the_numbers(workbench, made_up):
    scores = studies.scores(made_up).query("outcome == 'target'").groupby(["arm", "step"])["score"].mean()
    async with workbench(made_up) as user:
        for keys, step in (((), 16), ("[", 12), ("[[", 4), ("{[", 0), ("]", 4), ("}]", 16)):
            await user.press(*keys)
            await user.sees(
                f"Step {step} ", f"[{step}]", f"{scores['main', step]:.1%}", f"{scores['shuffled', step]:.1%}"
            )
        await user.press("a", "A", "[", "5")
        await user.sees("▲ Step 12 of shuffled/1", "[12]")


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
async def test_each_view_and_an_arms_marker_in_all_of_them(workbench, made_up, size):
    async with workbench(made_up, size) as user:
        for title in ("Target", "Interrupted time", "Main minus each", "control, on the", "Training: true"):
            await user.until(lambda title=title: user.lines[3].startswith(f"╭─ {title}"))
            await user.sees("▲ main - shuffled" if "minus" in title else "▲ shuffled")
            assert "▲" in user.pane.query_one("#chart").as_text()
            await user.press("right")
        await user.press("left", "down", "down")
        await user.sees("Training: KL to the base model (3/8)", "0.16")
        await user.press("up", "m")
        await user.sees("reward given (2/8), seed by seed")
        await user.press("y")
        assert "main\tmean\t16\t0.5\t\t" in user.app.clipboard.split("\n")


async def test_the_numbers_scroll(workbench, made_up):
    async with workbench(made_up, (120, 24)) as user:
        await user.press("v")
        await user.sees("The fit, in points", "↓ more")
        await user.press("pagedown")
        await user.sees("counterfactual")
        await user.press("pageup")
        await user.sees("↓ more")


async def test_charts_fill_in_and_an_unfinished_study_never_looks_decided(workbench, tmp_path):
    study = fabricated.frozen(tmp_path / "story")
    *most, last = study.protocol.run_ids
    async with workbench(study, (160, 60)) as user:
        await user.sees("There are no scores to draw yet. Press r")
        fabricated.add_baseline(study)
        fabricated.add_run(study, MAIN, up_to=8)
        await user.sees("Step 8 ", "1 of 3 seeds", "no value at this step")
        await user.press("5", "]")
        await user.sees("main/0 has no eval at step 12 yet")
        for run in most:
            fabricated.add_run(study, run)
        await user.sees("Step 12 of main/0")
        await user.press("4")
        await user.sees("No verdict yet: waiting for 1 run", str(last), "▲ shuffled", "so far")
        await user.until(lambda: "3 seeds" in user.text)
        assert not any(word in user.text for word in ("✓", "✗", "romoted", "ejected", " pass ", "beat"))
        fabricated.add_run(study, last)
        await user.sees("✓ Promoted", "verdict: ✓ promoted")


async def test_the_verdict_shows_what_the_command_does(workbench, made_up):
    verdict = Judgement.of(made_up.path).verdict
    async with workbench(made_up) as user:
        await user.press("4")
        await user.sees("✓ Promoted", "✓ (d) E-value", "↓ more")
        await user.press("y")
        copied = " ".join(user.app.clipboard.split())
        for gate in verdict.gates.values():
            assert gate.finding in copied
            assert all(
                f"[{format_points(c.interval.low)}, {format_points(c.interval.high)}]" in copied
                for c in gate.checks
            )
        assert f"Plain post over pre is {verdict.shown.pre_post.ratio:.2f}" in copied
        assert "The invariants agree" in copied
        for key, at_top in (("space", 0), ("g", 1), ("down", 0), ("up", 1), ("pagedown", 0), ("pageup", 1)):
            await user.press(key)
            assert ("✓ Promoted" in user.text) == at_top


@pytest.mark.parametrize(
    ("edits", "gain", "expected"),
    [
        ({}, -0.2, ["✗ Rejected", "(a) placebo  ✗ fail"]),
        ({}, 0.05, ["? Inconclusive", "would pass this gate with a chance"]),
        ({"seeds": [0]}, 0.4, ["? Inconclusive", "(a) placebo  provisional: pass", "only one seed"]),
    ],
)
async def test_other_verdicts(workbench, tmp_path, edits, gain, expected):
    async with workbench(fabricated.finished(tmp_path / "story", edits, gain=gain), (160, 60)) as user:
        await user.press("4")
        await user.sees(*expected)


async def test_samples_are_filtered_searched_and_copied(workbench, made_up):
    before, after = (samples(made_up, MAIN, step) for step in (0, 16))
    items = made_up.items(made_up.pinned.outcome_items["target"])
    filters = {
        "became right": (before["score"] < after["score"]),
        "became wrong": (before["score"] > after["score"]),
        "unparsed": (before["status"] == "unparsed") | (after["status"] == "unparsed"),
        "cut off": (before["status"] == "cut_off") | (after["status"] == "cut_off"),
    }
    async with workbench(made_up, (160, 48)) as user:
        await user.press("5")
        await user.sees("all 150", *(f"{name} {kept.sum()} " for name, kept in filters.items()))
        for name, kept in filters.items():
            await user.press("f")
            await user.until(lambda name=name: user.pane.page.query.filter == name)
            assert [row.name for row in user.pane.page.rows.values()] == list(before["item"][kept])[:49]
        await user.press("F", "F", "F", "F", "G")
        await user.sees("150 of 150")
        await user.press("up", "pageup", "g", "down", "down", "[")
        await user.sees("3 of 150", "Step 12 of main/0", items[2].prompt[:40])
        await user.press("y")
        assert items[2].prompt in user.app.clipboard and "Base model" in user.app.clipboard

        await user.press("/", *"KITE", "enter")
        await user.sees(f"all {sum('kite' in item.prompt for item in items)} ")
        await user.press("/", *"(q[1")
        await user.sees("Nothing matches")
        await user.press("escape")
        await user.sees("3 of 150")
        await user.press("o")
        await user.sees("control, 1 of 183", "The opposite of")


async def test_a_models_text_stays_text_however_long(workbench, tmp_path):
    words = " [/b][link=x]\x1b]0;t\x07\u202e\t汉字\r\n" + "on and on " * 20_000 + "\nthe end"
    few = {"outcomes": [{"id": "target", "task": {"builtin": "binding", "items": 6}}], **studies.ONE_RUN}
    async with workbench(fabricated.finished(tmp_path / "story", few, words=words), (160, 48)) as user:
        await user.press("5")
        await user.sees("1 of 6")  # until the answers are read, Enter has no item to open
        await user.press("enter")
        await user.sees(r"[/b][link=x]\x1b]0;t\x07\u202e", "汉字", "↓ more")
        await user.press("pagedown", "y")
        assert not any(c in user.text + user.app.clipboard for c in "\x1b\x07\u202e\r")
        assert user.app.clipboard.endswith("the end")
        await user.press("escape")
        await user.sees("1 of 6")
        await user.press("3", "left", "left")
        await user.sees("no negative control")


async def test_looking_writes_nothing_and_runs_nothing(workbench, copy, monkeypatch):
    for name in ("pandas", "shamrun", "sitecustomize", "yaml"):
        (copy.path / f"{name}.py").write_text(f"open({str(copy.path / 'ran')!r}, 'w')")
    monkeypatch.chdir(copy.path)
    grade_against_other_keys(copy)  # as the jobs of a real study do
    before = {path: path.stat().st_mtime_ns for path in [copy.path, *copy.path.rglob("*")]}
    async with workbench(copy) as user:
        await user.sees("promoted")
        await user.press(*map(str, range(1, len(StudyScreen.PANES) + 1)), "1", "r")
        await user.sees("Nothing is left to run")
    assert {path: path.stat().st_mtime_ns for path in [copy.path, *copy.path.rglob("*")]} == before
