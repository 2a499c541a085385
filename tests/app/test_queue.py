import json

import pytest

from shamrun.app.cli.commands import queue
from support.commands import shamrun
from support.queues import until


def listed():
    return json.loads(shamrun("queue", "--json").stdout)


@pytest.mark.parametrize("command", [entry.callback.__name__ for entry in queue.app.registered_commands])
def test_help_has_an_example(command):
    assert f"Example: shamrun queue {command}" in shamrun("queue", command, "--help").stdout


def test_every_action(bench):
    assert "No jobs" in shamrun("queue").stdout
    held = bench.hold()
    bench.add("a")
    bench.add("b")
    assert [(job["state"], bool(job["pid"])) for job in listed()["jobs"]] == [
        ("running", True),
        *[("queued", False)] * 2,
    ]
    assert "held step 1" in shamrun("queue", "log").stdout
    assert shamrun("queue", "cancel", "2").stdout == "Cancelled job 2.\n"
    assert "Job 2, a, was cancelled" in shamrun("queue", "wait", "2", fails=True).stderr
    assert shamrun("queue", "retry", "2").stdout == "Queued job 2 again.\n"
    shamrun("queue", "front", "3")
    assert "will pause after job 1, held" in shamrun("queue", "pause").stdout
    assert "The queue is paused" in shamrun("queue").stdout
    shamrun("queue", "stop")
    assert (listed()["mode"], listed()["worker_pid"], bench.job(held).state) == ("stopped", None, "queued")
    bench.release()
    shamrun("queue", "resume")
    shamrun("queue", "wait")
    assert bench.starts() == ["held", "b", "held", "a"]


def test_a_cause_and_a_log_stay_text(bench):
    job = bench.add("bad", "fail_until")
    bench.add("next", needs=["bad"])
    until(lambda: bench.job(job).state == "failed")
    for text in (
        shamrun("queue").stdout,
        shamrun("queue", "log", "1", "-f").stdout,
        shamrun("queue", "wait", fails=True).stderr,
    ):
        assert r"The [bold]thing\x1b[2J is wrong." in text
    assert "needs job 1, which did not finish" in shamrun("queue").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("log 9", "There is no job 9"),
        ("wait 99999999999999999999", "There is no job"),
        ("cancel", "Give either"),
        ("cancel 1", "already done"),
        ("cancel --study nowhere", "has no job that is queued, running or failed"),
        ("retry 1", "Only a failed or cancelled job"),
        ("front 1", "Only a queued job"),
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
    assert "jobs run on the CPU" in findings["Device"]
    assert str(queue.home.path) in findings["Queue"]
