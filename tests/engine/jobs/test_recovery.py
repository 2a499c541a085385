"""How the queue recovers when its real processes are killed, or its database is lost."""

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
from support.queues import is_gone, kill, power_off, queue_processes, until
from support.soak import soak


@pytest.mark.parametrize("role", ["job_main", "worker", "supervisor"])
def test_work_continues_with_no_client_after_a_kill(bench, role):
    job = bench.hold()
    process = queue_processes(bench.queue.home, role)[0]
    process.kill()
    until(lambda: role == "supervisor" or bench.starts() == ["held", "held"])
    bench.release()
    assert bench.result("held") == [0, 1, 2]
    assert bench.job(job).kills == (role != "supervisor")


def test_a_jobs_processes_end_when_its_worker_dies(bench):
    bench.add("a", "spawn_processes")
    pids = bench.result("a")
    kill(queue_processes(bench.queue.home, "worker"))
    until(lambda: all(map(is_gone, pids)), 30)


def test_a_job_that_outlives_its_worker_is_ended_before_the_next_starts(bench):
    bench.hold()
    stuck = queue_processes(bench.queue.home, "job_main")[0]
    stuck.suspend()
    kill(queue_processes(bench.queue.home, "worker"))
    bench.release()
    bench.queue.wait()
    assert is_gone(stuck.pid)
    assert bench.starts() == ["held", "held"]


def test_after_a_reboot_the_next_client_resumes_and_a_reused_pid_is_left_alone(bench):
    job = bench.hold()
    power_off(bench.queue.home)
    with subprocess.Popen(
        [sys.executable, "-c", "input()"], stdin=subprocess.PIPE, start_new_session=True
    ) as unrelated:
        Database(bench.queue.home).write(lambda db: db.execute("UPDATE jobs SET pid = ?", [unrelated.pid]))
        (bench.queue.home.path / "worker.lock").write_text(str(unrelated.pid))
        bench.queue.cancel([job])
        bench.queue.retry([job])
        bench.release()
        bench.queue.wait()
        bench.queue.stop()
        assert unrelated.poll() is None
        unrelated.kill()
    assert bench.result("held") == [0, 1, 2]


def test_a_job_that_keeps_dying_is_given_up(bench):
    job = bench.add("a", "die")
    with pytest.raises(UserError, match="SIGKILL"):
        bench.queue.wait([job])
    assert (bench.job(job).state, bench.job(job).kills) == ("failed", 6)
    assert len(bench.starts()) == 1 + MAX_RETRIES


@pytest.mark.parametrize("damage", ["delete", "truncate", "overwrite", "delete the folder"])
def test_losing_the_database_loses_no_work_and_never_doubles_a_job(bench, damage):
    bench.hold()
    path = Database(bench.queue.home).path
    if damage == "delete":
        path.unlink()
    elif damage == "delete the folder":
        shutil.rmtree(path.parent.rename(path.parent.with_name("going")))
    else:
        path.write_bytes(path.read_bytes()[:5000] if damage == "truncate" else b"x" * 9000)
    assert bench.queue.listing().jobs == []
    other = bench.add("other")  # which takes the lost job's id
    bench.queue.wait([other])
    assert bench.result("other") == [0]
    bench.release()
    bench.queue.wait([bench.add("held", steps=3)])
    assert bench.starts() == ["held", "other", "held"]


def test_waiting_for_a_job_that_is_lost_is_an_error(bench, monkeypatch):
    job = bench.hold()
    fake_time = SimpleNamespace(sleep=lambda _: Database(bench.queue.home).path.unlink())
    monkeypatch.setattr(queue, "time", fake_time)
    with pytest.raises(UserError, match=r"database.*shamrun run"):
        bench.queue.wait([job])


def test_a_worker_that_cannot_start_is_reported(bench, monkeypatch):
    monkeypatch.setenv("PYTHONHOME", "/nowhere")
    with pytest.raises(UserError, match=r"worker\.log"):
        bench.queue.wait([bench.add("a")])


def test_ctrl_z_inside_a_transaction_does_not_block_the_queue(bench):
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
    counts = soak(bench, kills=25, seed=0)
    assert counts["starts"] > counts["jobs"], "no kill landed in a job"
