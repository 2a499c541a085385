"""The record that a sequential study has stopped, from which its plan can be made without judging it.

The record is named by all that the look read. If any of that changes, it no longer applies. The verdict never
relies on it, and takes the looks again.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shamrun.engine.core import TARGET, digest, join_names, utc_now, write_once
from shamrun.engine.protocol import Pinned
from shamrun.engine.study import layout
from shamrun.engine.study.evals import StoredEval

_RULE = 2
"""The version of the decision rule."""


def note_stop(study: Path, pinned: Pinned, seeds: tuple[int, ...], results: Mapping[Any, StoredEval]) -> None:
    text = f"{utc_now().isoformat()} The verdict was final after the seeds {join_names(seeds, len(seeds))}.\n"
    write_once(_record(study, pinned, seeds, results), text)


def seeds_to_run(study: Path, pinned: Pinned, results: Mapping[Any, StoredEval]) -> tuple[int, ...]:
    """All of the protocol's seeds, or those after which the study has stopped. ``results`` are by cell."""
    seeds = pinned.protocol.seeds
    if pinned.protocol.design.stop_early and layout.stops_folder(study).is_dir():
        for count in range(2, len(seeds)):
            if _record(study, pinned, seeds[:count], results).exists():
                return seeds[:count]
    return seeds


def _record(study: Path, pinned: Pinned, seeds: tuple[int, ...], results: Mapping[Any, StoredEval]) -> Path:
    protocol = pinned.protocol
    read = sorted(
        [*cell.run, cell.step, cell.outcome, each.record.samples_hash]
        for cell, each in results.items()
        if cell.run.seed in seeds and (cell.outcome == TARGET or cell.step in (0, protocol.training.steps))
    )
    settings = [_RULE, protocol.seeds, protocol.rewards, [*protocol.tasks], protocol.decision.model_dump()]
    return layout.stop_file(study, digest([settings, read]))
