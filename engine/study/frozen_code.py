"""Reads and writes the frozen copies of a user's code, in ``frozen/code`` and ``frozen/modules``.

A copy's name ends in ``.py.txt``, so that a formatter that is run on the project leaves it alone.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shamrun.engine.core import Digest, UserError, digest, mode_for_copy, resolve_path, write_text
from shamrun.engine.protocol import (
    FrozenModuleStore,
    ModuleEdits,
    SourceFiles,
    entry_file_name,
    is_same_code,
    read_source_files,
)
from shamrun.engine.study import layout


@dataclass(frozen=True)
class FrozenCode:
    """The frozen code of one study.

    In each method, ``file`` is a Python file as the protocol names it. Its sources are the texts of that file
    and of what it imports from its folder, and ``code_hash`` is their hash.
    """

    study: Path
    home: Path
    """The folder from which the protocol's relative paths start."""

    def read(self, file: str, code_hash: Digest) -> SourceFiles:
        """Read a file's frozen sources. If the copies have changed, the user's files may replace them."""
        copies = self._read_copies(code_hash)
        if digest(copies) == code_hash:
            return copies
        with suppress(UserError):
            original = read_source_files(resolve_path(self.home, file))
            if digest(original) == code_hash:
                return original
            if self.was_reformatted(code_hash) and is_same_code(copies, original):
                return copies
        raise UserError(
            f"The frozen code in {self._folder(code_hash)} is missing or has changed. Restore it from a copy."
        )

    def was_reformatted(self, code_hash: Digest) -> bool:
        """Whether the copies have format 1's ``.py`` names, and were rewritten, as by a formatter."""
        return self._has_format_1_names(code_hash) and digest(self._read_copies(code_hash)) != code_hash

    def write(self, file: str, sources: SourceFiles) -> None:
        """Write frozen copies of a file's sources, and remove any copies that have format 1's names."""
        folder = self._folder(digest(sources))
        root = self.root(file, sources)
        for name, text in sources.items():
            copy = folder / f"{name}{layout.FROZEN_CODE_SUFFIX}"
            write_text(copy, text, mode_for_copy(root / name, copy))
            (folder / name).unlink(missing_ok=True)

    def migrate(self, file: str, code_hash: Digest) -> None:
        """Give copies of study format 1 the names and permissions of the current format."""
        if self._has_format_1_names(code_hash):
            with suppress(UserError):
                sources = self.read(file, code_hash)
                if digest(sources) == code_hash:
                    self.write(file, sources)

    def root(self, file: str, sources: SourceFiles) -> Path:
        """The user's folder from which the names in ``sources`` start."""
        path = resolve_path(self.home, file)
        path = path.parent.resolve() / path.name
        depth = len(Path(entry_file_name(sources, path)).parts)
        return path.parents[depth - 1]

    def modules(self, source: str, code_hash: Digest | None, edits: ModuleEdits) -> FrozenModuleStore:
        """The other modules that the functions of a file, or of an installed module, have loaded."""
        return FrozenModuleStore(
            layout.modules_folder(self.study, digest([source, code_hash, edits])), self.home
        )

    def _has_format_1_names(self, code_hash: Digest) -> bool:
        return any(self._folder(code_hash).rglob("*.py"))

    def _read_copies(self, code_hash: Digest) -> SourceFiles:
        folder = self._folder(code_hash)
        copies = {}
        for pattern in ("*.py", f"*.py{layout.FROZEN_CODE_SUFFIX}"):
            for path in folder.rglob(pattern):
                name = path.relative_to(folder).as_posix().removesuffix(layout.FROZEN_CODE_SUFFIX)
                copies[name] = path.read_bytes().decode(errors="replace").replace("\r\n", "\n")
        return copies

    def _folder(self, code_hash: Digest) -> Path:
        return layout.code_folder(self.study, code_hash)
