"""The Circuits pane, on real results of the tiny study and on a made-up large model."""

import numpy as np
import pytest

from shamrun.engine.circuits import SCRUBBING_DESCRIPTIONS
from shamrun.engine.circuits.mediation.request import mediation_request
from shamrun.engine.circuits.mediation.summary import summarize_mediation
from shamrun.engine.circuits.patching.description import PATCH_METHODS
from shamrun.engine.circuits.patching.result import AttributionPreview
from shamrun.engine.circuits.runtime.analysis import run_analysis
from shamrun.engine.circuits.scrubbing.loading import parse_hypothesis
from shamrun.engine.circuits.storage import save_result
from shamrun.engine.core.ids import RunId
from shamrun.engine.core.progress import Progress
from support import planted
from support.fabricated import add_patching, patching_key

MAIN = RunId("main", 0)


async def heatmap_for(user, **settings):
    """Wait until the pane shows the heatmap of a query with these settings, and return it."""
    state = user.pane.map_state

    def matches():
        return state.query and all(getattr(state.query, name) == value for name, value in settings.items())

    await user.until(matches)
    return state.heatmap


def cells_of(heatmap):
    return {cell.name: cell for row in heatmap.rows.values() for cell in row if cell}


def above_noise(heatmap):
    """The names of the cells that are not dimmed."""
    return {name for name, cell in cells_of(heatmap).items() if not cell.is_dim}


async def test_a_large_map_scrolls_and_keeps_its_scale_while_stepping(workbench, study_copy):
    add_patching(study_copy, MAIN, 16, {"L30H29": 2.5, "L2MLP": -1.0, "L7@1": 4.0})
    add_patching(study_copy, MAIN, 12, {"L30H29": 0.5})
    add_patching(study_copy, MAIN, 0, {"L30H29": 0.3}, gap=0.1)
    async with workbench(study_copy) as user:
        await user.press("6")
        shares = await heatmap_for(user, step=16)
        assert shares.is_share
        await user.sees("─ L30H29 ", "+50", "-50 ", f"{shares.unit}, %", shares.instrument, "● main", "+2.5")
        await user.press("[")
        await user.sees("+10 ", "-50 ")
        await user.press("=")
        await user.sees("-10 ")
        await user.press("-", "-", "+")
        await user.sees("-30 ")
        await user.press("[")
        missing = await heatmap_for(user, step=8)
        assert not missing.rows and missing.missing_job_keys
        await user.sees("Press c")
        await user.press("{")
        no_gap = await heatmap_for(user, step=0)
        assert no_gap.remarks[0].is_warning and not no_gap.is_share
        await user.sees(no_gap.remarks[0].text[:30], no_gap.unit)
        assert f"{shares.unit}, %" not in user.text
        await user.press("}", "u")
        await user.sees("+2.5", "-3 ")
        await user.press("n")
        await user.sees("─ L2MLP ", "-1.0")
        await user.press("N", "G", "right", "right", "right", "right")
        await user.sees("─ L35MLP ", "L35 ")
        await user.press("g", "pagedown", "pagedown", "pageup", "down", "up", "up", *["left"] * 40)
        await user.sees("─ L9H0 ")
        await user.press("enter", "down", "down", "down", "down")
        await user.sees("from to", "70% Tom", r"[b]\x1b")
        await user.press("escape", "p")
        await user.sees("─ L7@1 ", r"[b]\x…", "+4.0")
        await user.press("y")
        assert user.app.clipboard.split("\n")[1].startswith("L7@1\t")
        await user.press("m")
        noising = await heatmap_for(user, method="noise")
        assert "binding" in noising.title
        await user.sees(noising.title, str(PATCH_METHODS["noise"]))
        await user.press("o")
        on_ioi = await heatmap_for(user, method="noise", task="ioi")
        assert "ioi" in on_ioi.title
        await user.sees(on_ioi.title)


@pytest.mark.parametrize("size", [(80, 24), (120, 32), (160, 48)])
async def test_what_an_instrument_does_not_show_is_said_in_full(workbench, study_copy, size):
    add_patching(study_copy, MAIN, 16, {"L0H0": 1.0}, layers=4, heads=4)
    async with workbench(study_copy, size) as user:
        await user.press("6")
        for instrument in PATCH_METHODS.values():
            await user.sees(str(instrument))
            await user.press("m")


