"""Lays a verdict out for the terminal: the summary, then the gates, then the details."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table

from shamrun.app.text import plain, summary_table
from shamrun.engine.core import MAIN
from shamrun.engine.study import Judgement
from shamrun.engine.verdict import TERMS, Shown, Verdict, percent
from shamrun.engine.views import Sentence, VerdictSummary, summarize_verdict

_STYLES = {"pass": "green", "promoted": "green", "fail": "red", "rejected": "red", "inconclusive": "yellow"}


def render_verdict(judgement: Judgement, brief: bool) -> RenderableType:
    verdict, verdict_summary = judgement.verdict, summarize_verdict(judgement)
    gates = f"Gates ({'provisional; ' if verdict_summary.is_provisional else ''}intervals are {percent(verdict.level)})"
    sections = {
        gates: [*_gates(verdict_summary)],
        "In the way of promotion": _lines(verdict_summary.blockers, "- "),
    }
    sections["The gain"] = [*_lines(verdict_summary.gain), *_leads(verdict), *_lines(verdict_summary.naive)]
    sections["How far each arm moved the model"] = [*_arms(verdict_summary)]
    if verdict.shown and not brief:
        sections["Each run on the target (90%, paired bootstrap; decides nothing)"] = [_runs(verdict.shown)]
        sections["Interrupted time series (90%, in points; decides nothing)"] = [*_series(verdict.shown)]
    sections["Study" if judgement.study else "Scores file"] = _lines(
        verdict_summary.protocol + verdict_summary.invariants
    )
    sections["Notes"] = _lines(verdict_summary.notes, "- ")
    headline = plain(f"Verdict: {verdict_summary.headline}", f"bold {_STYLES[verdict_summary.word]}")
    parts: list[RenderableType] = [
        headline,
        plain(verdict_summary.reason),
        "",
        summary_table(verdict_summary.summary, "dim", "yellow"),
        "",
    ]
    for title, body in sections.items():
        if body:
            parts += [plain(title, "bold"), Padding(Group(*body), (0, 0, 1, 2), expand=False)]
    # A terminal has scrolled by now, so the verdict stands at the end too.
    return Group(*parts, headline, plain(verdict_summary.reason))


def _lines(sentences: list[Sentence], bullet: str = "") -> list[RenderableType]:
    return [plain(bullet + text, "yellow" if is_warning else "") for text, is_warning in sentences]


def _leads(verdict: Verdict) -> Iterator[RenderableType]:
    if verdict.comparisons:
        table = _table("", "")
        table.show_header = False
        for name, interval in verdict.comparisons.items():
            table.add_row(plain(f"against {name}"), plain(interval))
        yield table


def _arms(verdict_summary: VerdictSummary) -> Iterator[RenderableType]:
    if verdict_summary.arms:
        table = _table(*verdict_summary.arms[0])
        for row in verdict_summary.arms[1:]:
            table.add_row(*map(plain, row))
        yield table


def _gates(verdict_summary: VerdictSummary) -> Iterator[RenderableType]:
    for gate in verdict_summary.gates:
        yield plain(f"{gate.title}: ") + plain(gate.result, _STYLES[gate.result])
        yield from (Padding.indent(plain(sentence), 4) for sentence in gate.sentences)


def _runs(shown: Shown) -> Table:
    table = _table("run", "before", "after", "change", "overlaps")
    for run in shown.runs:
        overlaps = f"{MAIN}/{','.join(map(str, run.overlaps_main))}" if run.overlaps_main else "no main"
        rates = f"{run.before:.1%}", f"{run.after:.1%}"
        table.add_row(plain(f"{run.arm}/{run.seed}"), *rates, run.change, "" if run.arm == MAIN else overlaps)
    return table


def _series(shown: Shown) -> Iterator[RenderableType]:
    main = shown.time_series[MAIN]
    if main.coefficients:
        yield plain(f"The onset is step {main.onset}. Trends are per step.")
        for name, fit in shown.time_series.items():
            yield plain(f"{name}, with OLS errors" if fit.errors == "OLS" else name)
            table = _table(*(term.replace("_", " ") for term in TERMS))
            table.add_row(*(str(fit.coefficients[term]) for term in TERMS))
            yield Padding.indent(table, 2)
    yield from map(plain, dict.fromkeys(fit.note for fit in shown.time_series.values() if fit.note))


def _table(*headers: str) -> Table:
    columns = (Column(header, overflow="fold", header_style="dim") for header in headers)
    return Table(*columns, box=None, pad_edge=False)
