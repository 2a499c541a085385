"""Import hooks that make a user's functions run from the frozen copies, not from the files on disk."""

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

from typing_extensions import override

from shamrun.engine.protocol import FrozenModuleStore, SourceFiles


def serve_sources(folder: Path, sources: SourceFiles) -> None:
    """Make imports from ``folder`` load frozen sources: a user's file and the modules that it imports."""
    sys.meta_path.insert(0, _FrozenSourceLoader(folder, sources))


def freeze_other_modules(store: FrozenModuleStore, frozen_texts: dict[Path, str]) -> None:
    """Freeze any other module, unless it is installed, when it is first loaded. Later loads use that copy.

    ``frozen_texts`` are the sources that were frozen beforehand, by their paths.
    """
    finder = _FrozenModuleFinder(store, frozen_texts)
    load_from_disk = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        text = finder.frozen_text(Path(self.path), fullname)
        if text is None:
            return load_from_disk(self, fullname)
        return compile(text, self.path, "exec", dont_inherit=True)

    sys.meta_path.insert(0, finder)
    SourceFileLoader.get_code = get_code  # type: ignore[assignment]


class _FrozenSourceLoader(SourceLoader):
    """Finds and loads frozen sources. They keep their paths, so files beside them are still found."""

    def __init__(self, folder: Path, sources: SourceFiles) -> None:
        self._texts = {str(folder / name): text for name, text in sources.items()}
        self._folder = folder

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Find a module or package among the frozen sources."""
        if file := self.get_filename(name):
            package_folders = [str(Path(file).parent)] if file.endswith("/__init__.py") else None
            return spec_from_file_location(
                name, file, loader=self, submodule_search_locations=package_folders
            )
        if path is None and PathFinder.find_spec(name):  # an installed package wins over a bare folder
            return None
        package_folder = self._folder / name.replace(".", "/")
        if not any(file.startswith(f"{package_folder}/") for file in self._texts):
            return None
        return _namespace_package(name, package_folder)

    @override
    def get_filename(self, fullname: str) -> str:
        stems = (self._folder / fullname.replace(".", "/"), self._folder / fullname)
        files = (f"{stem}{ending}" for stem in stems for ending in (".py", "/__init__.py"))
        return next((file for file in files if file in self._texts), "")

    @override
    def get_data(self, path: str) -> bytes:
        return self._texts[path].encode() if path in self._texts else Path(path).read_bytes()


class _FrozenModuleFinder:
    """Finds a frozen module by its name, even if its file is gone or another one now has that name."""

    def __init__(self, store: FrozenModuleStore, frozen_texts: dict[Path, str]) -> None:
        modules = store.read()
        self._store = store
        self._start_time = time.time()
        self._texts = {store.original_path(module): module.text for module in modules} | frozen_texts
        self._paths_by_name = {module.name: store.original_path(module) for module in modules if module.name}
        self._imported_names: set[str] = set()
        libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1])]
        self._library_folders = [Path(folder).resolve() for folder in libraries]

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Find a module that was frozen under this name, or a package that contains one."""
        self._imported_names.add(name)
        if name in self._paths_by_name:
            return spec_from_file_location(name, self._paths_by_name[name])
        is_parent = any(other.startswith(f"{name}.") for other in self._paths_by_name)
        if is_parent and not PathFinder.find_spec(name, path):
            return _namespace_package(name)
        return None

    def frozen_text(self, path: Path, name: str) -> str | None:
        """Freeze a file if needed, and return its frozen text. Returns ``None`` if it must not be frozen."""
        if path in self._texts:
            return self._texts[path]
        if self._is_installed(path):
            return None
        path = path.resolve()
        if self._is_installed(path):
            return None
        if path not in self._texts:
            # A file that is newer than this process was written by the function, as a model's program is.
            if self._start_time <= path.stat().st_mtime <= time.time() + 2:
                return None
            import_name = name if name in self._imported_names else None  # None if it was loaded by its path
            self._texts[path] = self._store.freeze_file(path, import_name).text
        return self._texts[path]

    def _is_installed(self, path: Path) -> bool:
        """Whether a file belongs to the standard library, an installed package or shamrun's engine."""
        in_packages = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
        return in_packages or any(path.is_relative_to(folder) for folder in self._library_folders)


def _namespace_package(name: str, folder: Path | None = None) -> ModuleSpec:
    spec = ModuleSpec(name, None, is_package=True)
    spec.submodule_search_locations = [str(folder)] if folder else []
    return spec
