"""The real worker, with short jobs."""

import os
import re
import shutil
import signal
import stat
import subprocess
import sys
from dataclasses import replace

import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.jobs.local.daemon import worker_pid
from shamrun.engine.jobs.local.queue import LocalQueue
from shamrun.engine.jobs.logs import read_log
from shamrun.engine.jobs.spec import Priority
from support.queues import TESTS, dummy_launch, is_gone, queue_processes, until


def test_a_worker_starts_on_demand_listens_on_nothing_and_exits_when_idle(bench):
    assert bench.queue.listing().jobs == []
    assert queue_processes(bench.queue.home) == []
    job = bench.hold()
    processes = queue_processes(bench.queue.home)
    assert len(processes) == 4  # the supervisor, the worker, the job and the holder of its variables
    assert bench.job(job).pid == queue_processes(bench.queue.home, "job_main")[0].pid
    assert all(os.getsid(p.pid) != os.getsid(0) and not p.net_connections("inet") for p in processes)
    bench.release()
    bench.queue.wait()
    assert (bench.job(job).state, bench.job(job).done, bench.job(job).pid) == ("done", 3, None)
    until(lambda: not queue_processes(bench.queue.home))


def test_the_same_work_shares_a_job_until_it_is_done(bench):
    first = bench.hold()
    assert bench.add("held") == first
    bench.release()
    bench.queue.wait()
    assert bench.add("held") != first


def test_work_that_was_done_after_it_was_planned_is_not_queued_again(bench):
    from shamrun.engine.jobs.spec import JobSpec

    first = bench.add("a")
    bench.queue.wait()
    assert bench.queue.submit([JobSpec("a", "dummy", "a", "m:f")], bench.job(first).started) == [first]


def test_moving_a_job_to_the_front_also_moves_its_dependencies(bench):
    bench.hold()
    ids = [bench.add("a"), bench.add("b"), bench.add("c", needs=["b"]), bench.add("d", needs=["c"])]
    bench.queue.move_to_front(ids[2])
    assert [job.title for job in bench.queue.listing().jobs] == ["held", "b", "c", "a", "d"]
    bench.release()
    bench.queue.wait()
    assert bench.starts() == ["held", "b", "c", "a", "d"]


def test_time_left_comes_from_the_speed_of_jobs_of_the_same_kind(bench):
    held, later = bench.hold(), bench.add("later", steps=10)
    listing = bench.queue.listing()
    first, second = listing.jobs
    assert (first.id, second.id) == (held, later)
    assert second.seconds_left == pytest.approx(5 * first.seconds_left) != 0
    assert listing.seconds_until([second]) == pytest.approx(6 * first.seconds_left)
    assert listing.seconds_until([first]) == first.seconds_left


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        ("user", "^" + re.escape("The [bold]thing\x1b[2J is wrong.\nFix it.")),
        ("bug", "^KeyError: 'x'"),
        ("memory", "machine .*out of memory"),
        ("gpu", "GPU .*out of memory"),
        ("exit", "status 3.*last line"),
    ],
)
def test_a_failure_has_its_cause_blocks_only_its_dependents_and_can_be_retried(bench, error, cause):
    bad = bench.add("bad", "fail_until_fixed", error=error)
    chain = [bench.add("next", needs=["bad"]), bench.add("last", needs=["next"])]
    other = bench.add("other")
    with pytest.raises(UserError, match=f"queue retry {bad}`"):
        bench.queue.wait()
    assert bench.job(bad).state == "failed" and re.search(cause, bench.job(bad).note)
    assert [(bench.job(job).state, bench.job(job).blocked_by) for job in chain] == [("queued", bad)] * 2
    assert bench.job(other).state == "done"
    assert ("Traceback" in "".join(read_log(bench.queue, bad, False))) == (error not in ("user", "exit"))

    (bench.folder / "fixed").touch()
    assert bench.queue.retry([bad]) == [bad]
    bench.queue.wait()
    assert bench.starts() == ["other", "bad", "next", "last"]


