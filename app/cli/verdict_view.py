"""Lays a verdict out for the terminal. The verdict itself comes last, where the eye lands."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table

from shamrun.app.cli.console import plain
from shamrun.engine.judgement import Judgement
from shamrun.engine.study.judging import StudyFacts
from shamrun.engine.verdict.gates import TITLES
from shamrun.engine.verdict.rule import Verdict
from shamrun.engine.verdict.shown import Shown
from shamrun.engine.verdict.timeseries import TERMS, Coefficient
from shamrun.engine.words import MAIN, counted, listed, points

_STYLES = {"pass": "green", "promoted": "green", "fail": "red", "rejected": "red", "inconclusive": "yellow"}


def render(judgement: Judgement, brief: bool) -> RenderableType:
    verdict, facts = judgement.verdict, judgement.study
    sections: list[tuple[str, list[RenderableType]]] = []
    if facts:
        sections.append(("Study", list(_study(facts))))
    if verdict.shown and not brief:
        sections.append(
            ("Each run on the target (paired bootstrap; decides nothing)", [_runs(verdict.shown)])
        )
        sections.append(
            ("Interrupted time series (equation 5.1, in points; decides nothing)", [*_series(verdict.shown)])
        )
    sections.append(("Gain (intervals are 90%)", list(_gain(verdict, facts))))
    unsound = any(blocker.voids_gates for blocker in verdict.blockers)
    sections.append(("Gates (provisional)" if unsound else "Gates", [*_gates(verdict)]))
    sections.append(("In the way of promotion", [plain(f"- {b.reason} {b.mend}") for b in verdict.blockers]))
    sections.append(("Notes", [plain(f"- {note}") for note in verdict.notes]))
    parts: list[RenderableType] = []
    for title, body in sections:
        if body:
            parts += [plain(title, "bold"), Padding(Group(*body), (0, 0, 1, 2), expand=False)]
    headline = plain(f"Verdict: {judgement.headline}", f"bold {_STYLES[verdict.verdict]}")
    return Group(*parts, headline, plain(verdict.reason))


def _study(facts: StudyFacts) -> Iterator[RenderableType]:
    yield plain(f"Estimand: {facts.estimand}")
    yield plain(f"Protocol {facts.hash[:12]}, first frozen {facts.frozen:%Y-%m-%d %H:%M} UTC.")
    for amendment in facts.amendments:
        when = "after results existed" if amendment.after_results else "before any result that bears on it"
        yield plain(
            f"Amendment {amendment.number}, {amendment.time:%Y-%m-%d %H:%M} UTC, {when}: {amendment.reason}",
            "yellow" if amendment.after_results else "",
        )
        yield from (plain(f"  {change}") for change in amendment.changes)
    if facts.checked and not facts.mismatches:
        yield plain(
            f"The invariants agree between runs, and between each outcome's evals ({facts.checked} records)."
        )
    for reason, count in facts.set_aside.items():
        yield plain(f"Set aside, to be made again: {counted(count, 'result')}, since {reason}.")
    for run, steps in facts.resumes.items():
        yield plain(f"{run} was interrupted, and resumed from step {listed(steps)}.")
    for noise in facts.eval_noise:
        yield plain(
            f"Eval noise on {noise.outcome}, from {counted(noise.repeats, 'repeat')} with identical weights: "
            f"{noise.answers_changed:.1%} of answers and {100 * noise.score_changed:.1f} points."
        )


def _gain(verdict: Verdict, facts: StudyFacts | None) -> Iterator[RenderableType]:
    if verdict.gain is None or verdict.shown is None:
        return
    mains = [run for run in verdict.shown.runs if run.arm == MAIN]
    before, after = sum(r.before for r in mains) / len(mains), sum(r.after for r in mains) / len(mains)
    yield plain(
        f"Main went from {before:.1%} to {after:.1%} on the target, over {counted(len(mains), 'seed')}."
    )
    yield plain(f"The intervals count {verdict.gain.parts[0].count:,} independent items or clusters.")
    table = _table("", "")
    table.show_header = False
    for name, interval in verdict.comparisons.items():
        table.add_row(plain(f"against {name}"), plain(interval))
    yield table
    if facts and (parsing := facts.format_gain):
        share = "" if parsing.share is None else f", or {parsing.share:.0%} of the gain"
        yield plain(
            f"Parsed answers went from {parsing.parsed_before:.0%} to {parsing.parsed_after:.0%}. Unparsed "
            f"answers becoming parsed account for {points(parsing.points)} points{share}."
        )
    if naive := verdict.shown.pre_post:
        yield plain(
            f"Plain post over pre is {naive.ratio:.2f}, with E-values of {naive.point:.2f} at the estimate "
            f"and {naive.limit:.2f} at the limit nearest the null. These ignore the placebos."
        )
    else:
        yield plain("Plain post over pre has no E-value, since one of the two rates is zero.")


def _gates(verdict: Verdict) -> Iterator[RenderableType]:
    for letter, (name, gate) in zip("abcd", verdict.gates.items(), strict=True):
        yield plain(f"({letter}) {TITLES[name]}: ") + plain(gate.result, _STYLES[gate.result])
        sentences = [gate.finding, gate.would_settle]
        if (sd := verdict.breaking_seed_sd.get(name)) is not None:
            sentences.append(f"It would stop passing at a seed SD of {100 * sd:.1f} points.")
        yield from (Padding.indent(plain(sentence), 4) for sentence in sentences if sentence)


def _runs(shown: Shown) -> Table:
    table = _table("run", "before", "after", "change", "overlaps")
    for run in shown.runs:
        overlaps = f"{MAIN}/{','.join(map(str, run.overlaps_main))}" if run.overlaps_main else "no main"
        change = f"{points(run.after - run.before)} [{points(run.low)}, {points(run.high)}]"
        rates = f"{run.before:.1%}", f"{run.after:.1%}"
        table.add_row(plain(f"{run.arm}/{run.seed}"), *rates, change, "" if run.arm == MAIN else overlaps)
    return table


def _series(shown: Shown) -> Iterator[RenderableType]:
    main = shown.time_series[MAIN]
    if main.coefficients:
        yield plain(f"The onset is step {main.onset}. Trends are per step.")
        for name, fit in shown.time_series.items():
            yield plain(f"{name}, with OLS errors" if fit.errors == "OLS" else name)
            table = _table(*(term.replace("_", " ") for term in TERMS))
            table.add_row(*(_coefficient(fit.coefficients[term]) for term in TERMS))
            yield Padding.indent(table, 2)
    yield from map(plain, dict.fromkeys(fit.note for fit in shown.time_series.values() if fit.note))


def _coefficient(value: Coefficient) -> str:
    def figure(number: float) -> str:
        number = round(100 * number, 9)
        return f"{number + 0.0:.1f}" if abs(number) >= 0.95 or number == 0 else f"{number:.1g}"

    limits = (
        "" if value.low is None or value.high is None else f" [{figure(value.low)}, {figure(value.high)}]"
    )
    return figure(value.estimate) + limits


def _table(*headers: str) -> Table:
    columns = (Column(header, overflow="fold", header_style="dim") for header in headers)
    return Table(*columns, box=None, pad_edge=False)
