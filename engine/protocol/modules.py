"""Frozen copies of the modules that a user's functions load while they run.

Reading the source finds only the imports from a file's own folder. A module that is reached through
``sys.path``, ``PYTHONPATH`` or ``importlib`` is frozen when it is first loaded, and that copy is then used.
"""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from shamrun.engine.core import Digest, UserError, digest, mode_for_copy, write_once
from shamrun.engine.protocol.code import acts_alike, read_source

Edits = dict[str, Digest]
"""The modules that amendments have changed, by path, with the hash of each one's new text."""


@dataclass(frozen=True)
class Module:
    """One frozen module."""

    path: str
    """Where it was found, relative to the study unless the two have no folder in common."""
    name: str | None
    """The name under which it was imported, or ``None`` if it was loaded by its path."""
    text: str


@dataclass(frozen=True)
class ModuleStore:
    """The frozen modules of one version of one file of functions."""

    folder: Path
    home: Path
    """Where relative paths start."""

    def read(self) -> list[Module]:
        return [_read_module(path) for path in sorted(self.folder.glob("*.json"))]

    def add(self, module: Module) -> Module:
        """Freeze a module, unless another process has just done so. Return the copy that counts."""
        path = self.folder / f"{digest(module.path)[:16]}.json"
        record = {"path": module.path, "name": module.name, "text": module.text}
        text = json.dumps({**record, "seal": digest(record)}, indent=1)
        write_once(path, text, mode_for_copy(self.place_of(module), path))
        return _read_module(path)

    def freeze_file(self, file: Path, name: str | None) -> Module:
        home = self.home.resolve()
        is_near = os.path.commonpath([file, home]) != file.anchor
        return self.add(
            Module(os.path.relpath(file, home) if is_near else str(file), name, read_source(file))
        )

    def place_of(self, module: Module) -> Path:
        return Path(os.path.normpath(self.home.resolve() / module.path))

    def edited(self) -> list[Module]:
        """The modules whose files now differ by more than comments and layout, with their new text."""
        found = []
        for module in self.read():
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):  # then the copy stands
                text = read_source(self.place_of(module))
                if not acts_alike({module.path: module.text}, {module.path: text}):
                    found.append(replace(module, text=text))
        return found


def amended(first: ModuleStore, current: ModuleStore, edits: Edits) -> tuple[Edits, list[Module]]:
    """The edits and the modules after an amendment. A module that is as it first was counts as unedited."""
    originals, edits = {module.path: module.text for module in first.read()}, dict(edits)
    modules = {module.path: module for module in current.read()}
    for module in current.edited():
        modules[module.path], edits[module.path] = module, digest(module.text)
        if module.path in originals and acts_alike({"": originals[module.path]}, {"": module.text}):
            del edits[module.path]
    return edits, [*modules.values()]


def _read_module(path: Path) -> Module:
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        record = json.loads(path.read_bytes())
        if record.pop("seal") == digest(record):
            return Module(record["path"], record["name"], record["text"])
    raise UserError(f"The frozen module in {path} is damaged or was edited. Restore it from a copy.")