def test_a_python_that_is_gone_fails_its_job_and_no_other(bench):
    bad, good = bench.add("bad", launch=replace(dummy_launch(), python="/no/python")), bench.add("good")
    bench.queue.wait([good])
    assert bench.job(bad).state == "failed" and "/no/python" in bench.job(bad).note


def test_cancel_kills_every_process_of_the_job_and_no_other(bench):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as unrelated:
        job, after, other = (
            bench.add("a", "spawn_processes"),
            bench.add("after", needs=["a"]),
            bench.add("other"),
        )
        pids = bench.result("a")
        assert bench.queue.cancel([job]) == [job, after]
        until(lambda: all(map(is_gone, pids)), 10)
        bench.queue.wait([other])
        assert [bench.job(number).state for number in (job, after)] == ["cancelled", "cancelled"]
        assert unrelated.poll() is None
        unrelated.kill()


def test_a_waiting_job_can_be_cancelled_and_retried_with_its_chain(bench):
    bench.hold()
    first, second = bench.add("a"), bench.add("b", needs=["a"])
    bench.queue.cancel([first])
    bench.release()
    bench.queue.wait()
    assert bench.starts() == ["held"]
    assert bench.queue.retry([second]) == [first, second]
    bench.queue.wait()
    assert bench.starts() == ["held", "a", "b"]


def test_what_a_job_leaves_running_ends_with_it(bench):
    bench.queue.wait([bench.add("a", "spawn_processes", stay=False)])
    until(lambda: all(map(is_gone, bench.result("a"))), 10)


def test_pause_lets_the_running_job_finish_and_only_interactive_ones_start(bench):
    held, later = bench.hold(), bench.add("later")
    bench.queue.set_mode("paused")
    bench.release()
    bench.queue.wait([held])
    bench.queue.wait([bench.add("asked", priority=Priority.INTERACTIVE)])
    assert bench.job(later).state == "queued"
    bench.queue.set_mode("open")
    bench.queue.wait()
    assert bench.starts() == ["held", "asked", "later"]


def test_stop_saves_the_job_and_listing_does_not_restart_it(bench):
    job = bench.hold()
    bench.queue.stop()
    until(lambda: len(queue_processes(bench.queue.home)) == 1)  # the queued job still needs its variables
    assert (bench.job(job).state, bench.job(job).kills, bench.job(job).done) == ("queued", 0, 1)
    assert queue_processes(bench.queue.home, "worker") == []
    with pytest.raises(UserError, match="shamrun queue resume"):
        bench.queue.wait()
    bench.release()
    bench.queue.set_mode("open")
    assert bench.result("held") == [0, 1, 2]


def test_sigterm_ends_the_worker_cleanly(bench):
    job = bench.hold()
    os.kill(worker_pid(bench.queue.home), signal.SIGTERM)
    until(lambda: len(queue_processes(bench.queue.home)) == 1)  # the queued job still needs its variables
    assert bench.job(job).kills == 0


def test_an_interactive_job_goes_first_and_a_speculative_job_goes_last(bench):
    held = bench.hold()
    bench.add("speculative", priority=Priority.SPECULATIVE)
    bench.add("later")
    bench.queue.wait([bench.add("asked", priority=Priority.INTERACTIVE)])
    until(lambda: bench.starts() == ["held", "asked", "held"])
    bench.release()
    bench.queue.wait()
    assert bench.starts() == ["held", "asked", "held", "later", "speculative"]
    assert (bench.result("held"), bench.job(held).kills) == ([0, 1, 2], 0)


def test_a_speculative_job_is_preempted_by_any_other_and_gains_priority_when_asked_for(bench):
    speculative = bench.hold("speculative", priority=Priority.SPECULATIVE)
    bench.queue.wait([bench.add("real")])
    assert bench.starts()[:2] == ["speculative", "real"]
    assert bench.add("speculative", priority=Priority.INTERACTIVE) == speculative
    assert bench.job(speculative).priority == Priority.INTERACTIVE


