"""Finds the versions of a protocol that results could have swayed.

No clock decides this. Each result names the newest version that existed when it was made, so any other
version, or any version of another freeze, came after it.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from shamrun.engine.protocol import Version, could_be_swayed
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import Inventory
from shamrun.engine.study.runs import all_attempts


class _Result(NamedTuple):
    version_id: str | None
    finished: datetime | None
    is_baseline: bool


def late_versions(study: Study, inventory: Inventory) -> set[int]:
    """The numbers of the versions that mark the verdict as not pre-registered."""
    numbers = {version.id: version.number for version in study.versions}
    results = set(_results(study, inventory))

    def came_before(result: _Result, version: Version) -> bool:
        if result.version_id:
            return numbers.get(result.version_id, -1) < version.number
        # A record of format 1 names no version.
        return version.format > 1 or bool(result.finished and result.finished < version.time)

    late = set()
    for before, version in zip((None, *study.versions), study.versions, strict=False):
        earlier = [result for result in results if came_before(result, version)]
        has_trained = any(not result.is_baseline for result in earlier)
        if version.after_results or (
            earlier and could_be_swayed(before.pinned if before else None, version.pinned, has_trained)
        ):
            late.add(version.number)
    return late


def _results(study: Study, inventory: Inventory) -> Iterator[_Result]:
    for attempt in all_attempts(study.path):
        if attempt.record.version_id or attempt.record.finished or attempt.log():
            yield _Result(attempt.record.version_id, attempt.record.finished, False)
    for outcome in inventory.pinned.outcome_items:
        baselines = inventory.all_baselines[outcome]
        for result in (*baselines, *inventory.evals(outcome)):
            yield _Result(result.record.version_id, result.record.finished, result in baselines)
