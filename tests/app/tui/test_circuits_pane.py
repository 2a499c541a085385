"""The Circuits pane, on real results of the tiny study and on a made-up large model."""

import numpy as np
import pytest

from shamrun.engine.circuits.mediation.request import mediation_request
from shamrun.engine.circuits.mediation.summary import summarize_mediation
from shamrun.engine.circuits.patching.description import PATCH_METHODS
from shamrun.engine.circuits.patching.result import AttributionPreview
from shamrun.engine.circuits.runtime.analysis import run_analysis
from shamrun.engine.circuits.scrubbing.hypothesis import parse_hypothesis
from shamrun.engine.circuits.storage import save_result
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Progress
from support.fabricated import add_patching, patching_key

MAIN = RunId("main", 0)


async def test_a_large_map_scrolls_and_keeps_its_scale_while_stepping(workbench, copy):
    add_patching(copy, MAIN, 16, {"L30H29": 2.5, "L2MLP": -1.0, "L7@1": 4.0})
    add_patching(copy, MAIN, 12, {"L30H29": 0.5})
    add_patching(copy, MAIN, 0, {"L30H29": 0.3}, gap=0.1)
    async with workbench(copy) as user:
        await user.press("6")
        await user.sees("─ L30H29 ", "+50", "-50 ", "AP, %", "rung 2", "It does not show", "● main", "+2.5")
        await user.press("[")
        await user.sees("+10 ", "-50 ")
        await user.press("=")
        await user.sees("-10 ")
        await user.press("-", "-", "+")
        await user.sees("-30 ")
        await user.press("[")
        await user.sees("has not been computed yet. Press c")
        await user.press("{")
        await user.sees("The gap cannot be told from zero", "logit difference")
        assert "AP" not in user.text
        await user.press("}", "u")
        await user.sees("+2.5", "-3 ")
        await user.press("n")
        await user.sees("─ L2MLP ", "-1.0")
        await user.press("N", "G", "right", "right", "right", "right")
        await user.sees("─ L35MLP ", "L35 ")
        await user.press("g", "pagedown", "pagedown", "pageup", "down", "up", "up", *["left"] * 40)
        await user.sees("─ L9H0 ")
        await user.press("enter", "down", "down", "down", "down")
        await user.sees("Attention from to", "70% Tom", r"[b]\x1b")
        await user.press("escape", "p")
        await user.sees("─ L7@1 ", r"[b]\x…", "+4.0")
        await user.press("y")
        assert user.app.clipboard.split("\n")[1].startswith("L7@1\t")
        await user.press("m")
        await user.sees("Noising on binding", "is a part needed")
        await user.press("o")
        await user.sees("Noising on ioi")


@pytest.mark.parametrize("size", [(80, 24), (120, 32), (160, 48)])
async def test_what_an_instrument_does_not_show_is_said_in_full(workbench, copy, size):
    add_patching(copy, MAIN, 16, {"L0H0": 1.0}, layers=4, heads=4)
    async with workbench(copy, size) as user:
        await user.press("6")
        for instrument in PATCH_METHODS.values():
            await user.sees(str(instrument))
            await user.press("m")


async def test_a_change_counts_only_beyond_the_placebo_and_the_seeds(workbench, copy):
    add_patching(copy, MAIN, 0, {"L0H0": 1.0}, layers=4, heads=4)
    for seed in (0, 1, 2):
        changes = {"L0H0": 1.0, "L1H1": 2.0, "L2H2": 2.0, "L3H3": [3.0, -1.0, 0.0][seed]}
        add_patching(copy, RunId("main", seed), 16, changes, layers=4, heads=4)
        if seed == 0:
            add_patching(copy, RunId("shuffled", 0), 16, {"L0H0": 1.0, "L1H1": 2.0}, layers=4, heads=4)

    def bright(user):
        return {cell.name for row in user.pane.heatmap.rows.values() for cell in row if not cell.is_dim}

    async with workbench(copy, (160, 48)) as user:
        await user.press("6", "d")
        await user.sees("main minus the base, over 3 seeds", "change in logit difference")
        assert {"L1H1", "L2H2"} <= bright(user) and not {"L0H0", "L3H3"} & bright(user)
        await user.press("d", "u")
        await user.sees("every cell is dimmed", "Press c to compute the other seeds", "always raw")
        assert not bright(user)
        for seed in (1, 2):
            add_patching(copy, RunId("shuffled", seed), 16, {"L0H0": 1.0, "L1H1": 2.0}, layers=4, heads=4)
        await user.sees("main minus shuffled, over 3 seeds", "▲ shuffled")
        assert "L2H2" in bright(user) and not {"L0H0", "L1H1", "L3H3"} & bright(user)


async def test_a_preview_is_marked_as_an_estimate_until_the_result_lands(workbench, copy):
    preview = AttributionPreview(
        heads=np.array([[0.0, 2.0]]), clean=np.array([4.0, 4.1, 3.9]), corrupted=np.zeros(3)
    )
    save_result(copy.path, patching_key(copy, MAIN, 16), preview)
    async with workbench(copy) as user:
        await user.press("6")
        await user.sees("ESTIMATE", "about +0.50", "An estimate by attribution")
        add_patching(copy, MAIN, 16, {"L0H1": 2.0}, layers=1, heads=2)
        await user.no_longer_sees("ESTIMATE")


