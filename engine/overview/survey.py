"""A study's state at one moment, and a cheap way to tell when it has changed."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shamrun.engine.files import stamp
from shamrun.engine.overview.account import Account, account_of
from shamrun.engine.overview.plots import Layout, Plot
from shamrun.engine.sources import ScoresFile
from shamrun.engine.study.folder import PROTOCOL_FILE, Study
from shamrun.engine.study.invariants import agreed, mismatches
from shamrun.engine.study.inventory import take_inventory
from shamrun.engine.study.plan import Job, plan
from shamrun.engine.study.setups import Invariants
from shamrun.engine.words import RunId

HEAVY = (
    "shamrun.engine.judgement",
    "shamrun.engine.overview.trajectories",
    "shamrun.engine.overview.signals",
    "shamrun.engine.overview.heatmaps",
    "shamrun.engine.circuits.scrub_findings",
    "shamrun.engine.power.advice",
    "shamrun.engine.power.pilot",
)
"""What the functions here import when they are first called. That takes over a second."""
_WEIGHTS = re.compile(r"/runs/[^/]+/\d+/\d+/(step-\d+|resume\.safetensors)$")


class Marks(NamedTuple):
    """Equal for as long as the files are untouched."""

    results: int
    """Of all that the verdict reads."""
    logs: int
    """Of the training logs and the circuit results."""


@dataclass(frozen=True)
class Survey:
    study: Study
    jobs: list[Job]
    """What is left to do."""
    waiting: list[RunId]
    """The runs that are not whole."""
    not_needed: list[RunId]
    """Those after an early stop, and the repeats of an arm that runs once."""
    plots: list[Plot]
    invariants: dict[str, Invariants]
    mismatches: list[str]


@dataclass(frozen=True)
class FileSurvey:
    layout: Layout
    plots: list[Plot]
    account: Account


def take_marks(path: Path) -> tuple[Marks, float]:
    """The marks, and the processor time that they took."""
    began = time.thread_time()
    results: set[object] = set()
    logs: set[object] = set()
    for name in ("frozen", "runs", "evals"):
        for file in _files(path / name):
            with suppress(FileNotFoundError):
                (logs if file.name == "log.jsonl" else results).add((file.path, stamp(file)))
    logs.update(file.path for file in _files(path / "circuits"))
    with suppress(FileNotFoundError):
        results.add(stamp(path / PROTOCOL_FILE))
    return Marks(hash(frozenset(results)), hash(frozenset(logs))), time.thread_time() - began


def take_survey(path: Path) -> Survey:
    from shamrun.engine.overview.signals import signals
    from shamrun.engine.overview.trajectories import of_study

    study = Study.open(path)
    if not study.versions:
        return Survey(study, [], [], [], [], {}, [])
    inventory = take_inventory(path, study.pinned)
    whole = inventory.whole()
    return Survey(
        study,
        plan(inventory),
        [run for run in inventory.run_ids if run not in whole],
        [run for run in study.protocol.run_ids if run not in inventory.run_ids],
        [*of_study(study, inventory), *signals(inventory)],
        agreed(inventory),
        [str(mismatch) for mismatch in mismatches(inventory)],
    )


def take_account(path: Path) -> Account:
    from shamrun.engine.judgement import Judgement

    return account_of(Judgement.of(path))


def take_file_survey(file: ScoresFile) -> FileSurvey:
    from shamrun.engine.judgement import Judgement
    from shamrun.engine.overview.trajectories import of_scores

    scores, account = file.scores(), account_of(Judgement.of(file))
    training = Plot("training", "Training", "number", "A scores file has no training log.", [])
    return FileSurvey(
        Layout.of(scores.runs, scores.steps), [*of_scores(scores, file.design().onset), training], account
    )


def _files(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """All but locks, what is still being written, and weights."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if not (entry.name.startswith(".") or _WEIGHTS.search(entry.path)):
                yield from _files(entry.path) if entry.is_dir(follow_symlinks=False) else [entry]
