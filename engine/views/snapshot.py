"""A study's state at one moment, and a cheap way to tell when it has changed."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from shamrun import engine
from shamrun.engine.core import RunId, UserError, describe_error, file_stamp
from shamrun.engine.study import (
    Invariants,
    PlannedJob,
    ScoresFile,
    Study,
    agreed,
    layout,
    mismatches,
    plan_jobs,
    take_inventory,
)
from shamrun.engine.views.plots import Layout, Plot
from shamrun.engine.views.queue_activity import QueueActivity, read_queue_activity
from shamrun.engine.views.verdict_summary import VerdictSummary, summarize_verdict

HEAVY = (
    "shamrun.engine.study.judgement",
    "shamrun.engine.views.trajectories",
    "shamrun.engine.views.training_curves",
    "shamrun.engine.views.heatmaps",
    "shamrun.engine.circuits.scrubbing.summary",
    "shamrun.engine.power.advice",
    "shamrun.engine.power.pilot",
)
"""What the functions here import when they are first called. That takes over a second."""


class FileStamps(NamedTuple):
    """Equal for as long as the files are untouched."""

    results: int
    """Of all that the verdict reads."""
    logs: int
    """Of the training logs and the circuit results."""


@dataclass(frozen=True)
class StudyResults:
    study: Study
    jobs: list[PlannedJob]
    """What is left to do."""
    waiting: list[RunId]
    """The runs that are not whole."""
    not_needed: list[RunId]
    """Those after an early stop, and the repeats of an arm that runs once."""
    plots: list[Plot]
    invariants: dict[str, Invariants]
    mismatches: list[str]


@dataclass(frozen=True)
class ScoresFileResults:
    layout: Layout
    plots: list[Plot]
    verdict_summary: VerdictSummary


@dataclass(frozen=True)
class StudyPoll:
    """One quick reading of the queue and of the study's file stamps."""

    activity: QueueActivity | None
    queue_error: str | None
    stamps: FileStamps
    cpu_seconds: float


@dataclass(frozen=True)
class StudySnapshot:
    """All that the workbench knows about a study at one moment."""

    study: Study
    activity: QueueActivity | None = None
    queue_error: str | None = None
    """Why the queue cannot be read."""
    stamps: FileStamps | None = None
    """The state of the files just after ``activity`` was read."""
    results: StudyResults | None = None
    results_error: str | None = None
    """Why the results cannot be read."""
    results_stamps: FileStamps | None = None
    """The state of the files just before ``results`` were read."""
    verdict: VerdictSummary | None = None

    @property
    def results_are_current(self) -> bool:
        """Whether ``results`` hold all that the jobs had finished when ``activity`` was read."""
        return bool(
            self.stamps and self.results_stamps and self.stamps.results == self.results_stamps.results
        )


def poll_study(path: Path) -> StudyPoll:
    """Read the queue first and the stamps second, so that the stamps cover every job that has ended."""
    began = time.thread_time()
    activity, queue_error = None, None
    try:
        activity = read_queue_activity(path)
    except (UserError, OSError) as error:
        queue_error = describe_error(error)
    return StudyPoll(activity, queue_error, _read_stamps(path), time.thread_time() - began)


def _read_stamps(path: Path) -> FileStamps:
    results: set[object] = set()
    logs: set[object] = set()
    for folder in (layout.frozen_folder(path), layout.runs_folder(path), layout.evals_folder(path)):
        for file in _files(folder):
            with suppress(FileNotFoundError):
                (logs if file.name == layout.TRAINING_LOG_FILE else results).add(
                    (file.path, file_stamp(file))
                )
    logs.update(file.path for file in _files(layout.circuits_folder(path)))
    with suppress(FileNotFoundError):
        results.add(file_stamp(path / layout.PROTOCOL_FILE))
    return FileStamps(hash(frozenset(results)), hash(frozenset(logs)))


def read_study_results(path: Path) -> StudyResults:

    study = Study.open(path)
    if not study.versions:
        return StudyResults(study, [], [], [], [], {}, [])
    inventory = take_inventory(path, study.pinned)
    whole = inventory.whole()
    return StudyResults(
        study,
        plan_jobs(inventory),
        [run for run in inventory.run_ids if run not in whole],
        [run for run in study.protocol.run_ids if run not in inventory.run_ids],
        [*engine.views.study_trajectories(study, inventory), *engine.views.training_plots(inventory)],
        agreed(inventory),
        [str(mismatch) for mismatch in mismatches(inventory)],
    )


def read_verdict_summary(path: Path) -> VerdictSummary:

    return summarize_verdict(engine.study.Judgement.of(path))


def read_scores_file_results(file: ScoresFile) -> ScoresFileResults:

    scores, verdict_summary = file.scores(), summarize_verdict(engine.study.Judgement.of(file))
    training = Plot("training", "Training", "number", "A scores file has no training log.", [])
    return ScoresFileResults(
        Layout.of(scores.runs, scores.steps),
        [*engine.views.scores_file_trajectories(scores, file.design().onset), training],
        verdict_summary,
    )


def _files(folder: Path | str) -> Iterator[os.DirEntry[str]]:
    """All but locks, what is still being written, and weights."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if not (entry.name.startswith(".") or layout.holds_weights(entry.path)):
                yield from _files(entry.path) if entry.is_dir(follow_symlinks=False) else [entry]
