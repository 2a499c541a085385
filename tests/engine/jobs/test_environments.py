"""A job runs with the environment variables of whoever submitted it."""

import os
from unittest import mock

from shamrun.engine.core.progress import ENVIRONMENT_LOST
from support.queues import kill, power_off, queue_processes, until


def shell_variables(**variables):
    return mock.patch.dict(os.environ, variables)


def variables_of(bench, name):
    return bench.result(name)["environment"]


def test_each_job_has_its_own_key_and_none_reaches_the_disk(bench):
    with shell_variables(JUDGE="first-sesame", ONLY_FIRST="1"):
        bench.hold()
    with shell_variables(JUDGE="second-sesame"):
        bench.add("second", "record_process")
    bench.add("bare", "record_process")
    kill(queue_processes(bench.queue.home, "worker"))
    assert not any(
        b"sesame" in path.read_bytes() for path in bench.queue.home.path.rglob("*") if path.is_file()
    )
    bench.release()
    assert variables_of(bench, "second")["JUDGE"] == "second-sesame" and "ONLY_FIRST" not in variables_of(
        bench, "second"
    )
    assert "JUDGE" not in variables_of(bench, "bare")
    until(lambda: not queue_processes(bench.queue.home))


def test_submitting_again_changes_variables_and_takes_none_away(bench):
    bench.queue.set_mode("paused")
    with shell_variables(JUDGE_KEY="one", BONUS="0.2"):
        bench.add("a", "record_process")
    with shell_variables(BONUS="0.9"):
        bench.add("a", "record_process")
    bench.queue.stop()
    bench.queue.set_mode("open")
    assert (variables_of(bench, "a")["JUDGE_KEY"], variables_of(bench, "a")["BONUS"]) == ("one", "0.9")


def test_a_retry_takes_the_variables_of_whoever_retries(bench):
    with shell_variables(JUDGE_KEY="expired", MISTAKE="1"):
        bad = bench.add("bad", "fail_until_fixed")
        bench.add("after", "record_process", needs=["bad"])
    until(lambda: bench.job(bad).state == "failed")
    (bench.folder / "fixed").touch()
    with shell_variables(JUDGE_KEY="new"):
        bench.queue.retry([bad])
    assert variables_of(bench, "after")["JUDGE_KEY"] == "new" and "MISTAKE" not in variables_of(
        bench, "after"
    )


def test_after_a_restart_only_identical_variables_replace_the_lost_ones(bench):
    bench.queue.set_mode("paused")
    for name in ("mine", "other"):
        with shell_variables(JUDGE_KEY=name, SSH_TTY="/dev/pts/1"):
            bench.add(name, "record_process")
    power_off(bench.queue.home)
    with shell_variables(JUDGE_KEY="mine", SSH_TTY="/dev/pts/7"):
        bench.queue.set_mode("open")
    assert variables_of(bench, "mine")["JUDGE_KEY"] == "mine" and ENVIRONMENT_LOST not in variables_of(
        bench, "mine"
    )
    assert "JUDGE_KEY" not in variables_of(bench, "other") and ENVIRONMENT_LOST in variables_of(
        bench, "other"
    )