async def test_a_change_counts_only_beyond_the_placebo_and_the_seeds(workbench, study_copy):
    add_patching(study_copy, MAIN, 0, {"L0H0": 1.0}, layers=4, heads=4)
    for seed in (0, 1, 2):
        changes = {"L0H0": 1.0, "L1H1": 2.0, "L2H2": 2.0, "L3H3": [3.0, -1.0, 0.0][seed]}
        add_patching(study_copy, RunId("main", seed), 16, changes, layers=4, heads=4)
        if seed == 0:
            add_patching(study_copy, RunId("shuffled", 0), 16, {"L0H0": 1.0, "L1H1": 2.0}, layers=4, heads=4)

    async with workbench(study_copy, (160, 48)) as user:
        await user.press("6", "d")
        minus_base = await heatmap_for(user, view="minus base")
        await user.sees("3 seeds", minus_base.unit)
        assert {"L1H1", "L2H2"} <= above_noise(minus_base) and not {"L0H0", "L3H3"} & above_noise(minus_base)
        await user.sees("A real change")
        await user.press("d")
        one_seed = await heatmap_for(user, view="minus placebo")
        assert one_seed.remarks[0].is_warning and one_seed.missing_job_keys and not above_noise(one_seed)
        await user.sees(one_seed.remarks[0].text[:30], "Press c", "grey one seed")
        assert "noise" not in user.text
        for seed in (1, 2):
            add_patching(
                study_copy, RunId("shuffled", seed), 16, {"L0H0": 1.0, "L1H1": 2.0}, layers=4, heads=4
            )
        await user.until(lambda: not user.pane.heatmap.missing_job_keys)
        await user.sees("3 seeds", "▲ shuffled")
        changed = above_noise(user.pane.heatmap)
        assert "L2H2" in changed and not {"L0H0", "L1H1", "L3H3"} & changed


async def test_a_preview_is_marked_as_an_estimate_until_the_result_arrives(workbench, study_copy):
    preview = AttributionPreview(
        heads=np.array([[0.0, 2.0]]), clean=np.array([4.0, 4.1, 3.9]), corrupted=np.zeros(3)
    )
    save_result(study_copy.path, patching_key(study_copy, MAIN, 16), preview)
    async with workbench(study_copy) as user:
        await user.press("6")
        estimate = await heatmap_for(user, step=16)
        assert estimate.is_preview and estimate.remarks[0].is_warning
        await user.sees("ESTIMATE", "about +0.50", estimate.remarks[0].text[:30])
        add_patching(study_copy, MAIN, 16, {"L0H1": 2.0}, layers=1, heads=2)
        await user.no_longer_sees("ESTIMATE")


async def test_c_computes_the_cursors_checkpoint_and_then_its_neighbours(workbench, study, queue):
    async with workbench(study, (160, 48)) as user:
        await user.press("6")
        await user.sees("Press c")
        assert not queue.listing().jobs
        await user.press("[", "c")
        await user.until(lambda: user.pane.selected and not user.pane.heatmap.is_preview, 120)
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
    (main_summary,) = summarize_mediation(main, main)
    (placebo_summary,) = summarize_mediation(placebo, main)
    async with workbench(study, (160, 60)) as user:
        await user.press("6", "d", "d", "d", "p")
        into_base = await heatmap_for(user, view="mediation")
        assert "target" in into_base.title and into_base.is_share
        await user.sees(
            into_base.title, into_base.unit, list(into_base.rows)[-1], "were trained", "* smallest set"
        )
        name = user.pane.selected.name
        await user.sees(str(main_summary.into_base[name].share), str(placebo_summary.into_base[name].share))
        await user.sees(*(remark.text[:30] for remark in into_base.remarks))
        cells = cells_of(into_base)
        assert {name for name, cell in cells.items() if cell.is_in_smallest_set} == set(
            main_summary.sets["own"].members
        )
        assert cells["L0H0"].is_trained and not cells["L0MLP"].is_trained and not cells["embed"].is_trained
        await user.press("m", "a")
        reverse = await heatmap_for(user, run=RunId("shuffled", 0))
        assert reverse.title != into_base.title
        await user.sees(reverse.title, "▲ shuffled/0")
        await user.until(
            lambda: (
                user.pane.selected.estimate == pytest.approx(placebo_summary.into_donor[name].share, abs=1e-5)
            )
        )
        await user.press("o")
        control = await heatmap_for(user, outcome="control")
        assert "control" in control.title
        await user.sees(control.title, "Press c")
        await user.press("{")
        base = await heatmap_for(user, step=0)
        assert not base.rows and not base.missing_job_keys
        await user.sees(base.remarks[0].text[:30])


