"""The frozen copies of a user's code, in ``frozen/code`` and ``frozen/modules``.

A copy's name ends in ``.py.txt``, so that a formatter that is run on the project leaves it alone.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shamrun.engine.core import Digest, UserError, digest, mode_for_copy, resolve_path, write_text
from shamrun.engine.protocol import Edits, ModuleStore, Sources, acts_alike, entry_in, read_sources
from shamrun.engine.study import layout


@dataclass(frozen=True)
class FrozenCode:
    """Reads and writes the code of one study. ``file`` is a file's name in the protocol."""

    study: Path
    home: Path
    """Where the protocol's relative paths start."""

    def read(self, file: str, name: Digest) -> Sources:
        if digest(found := self._copies(name)) == name:
            return found
        with suppress(UserError):
            original = read_sources(resolve_path(self.home, file))
            if digest(original) == name:
                return original
            if self.was_reformatted(name) and acts_alike(found, original):
                return found
        raise UserError(
            f"The frozen code in {self._folder(name)} is missing or has changed. Restore it from a copy."
        )

    def was_reformatted(self, name: Digest) -> bool:
        """Whether the copies have format 1's names, which end in ``.py``, and have lost their hash."""
        return any(self._folder(name).rglob("*.py")) and digest(self._copies(name)) != name

    def write(self, file: str, sources: Sources) -> None:
        folder, root = self._folder(digest(sources)), self.root(file, sources)
        for name, text in sources.items():
            write_text(
                copy := folder / f"{name}{layout.FROZEN_CODE_SUFFIX}", text, mode_for_copy(root / name, copy)
            )
            (folder / name).unlink(missing_ok=True)

    def migrate(self, file: str, name: Digest) -> None:
        """Give copies from format 1 their present names and permissions."""
        if any(self._folder(name).rglob("*.py")):
            with suppress(UserError):
                if digest(sources := self.read(file, name)) == name:
                    self.write(file, sources)

    def root(self, file: str, sources: Sources) -> Path:
        """The folder from which the names in ``sources`` start."""
        path = resolve_path(self.home, file)
        path = path.parent.resolve() / path.name
        return path.parents[len(Path(entry_in(sources, path)).parts) - 1]

    def modules(self, source: str, code: Digest | None, edits: Edits) -> ModuleStore:
        """What the functions of a file, or of an installed module, have loaded."""
        return ModuleStore(layout.modules_folder(self.study, digest([source, code, edits])), self.home)

    def _copies(self, name: Digest) -> Sources:
        folder = self._folder(name)
        return {
            path.relative_to(folder).as_posix().removesuffix(layout.FROZEN_CODE_SUFFIX): path.read_bytes()
            .decode(errors="replace")
            .replace("\r\n", "\n")
            for pattern in ("*.py", f"*.py{layout.FROZEN_CODE_SUFFIX}")
            for path in folder.rglob(pattern)
        }

    def _folder(self, name: Digest) -> Path:
        return layout.code_folder(self.study, name)
