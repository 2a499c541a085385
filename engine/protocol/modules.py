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
from shamrun.engine.protocol.code import is_same_code, read_source_text

ModuleEdits = dict[str, Digest]
"""The modules that amendments have changed: for each path, the hash of the new text."""


@dataclass(frozen=True)
class FrozenModule:
    """The frozen copy of one Python module."""

    path: str
    """Where the original is. The path is relative to the study, unless they share only the root folder."""
    name: str | None
    """The name under which it was imported, or ``None`` if it was loaded by its path."""
    text: str


@dataclass(frozen=True)
class FrozenModuleStore:
    """A folder with the frozen modules that one version of a user's file of functions has loaded."""

    folder: Path
    home: Path
    """The folder from which relative paths start."""

    def read(self) -> list[FrozenModule]:
        """Read all the frozen modules."""
        return [_read_module(path) for path in sorted(self.folder.glob("*.json"))]

    def add(self, module: FrozenModule) -> FrozenModule:
        """Store a module, unless another process has just done so. Return the copy that is stored."""
        path = self.folder / f"{digest(module.path)[:16]}.json"
        record = {"path": module.path, "name": module.name, "text": module.text}
        text = json.dumps({**record, "seal": digest(record)}, indent=1)  # the seal is a checksum
        write_once(path, text, mode_for_copy(self.original_path(module), path))
        return _read_module(path)

    def freeze_file(self, file: Path, name: str | None) -> FrozenModule:
        """Read and store a file that is being loaded as the module ``name``. Return the stored copy."""
        home = self.home.resolve()
        shares_a_folder = os.path.commonpath([file, home]) != file.anchor
        path = os.path.relpath(file, home) if shares_a_folder else str(file)
        return self.add(FrozenModule(path=path, name=name, text=read_source_text(file)))

    def original_path(self, module: FrozenModule) -> Path:
        """The absolute path of the file that a module was copied from."""
        return Path(os.path.normpath(self.home.resolve() / module.path))

    def edited(self) -> list[FrozenModule]:
        """The modules whose files now differ by more than comments and layout, with their new text."""
        edited_modules = []
        for module in self.read():
            # If the original cannot be read, the frozen copy stays in use.
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                text = read_source_text(self.original_path(module))
                if not _is_same_module(module.text, text):
                    edited_modules.append(replace(module, text=text))
        return edited_modules


def amend_modules(
    original: FrozenModuleStore, current: FrozenModuleStore, edits: ModuleEdits
) -> tuple[ModuleEdits, list[FrozenModule]]:
    """The edits and the modules that an amendment would freeze, given the files as they are now.

    ``original`` holds the modules as they were first frozen, and ``current`` holds them after ``edits``.
    A module that has gone back to its original text no longer counts as edited.
    """
    original_texts = {module.path: module.text for module in original.read()}
    modules = {module.path: module for module in current.read()}
    new_edits = dict(edits)
    for module in current.edited():
        modules[module.path] = module
        if module.path in original_texts and _is_same_module(original_texts[module.path], module.text):
            new_edits.pop(module.path, None)
        else:
            new_edits[module.path] = digest(module.text)
    return new_edits, list(modules.values())


def _is_same_module(old_text: str, new_text: str) -> bool:
    return is_same_code({"module": old_text}, {"module": new_text})


def _read_module(path: Path) -> FrozenModule:
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        record = json.loads(path.read_bytes())
        if record.pop("seal") == digest(record):
            return FrozenModule(path=record["path"], name=record["name"], text=record["text"])
    raise UserError(f"The frozen module in {path} is damaged or was edited. Restore it from a copy.")
