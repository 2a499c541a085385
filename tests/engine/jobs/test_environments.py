"""A job runs with the environment variables of whoever submitted it."""

import os
from unittest import mock

from shamrun.engine.core.progress import ENVIRONMENT_LOST
from support.queues import kill, power_off, processes, until


def shell(**variables):
    return mock.patch.dict(os.environ, variables)


def seen(bench, name):
    return bench.result(name)["environment"]


def test_each_job_has_its_own_key_and_none_reaches_the_disk(bench):
    with shell(JUDGE="first-sesame", ONLY_FIRST="1"):
        bench.hold()
    with shell(JUDGE="second-sesame"):
        bench.add("second", "look")
    bench.add("bare", "look")
    kill(processes(bench.queue.home, "worker"))
    assert not any(
        b"sesame" in path.read_bytes() for path in bench.queue.home.path.rglob("*") if path.is_file()
    )
    bench.release()
    assert seen(bench, "second")["JUDGE"] == "second-sesame" and "ONLY_FIRST" not in seen(bench, "second")
    assert "JUDGE" not in seen(bench, "bare")
    until(lambda: not processes(bench.queue.home))


def test_submitting_again_changes_variables_and_takes_none_away(bench):
    bench.queue.set_mode("paused")
    with shell(JUDGE_KEY="one", BONUS="0.2"):
        bench.add("a", "look")
    with shell(BONUS="0.9"):
        bench.add("a", "look")
    bench.queue.stop()
    bench.queue.set_mode("open")
    assert (seen(bench, "a")["JUDGE_KEY"], seen(bench, "a")["BONUS"]) == ("one", "0.9")


def test_a_retry_takes_the_variables_of_whoever_retries(bench):
    with shell(JUDGE_KEY="expired", MISTAKE="1"):
        bad = bench.add("bad", "fail_until")
        bench.add("after", "look", needs=["bad"])
    until(lambda: bench.job(bad).state == "failed")
    (bench.folder / "mended").touch()
    with shell(JUDGE_KEY="new"):
        bench.queue.retry([bad])
    assert seen(bench, "after")["JUDGE_KEY"] == "new" and "MISTAKE" not in seen(bench, "after")


def test_after_a_restart_only_the_same_variables_are_taken_for_the_lost_ones(bench):
    bench.queue.set_mode("paused")
    for name in ("mine", "other"):
        with shell(JUDGE_KEY=name, SSH_TTY="/dev/pts/1"):
            bench.add(name, "look")
    power_off(bench.queue.home)
    with shell(JUDGE_KEY="mine", SSH_TTY="/dev/pts/7"):
        bench.queue.set_mode("open")
    assert seen(bench, "mine")["JUDGE_KEY"] == "mine" and ENVIRONMENT_LOST not in seen(bench, "mine")
    assert "JUDGE_KEY" not in seen(bench, "other") and ENVIRONMENT_LOST in seen(bench, "other")
