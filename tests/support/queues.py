"""Ways to drive a real queue, and to find its processes."""

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from shamrun.engine.jobs.local.daemon import QUEUE_VARIABLE
from shamrun.engine.jobs.local.launch import LaunchSettings
from shamrun.engine.jobs.local.queue import LocalQueue
from shamrun.engine.jobs.spec import JobSpec, Priority

TESTS = Path(__file__).parents[1]


def until(condition, seconds=120):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


def processes(home, role=""):
    """The queue's live processes: all of them, or its keeper, worker or child."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            words = process.cmdline()
            ours = str(home.path) in words or process.environ().get(QUEUE_VARIABLE) == str(home.path)
            if ours and (not role or f"shamrun.engine.jobs.local.{role}" in words):
                found.append(process)
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(victims):
    for victim in victims:
        with suppress(psutil.Error):
            victim.kill()


def power_off(home):
    """Kill them all with no chance to react, as a loss of power does."""
    while victims := processes(home):
        for victim in victims:
            with suppress(psutil.Error):
                victim.suspend()
        kill(victims)
        time.sleep(0.02)


def dummy_launch(**settings):
    here = LaunchSettings.here("support.dummy_jobs")
    return replace(here, settings=here.settings | {"PYTHONPATH": os.fspath(TESTS)} | settings)


@dataclass
class Bench:
    """A queue, with a folder for what its chores write."""

    queue: LocalQueue
    folder: Path

    def add(
        self, name, function="count", *, needs=(), priority=Priority.NORMAL, memory=0, launch=None, **more
    ):
        arguments = {"folder": str(self.folder), "name": name, **more}
        if function == "count":
            arguments["after"] = needs
        function = f"support.dummy_jobs:{function}"
        request = JobSpec(
            name,
            "chore",
            name,
            function,
            arguments,
            None,
            tuple(needs),
            priority,
            more.get("steps", 1),
            memory,
        )
        return LocalQueue(self.queue.home, launch or dummy_launch()).submit([request])[0]

    def hold(self, name="held", **options):
        """Add a job that stays at step 1 of 3 until it is released, and wait until it is there."""
        job = self.add(name, steps=3, pause=0.02, gate="gate", **options)
        until(lambda: self.job(job).done == 1)
        return job

    def release(self):
        (self.folder / "gate").touch()

    def job(self, number):
        return next(job for job in self.queue.listing().jobs if job.id == number)

    def result(self, name):
        path = self.folder / f"{name}.result"
        until(path.exists)
        return json.loads(path.read_text())

    def events(self):
        return (self.folder / "events").read_text().splitlines()

    def starts(self):
        assert all(event.startswith("start") for event in self.events())
        return [event.split()[1] for event in self.events()]
