"""Writes a report and its figures."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shamrun import engine
from shamrun.engine.core import UserError, atomic_path, write_new_file, write_text
from shamrun.engine.study import Source

if TYPE_CHECKING:  # the workbench names these functions, and must not wait for matplotlib
    from shamrun.engine.report.figures import Format

_MARK_WITHIN = 1000


def write_report(source: Source, path: Path, figure_formats: "Sequence[Format]" = ()) -> Path | None:
    """Return the folder of figures, if any were saved as files."""

    is_markdown = path.suffix.lower() in (".md", ".markdown")
    if path.is_dir() or not (is_markdown or path.suffix.lower() in (".html", ".htm")):
        raise UserError(f"A report is HTML or Markdown. Name a file that ends in .html or .md, not {path}.")
    _require_ours(path, engine.report.formats.MARK, "a report")
    report, folder = engine.report.content.compose(source), path.with_name(f"{path.stem}-figures")
    kinds: set[Format] = {*figure_formats, "svg"} if is_markdown else {*figure_formats}
    files = {folder / f"{figure.name}.{kind}": (figure, kind) for figure in report.figures for kind in kinds}
    for file in files:
        _require_ours(file, engine.report.figures.CREATOR, "a report's figure")
    for file, (figure, kind) in files.items():
        with atomic_path(file) as draft:
            draft.write_bytes(engine.report.figures.rendered(figure, kind))
    write_text(
        path,
        engine.report.formats.markdown(report, folder.name)
        if is_markdown
        else engine.report.formats.html(report),
    )
    return folder if kinds and report.figures else None


def _require_ours(path: Path, mark: str, kind: str) -> None:
    """A file is replaced only if it has shamrun's mark at its start or, in a PDF, anywhere."""
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if mark.encode() not in file.read(-1 if path.suffix == ".pdf" else _MARK_WITHIN):
                raise UserError(
                    f"{path} exists and is not {kind}, so it was left alone. Choose another name."
                )


def write_new_report(source: Source, path: Path) -> Path:
    """HTML, under this name or the same with a number."""

    return write_new_file(path, engine.report.formats.html(engine.report.content.compose(source)))