def test_the_job_process_is_reused_between_compatible_jobs_and_passes_nothing_on(bench):
    bench.add("a", "record_process", change_state=True)
    bench.add("b", "record_process")
    bench.add("c", "record_process", launch=dummy_launch(HF_HOME="/elsewhere"))
    assert bench.result("a") == bench.result("b")
    assert bench.result("c")["pid"] != bench.result("b")["pid"]
    assert bench.result("c")["environment"]["HF_HOME"] == "/elsewhere"


def test_the_job_process_is_replaced_when_it_holds_gpu_memory(bench):
    bench.queue.set_mode("paused")
    for name, held in (("clean", 0), ("leaky", 2**30), ("fresh", 0)):
        bench.add(name, "record_process", gpu_bytes=held)
    with LocalQueue(launch=dummy_launch()).keep_ready():
        bench.queue.set_mode("open")
        assert bench.result("clean")["pid"] == bench.result("leaky")["pid"] != bench.result("fresh")["pid"]
        until(lambda: is_gone(bench.result("fresh")["pid"]))  # an idle process would keep its CUDA context
        idle_process = until(lambda: queue_processes(bench.queue.home, "job_main"))[0]
        bench.add("next", "record_process")
        assert bench.result("next")["pid"] == idle_process.pid


def test_a_job_process_is_kept_ready_only_while_its_client_lives(bench):
    script = (
        "from shamrun.engine.jobs.local.queue import LocalQueue; from support.queues import dummy_launch\n"
        "with LocalQueue(launch=dummy_launch()).keep_ready(): input()"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, cwd=TESTS) as client:
        until(lambda: queue_processes(bench.queue.home, "job_main"))
        client.kill()
    until(lambda: not queue_processes(bench.queue.home))


def test_state_is_private_and_holds_no_secret(bench, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_sesame")
    monkeypatch.setenv("HF_TOKEN_WRITE", "hf_sesame")
    monkeypatch.setenv("HF_ENDPOINT", "http://me:sesame@127.0.0.1:1")
    monkeypatch.setenv("https_proxy", "http://me:sesame@127.0.0.1:1")
    previous = os.umask(0o002)
    try:
        bench.queue.wait([bench.add("a", "record_process")])
    finally:
        os.umask(previous)
    assert bench.result("a")["environment"]["HF_TOKEN"] == "hf_sesame"
    assert stat.S_IMODE((bench.folder / "a.result").stat().st_mode) == 0o664, (
        "results follow the user's umask"
    )
    bench.queue.stop()
    for path in [bench.queue.home.path, *bench.queue.home.path.rglob("*")]:
        assert path.stat().st_mode & 0o077 == 0
        assert path.is_dir() or b"sesame" not in path.read_bytes()


def test_a_log_can_be_followed_to_the_end(bench):
    pieces = read_log(bench.queue, bench.hold(), follow=True)
    assert "held step 1" in next(pieces)
    bench.release()
    assert "".join(pieces).startswith("held step 2\nheld step 3\n--- ")


def test_a_job_needs_neither_its_submitters_folder_nor_the_old_logs(bench, monkeypatch):
    held = bench.hold()
    (bench.folder / "scratch").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(bench.folder / "scratch")
        patch.setenv("HF_HOME", "cache")
        bench.add("a", "record_process")
    (bench.folder / "scratch").rmdir()
    shutil.rmtree(bench.queue.home.job_log(held).parent)
    bench.release()
    bench.queue.wait()
    assert bench.result("a")["environment"]["HF_HOME"] == str(bench.folder / "scratch/cache")


def test_waiting_reports_an_earlier_failure_until_it_is_dropped(bench):
    job = bench.add("bad", "fail_until_fixed")
    until(lambda: bench.job(job).state == "failed")
    with pytest.raises(UserError, match=f"queue retry {job}`"):
        bench.queue.wait()
    bench.queue.cancel([job])
    bench.queue.wait()


def test_cancelling_skips_jobs_that_have_just_ended(bench):
    ended = bench.add("ended")
    bench.result("ended")
    until(lambda: bench.job(ended).state == "done")
    running = bench.add("running", steps=2, pause=0.01, wait_for="released")
    assert bench.queue.cancel([ended, running]) == [running]
    assert [bench.job(job).state for job in (ended, running)] == ["done", "cancelled"]
