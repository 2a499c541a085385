"""A report as HTML or as Markdown. In both, whatever a user or a model wrote stays text."""

import base64
import re
from collections.abc import Iterator
from importlib.resources import files
from urllib.parse import quote

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from shamrun.engine.core import escape_control_chars
from shamrun.engine.report.blocks import Block, Bullets, Code, Figure, Report, Table
from shamrun.engine.report.figures import rendered
from shamrun.engine.views import Sentence

MARK = "<!-- A shamrun report. Writing it again replaces this file. -->"
_SPECIAL = re.compile(
    r"[\\`*<>|&~$@^{\[\]]|(?<![^\W_])_|_(?![^\W_])|:(?=[^\s\d])|(?<=www)\.|^[#+=:-]|#(?= *$)"
)


def html(report: Report) -> str:
    def picture(figure: Figure) -> str:
        return f"data:image/svg+xml;base64,{base64.b64encode(rendered(figure, 'svg')).decode()}"

    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else escape_control_chars(str(value)),
    )
    environment.filters |= {"picture": picture, "kind": lambda block: type(block).__name__}
    template = (files("shamrun.assets") / "report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(report=report, mark=Markup(MARK))


def markdown(report: Report, folder: str) -> str:
    """Its figures are the SVG files in a folder beside it."""
    parts = [MARK, f"# {_escaped(report.title)}", f"**{_escaped(report.headline)}**", _escaped(report.claim)]
    for title, blocks in report.sections.items():
        parts += [f"## {title}", *("\n".join(_lines(block, report, folder)) for block in blocks)]
    return "\n\n".join(parts) + "\n"


def _lines(block: Block, report: Report, folder: str) -> Iterator[str]:
    match block:
        case Sentence(text, is_warning):
            yield f"**{_escaped(text)}**" if is_warning else _escaped(text)
        case Bullets(points):
            yield from (f"- {_escaped(point)}" for point in points)
        case Table(header, rows):
            head, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in (header, *rows))
            yield from (head, "| --- " * len(header) + "|", *body)
        case Code(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            yield from (fence, *map(escape_control_chars, text.splitlines()), fence)
        case Figure(name, caption):
            label = f"Figure {report.figures.index(block) + 1}"
            yield from (f"![{label}]({quote(folder)}/{name}.svg)", "", f"*{label}.* {_escaped(caption)}")


def _escaped(text: str) -> str:
    line = escape_control_chars(text.replace("\r\n", "\n")).replace("\n", "↵").strip()
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", _SPECIAL.sub(r"\\\g<0>", line))
