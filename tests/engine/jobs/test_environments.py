"""A job runs with the environment variables of whoever submitted it."""

import os
from unittest import mock

from shamrun.engine.core.progress import ENVIRONMENT_LOST_VARIABLE
from support.queues import kill, power_off, queue_processes, until


def shell_variables(**variables):
    return mock.patch.dict(os.environ, variables)


def variables_of(dummy_jobs, name):
    return dummy_jobs.result(name)["environment"]


def test_each_job_has_its_own_key_and_none_reaches_the_disk(dummy_jobs):
    with shell_variables(JUDGE="first-sesame", ONLY_FIRST="1"):
        dummy_jobs.hold()
    with shell_variables(JUDGE="second-sesame"):
        dummy_jobs.add("second", "record_process")
    dummy_jobs.add("bare", "record_process")
    kill(queue_processes(dummy_jobs.queue.folder, "worker"))
    assert not any(
        b"sesame" in path.read_bytes() for path in dummy_jobs.queue.folder.path.rglob("*") if path.is_file()
    )
    dummy_jobs.release()
    assert variables_of(dummy_jobs, "second")[
        "JUDGE"
    ] == "second-sesame" and "ONLY_FIRST" not in variables_of(dummy_jobs, "second")
    assert "JUDGE" not in variables_of(dummy_jobs, "bare")
    until(lambda: not queue_processes(dummy_jobs.queue.folder))


def test_submitting_again_changes_variables_and_takes_none_away(dummy_jobs):
    dummy_jobs.queue.set_mode("paused")
    with shell_variables(JUDGE_KEY="one", BONUS="0.2"):
        dummy_jobs.add("a", "record_process")
    with shell_variables(BONUS="0.9"):
        dummy_jobs.add("a", "record_process")
    dummy_jobs.queue.stop()
    dummy_jobs.queue.set_mode("open")
    assert (variables_of(dummy_jobs, "a")["JUDGE_KEY"], variables_of(dummy_jobs, "a")["BONUS"]) == (
        "one",
        "0.9",
    )


def test_a_retry_takes_the_variables_of_whoever_retries(dummy_jobs):
    with shell_variables(JUDGE_KEY="expired", MISTAKE="1"):
        bad = dummy_jobs.add("bad", "fail_until_fixed")
        dummy_jobs.add("after", "record_process", needs=["bad"])
    until(lambda: dummy_jobs.job(bad).state == "failed")
    (dummy_jobs.folder / "fixed").touch()
    with shell_variables(JUDGE_KEY="new"):
        dummy_jobs.queue.retry([bad])
    assert variables_of(dummy_jobs, "after")["JUDGE_KEY"] == "new" and "MISTAKE" not in variables_of(
        dummy_jobs, "after"
    )


def test_after_a_restart_only_identical_variables_replace_the_lost_ones(dummy_jobs):
    dummy_jobs.queue.set_mode("paused")
    for name in ("mine", "other"):
        with shell_variables(JUDGE_KEY=name, SSH_TTY="/dev/pts/1"):
            dummy_jobs.add(name, "record_process")
    power_off(dummy_jobs.queue.folder)
    with shell_variables(JUDGE_KEY="mine", SSH_TTY="/dev/pts/7"):
        dummy_jobs.queue.set_mode("open")
    assert variables_of(dummy_jobs, "mine")[
        "JUDGE_KEY"
    ] == "mine" and ENVIRONMENT_LOST_VARIABLE not in variables_of(dummy_jobs, "mine")
    assert "JUDGE_KEY" not in variables_of(dummy_jobs, "other") and ENVIRONMENT_LOST_VARIABLE in variables_of(
        dummy_jobs, "other"
    )
