import json
import re

import pytest

from shamrun.app.cli.commands import queue
from support.commands import shamrun
from support.queues import until


def queue_json():
    return json.loads(shamrun("queue", "--json").stdout)


@pytest.mark.parametrize("command", [entry.callback.__name__ for entry in queue.app.registered_commands])
def test_help_has_an_example(command):
    assert f"Example: shamrun queue {command}" in shamrun("queue", command, "--help").stdout


def test_every_action(dummy_jobs):
    assert "No jobs" in shamrun("queue").stdout
    held = dummy_jobs.hold()
    dummy_jobs.add("a")
    dummy_jobs.add("b")
    assert [(job["state"], bool(job["pid"])) for job in queue_json()["jobs"]] == [
        ("running", True),
        *[("queued", False)] * 2,
    ]
    assert "held step 1" in shamrun("queue", "log").stdout
    assert "job 2" in shamrun("queue", "cancel", "2").stdout
    assert dummy_jobs.job(2).state == "cancelled"
    assert re.search("Job 2.*cancelled", shamrun("queue", "wait", "2", fails=True).stderr)
    assert "job 2" in shamrun("queue", "retry", "2").stdout
    assert dummy_jobs.job(2).state == "queued"
    shamrun("queue", "front", "3")
    assert "job 1, held" in shamrun("queue", "pause").stdout
    assert dummy_jobs.queue.listing().mode == "paused"
    assert "paused" in shamrun("queue").stdout
    shamrun("queue", "stop")
    assert (queue_json()["mode"], queue_json()["worker_pid"], dummy_jobs.job(held).state) == (
        "stopped",
        None,
        "queued",
    )
    dummy_jobs.release()
    shamrun("queue", "resume")
    shamrun("queue", "wait")
    assert dummy_jobs.starts() == ["held", "b", "held", "a"]


def test_markup_and_control_characters_in_a_cause_or_a_log_are_shown_as_text(dummy_jobs):
    job = dummy_jobs.add("bad", "fail_until_fixed")
    dummy_jobs.add("next", needs=["bad"])
    until(lambda: dummy_jobs.job(job).state == "failed")
    for text in (
        shamrun("queue").stdout,
        shamrun("queue", "log", "1", "-f").stdout,
        shamrun("queue", "wait", fails=True).stderr,
    ):
        assert r"The [bold]thing\x1b[2J is wrong." in text
    assert "needs job 1" in shamrun("queue").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("log 9", "no job 9"),
        ("wait 99999999999999999999", "no job 99999999999999999999"),
        ("cancel", "--study"),
        ("cancel 1", "already done"),
        ("cancel --study nowhere", "nowhere"),
        ("retry 1", "failed or cancelled"),
        ("front 1", "queued"),
    ],
)
def test_a_mistake_gets_a_message(dummy_jobs, arguments, message):
    dummy_jobs.queue.wait([dummy_jobs.add("a")])
    assert message in shamrun("queue", *arguments.split(), fails=True).stderr


def test_doctor(queue):
    findings = {
        finding["topic"]: finding["found"]
        for finding in json.loads(shamrun("doctor", "--json").stdout)["findings"]
    }
    assert "CPU" in findings["Device"]
    assert str(queue.folder.path) in findings["Queue"]
