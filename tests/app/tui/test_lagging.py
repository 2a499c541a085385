"""The queue and the results are read separately, so the workbench's view of either can be out of date."""

from contextlib import contextmanager

import psutil

from shamrun.app.tui.launch import exit_message
from shamrun.engine.workflows.study_jobs import submit_study
from support import fabricated


@contextmanager
def suspended(helper_process):
    helper = psutil.Process(helper_process.pid)
    helper.suspend()
    try:
        yield
    finally:
        helper.resume()


def hide_a_result(study):
    """Remove one eval's result. Return a function that puts it back, as its job would."""
    result = next(study.path.glob("evals/target/*-main-1-1/1/eval.json"))
    saved = result.read_bytes()
    result.unlink()
    return lambda: result.write_bytes(saved)


def exit_facts(session):
    """Which of the verdict, the remaining jobs and the command to reopen the exit message mentions."""
    message = exit_message(session)
    command = f"`shamrun {session.path}`"
    rest = message.replace(command, "")
    facts = {"verdict": "promoted" in rest, "jobs": "jobs" in rest, "command": command in message}
    return {name for name, is_mentioned in facts.items() if is_mentioned}


def is_paused_with_jobs(session):
    return session.activity and session.activity.mode == "paused" and session.activity.is_active


async def test_a_quit_gives_the_verdict_and_what_the_queue_holds_at_that_moment(
    workbench, study_copy, paused_queue
):
    restore_result = hide_a_result(study_copy)
    async with workbench(study_copy) as user:
        await user.until(lambda: len(user.session.unfinished_runs) == 1 and user.session.is_stalled)
        await user.sees("press r")
        assert exit_message(user.session) == ""
        jobs = submit_study(paused_queue, study_copy.path)
        assert exit_facts(user.session) == {"jobs", "command"}
        restore_result()
        await user.until(lambda: user.verdict == "promoted" and is_paused_with_jobs(user.session))
        assert exit_facts(user.session) == {"verdict", "jobs", "command"}
        paused_queue.cancel(jobs)
        assert user.session.activity.is_active
        assert exit_facts(user.session) == {"verdict", "command"}


async def test_a_result_that_is_still_being_read_is_not_called_missing(workbench, study_copy, paused_queue):
    restore_result = hide_a_result(study_copy)
    jobs = submit_study(paused_queue, study_copy.path)
    async with workbench(study_copy) as user:
        await user.press("4")
        await user.until(lambda: user.session.unfinished_runs and is_paused_with_jobs(user.session))
        await user.sees("1 run", "paused")
        with suspended(user.app.helpers.results):
            restore_result()
            paused_queue.cancel(jobs)
            await user.no_longer_sees("paused")
            await user.pilot.pause()
            assert len(user.session.unfinished_runs) == 1 and not user.session.is_stalled
            assert not any(words in user.text for words in ("press r", "Press r", " r run"))
        await user.until(lambda: user.verdict == "promoted")


async def test_a_verdict_is_removed_as_soon_as_its_results_are_to_be_redone(
    workbench, tmp_path, paused_queue
):
    study = fabricated.finished(tmp_path / "story", invariants=fabricated.INVARIANTS | {"dtype": "bfloat16"})
    async with workbench(study) as user:
        await user.sees("? inconclusive")
        await user.press("r")
        await user.gets_dialog("Stale")
        with suspended(user.app.helpers.results):
            await user.answer("Stale", "y")
            await user.gets_message("jobs")
            assert "inconclusive" not in user.text + exit_message(user.session)
        await user.until(lambda: len(user.session.unfinished_runs) == 9)
