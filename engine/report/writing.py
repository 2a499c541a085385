"""Writes a report and its figures to disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shamrun import engine
from shamrun.engine.core import UserError, atomic_path, write_new_file, write_text
from shamrun.engine.study import VerdictSource

if TYPE_CHECKING:  # the workbench imports this module, and must not wait for matplotlib
    from shamrun.engine.report.blocks import Report
    from shamrun.engine.report.figures import FigureFormat

_MARK_SEARCH_BYTES = 1000
"""How much of the start of a file is searched for the mark that shamrun wrote it."""


def write_report(
    source: VerdictSource, path: Path, figure_formats: "Sequence[FigureFormat]" = ()
) -> Path | None:
    """Write a report as HTML or Markdown, by the suffix of ``path``. It replaces only an earlier report.

    The figures are also saved as files in each of ``figure_formats``, and for Markdown always as SVG.
    Return their folder, or ``None`` if none were saved.
    """
    is_markdown = path.suffix.lower() in (".md", ".markdown")
    is_html = path.suffix.lower() in (".html", ".htm")
    if path.is_dir() or not (is_markdown or is_html):
        raise UserError(f"A report is HTML or Markdown. Name a file that ends in .html or .md, not {path}.")
    _require_replaceable(path, engine.report.formats.REPORT_MARK, "a report")
    report = engine.report.content.compose_report(source)
    figure_folder = path.with_name(f"{path.stem}-figures")
    file_formats = set(figure_formats)
    if is_markdown:
        file_formats.add("svg")
    _write_figures(report, figure_folder, file_formats)
    if is_markdown:
        write_text(path, engine.report.formats.render_markdown(report, figure_folder.name))
    else:
        write_text(path, engine.report.formats.render_html(report))
    return figure_folder if file_formats and report.figures else None


def write_new_report(source: VerdictSource, path: Path) -> Path:
    """Write an HTML report to a new file, and return its path. If the name is taken, a number is added."""
    report = engine.report.content.compose_report(source)
    return write_new_file(path, engine.report.formats.render_html(report))


def _write_figures(report: "Report", folder: Path, file_formats: "set[FigureFormat]") -> None:
    """Write each figure in each format. Nothing is written if any of the files may not be replaced."""
    files = {
        folder / f"{figure.name}.{file_format}": (figure, file_format)
        for figure in report.figures
        for file_format in file_formats
    }
    for file in files:
        _require_replaceable(file, engine.report.figures.FIGURE_CREATOR, "a report's figure")
    for file, (figure, file_format) in files.items():
        with atomic_path(file) as temporary:
            temporary.write_bytes(engine.report.figures.render_figure(figure, file_format))


def _require_replaceable(path: Path, mark: str, description: str) -> None:
    """Raise an error if a file has content, but not shamrun's mark near its start (in a PDF, anywhere)."""
    if not path.exists() or not path.stat().st_size:
        return
    with path.open("rb") as file:
        content = file.read() if path.suffix == ".pdf" else file.read(_MARK_SEARCH_BYTES)
    if mark.encode() not in content:
        raise UserError(f"{path} exists and is not {description}, so it was left alone. Choose another name.")
