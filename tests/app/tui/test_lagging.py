"""The queue and the results are read apart, so the view of either can be the older one."""

from contextlib import contextmanager

import psutil

from shamrun.app.tui.launch import exit_message
from shamrun.engine.workflows.study_jobs import submit_study
from support import fabricated


@contextmanager
def held(helper_process):
    helper = psutil.Process(helper_process._link._process.pid)
    helper.suspend()
    try:
        yield
    finally:
        helper.resume()


def hide_a_result(study):
    """Return a function that puts it back, as its job would."""
    result = next(study.path.glob("evals/target/*-main-1-1/1/eval.json"))
    saved = result.read_bytes()
    result.unlink()
    return lambda: result.write_bytes(saved)


async def test_a_quit_gives_the_verdict_and_what_the_queue_holds_at_that_moment(workbench, copy, paused):
    again = f"`shamrun {copy.path}` opens the study again."
    land = hide_a_result(copy)
    async with workbench(copy) as user:
        await user.sees("waiting for 1 run", "not running: press r")
        assert exit_message(user.session) == ""
        jobs = submit_study(paused, copy.path)
        assert exit_message(user.session) == f"The jobs go on in the background. {again}"
        land()
        await user.sees("verdict: ✓ promoted", "queue paused")
        assert exit_message(user.session) == f"Verdict: promoted. The jobs go on in the background. {again}"
        paused.cancel(jobs)
        assert user.session.activity.is_active
        assert exit_message(user.session) == f"Verdict: promoted. {again}"


async def test_a_result_that_is_still_being_read_is_not_called_missing(workbench, copy, paused):
    land = hide_a_result(copy)
    jobs = submit_study(paused, copy.path)
    async with workbench(copy) as user:
        await user.press("4")
        await user.sees("waiting for 1 run", "queue paused")
        with held(user.app.helpers.results):
            land()
            paused.cancel(jobs)
            await user.no_longer_sees("queue paused")
            await user.pilot.pause()
            assert "waiting for 1 run" in user.text
            assert not any(words in user.text for words in ("press r", "Press r", " r run"))
        await user.sees("verdict: ✓ promoted")


async def test_a_verdict_goes_as_soon_as_its_results_are_to_be_redone(workbench, tmp_path, paused):
    study = fabricated.finished(tmp_path / "story", invariants=fabricated.INVARIANTS | {"dtype": "bfloat16"})
    async with workbench(study) as user:
        await user.sees("verdict: ? inconclusive")
        await user.press("r")
        await user.sees("Stale results")
        with held(user.app.helpers.results):
            await user.answer("Stale results", "y")
            await user.sees("jobs in the queue")
            assert "inconclusive" not in user.text + exit_message(user.session)
        await user.sees("waiting for 9 runs")
