"""Scores files, power and the report, in the workbench."""

from shamrun.engine.study.sources import ScoresFile
from support import fabricated
from support.scores import table


async def test_a_scores_file_opens_with_its_trajectories_and_verdict_and_follows_the_disk(
    workbench, tmp_path
):
    scores = table(seeds=4).replace({"main": "grpo", "sham": "=[b]x"}).query("arm == 'grpo' or seed < 3")
    scores.to_csv(file := tmp_path / "s.csv")
    async with workbench(ScoresFile(file, main="grpo"), (120, 40)) as user:
        await user.sees("invariants unverified", "✓ promoted", "▲ =[b]x", "[60]")
        assert "of 4 seeds" not in user.text and "Protocol" not in user.text
        await user.press("[", "a", "A", "A", "m", "y", *"vvvv", "1", "r")
        await user.sees("[50]", "A scores file has no training log.")
        assert "\n'=[b]x\t" in user.app.clipboard
        await user.press("4")
        await user.sees("The invariants are unverified", "Main beat its baseline")
        await user.press("P")
        await user.sees("Wrote ")
        assert "Verdict: promoted" in (tmp_path / "s-report.html").read_text("utf-8")
        scores.iloc[1:].to_csv(file)
        await user.sees("? inconclusive", "main/0 lacks 1 item")
        file.write_text("broken")
        await user.sees("is not a scores file")
        await user.press("3", "]", "P", "?")
        await user.sees("The next view")


async def test_one_key_writes_a_studys_report_and_never_over_another(workbench, made_up, tmp_path):
    (tmp_path / "story-report.html").write_text("mine")
    async with workbench(made_up) as user:
        await user.press("P")
        await user.sees("story-report-2.html")
    assert made_up.versions[0].hash in (tmp_path / "story-report-2.html").read_text("utf-8")
    assert (tmp_path / "story-report.html").read_text() == "mine"


async def test_the_protocol_pane_gives_the_power_of_the_text_as_it_is_edited(workbench, tmp_path):
    async with workbench(fabricated.frozen(tmp_path / "study")) as user:
        await user.press("1")
        await user.sees("At a gain of 10:")
        await user.press("p")
        await user.answer("control has only 183 items", "escape")
        await user.press("G", "e", *"power: {gain: 0.5}", "escape")
        await user.sees("At a gain of 50:")
        await user.press("p")
        await user.sees("The smallest gain with a chance of 80%")
