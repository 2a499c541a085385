"""Real processes, really killed."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from shamrun.engine.core.errors import UserError
from shamrun.engine.jobs.local import queue
from shamrun.engine.jobs.local.database import Database
from shamrun.engine.jobs.local.dispatch import MAX_RETRIES
from support.queues import is_gone, kill, power_off, processes, until
from support.soak import soak


@pytest.mark.parametrize("role", ["job_main", "worker", "supervisor"])
def test_work_goes_on_with_nobody_attached_after_a_kill(bench, role):
    job = bench.hold()
    victim = processes(bench.queue.home, role)[0]
    victim.kill()
    until(lambda: role == "supervisor" or bench.starts() == ["held", "held"])
    bench.release()
    assert bench.result("held") == [0, 1, 2]
    assert bench.job(job).kills == (role != "supervisor")


def test_a_dead_worker_takes_its_jobs_processes_along(bench):
    bench.add("a", "spawn")
    pids = bench.result("a")
    kill(processes(bench.queue.home, "worker"))
    until(lambda: all(map(is_gone, pids)), 30)


def test_a_job_that_hangs_on_past_its_worker_is_ended_before_the_next_starts(bench):
    bench.hold()
    stuck = processes(bench.queue.home, "job_main")[0]
    stuck.suspend()
    kill(processes(bench.queue.home, "worker"))
    bench.release()
    bench.queue.wait()
    assert is_gone(stuck.pid)
    assert bench.starts() == ["held", "held"]


def test_after_a_reboot_the_next_look_resumes_and_a_reused_id_is_left_alone(bench):
    job = bench.hold()
    power_off(bench.queue.home)
    with subprocess.Popen(
        [sys.executable, "-c", "input()"], stdin=subprocess.PIPE, start_new_session=True
    ) as heir:
        Database(bench.queue.home).write(lambda db: db.execute("UPDATE jobs SET pid = ?", [heir.pid]))
        (bench.queue.home.path / "worker.lock").write_text(str(heir.pid))
        bench.queue.cancel([job])
        bench.queue.retry([job])
        bench.release()
        bench.queue.wait()
        bench.queue.stop()
        assert heir.poll() is None
        heir.kill()
    assert bench.result("held") == [0, 1, 2]


def test_a_job_that_keeps_dying_is_given_up(bench):
    job = bench.add("a", "die")
    with pytest.raises(UserError, match=r"killed by SIGKILL.*given up after 6 tries"):
        bench.queue.wait([job])
    assert len(bench.starts()) == 1 + MAX_RETRIES


@pytest.mark.parametrize("harm", ["delete", "tear", "scribble", "delete the folder"])
def test_losing_the_database_loses_no_work_and_never_doubles_a_job(bench, harm):
    bench.hold()
    path = Database(bench.queue.home).path
    if harm == "delete":
        path.unlink()
    elif harm == "delete the folder":
        shutil.rmtree(path.parent.rename(path.parent.with_name("going")))
    else:
        path.write_bytes(path.read_bytes()[:5000] if harm == "tear" else b"x" * 9000)
    assert bench.queue.listing().jobs == []
    other = bench.add("other")  # which takes the lost job's id
    bench.queue.wait([other])
    assert bench.result("other") == [0]
    bench.release()
    bench.queue.wait([bench.add("held", steps=3)])
    assert bench.starts() == ["held", "other", "held"]


def test_waiting_for_a_job_that_is_lost_is_no_success(bench, monkeypatch):
    job = bench.hold()
    lose = SimpleNamespace(sleep=lambda _: Database(bench.queue.home).path.unlink())
    monkeypatch.setattr(queue, "time", lose)
    with pytest.raises(UserError, match="database was lost"):
        bench.queue.wait([job])


def test_a_worker_that_cannot_start_is_reported(bench, monkeypatch):
    monkeypatch.setenv("PYTHONHOME", "/nowhere")
    with pytest.raises(UserError, match="ends as soon as it starts"):
        bench.queue.wait([bench.add("a")])


def test_ctrl_z_inside_a_transaction_does_not_hold_up_the_queue(bench):
    script = (
        "import signal; from shamrun.engine.jobs.local.database import Database, QueueFolder\n"
        "Database(QueueFolder.find()).write(lambda db: signal.raise_signal(signal.SIGTSTP))"
    )
    with subprocess.Popen([sys.executable, "-c", script], process_group=0) as suspended:
        try:
            until(lambda: psutil.Process(suspended.pid).status() == psutil.STATUS_STOPPED)
            bench.queue.wait([bench.add("a")])
        finally:
            suspended.kill()


def test_a_short_soak(bench):
    tally = soak(bench, kills=25, seed=0)
    assert tally["starts"] > tally["jobs"], "no kill landed in a job"
