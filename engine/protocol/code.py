"""Reads and compares the source code of a user's graders and rewards, for the freeze. It never runs it."""

import ast
import symtable
from collections.abc import Iterator
from pathlib import Path

from shamrun.engine.core import UserError, decode_utf8, join_names, line_with_secret

SourceFiles = dict[str, str]
"""The text of a user's file and of the local modules that it imports, by relative path.

The paths start at the file's folder or, if the file needs its package, at the folder above that package.
"""
MAX_SOURCE_FILES = 200
MAX_SOURCE_BYTES = 1024**2
"""The maximum size of one file."""


def read_source_files(file: Path) -> SourceFiles:
    """Read a Python file, with all the local modules that it imports directly or indirectly."""
    if not file.is_file():
        raise UserError(f"There is no file {file}. A relative path starts from the study's folder.")
    file = file.parent.resolve() / file.name
    # Start in the file's own folder. Move up only if an import shows that the file needs its package.
    root = None
    while True:
        sources, needed_root = _read_from_root(file, root)
        if needed_root == root:
            return sources
        root = needed_root


def entry_file_name(sources: SourceFiles, file: str | Path) -> str:
    """The key in ``sources`` of the file that they were read from, as opposed to the modules it imports."""
    file_parts = Path(file).parts

    def similarity(name: str) -> tuple[int, int]:
        """The number of parts that both paths end with. On a tie, the shorter path wins."""
        parts = Path(name).parts
        shared = 0
        for part, file_part in zip(reversed(parts), reversed(file_parts), strict=False):
            if part != file_part:
                break
            shared += 1
        return shared, -len(parts)

    return max(sources, key=similarity)


def _read_from_root(file: Path, root: Path | None) -> tuple[SourceFiles, Path | None]:
    """Read the sources with paths relative to ``root``, which is the file's own folder if it is ``None``.

    Also return the root that they need. If that is a higher folder, the sources are incomplete.
    """
    sources: SourceFiles = {}
    folder = root or file.parent
    to_read = [file]
    while to_read:
        path = to_read.pop()
        name = path.relative_to(folder).as_posix()
        if name in sources:
            continue
        if len(sources) == MAX_SOURCE_FILES or path.stat().st_size > MAX_SOURCE_BYTES:
            raise UserError(
                f"{file.name} and the local modules that it imports are too large to freeze: they have over "
                f"{MAX_SOURCE_FILES} files, or a file of over {MAX_SOURCE_BYTES >> 20} MB. "
                "Install that code as a package."
            )
        sources[name] = read_source_text(path)
        to_read += _package_init_files(path, folder)
        for level, module in _imports(_parse(sources[name], name)):
            top_module = module[0] if module else ""
            if higher_root := _higher_root(path, folder, level, top_module):
                return sources, higher_root
            if level:  # a relative import
                to_read += _module_files(path.parents[level - 1], module)
            elif root and top_module == file.relative_to(root).parts[0]:  # from the file's own package
                to_read += _module_files(folder, module)
            elif (folder / f"{top_module}.py").is_file():
                to_read.append(folder / f"{top_module}.py")
            else:  # all of a local package, or nothing if the module is installed
                to_read += (folder / top_module).rglob("*.py")
    return sources, root


def _package_init_files(path: Path, folder: Path) -> list[Path]:
    """The ``__init__.py`` of each package between ``folder`` and a file."""
    packages = [parent for parent in path.parents if parent.is_relative_to(folder) and parent != folder]
    return [package / "__init__.py" for package in packages if (package / "__init__.py").is_file()]


def _higher_root(path: Path, folder: Path, level: int, top_module: str) -> Path | None:
    """The folder above the package, if an import in ``path`` cannot be resolved from ``folder``.

    ``level`` is the number of the import's leading dots, and ``top_module`` is the first part of its name.
    """
    if level:
        package = path.parents[min(level, len(path.parents) - 1) - 1]
        return package.parent if folder.is_relative_to(package) and package.parent != folder else None
    if (folder / f"{top_module}.py").is_file() or (folder / top_module).is_dir():
        return None
    for package in (folder, *folder.parents):
        if package.name == top_module and (package / "__init__.py").is_file():
            return package.parent
    return None


def _module_files(folder: Path, module: list[str]) -> Iterator[Path]:
    """The files that run when a dotted name is imported. Its last part may be a name inside a module."""
    for count in range(1, len(module) + 1):
        path = folder.joinpath(*module[:count])
        yield from (file for file in (path.with_suffix(".py"), path / "__init__.py") if file.is_file())


def read_source_text(file: Path) -> str:
    """Read one Python file. Raise an error if it contains an API key or an access token."""
    text = decode_utf8(file.read_bytes(), file).replace("\r\n", "\n")
    if line := line_with_secret(text):
        raise UserError(
            f"{file.name}, line {line} holds a key or token, which the freeze would copy into the study. "
            "Read it from os.environ."
        )
    return text


def is_same_code(first: SourceFiles, second: SourceFiles) -> bool:
    """Whether two sets of files differ at most in comments, docstrings and layout, as after a formatter."""
    if first == second:
        return True
    reads_docstrings = any("__doc__" in text or "getdoc" in text for text in first.values())
    try:
        first_trees = {name: _normalized_ast(text, reads_docstrings) for name, text in first.items()}
        second_trees = {name: _normalized_ast(text, reads_docstrings) for name, text in second.items()}
    except (SyntaxError, ValueError, RecursionError):
        return False
    return first_trees == second_trees


def _normalized_ast(text: str, reads_docstrings: bool) -> str:
    """A dump of the syntax tree without docstrings. If the code reads them, only their spacing is removed."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.kind = None  # the u of u"text"
        elif isinstance(node, ast.Expr):
            expression = node.value
            if isinstance(expression, ast.Constant) and isinstance(expression.value, str):
                expression.value = " ".join(expression.value.split()) if reads_docstrings else ""
    return ast.dump(tree)


def require_defined(sources: SourceFiles, file: str, name: str) -> None:
    """Raise an error unless ``file`` defines or imports ``name``, or may do so with ``import *``."""
    text = sources[entry_file_name(sources, file)]
    symbols = symtable.symtable(text, file, "exec").get_symbols()
    defined = [symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()]
    if name not in defined and "import *" not in text:
        functions = [symbol.get_name() for symbol in symbols if symbol.is_namespace()]
        raise UserError(f"{file} defines no {name}. It has {join_names(functions, 9) or 'no function'}.")


def _parse(text: str, name: str) -> ast.Module:
    try:
        symtable.symtable(text, name, "exec")
        return ast.parse(text, name)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"{name} is not valid Python: {error}.") from None


def _imports(tree: ast.Module) -> Iterator[tuple[int, list[str]]]:
    """For each imported name, the number of its leading dots and its dotted parts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, alias.name]) for alias in node.names)