async def test_a_selection_is_scrubbed_given_features_edited_saved_and_loaded(workbench, study, queue):
    add_patching(study, MAIN, 16, {"L1H0": 3.0, "L0H1": 2.0}, layers=2, heads=4)
    async with workbench(study, (160, 70)) as user:
        await user.press("6", "s")
        await user.gets_message("Space")
        await user.sees("─ L1H0 ")
        panel = user.pane.hypothesis_panel
        await user.press("x")
        await user.sees("5 components, rung 2")
        await user.press("X", "space", "n", "space", "n", "space", "space")
        await user.sees("2 components, rung 2: press s", "+40✓", "group1  L1H0 L0H1")
        await user.press("s")
        result = await user.until(lambda: panel.view and panel.view.result, 120)
        await user.sees(f"{result.explained.value:.0%} explained", "embed and mlps")
        assert "1 hypothesis" in panel.as_text()

        await user.press("N", "f")
        # The second entry is typed at once. Its letters would be keys of the pane if the dialog had closed.
        await user.answer("slot, answer", *"colour", "enter", *"answer, slot", "enter")
        await user.sees("rung 3: press s", "depends on answer, slot")
        assert "% explained" not in user.text
        await user.press("S")
        await user.until(
            lambda: len(panel.scrubbed_steps) == 5 and not any(job.is_active for job in queue.listing().jobs),
            120,
        )
        await user.sees("● main", "2 hypotheses", str(SCRUBBING_DESCRIPTIONS[panel.rung]), "12•")
        # Step 0 and the constant arm are one model, which is scrubbed once.
        assert len(queue.listing().jobs) == 1 + 9

        await user.press("y", "W")
        assert parse_hypothesis(user.app.clipboard, "") == panel.hypothesis
        await user.answer("hypotheses/", *"mine", "enter")
        await user.gets_message("mine.yaml")
        saved = panel.hypothesis
        await user.press("e")
        await user.gets_dialog("all, end")
        await user.press("f6", *"threshold: 5", "ctrl+s")
        await user.gets_dialog("0.8", "threshold: 5")
        await user.press("f6", *"threshold: 0.5", "ctrl+s")
        await user.until(lambda: panel.hypothesis.threshold == 0.5)
        await user.press("L")
        await user.answer("mine, all, none", *"mine", "enter")
        await user.until(lambda: panel.hypothesis == saved)
        await user.press("L")
        await user.answer("mine, all, none", "1", "enter")
        await user.sees(f"rung 2: {result.explained.value:.0%} explained")
        await user.press("escape")
        await user.sees("+40✓")
        await user.press("v")
        await user.no_longer_sees("+40✓")


async def test_at_80x24_the_strongest_cells_and_the_computed_steps_are_shown(workbench, study_copy):
    strong = {"L1H30": 4.0, "L18H2": 3.5, "L34H16": 3.0, "L9MLP": -2.5}
    for step in (4, 16):
        add_patching(study_copy, MAIN, step, strong)
    async with workbench(study_copy) as user:
        await user.press("6")
        await user.sees("+80 ", "+70 ", "+60 ", "-50 ", "⋮↓ more", " 4•", "[16•]", "• computed")
        assert "8•" not in user.text
        detail = await user.until(lambda: user.pane.cell_detail)
        assert [[step for step, _ in line] for line in detail.curves[0].lines] == [[4], [16]]
        await user.press("G", "left")
        await user.sees("─ L35H29 ", "L35 ", "+80 ", "+70 ")


async def test_from_a_study_of_long_answers_to_ablate_swap_and_coloured_tokens(workbench, tmp_path, queue):
    study = planted.study(tmp_path / "planted")
    async with workbench(study, (120, 50)) as user:
        await user.press("6", "D")
        await user.sees("no result of ablate")
        await user.press("D", "D")
        await user.sees("Press c")
        await user.press("s", "c")
        await user.answer("For 4 runs", "y")
        await user.until(lambda: user.shows("lives in layer 2", "one seed", "placebo 0%", "[1•]"), 120)
        await user.press("d", "c")
        await user.answer("Run swap", "a")
        await user.until(lambda: user.shows("the first 3 tokens", "2 seeds", "○ base writes them"), 120)
        await user.press("d")
        await user.sees("Ablate: The gain lives in layer 2", "Swap:", "no result of mediate")
        await user.press("5", "c")
        await user.until(lambda: user.shows("The models differ by", "the key has Tom∎"), 120)
        assert {job.state for job in queue.listing().jobs} == {"done"}
