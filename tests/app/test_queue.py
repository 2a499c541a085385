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


def test_every_action(bench):
    assert "No jobs" in shamrun("queue").stdout
    held = bench.hold()
    bench.add("a")
    bench.add("b")
    assert [(job["state"], bool(job["pid"])) for job in queue_json()["jobs"]] == [
        ("running", True),
        *[("queued", False)] * 2,
    ]
    assert "held step 1" in shamrun("queue", "log").stdout
    assert "job 2" in shamrun("queue", "cancel", "2").stdout
    assert bench.job(2).state == "cancelled"
    assert re.search("Job 2.*cancelled", shamrun("queue", "wait", "2", fails=True).stderr)
    assert "job 2" in shamrun("queue", "retry", "2").stdout
    assert bench.job(2).state == "queued"
    shamrun("queue", "front", "3")
    assert "job 1, held" in shamrun("queue", "pause").stdout
    assert bench.queue.listing().mode == "paused"
    assert "paused" in shamrun("queue").stdout
    shamrun("queue", "stop")
    assert (queue_json()["mode"], queue_json()["worker_pid"], bench.job(held).state) == (
        "stopped",
        None,
        "queued",
    )
    bench.release()
    shamrun("queue", "resume")
    shamrun("queue", "wait")
    assert bench.starts() == ["held", "b", "held", "a"]


def test_markup_and_control_characters_in_a_cause_or_a_log_are_shown_as_text(bench):
    job = bench.add("bad", "fail_until_fixed")
    bench.add("next", needs=["bad"])
    until(lambda: bench.job(job).state == "failed")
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
def test_a_mistake_gets_a_message(bench, arguments, message):
    bench.queue.wait([bench.add("a")])
    assert message in shamrun("queue", *arguments.split(), fails=True).stderr


def test_doctor(queue):
    findings = {
        finding["topic"]: finding["found"]
        for finding in json.loads(shamrun("doctor", "--json").stdout)["findings"]
    }
    assert "CPU" in findings["Device"]
    assert str(queue.home.path) in findings["Queue"]
