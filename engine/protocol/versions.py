"""The frozen versions of a protocol. Version 0 is the freeze, and each later one is an amendment."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from shamrun.engine.core import Digest, digest, machine
from shamrun.engine.protocol.modules import Edits
from shamrun.engine.protocol.schema import Backend, Protocol
from shamrun.engine.protocol.task import file_of, source_of

STUDY_FORMAT = 2
_HARMLESS = re.compile(
    r"model\.(name|revision):|circuits\.|power\.|grading\.timeout:|training\.report_to:|"
    r"training\.rewards\..*\.may_be_constant:|outcomes\.[^.]+\.(baseline|steps):"
)


class MemorySettings(BaseModel):
    """The settings that only fit the work into memory. They are no part of the design."""

    model_config = ConfigDict(frozen=True)

    micro_batch: int
    activation_checkpointing: bool
    batch_size: int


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

    edited_modules: dict[str, Edits] = {}
    """For each file or installed module of functions, the frozen modules that amendments have changed."""
    first_memory_settings: MemorySettings | None = None
    """Those of version 0. That version itself has ``None`` here."""

    @property
    def memory_settings_in_keys(self) -> MemorySettings:
        """The keys of runs and evals keep the values of version 0, so a later change outdates no result."""
        training = self.protocol.training
        return self.first_memory_settings or MemorySettings(
            micro_batch=training.nominal_micro_batch,
            activation_checkpointing=training.activation_checkpointing,
            batch_size=self.protocol.decoding.batch_size,
        )

    def code_key(self, sources: Iterable[str]) -> list[object]:
        """All that the freeze knows about the code of the functions in these files and modules."""
        return [pins[name] for pins in (self.code, self.edited_modules) for name in sources if name in pins]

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
    nonce: str = ""
    """Random, so that no two freezes have one id."""

    @property
    def id(self) -> str:
        """What a result records to say that this version existed before it."""
        return digest([self.hash, self.time.isoformat(), self.nonce])[:16]


def changes(old: Pinned, new: Pinned) -> list[str]:
    """What differs, field by field. Comments and layout are no change."""
    before, after = (dict(_fields(pinned.protocol.model_dump(mode="json"))) for pinned in (old, new))
    if new.protocol.training.micro_batch is None:  # release 0.1 froze one group where none was given
        training = old.protocol.training
        if training.micro_batch == training.group_size:
            del before["training.micro_batch"]
    if old.protocol.design.stop_early or new.protocol.design.stop_early:  # then their order decides
        before["seeds"], after["seeds"] = (json.dumps(pinned.protocol.seeds) for pinned in (old, new))
    pins = [dict(_pins(pinned)) for pinned in (old, new)]
    for place in (place for place in pins[0] if place in pins[1]):
        before[place[0]], after[place[0]] = pins[0][place], pins[1][place]
    for fields, pinned in ((before, old), (after, new)):
        fields |= dict.fromkeys((*_edited_modules(old), *_edited_modules(new)), "as first frozen")
        fields |= _edited_modules(pinned)
    return [
        f"{name}: {before.get(name, 'absent')} -> {after.get(name, 'absent')}"
        for name in {**before, **after}
        if before.get(name) != after.get(name)
    ]


def only_fit_memory(changed: Sequence[str], new: Pinned) -> bool:
    """Whether all of these changes only fit the work into memory, and so need no reason."""
    names = ("training.activation_checkpointing:", "decoding.batch_size:")
    if new.protocol.training.is_loss_additive:
        return all(change.startswith((*names, "training.micro_batch:")) for change in changed)
    return all(change.startswith(names) for change in changed)


def could_be_swayed(old: Pinned | None, new: Pinned, has_trained: bool) -> bool:
    """Whether results could have swayed a version. Unless ``has_trained``, only the baseline is known.

    Changes that decide nothing cannot be swayed, and the baseline says nothing about training.
    """
    if old is None or old.model_revision != new.model_revision:
        return True
    deciding = [c for c in changes(old, new) if not (_HARMLESS.match(c) or only_fit_memory([c], new))]
    return any(has_trained or not change.startswith("training.") for change in deciding)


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


def _edited_modules(pinned: Pinned) -> dict[str, str]:
    graders = {source_of(task.grader) for task in pinned.protocol.tasks.values()}
    return {
        ("the" if source in graders else "training.rewards'") + f" module {path}, loaded by {source}": text[
            :12
        ]
        for source, edits in pinned.edited_modules.items()
        for path, text in edits.items()
    }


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
