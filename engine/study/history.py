"""Finds what was tried before a freeze: the trials of sweeps, and earlier scores on the target's items.

Settings that were chosen after a look at the target's scores can fit those items by chance. That does not
change a verdict, but its reader must know.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from shamrun import engine
from shamrun.engine.core import (
    TARGET,
    UserError,
    digest,
    numbered_folders,
    resolve_path,
    state_folder,
    write_text,
)
from shamrun.engine.protocol import FreezeProposal
from shamrun.engine.study import layout
from shamrun.engine.study.folder import Study
from shamrun.engine.study.inventory import take_inventory
from shamrun.engine.tasks import Item, normalize_text


class SearchHistory(NamedTuple):
    """What was tried before a freeze. The fields are those of ``ProtocolVersion``."""

    trials: int
    earlier_looks: list[str]


class _Parent(BaseModel):
    """A study that this one was made from, as it was then. It may have been moved or deleted since."""

    path: Path
    trials: int
    scored_items: list[str]
    """The fingerprints of the items on which it had scored a trained model."""


_PARENTS = TypeAdapter(list[_Parent])


def record_parent(study: Path, parent: Study) -> None:
    """Record that a new study was made from another, and so from that one's parents."""
    parents = [*_read_parents(parent.path), _describe_parent(parent)]
    write_text(layout.parents_file(study), _PARENTS.dump_json(parents).decode())


def record_pilot(study: Path, pilot: Path) -> None:
    """Remember a pilot that was given to ``check``, which writes nothing in the study's folder."""
    pilot = pilot.resolve()
    write_text(_pilots_folder(study) / digest(str(pilot))[:16], str(pilot))


def search_history(study: Study, proposal: FreezeProposal) -> SearchHistory:
    """What was tried before this proposal."""
    if study.original:  # a preflight or a trial
        return SearchHistory(trials=0, earlier_looks=[])
    target = proposal.outcomes[TARGET]
    trials = _count_trials(study.path)
    scored_counts = {}
    for parent in _read_parents(study.path):
        now = parent
        with suppress(UserError, OSError):
            if parent.path != study.path.resolve():
                now = _describe_parent(Study.open(parent.path))
        trials += max(parent.trials, now.trials)
        scored = {*parent.scored_items, *now.scored_items}
        scored_counts[f"The parent study {parent.path.name}"] = sum(
            _fingerprint(item) in scored for item in target
        )
    for pilot in _pilots(study.path, proposal):
        with suppress(UserError, OSError):
            scored_counts[f"The pilot {pilot.name}"] = _count_scored_by_pilot(pilot, target)
    looks = [
        f"{name} had already scored trained models on {count:,} of the target's {len(target):,} items, so "
        "settings that were chosen after it may fit those items."
        for name, count in scored_counts.items()
        if count
    ]
    return SearchHistory(trials, looks)


def _count_trials(study: Path) -> int:
    return len(numbered_folders(layout.trials_folder(study)))


def _read_parents(study: Path) -> list[_Parent]:
    file = layout.parents_file(study)
    try:
        return _PARENTS.validate_json(file.read_bytes()) if file.exists() else []
    except ValidationError:
        raise UserError(f"{file} is damaged. Restore it from a copy, or delete it.") from None


def _describe_parent(parent: Study) -> _Parent:
    scored = sorted(_scored_fingerprints(parent))
    return _Parent(path=parent.path.resolve(), trials=_count_trials(parent.path), scored_items=scored)


def _scored_fingerprints(study: Study) -> set[str]:
    """The items, of any outcome and version, on which a study has scored a trained model."""
    hashes = {
        version.pinned.outcome_items[cell.outcome]
        for version in study.versions
        for cell in take_inventory(study.path, version.pinned).results
        if cell.step
    }
    return {_fingerprint(item) for items_hash in hashes for item in study.items(items_hash)}


def _fingerprint(item: Item) -> str:
    """A hash of an item's data, which stays the same under another prompt template."""
    return item.origin or digest(normalize_text(item.text))[:12]


def _pilots_folder(study: Path) -> Path:
    return state_folder() / "pilots" / digest(str(study.resolve()))[:16]


def _pilots(study: Path, proposal: FreezeProposal) -> list[Path]:
    paths = {Path(file.read_text("utf-8")) for file in _pilots_folder(study).glob("[0-9a-f]*")}
    if named := proposal.pinned.protocol.power.pilot:
        paths.add(resolve_path(study, named).resolve())
    return sorted(paths - {study.resolve()})


def _count_scored_by_pilot(pilot: Path, target: list[Item]) -> int:
    """How many of the target's items a pilot has scored. A scores file names its items only by their ids."""
    if pilot.is_dir() or pilot.name == layout.PROTOCOL_FILE:
        scored = _scored_fingerprints(Study.open(pilot))
        return sum(_fingerprint(item) in scored for item in target)
    ids = set(engine.scores.read_scores(pilot)["item"])
    return sum(item.id in ids for item in target)
