"""The lines around the panes: the header, the tabs, and the ruler of checkpoints."""

from collections.abc import Mapping

from rich.text import Text

from shamrun.app.text import one_line
from shamrun.app.tui import theme
from shamrun.app.tui.state.session import Session
from shamrun.app.tui.state.study_session import StudySession
from shamrun.app.tui.widgets.sheet import tabs
from shamrun.engine.core import format_duration, pluralize
from shamrun.engine.study import Study


def header(session: Session, width: int) -> Text:
    """It gives up words as the screen narrows, but never any of the verdict's."""
    decided = session.decided
    verdict = theme.outcome(decided.word, decided.headline) if decided else Text(session.verdict_so_far)
    name = one_line(session.path.name, "bold")
    short = name.copy()
    short.truncate(14, overflow="ellipsis")
    freeze, full, brief = Text("invariants unverified", "warn"), Text(), Text()
    if isinstance(session, StudySession):
        freeze, (full, brief) = _freeze(session.study), _work(session)
    titled = Text.assemble(("verdict: ", "muted"), verdict)
    for parts, right in (
        ([Text("shamrun", "heading"), name, freeze, full], titled),
        ([Text("shamrun", "heading"), name, freeze, brief], titled),
        ([name, freeze, brief], titled),
        ([name, freeze, brief], verdict),
        ([short, freeze, brief], verdict),
    ):
        left = Text("  ").join(filter(None, parts))
        if left.cell_len + right.cell_len + 2 <= width:
            break
    return _apart(left, right, width)


def tab_line(session: Session, titles: Mapping[int, str], current: str, width: int) -> Text:
    names = {title: f"{number} {title}" for number, title in titles.items()}
    activity = session.activity if isinstance(session, StudySession) else None
    device = Text(activity.device if activity else "", "muted")
    line = tabs(names.values(), names[current], gap=width >= 100)
    if line.cell_len + device.cell_len >= width:
        line = tabs((name if title == current else name[:6] for title, name in names.items()), names[current])
    return _apart(line, device, width)


def ruler(session: Session, width: int) -> Text:
    if not session.has_layout:
        return Text()
    steps, step = session.layout.checkpoints, session.step
    run = theme.arm(session.layout, session.run.arm, str(session.run))
    run.truncate(width // 2, overflow="ellipsis")
    line = Text.assemble(run, ("  step ", "muted"))
    count = max(1, (width - line.cell_len - 2) // (len(str(steps[-1])) + 3))
    first = max(0, min(steps.index(step) - count // 2, len(steps) - count))
    marks = (Text(f"[{s}]", "current") if s == step else Text(f" {s} ") for s in steps[first : first + count])
    more = "…" * (first > 0), "…" * (first + count < len(steps))
    return Text.assemble(line, more[0], Text.assemble(("─", "line")).join(marks), more[1])


def _freeze(study: Study) -> Text:
    state = "amended" if study.versions[1:] else "frozen"
    return Text(f"{state} {study.versions[-1].hash[:6]}" if study.versions else "not frozen", "muted")


def _work(session: StudySession) -> tuple[Text, Text]:
    """What the queue is doing for this study, in full and in brief."""
    activity, style = session.activity, "warn"
    if session.busy:
        full = brief = f"{session.busy}…"
    elif activity is None:
        full = brief = "no queue" * bool(session.snapshot.queue_error)
    elif (job := activity.running) and job in activity.own:
        number = f"job {sum(other.state == 'done' for other in activity.own) + 1}/{len(activity.own)}"
        left = f", {format_duration(activity.seconds_left)} left" if activity.seconds_left else ""
        if not left and job.seconds_left:
            left = f", ends in {format_duration(job.seconds_left)}"
        left = left if activity.mode == "open" else f", then {activity.mode}"
        full, brief, style = f"{number}: {job.title} {job.done}/{job.total}{left}", number + left, ""
    elif failed := sum(job.state == "failed" for job in activity.own):
        full = brief = f"{pluralize(failed, 'job')} failed"
        style = "bad"
    elif activity.is_active and activity.mode != "open":
        full = brief = f"queue {activity.mode}"
    elif activity.is_active and job:
        full, brief, style = f"behind job {job.id}, {job.title}", f"behind job {job.id}", ""
    elif activity.is_active:
        waits = any(job.waiting for job in activity.jobs)
        full = brief = "waiting for the GPU" if waits else "starting"
    elif job and job.study == str(session.path):
        full, brief, style = f"{job.title}, {job.done}%", f"circuits {job.done}%", ""
    else:
        full = brief = "not running: press r" * session.is_stalled
    return one_line(full, style), one_line(brief, style)


def _apart(left: Text, right: Text, width: int) -> Text:
    room = max(0, width - right.cell_len - 1)
    left.truncate(room, overflow="ellipsis", pad=True)
    return Text.assemble(left if room else "", " ", right, no_wrap=True)
