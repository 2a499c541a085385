"""The source of a user's own functions, as a freeze keeps it. Nothing here runs it."""

import ast
import symtable
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from shamrun.engine.core import UserError, decode_utf8, join_names, line_with_secret

Sources = dict[str, str]
"""A file and the modules of the user's that it imports, by their paths from its folder or its package's."""
MOST_FILES, MOST_BYTES = 200, 1024**2


def read_sources(file: Path) -> Sources:
    if not file.is_file():
        raise UserError(f"There is no file {file}. A relative path starts from the study's folder.")
    # The file is one of a package only if it, or what it imports, has need of that.
    root, file = None, file.parent.resolve() / file.name
    while (found := _read_from(file, root))[1] != root:
        root = found[1]
    return found[0]


def entry_in(sources: Sources, file: str | Path) -> str:
    """The name under which the sources hold the file that they were read from."""
    parts = Path(file).parts

    def shared_parts(name: str) -> tuple[int, int]:
        pairs = zip(reversed(Path(name).parts), reversed(parts), strict=False)
        return len([*takewhile(lambda pair: pair[0] == pair[1], pairs)]), -len(Path(name).parts)

    return max(sources, key=shared_parts)


def _read_from(file: Path, root: Path | None) -> tuple[Sources, Path | None]:
    """The sources by their paths from ``root``, or a higher root if an import turns out to need one."""
    sources: Sources = {}
    folder, waiting = root or file.parent, [file]
    while waiting:
        if (name := (path := waiting.pop()).relative_to(folder).as_posix()) in sources:
            continue
        if len(sources) == MOST_FILES or path.stat().st_size > MOST_BYTES:
            raise UserError(
                f"With what it imports from its folder, {file.name} has over {MOST_FILES} files, or one "
                f"of over {MOST_BYTES >> 20} MB. Install that code as a package."
            )
        sources[name] = read_source(path)
        packages = [each for each in path.parents if each.is_relative_to(folder) and each != folder]
        waiting += [each / "__init__.py" for each in packages if (each / "__init__.py").is_file()]
        for level, module in _imports(_parse(sources[name], name)):
            if higher := _root_needed(path, folder, level, module[0] if module else ""):
                return sources, higher
            if level or (root and module[0] == file.relative_to(root).parts[0]):
                waiting += _module_files(path.parents[level - 1] if level else folder, module)
            elif (folder / f"{module[0]}.py").is_file():
                waiting.append(folder / f"{module[0]}.py")
            else:
                waiting += (folder / module[0]).rglob("*.py")
    return sources, root


def _root_needed(path: Path, folder: Path, level: int, top: str) -> Path | None:
    """The folder above the package, if this import reaches the package from above ``folder``."""
    if level:
        package = path.parents[min(level, len(path.parents) - 1) - 1]
        return package.parent if folder.is_relative_to(package) and package.parent != folder else None
    if (folder / f"{top}.py").is_file() or (folder / top).is_dir():
        return None
    for package in (folder, *folder.parents):
        if package.name == top and (package / "__init__.py").is_file():
            return package.parent
    return None


def _module_files(folder: Path, module: list[str]) -> Iterator[Path]:
    """The files that importing a dotted name runs. Its last part may be no module, but a name in one."""
    for count in range(1, len(module) + 1):
        place = folder.joinpath(*module[:count])
        yield from (file for file in (place.with_suffix(".py"), place / "__init__.py") if file.is_file())


def read_source(file: Path) -> str:
    """The text of a module, which must hold no secret."""
    text = decode_utf8(file.read_bytes(), file).replace("\r\n", "\n")
    if line := line_with_secret(text):
        raise UserError(
            f"{file.name}, line {line} holds a key or token, which the freeze would copy into the study. "
            "Read it from os.environ."
        )
    return text


def acts_alike(one: Sources, other: Sources) -> bool:
    """Whether they differ at most in comments, docstrings and layout, all of which a formatter may change."""
    if one == other:
        return True
    uses_docstrings = any(word in text for text in one.values() for word in ("__doc__", "getdoc"))
    try:
        first, second = (
            {name: _meaning(text, uses_docstrings) for name, text in s.items()} for s in (one, other)
        )
    except (SyntaxError, ValueError, RecursionError):
        return False
    return first == second


def _meaning(text: str, uses_docstrings: bool) -> str:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant):
            node.kind = None  # the u of u"text"
        if isinstance(node, ast.Expr) and isinstance(inner := node.value, ast.Constant):  # noqa: SIM102
            if isinstance(inner.value, str):
                inner.value = " ".join(inner.value.split()) if uses_docstrings else ""
    return ast.dump(tree)


def require_defined(sources: Sources, file: str, name: str) -> None:
    text = sources[entry_in(sources, file)]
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
    """Each imported name, with the number of its leading dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = node.module.split(".") if node.module else []
            yield from ((node.level, [*module, alias.name]) for alias in node.names)
