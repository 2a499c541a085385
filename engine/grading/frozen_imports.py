"""Makes the process of a user's functions import frozen copies in place of the files on disk."""

import site
import sys
import sysconfig
import time
from collections.abc import Sequence
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType

from shamrun.engine.protocol import ModuleStore, Sources


def serve_sources(folder: Path, sources: Sources) -> None:
    """Serve a frozen file and the modules that it imports from its folder."""
    sys.meta_path.insert(0, _FrozenSources(folder, sources))


def freeze_other_modules(store: ModuleStore, known: dict[Path, str]) -> None:
    """Freeze any other module from outside the installed packages when it is loaded, and serve that copy.

    ``known`` are the texts that were frozen beforehand, by their paths.
    """
    modules, load_from_disk = _OtherModules(store, known), SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        text = modules.text_of(Path(self.path), fullname)
        if text is None:
            return load_from_disk(self, fullname)
        return compile(text, self.path, "exec", dont_inherit=True)

    sys.meta_path.insert(0, modules)
    SourceFileLoader.get_code = get_code  # type: ignore[assignment]


class _FrozenSources(SourceLoader):
    """Serves the frozen source under its original paths, so that files beside it are still found."""

    def __init__(self, folder: Path, sources: Sources) -> None:
        self._texts = {str(folder / name): text for name, text in sources.items()}
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if file := self.get_filename(name):
            inner = [str(Path(file).parent)] if file.endswith("/__init__.py") else None
            return spec_from_file_location(name, file, loader=self, submodule_search_locations=inner)
        if path is None and PathFinder.find_spec(name):  # an installed package wins over a bare folder
            return None
        inside = self._folder / name.replace(".", "/")
        if not any(file.startswith(f"{inside}/") for file in self._texts):
            return None
        return _namespace_package(name, inside)

    def get_filename(self, fullname: str) -> str:
        stems = (self._folder / fullname.replace(".", "/"), self._folder / fullname)
        files = (f"{stem}{ending}" for stem in stems for ending in (".py", "/__init__.py"))
        return next((file for file in files if file in self._texts), "")

    def get_data(self, path: str) -> bytes:
        return self._texts[path].encode() if path in self._texts else Path(path).read_bytes()


class _OtherModules:
    """Finds a frozen module by its name, even if its file is gone or another one now has that name."""

    def __init__(self, store: ModuleStore, known: dict[Path, str]) -> None:
        frozen = store.read()
        self._store, self._started = store, time.time()
        self._texts = {store.place_of(module): module.text for module in frozen} | known
        self._places = {module.name: store.place_of(module) for module in frozen if module.name}
        self._imported: set[str] = set()
        libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1])]
        self._installed = [Path(folder).resolve() for folder in libraries]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        self._imported.add(name)
        if name in self._places:
            return spec_from_file_location(name, self._places[name])
        is_parent = any(other.startswith(f"{name}.") for other in self._places)
        return _namespace_package(name) if is_parent and not PathFinder.find_spec(name, path) else None

    def text_of(self, path: Path, name: str) -> str | None:
        """The frozen text of a file, or ``None`` if it is not one to freeze."""
        if path in self._texts:
            return self._texts[path]
        if self._is_installed(path) or self._is_installed(path := path.resolve()):
            return None
        if path not in self._texts:
            # A file that is younger than this process is the function's own work, such as a model's program.
            if self._started <= path.stat().st_mtime <= time.time() + 2:
                return None
            self._texts[path] = self._store.freeze_file(path, name if name in self._imported else None).text
        return self._texts[path]

    def _is_installed(self, path: Path) -> bool:
        in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        return in_packages or any(path.is_relative_to(folder) for folder in self._installed)


def _namespace_package(name: str, folder: Path | None = None) -> ModuleSpec:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)] if folder else []
    return spec
