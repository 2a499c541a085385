"""Scores files, power and the report, in the workbench."""

import re

from shamrun.engine.study.sources import ScoresFile
from support import fabricated
from support.scores import made_up_scores


async def test_a_scores_file_opens_with_its_trajectories_and_verdict_and_follows_the_disk(
    workbench, tmp_path
):
    scores = (
        made_up_scores(seeds=4).replace({"main": "grpo", "sham": "=[b]x"}).query("arm == 'grpo' or seed < 3")
    )
    scores.to_csv(file := tmp_path / "s.csv")
    async with workbench(ScoresFile(file, main="grpo"), (120, 40)) as user:
        await user.sees("invariants unverified", "✓ promoted", "▲ =[b]x", "[60]")
        assert "of 4 seeds" not in user.text and "Protocol" not in user.text
        await user.press("[", "a", "A", "A", "m", "y", *"vvvv", "1", "r")
        assert user.pane.view == "training" and not user.pane.plot.curves
        await user.sees("[50]", user.pane.plot.caption)
        assert "\n'=[b]x\t" in user.app.clipboard
        await user.press("4")
        verdict = user.session.final_verdict
        (unverified,) = verdict.invariants
        assert unverified.is_warning
        await user.sees(unverified.text, verdict.reason)
        await user.press("P")
        await user.gets_message("s-report.html")
        assert "Verdict: promoted" in (tmp_path / "s-report.html").read_text("utf-8")
        scores.iloc[1:].to_csv(file)
        await user.sees("? inconclusive", "main/0", "1 item")
        assert user.session.final_verdict.is_unfinished
        file.write_text("broken")
        error = await user.until(lambda: user.session.error)
        await user.sees(error.split()[-1])
        assert file.name in error and user.verdict is None
        await user.press("3", "]", "P", "?")
        await user.gets_dialog("Trajectories")


async def test_one_key_writes_a_studys_report_and_never_over_another(workbench, promoted_study, tmp_path):
    (tmp_path / "story-report.html").write_text("mine")
    async with workbench(promoted_study) as user:
        await user.press("P")
        await user.gets_message("story-report-2.html")
    assert promoted_study.versions[0].hash in (tmp_path / "story-report-2.html").read_text("utf-8")
    assert (tmp_path / "story-report.html").read_text() == "mine"


def forecast_for_gain(user, points):
    forecast = user.pane.power_panel.forecast
    first_number = forecast and re.search(r"\d+", forecast.summary)[0]
    return forecast if first_number == points else None


async def test_the_protocol_pane_gives_the_power_of_the_text_as_it_is_edited(workbench, tmp_path):
    async with workbench(fabricated.frozen(tmp_path / "study")) as user:
        await user.press("1")
        first = await user.until(lambda: forecast_for_gain(user, "10"))
        await user.sees(first.summary[:20])
        await user.press("p")
        await user.answer("183 items", "escape")
        await user.press("G", "e", *"power: {gain: 0.5}", "escape")
        second = await user.until(lambda: forecast_for_gain(user, "50"))
        await user.sees(second.summary[:20])
        await user.press("p")
        await user.gets_dialog("80%", second.findings[0][:30])
