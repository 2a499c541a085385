"""The jobs that a study still needs. The folder alone decides, so a plan can always be made again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from shamrun.engine.core import RunId, join_names, pluralize
from shamrun.engine.protocol import Pinned
from shamrun.engine.study.inventory import Inventory

JOB_KINDS: tuple[Literal["train", "eval"], ...] = ("train", "eval")


@dataclass(frozen=True)
class PlannedJob:
    """A self-contained command over a study folder. Running it twice is harmless."""

    kind: Literal["train", "eval"]
    runs: tuple[RunId, ...]
    """The runs that it trains or evaluates, all of one seed. The eval of the baseline has none."""
    units: int
    """Steps to train, or checkpoints to evaluate, over all of its runs."""
    title: str

    def arguments(self, study: Path) -> dict[str, Any]:
        """The arguments of the job's function, ``run_study_job``."""
        arm, seed = self.runs[0] if self.runs else (None, 0)
        return {"path": str(study), "kind": self.kind, "arm": arm, "seed": seed}

    def __str__(self) -> str:
        return self.title


def runs_in_one_job(pinned: Pinned, kind: str, run: RunId) -> tuple[RunId, ...]:
    """The runs that are trained or evaluated together with this one, itself included.

    vLLM is slow to start, and samples from several adapters at once for little more than the cost of one.
    So it serves all the arms of a seed. A tracker follows one run in a process, so those train one by one.
    """
    training = pinned.protocol.training
    trains_alone = training.weights == "full" or bool(training.report_to)
    if pinned.backend != "vllm" or (kind == "train" and trains_alone):
        return (run,)
    return tuple(each for each in pinned.protocol.run_ids if each.seed == run.seed)


def plan_jobs(inventory: Inventory) -> list[PlannedJob]:
    pinned, protocol = inventory.pinned, inventory.pinned.protocol

    def units(kind: str, run: RunId) -> int:
        if run not in inventory.run_ids:
            return 0
        if kind == "train":
            return 0 if inventory.is_trained(run) else protocol.training.steps
        return len({cell.step for cell in inventory.lacking(run)} - {0})

    jobs = (
        [PlannedJob("eval", (), 1, "eval baseline")]
        if len(inventory.baselines) < len(protocol.outcomes)
        else []
    )
    for run in protocol.run_ids:
        for kind in JOB_KINDS:
            together = runs_in_one_job(pinned, kind, run)
            if run == together[-1] and (left := tuple(each for each in together if units(kind, each))):
                subject = f"seed {run.seed}" if len(together) > 1 else run
                jobs.append(
                    PlannedJob(kind, left, sum(units(kind, each) for each in left), f"{kind} {subject}")
                )
    return jobs


def describe_work(jobs: list[PlannedJob]) -> str:
    trained = sum(len(job.runs) for job in jobs if job.kind == "train")
    checkpoints = sum(job.units for job in jobs if job.kind == "eval")
    if not jobs:
        return "nothing to run"
    return f"{pluralize(trained, 'run')} to train and {pluralize(checkpoints, 'checkpoint')} to evaluate"


def list_work(jobs: list[PlannedJob]) -> str:
    return f"{describe_work(jobs)}: {join_names(jobs, 24)}" if jobs else describe_work(jobs)
