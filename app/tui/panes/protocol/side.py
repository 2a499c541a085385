"""The panels around the editor: faults and field help, the run matrix, and the invariants."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from shamrun.app.text import one_line, plain
from shamrun.app.tui import theme
from shamrun.app.tui.panes.queue import STATES
from shamrun.app.tui.state.study_session import StudySession
from shamrun.engine.core import MAIN, RunId, join_names, pluralize
from shamrun.engine.protocol import Guide, Problem, Protocol
from shamrun.engine.study import PlannedJob, describe_work
from shamrun.engine.workflows import Checked

_CELLS = {
    "whole": STATES["done"],
    "running": STATES["running"],
    "failed": STATES["failed"],
    "to evaluate": ("e", "accent"),
    "to train": ("○", "muted"),
    "not needed": ("-", "muted"),
}
_FIRST = ("model", "device", "dtype", "backend", "torch", "transformers", "trl", "grader")


def fault(problem: Problem) -> Text:
    field = f"{problem.field}: " if problem.field else ""
    return Text.assemble((f"✗ Line {problem.line}: ", "bad"), plain(field + problem.message))


def field_help(guide: Guide) -> Text:
    facts = [f"Default: {guide.default}."] * (guide.default not in ("", "required"))
    facts += [f"Values: {', '.join(guide.values)}."] * bool(guide.values)
    facts += [f"Keys: {', '.join(guide.keys)}."] * bool(guide.keys)
    meaning, more = guide.meaning.replace("`", ""), " ".join(facts).replace("`", "")
    return Text.assemble((guide.name, "heading"), f" {meaning} ", (more, "muted"))


def matrix(session: StudySession, protocol: Protocol, checked: Checked | None, width: int) -> Iterator[Text]:
    """Each run's state: as it is or, once the protocol is edited, as the amendment would leave it."""
    jobs: list[PlannedJob] | None = None
    if checked and checked.changes:
        jobs = checked.jobs
    elif session.results and session.protocol and set(protocol.run_ids) == set(session.protocol.run_ids):
        jobs = session.results.jobs
    own = session.activity.own if session.activity and not (checked and checked.changes) else []
    live = {job.title: job.state for job in own}
    left = {run: job for job in reversed(jobs or []) for run in job.runs}

    def state(run: RunId) -> str:
        is_repeat = protocol.runs_once(run.arm) and run.seed != protocol.seeds[0]
        if run not in left and (
            run in session.results.not_needed if session.results and jobs is not None else is_repeat
        ):
            return "not needed"
        if jobs is None or (job := left.get(run)) is None:
            return "to train" if jobs is None else "whole"
        if live.get(str(job)) in ("running", "failed"):
            return live[str(job)]
        return "to train" if job.kind == "train" else "to evaluate"

    states = {run: state(run) for run in protocol.run_ids}
    cell = max(len(str(seed)) for seed in protocol.seeds) + 1
    roomy = max(map(len, protocol.rewards)) + 2 + cell * len(protocol.seeds) <= width
    names = {arm: arm if roomy or arm == MAIN else reward for arm, reward in protocol.rewards.items()}
    indent = max(map(len, names.values())) + 2
    across = max(1, (width - indent) // cell)
    for first in range(0, len(protocol.seeds), across):
        seeds = protocol.seeds[first : first + across]
        yield Text("seed".rjust(indent) + "".join(str(seed).rjust(cell) for seed in seeds), "muted")
        for arm, name in names.items():
            marks = (_CELLS[states[RunId(arm, seed)]] for seed in seeds)
            yield Text.assemble(
                theme.arm(protocol, arm, name.ljust(indent - 2)),
                *((m.rjust(cell), style) for m, style in marks),
            )
    used = [name for name in _CELLS if name in states.values()]
    yield Text("  ".join(f"{_CELLS[name][0]} {name}".replace(" ", "\xa0") for name in used), "muted")


def amendment(checked: Checked) -> Iterator[Text]:
    yield Text(f"{pluralize(len(checked.changes), 'change')} since the freeze", "warn")
    yield from (plain(change) for change in checked.changes)
    yield Text(f"That leaves {describe_work(checked.jobs)}. Press d for the diff, or r to amend.", "muted")


def design(protocol: Protocol) -> Iterator[Text]:
    yield Text(
        f"{pluralize(protocol.training.steps, 'step')}, {pluralize(len(protocol.checkpoints), 'checkpoint')}"
    )
    yield plain(
        join_names(
            (
                f"{name} ({f'{task.items:,}' if task.items else task.source})"
                for name, task in protocol.tasks.items()
            ),
            6,
        )
    )


def invariants(session: StudySession, protocol: Protocol | None, in_full: bool) -> Iterator[RenderableType]:
    results = session.results
    if results and results.invariants:
        yield from (plain(f"✗ {mismatch}", "bad") for mismatch in results.mismatches)
        if not results.mismatches:
            yield Text("✓ All records agree.", "good")
        if in_full:
            for among, values in results.invariants.items():
                yield Text(f"\nThe same in {among}", "heading")
                yield _pairs(values)
        else:
            values = next(iter(results.invariants.values()))
            yield _pairs({name: values[name] for name in (*_FIRST, *values) if name in values})
        return
    yield Text(
        "Arms differ only in reward. Each job records what it ran with, and a mismatch blocks promotion.",
        "muted",
    )
    if protocol:
        settings = {"model": protocol.model.name, "dtype": protocol.model.dtype}
        settings |= {
            name: str(value) for name, value in protocol.training if isinstance(value, str | int | float)
        }
        yield _pairs(settings | protocol.decoding.recorded("decoding"))


def _pairs(values: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 1), expand=True)
    table.add_column(no_wrap=True, ratio=2)
    table.add_column(no_wrap=True, ratio=3)
    for name, value in values.items():
        table.add_row(one_line(name, "muted"), one_line(value))
    return table
