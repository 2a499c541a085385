"""The frozen versions of a protocol. Version 0 is the freeze, and each later one is an amendment."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from shamrun.engine import machine
from shamrun.engine.errors import UserError
from shamrun.engine.files import Digest, digest, numbered, staged
from shamrun.engine.protocol.schema import Backend, Protocol
from shamrun.engine.protocol.task import file_of

STUDY_FORMAT = 1
_HARMLESS = re.compile(
    r"model\.(name|revision):|circuits\.|power\.|grading\.timeout:|training\.report_to:|"
    r"training\.rewards\..*\.may_be_constant:|outcomes\.[^.]+\.baseline:"
)


class Pinned(BaseModel):
    """All that a freeze fixes. Its hash is the protocol's hash."""

    model_config = ConfigDict(frozen=True)

    protocol: Protocol
    model_revision: str
    """The model's commit on the Hub, or the hash of its folder."""
    training_items: Digest
    outcome_items: dict[str, Digest]
    backend: Backend
    datasets: dict[str, str] = {}
    """The commit of each dataset on the Hub."""
    code: dict[str, Digest] = {}
    """The hash of each file of the user's functions, with what it imports from its folder."""
    allows_float16: bool = False
    """Whether `dtype: auto` means float16, and not float32, on a GPU that lacks bfloat16."""
    regraded_with: Digest | None = None
    """The hash of the built-in graders with which the user last asked for the evals to be graded again."""

    def dtype_here(self) -> str:
        """The type of the weights on this machine."""
        return machine.resolve_dtype(self.protocol.model.dtype, machine.visible_gpu(), self.allows_float16)

    def invariants_here(self) -> dict[str, str]:
        """The invariants that this machine would give one of the study's jobs."""
        return machine.describe(self.dtype_here(), self.backend)


class Version(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = STUDY_FORMAT
    number: int
    hash: Digest
    time: datetime
    after_results: bool
    """Whether it was made when results existed that could have swayed it."""
    reason: str | None
    changes: tuple[str, ...]
    pinned: Pinned
    files: dict[str, Digest]
    """The hashes of the data and code as they lay on disk, by which a later edit is noticed."""


def changes(old: Pinned, new: Pinned) -> list[str]:
    """What differs, field by field. Comments and layout are no change."""
    before, after = (dict(_fields(pinned.protocol.model_dump(mode="json"))) for pinned in (old, new))
    if new.protocol.training.micro_batch is None:  # release 0.1 froze one group where none was given
        training = old.protocol.training
        if training.micro_batch == training.group_size:
            del before["training.micro_batch"]
    pins = [dict(_pins(pinned)) for pinned in (old, new)]
    for place in (place for place in pins[0] if place in pins[1]):
        before[place[0]], after[place[0]] = pins[0][place], pins[1][place]
    return [
        f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]


def cannot_sway_verdict(old: Pinned, new: Pinned) -> bool:
    """Whether the only changes decide nothing, or give a new name or path to the very same model."""
    same = old.model_revision == new.model_revision
    return same and all(_HARMLESS.match(change) for change in changes(old, new))


def write_version(folder: Path, version: Version, text: str, diff: str) -> None:
    record = version.model_dump(mode="json")
    with staged(folder / str(version.number)) as draft:
        draft.mkdir()
        (draft / "version.json").write_text(json.dumps({**record, "seal": digest(record)}, indent=1), "utf-8")
        (draft / "protocol.yaml").write_text(text, "utf-8", newline="")
        if diff:
            (draft / "changes.diff").write_text(diff, "utf-8")


def read_versions(folder: Path) -> tuple[Version, ...]:
    """Every version, oldest first. An edited record, or a gap among them, is refused."""
    versions = []
    for number in range(len(numbered(folder))):
        path = folder / str(number) / "version.json"
        damaged = UserError(
            f"{path} is missing, damaged or was edited. Restore it from a copy. To change a frozen protocol, "
            "edit protocol.yaml and run with --amend."
        )
        try:
            record = json.loads(path.read_bytes())
            newer, seal = record["format"] > STUDY_FORMAT, record.pop("seal", None)
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            raise damaged from None
        if newer:
            fault = f"has format {record['format']}, and this release reads up to {STUDY_FORMAT}"
            raise UserError(f"The study in {folder.parent} {fault}. Upgrade shamrun.")
        if seal != digest(record) or record["number"] != number:
            raise damaged
        try:
            versions.append(Version.model_validate(record))
        except ValidationError:
            raise UserError(
                f"{path} has settings that this release does not know. Upgrade shamrun."
            ) from None
    return tuple(versions)


def _pins(pinned: Pinned) -> Iterator[tuple[tuple[str, object], str]]:
    """What can change under settings that stay the same: each by its name and those settings."""
    protocol = pinned.protocol
    yield ("the model's files", (protocol.model.name, protocol.model.revision)), pinned.model_revision[:15]
    yield (
        (
            "training.task's items",
            (protocol.training.task, protocol.training.drop_overlap, protocol.training.calls_functions),
        ),
        pinned.training_items[:12],
    )
    yield (
        ("graders for the evals", None),
        f"version {pinned.regraded_with[:12]}" if pinned.regraded_with else "the original version",
    )
    for name, task in protocol.tasks.items():
        yield (f"outcomes.{name}'s items", task), pinned.outcome_items[name][:12]
    graders = {file_of(task.grader or "") for task in protocol.tasks.values()}
    for file, source in pinned.code.items():
        yield (
            (f"the source of {file}" if file in graders else f"training.rewards' source, {file}", None),
            source[:12],
        )


def _fields(value: Any, at: str = "") -> Iterator[tuple[str, str]]:
    if at.endswith(".arguments") and value is not None:
        yield at, json.dumps(value, ensure_ascii=False, sort_keys=True)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _fields(inner, f"{at}.{key}".lstrip("."))
    elif isinstance(value, list) and value and isinstance(value[0], dict):
        seen = Counter[str]()
        for (_, name), *rest in (entry.items() for entry in value):
            seen[str(name)] += 1  # one factory may make several rewards
            yield from _fields(
                dict(rest), f"{at}.{name}" + (f" ({seen[str(name)]})" if seen[str(name)] > 1 else "")
            )
    elif value is not None:
        yield at, json.dumps(sorted(value) if at == "seeds" else value, ensure_ascii=False)
