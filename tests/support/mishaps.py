"""Small studies that run through the real command and the real queue, and ways to disturb them midway."""

import json
import os
import shutil
from importlib.metadata import version
from pathlib import Path
from unittest import mock

from shamrun.engine.study.folder import Study
from support import custom_studies, studies
from support.commands import shamrun

ROOT = Path(__file__).parents[2]
ARMS = [{"id": "main", "reward": "verifiable"}, {"id": "coin", "reward": "random"}]
SHORT_STUDY = custom_studies.SMALL | {"runs": ARMS}
OWN_GRADER = {"grader": "rewards.py:grade", "pattern": ".+"}


def with_environment(**variables):
    """Commands inside this block have these environment variables."""
    return mock.patch.dict(os.environ, {name: str(value) for name, value in variables.items()})


def run_to_verdict(study, *flags):
    """Run a study to its end, and return its verdict as JSON."""
    return json.loads(shamrun("run", study.path, "--json", *flags).stdout)


def command_output(*arguments, fails=False):
    """Run a command, and return all that it prints as one line."""
    process = shamrun(*arguments, fails=fails)
    return " ".join((process.stderr + process.stdout).split())


def blocker_kinds(verdict):
    """The kind of each blocker in a verdict's JSON."""
    return [blocker["kind"] for blocker in verdict["blockers"]]


def run_jobs(queue, study, count):
    """Run a study's first jobs only, as if the user had stopped it there."""
    queue.set_mode("paused")
    ids = json.loads(shamrun("run", study.path, "--detach", "--json").stdout)["jobs"]
    queue.cancel(ids[count:])
    queue.set_mode("open")
    queue.wait(ids[:count])


def stored_results(study):
    """The bytes of every run and eval."""
    return studies.snapshot(study.path / "runs") | studies.snapshot(study.path / "evals")


def attempt_counts(study):
    """How many times each run has been started from step 0."""
    return {
        str(run_id): len(list(study.path.glob(f"runs/{run_id}/[0-9]*")))
        for run_id in studies.inventory(Study.open(study.path)).run_ids
    }


def edited_shamrun(folder, file, old, new):
    """A folder for PYTHONPATH, with a copy of shamrun in which one file is edited."""
    for name in ("app", "engine", "protocols", "assets"):
        shutil.copytree(ROOT / name, folder / "shamrun" / name)
    (folder / "shamrun/__init__.py").touch()
    path = folder / "shamrun" / file
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
    return folder


def announce_upgrade(folder, library):
    """Make a library report a higher version while this folder is on PYTHONPATH. Return that version."""
    newer = f"{version(library)}.post1"
    info = folder / f"{library}-{newer}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {library}\nVersion: {newer}\n")
    return newer
