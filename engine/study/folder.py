"""A study is a folder: one protocol and everything that it produced."""

import difflib
import uuid
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from shamrun.engine.core import (
    Digest,
    UserError,
    decode_utf8,
    digest,
    file_stamp,
    locked,
    mode_for_copy,
    resolve_path,
    utc_now,
    write_text,
)
from shamrun.engine.protocol import (
    Frozen,
    ModuleStore,
    Pinned,
    Proposal,
    Protocol,
    Sources,
    Version,
    acts_alike,
    changes,
    could_be_swayed,
    only_fit_memory,
    propose,
    read_sources,
    reading,
    sketch,
)
from shamrun.engine.study import layout
from shamrun.engine.study.first_results import has_had_result
from shamrun.engine.study.frozen_code import FrozenCode
from shamrun.engine.study.layout import PROTOCOL_FILE
from shamrun.engine.study.records import BASE
from shamrun.engine.study.version_files import read_versions, write_version
from shamrun.engine.tasks import Item, data_hash, from_jsonl, to_jsonl


class _TakenError(UserError):
    pass


@dataclass(frozen=True)
class Study:
    """A study as it was when it was opened. Opening one writes nothing and runs nothing."""

    path: Path
    versions: tuple[Version, ...]
    original: Path | None = None
    """For a trial freeze that is kept elsewhere: the folder of its protocol."""

    def __hash__(self) -> int:
        return hash(self.path)

    @classmethod
    def open(cls, path: Path) -> "Study":
        if path.name == PROTOCOL_FILE and path.is_file():
            path = path.parent
        if not (path / PROTOCOL_FILE).is_file() and not layout.frozen_folder(path).is_dir():
            raise UserError(f"{path} is not a study: it has no {PROTOCOL_FILE}. `shamrun init` makes one.")
        return cls(path, read_versions(path))

    @classmethod
    def open_frozen(cls, path: Path, original: Path | None = None) -> "Study":
        """Open a study without requiring its protocol.yaml."""
        return cls(path, read_versions(path), original)

    @classmethod
    def create(cls, path: Path, text: str) -> "Study":
        if (path / PROTOCOL_FILE).exists() or layout.frozen_folder(path).exists():
            raise _TakenError(f"{path} already holds a study. Choose another folder.")
        if path.is_file():
            raise UserError(f"{path} is a file, and a study is a folder. Choose another name.")
        write_text(path / PROTOCOL_FILE, text)
        return cls.open(path)

    @classmethod
    def open_or_create(cls, path: Path, draft: reading.Draft) -> "Study":
        """The study of this very protocol, begun now or earlier."""
        with suppress(_TakenError):
            cls.create(path, draft.text)
        study = cls.open(path)
        if study.draft().protocol.model_dump() != draft.protocol.model_dump():
            raise UserError(
                f"{path} holds another protocol. Choose another folder, or use `shamrun run` on it."
            )
        return study

    @property
    def pinned(self) -> Pinned:
        if not self.versions:
            raise UserError(f"The study in {self.path} has not been run. Start it with `shamrun run`.")
        return self.versions[-1].pinned

    @property
    def protocol(self) -> Protocol:
        """The protocol in force, which is not whatever protocol.yaml says now."""
        return self.pinned.protocol

    @property
    def home(self) -> Path:
        """Where the protocol's relative paths start."""
        return self.original or self.path

    @property
    def code(self) -> FrozenCode:
        return FrozenCode(self.path, self.home)

    def sources(self, file: str) -> Sources:
        """The frozen text of a file of functions, and of what it imports from its folder."""
        return self.code.read(file, self.pinned.code[file])

    def modules(self, source: str) -> ModuleStore:
        """The other modules that the functions of a file, or of an installed module, have loaded."""
        return self.code.modules(
            source, self.pinned.code.get(source), self.pinned.edited_modules.get(source, {})
        )

    def items(self, name: Digest) -> list[Item]:
        path = self._items_path(name)
        return list(_read_items(path, name, file_stamp(path) if path.is_file() else None))

    def draft(self) -> reading.Draft:
        if not (self.path / PROTOCOL_FILE).is_file():
            raise UserError(f"{self.path / PROTOCOL_FILE} is gone. Copy it back from {self._frozen_file()}.")
        return reading.read(self.path / PROTOCOL_FILE)

    def propose(self, regrade: bool = False) -> Proposal:
        """What a freeze would fix now. With ``regrade``, that includes this release's graders."""
        frozen = None
        if self.versions:
            frozen = Frozen(self.pinned, self.items, self.sources, self.code.modules, self._changed_files())
        return propose(self.draft(), self.path, frozen, regrade)

    def changes(self, proposal: Proposal) -> list[str]:
        """What freezing a proposal would amend."""
        return changes(self.pinned, proposal.pinned) if self.versions else []

    def is_edited(self) -> bool:
        """Whether protocol.yaml has left the protocol in force."""
        try:
            return bool(changes(self.pinned, sketch(self.pinned, self.draft().protocol)))
        except UserError:
            return True

    def edited_files(self) -> list[str]:
        """The data and code that differ from their frozen copies by more than comments and layout."""
        edited = [name for name in self._changed_files() if name not in self.pinned.code]
        for source in self.protocol.sources:
            path = resolve_path(self.home, source)
            try:
                is_there = source in self.pinned.code and path.exists()
                if is_there and not acts_alike(self.sources(source), read_sources(path)):
                    edited.append(source)
                edited += [module.path for module in self.modules(source).edited()]
            except (UserError, OSError):
                edited.append(source)
        return edited

    def is_late(self, proposal: Proposal) -> bool:
        """Whether results exist, or have existed, that could have swayed a proposal."""
        slots = {record.parent.parent.name for record in layout.eval_record_files(self.path)}
        logs = (attempt / layout.TRAINING_LOG_FILE for attempt in layout.attempt_folders(self.path))
        has_trained = (
            has_had_result(self.path, "training")
            or any(log.exists() and log.stat().st_size for log in logs)
            or any(not name.endswith(f"-{BASE}") for name in slots)
        )
        if not (has_trained or slots or has_had_result(self.path, "baseline")):
            return False
        return could_be_swayed(self.pinned if self.versions else None, proposal.pinned, has_trained)

    def require_in_place(self) -> None:
        if not layout.frozen_folder(self.path).is_dir():
            raise UserError(
                f"The study in {self.path} was moved or deleted. Cancel its jobs with `shamrun queue cancel "
                "--study`, and run it from where it is now."
            )

    def freeze(self, proposal: Proposal, reason: str | None = None) -> "Study":
        """Freeze a proposal, or record it as an amendment. Freezing what is already frozen does nothing."""
        if self.versions and not self.changes(proposal):  # with no lock, which a read-only copy would refuse
            return self
        with locked(self.path / layout.LOCK_FILE):
            study = replace(self, versions=read_versions(self.path))
            changed = study.changes(proposal)
            if study.versions and not changed:
                return study
            reason = " ".join((reason or "").split()) if study.versions else None
            if study.versions and not reason and only_fit_memory(changed, proposal.pinned):
                reason = "These settings only fit the work into memory."
            if study.versions and not reason:
                undo = f"copying {study._frozen_file()} over {PROTOCOL_FILE}"
                raise UserError(
                    "\n  ".join(["The protocol has changed since it was frozen:", *changed])
                    + '\nRecord the change with --amend "your reason", or undo it by '
                    + (
                        f"{undo}."
                        if study.is_edited()
                        else f"restoring those files. Frozen code is in {layout.frozen_folder(self.path)}."
                    )
                )
            study._write_copies(proposal)
            version = Version(
                number=len(study.versions),
                hash=digest(proposal.pinned.model_dump(mode="json")),
                time=utc_now(),
                after_results=study.is_late(proposal),
                reason=reason,
                changes=tuple(changed),
                pinned=proposal.pinned,
                files=self._file_hashes(proposal.pinned),
                nonce=uuid.uuid4().hex,
            )
            text = proposal.draft.text
            mode = mode_for_copy(self.home / PROTOCOL_FILE, layout.frozen_folder(self.path))
            write_version(self.path, version, text, study.diff(text), mode)
        return replace(self, versions=read_versions(self.path))

    def diff(self, text: str) -> str:
        if not self.versions:
            return ""
        before, after = self.frozen_text().splitlines(), text.splitlines()
        names = f"version {len(self.versions) - 1}", f"version {len(self.versions)}"
        return "".join(f"{line}\n" for line in difflib.unified_diff(before, after, *names, lineterm=""))

    def frozen_text(self) -> str:
        return decode_utf8(self._frozen_file().read_bytes(), self._frozen_file())

    def migrate_copies(self) -> None:
        """Protect what format 1 froze from formatters, and from readers who cannot read its sources."""
        for version in (version for version in self.versions if version.format == 1):
            for file, name in version.pinned.code.items():
                self.code.migrate(file, name)
            for name, mode in self._modes_of_items(version.pinned).items():
                if (had := (path := self._items_path(name)).stat().st_mode & 0o777) & ~mode:
                    path.chmod(had & mode)

    def _write_copies(self, proposal: Proposal) -> None:
        pinned = proposal.pinned
        for name, mode in self._modes_of_items(pinned).items():
            write_text(self._items_path(name), to_jsonl(proposal.items[name]), mode)
        for file, name in pinned.code.items():
            if digest(sources := proposal.code[name]) == name:  # see FrozenCode.was_reformatted
                self.code.write(file, sources)
        for source, modules in proposal.modules.items():
            store = self.code.modules(source, pinned.code.get(source), pinned.edited_modules.get(source, {}))
            for module in modules:
                store.add(module)

    def _modes_of_items(self, pinned: Pinned) -> dict[Digest, int]:
        tasks = {pinned.training_items: pinned.protocol.training.task}
        tasks |= {pinned.outcome_items[name]: task for name, task in pinned.protocol.tasks.items()}
        return {
            name: mode_for_copy(resolve_path(self.home, task.file), self._items_path(name))
            if task.file
            else 0o666
            for name, task in tasks.items()
        }

    def _changed_files(self) -> list[str]:
        found = self._file_hashes(self.pinned)
        return [name for name, now in found.items() if self.versions[-1].files.get(name) != now]

    def _file_hashes(self, pinned: Pinned) -> dict[str, Digest]:
        tasks = (pinned.protocol.training.task, *pinned.protocol.tasks.values())
        names = filter(None, [*(task.file for task in tasks), *pinned.code])
        return {name: found for name in names if (found := data_hash(resolve_path(self.home, name)))}

    def _frozen_file(self) -> Path:
        return layout.version_folder(self.path, len(self.versions) - 1) / PROTOCOL_FILE

    def _items_path(self, name: Digest) -> Path:
        return layout.items_file(self.path, name)


@lru_cache(maxsize=64)
def _read_items(path: Path, name: Digest, state: tuple[int, ...] | None) -> list[Item]:
    text = decode_utf8(path.read_bytes(), path).replace("\r\n", "\n") if state else None
    if text is None or digest(text) != name:
        raise UserError(f"The frozen items in {path} are missing or have changed. Restore them from a copy.")
    return from_jsonl(text)