async def test_c_computes_the_cursors_checkpoint_and_then_its_neighbours(workbench, study, queue):
    async with workbench(study, (160, 48)) as user:
        await user.press("6")
        await user.sees("Press c to compute it")
        assert not queue.listing().jobs
        await user.press("[", "c")
        await user.until(lambda: "The strongest" in user.text and "ESTIMATE" not in user.text, 120)
        await user.until(lambda: [job.state for job in queue.listing().jobs] == ["done"] * 4, 120)
        assert [(job.title, job.priority) for job in queue.listing().jobs] == [
            ("patch main/0 step 12", 0),
            ("patch main/0 step 8", 2),
            ("patch main/0 step 16", 2),
            ("patch shuffled/0 step 12", 2),
        ]
        queue.set_mode("paused")
        await user.press("[")
        await user.until(lambda: any(job.state == "queued" for job in queue.listing().jobs))
        await user.press("c")
        await user.until(lambda: not any(job.state == "queued" for job in queue.listing().jobs))


async def test_mediation_shows_shares_the_set_and_what_was_trained(workbench, study):
    main, placebo = (
        run_analysis(mediation_request(study, RunId(arm, 0), 16), Progress()) for arm in ("main", "shuffled")
    )
    (found,), (sham,) = summarize_mediation(main, main), summarize_mediation(placebo, main)
    async with workbench(study, (160, 60)) as user:
        await user.press("6", "D", "p")
        await user.sees("Mediation on target, into the base", "share of main's gap", "ends", "were trained")
        name = user.pane.selected.name
        await user.sees(
            str(found.into_base[name].share), str(sham.into_base[name].share), "smallest set found"
        )
        cells = {cell.name: cell for row in user.pane.heatmap.rows.values() for cell in row if cell}
        assert {name for name, cell in cells.items() if cell.is_chosen} == set(found.sets["own"].members)
        assert cells["L0H0"].is_trained and not cells["L0MLP"].is_trained and not cells["embed"].is_trained
        await user.press("m", "a")
        await user.sees("out of the trained", "▲ shuffled/0")
        await user.until(
            lambda: user.pane.selected.figure == pytest.approx(sham.into_donor[name].share, abs=1e-5)
        )
        await user.press("o")
        await user.sees("Mediation on control", "Press c")
        await user.press("{")
        await user.sees("no gain to carry")


async def test_a_selection_is_scrubbed_given_features_edited_saved_and_loaded(workbench, study, queue):
    add_patching(study, MAIN, 16, {"L1H0": 3.0, "L0H1": 2.0}, layers=2, heads=4)
    async with workbench(study, (160, 70)) as user:
        await user.press("6", "s")
        await user.sees("Select components with Space", "─ L1H0 ")
        await user.press("x")
        await user.sees("5 components, rung 2")
        await user.press("X", "space", "n", "space", "n", "space", "space")
        await user.sees("2 components, rung 2: press s", "+40✓", "group1  L1H0 L0H1")
        await user.press("s")
        await user.until(lambda: "% recovered" in user.text, 120)
        await user.sees("Kept: embed and mlps", "1 hypothesis has been tried")

        await user.press("N", "f")
        await user.answer("The task has slot, answer", *"colour", "enter")
        await user.sees("binding has no such feature")
        await user.press("f")
        await user.answer("On which features", *"answer, slot", "enter")
        await user.sees("rung 3: press s", "depends on answer, slot")
        assert "% recovered" not in user.text
        await user.press("S")
        await user.until(
            lambda: [*map(len, (c.marks for c in user.pane.scrubs.view.course))] == [5, 5, 5], 120
        )
        await user.sees(
            "Recovered, against the threshold", "▲ shuffled", "2 hypotheses have", "rung 3 (counter"
        )
        # Step 0 and the constant arm are one model, which is scrubbed once.
        assert len(queue.listing().jobs) == 1 + 9

        await user.press("y", "W")
        assert parse_hypothesis(user.app.clipboard, "") == user.pane.scrubs.hypothesis
        await user.answer("Save the hypothesis", *"mine", "enter")
        await user.sees("mine.yaml")
        saved = user.pane.scrubs.hypothesis
        await user.press("e")
        await user.sees("Positions: all, end")
        await user.press("f6", *"threshold: 5", "ctrl+s")
        await user.sees("Write 80% as 0.8", "threshold: 5")
        await user.press("f6", *"threshold: 0.5", "ctrl+s")
        await user.until(lambda: user.pane.scrubs.hypothesis.threshold == 0.5)
        await user.press("L")
        await user.answer("one of mine, all, none", *"mine", "enter")
        await user.until(lambda: user.pane.scrubs.hypothesis == saved)
        await user.press("L")
        await user.answer("Load a hypothesis", "1", "enter")
        await user.sees("rung 2: KL")
        await user.press("escape")
        await user.sees("+40✓")
        await user.press("v")
        await user.no_longer_sees("+40✓")
