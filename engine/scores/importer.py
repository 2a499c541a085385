"""Gathers logs into one scores file. Evals of one outcome must have asked and scored the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from shamrun.engine.core import MAIN, TARGET, UserError, join_names, pluralize, write_text
from shamrun.engine.scores.log_patterns import FIELDS, find
from shamrun.engine.scores.log_reading import read_log, scores_of
from shamrun.engine.scores.logs import EvalLog, Measure
from shamrun.engine.scores.scores_file import read_scores, require_scores_name, write_scores

Ask = Callable[[str, list[str]], str | None]
"""From a question and its choices to the one chosen, if anyone can be asked."""


class EvalId(NamedTuple):
    arm: str
    seed: int
    step: int
    outcome: str

    def __str__(self) -> str:
        return f"{self.outcome} of {self.arm}/{self.seed} at step {self.step}"


@dataclass(frozen=True)
class Request:
    patterns: Sequence[str]
    output: Path
    fields: Mapping[str, str | int] = field(default_factory=dict)
    """Those that the paths do not give."""
    metrics: Sequence[str] = ()
    filters: Sequence[str] = ()
    main: str | None = None
    target: str | None = None
    replace: bool = False
    trust_items: bool = False


@dataclass(frozen=True)
class Imported:
    files: int
    rows: int
    evals: list[EvalId]
    measures: dict[str, Measure]
    warnings: list[str]


class _Origin(BaseModel):
    """What a scores file cannot hold of an outcome, kept beside it so that later imports can be checked."""

    measure: Measure
    first: str
    has_tasks: bool
    """An outcome of several tasks, such as MMLU's subjects, numbers each one's items from 0."""
    questions: dict[str, str] = {}


class _Origins(BaseModel):
    outcomes: dict[str, _Origin] = {}


def import_logs(request: Request, ask: Ask) -> Imported:
    require_scores_name(request.output)
    evals = _read_all(request)
    chosen = {"metric": [*request.metrics], "filter": [*request.filters]}
    for kind, names in chosen.items():
        known = {getattr(measure, kind) for logs in evals.values() for log in logs for measure in log.values}
        if strangers := [name for name in names if name not in known]:
            raise UserError(
                f"No log has the {kind} {strangers[0]}. They have "
                f"{join_names(sorted(known - {''}), 12) or 'none'}."
            )
    measures = {log.path: _choose(log, chosen, ask) for logs in evals.values() for log in logs}
    request.output.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(request.output.with_name(f".{request.output.name}.lock")):
        return _write(request, evals, measures)


def _read_all(request: Request) -> dict[EvalId, list[EvalLog]]:
    evals: dict[EvalId, list[EvalLog]] = {}
    files = {path: named for pattern in request.patterns for path, named in find(pattern).items()}
    for path, named in files.items():
        log, values = read_log(path), {**named, **request.fields}
        if twice := [f"--{name}" for name in named if name in request.fields]:
            raise UserError(f"The pattern already gives {join_names(twice)}. Keep one of the two.")
        if absent := [f"--{name}" for name in FIELDS if not str(values.get(name, "")).strip()]:
            raise UserError(
                f"Say which eval {path} is, with {join_names(absent)}, or with a pattern that has "
                f"{{{absent[0][2:]}}}."
            )
        arm, outcome = (str(values[name]).strip().lower() for name in ("arm", "outcome"))
        place = EvalId(arm, int(values["seed"]), int(values["step"]), outcome)
        if reference_model := next(
            (other for other in evals.get(place, []) if _is_same_task(other, log)), None
        ):
            raise UserError(
                f"{reference_model.path} and {path} are both {place}. Move one away, or narrow the pattern."
            )
        evals.setdefault(place, []).append(log)
    arms = _renaming({place.arm for place in evals}, request.main, MAIN)
    outcomes = _renaming({place.outcome for place in evals}, request.target, TARGET)
    return {
        p._replace(arm=arms[p.arm], outcome=outcomes[p.outcome]): logs for p, logs in sorted(evals.items())
    }


def _is_same_task(one: EvalLog, other: EvalLog) -> bool:
    shared = [item for item, asked in one.questions.items() if asked and other.questions.get(item) == asked]
    return one.task == other.task or 2 * len(shared) > min(len(one.questions), len(other.questions))


def _renaming(names: set[str], chosen: str | None, role: str) -> dict[str, str]:
    same = {name: name for name in names}
    if chosen is None or (chosen := chosen.strip().lower()) == role:
        return same
    if chosen not in names or role in names:
        raise UserError(
            f"--{role} must name one of {join_names(sorted(names), 12)}, and none may be {role} already."
        )
    return same | {chosen: role}


def _choose(log: EvalLog, chosen: dict[str, list[str]], ask: Ask) -> Measure:
    """An answer is added to what was chosen, so it is asked for once."""
    measures = [*log.values]
    for kind, names in chosen.items():
        options: list[str] = [*dict.fromkeys(getattr(measure, kind) for measure in measures)]
        if len(wanted := [name for name in options if name in names] or options) > 1:
            question = f"{log.path} has more than one {kind}"
            if (answer := ask(question, wanted)) is None:
                raise UserError(
                    f"{question}: {join_names(wanted, 12)}. They are never mixed. Say which, with --{kind}."
                )
            names[:] = [*(name for name in names if name not in wanted), *(wanted := [answer])]
        measures = [measure for measure in measures if getattr(measure, kind) == wanted[0]]
    return measures[0]


def _write(request: Request, evals: dict[EvalId, list[EvalLog]], measures: dict[Path, Measure]) -> Imported:
    earlier, origins = _earlier(request.output)
    grouped = {place.outcome for place, logs in evals.items() if len(logs) > 1}
    grouped |= {outcome for outcome, origin in origins.items() if origin.has_tasks}
    prefixes = {
        log.path: f"{log.task}/" * (place.outcome in grouped) for place, logs in evals.items() for log in logs
    }
    for place, logs in evals.items() if request.replace else ():
        replaced = tuple(prefixes[log.path] for log in logs)
        earlier[place] = {
            item: s for item, s in earlier.get(place, {}).items() if not item.startswith(replaced)
        }
    origins = {
        place.outcome: origins[place.outcome]
        for place in earlier
        if earlier[place] and place.outcome in origins
    }
    rows, warnings = 0, list[str]()
    for place, logs in evals.items():
        for log in logs:
            prefix, found = prefixes[log.path], scores_of(log, measures[log.path])
            new = _Origin(measure=measures[log.path], first=log.path.name, has_tasks=bool(prefix))
            _require_alike(log, new, origins.setdefault(place.outcome, new), prefix, request.trust_items)
            scores = {prefix + item: score for item, score in found.items()}
            had = {item: s for item, s in earlier.setdefault(place, {}).items() if item.startswith(prefix)}
            if had and had != scores:
                raise UserError(
                    f"{request.output} already has other scores for {place}. To put these in their "
                    "place, add --replace."
                )
            earlier[place] |= scores
            rows, warnings = rows + len(scores), warnings + log.remarks
            if unscored := [item for item in log.questions if item not in found]:
                warnings.append(
                    f"{log.path} has no score, or too few, for {pluralize(len(unscored), 'item')}: "
                    f"{join_names(unscored)}. They get no row."
                )
    everything = dict(sorted(earlier.items()))
    blocks = [
        pd.DataFrame({**place._asdict(), "item": [*s], "score": [*s.values()]})
        for place, s in everything.items()
    ]
    write_text(_beside(request.output), _Origins(outcomes=origins).model_dump_json())
    write_scores(pd.concat(blocks), request.output)
    used = {place.outcome: origins[place.outcome].measure for place in evals}
    return Imported(len(measures), rows, [*everything], used, warnings + _uneven(everything))


def _require_alike(log: EvalLog, new: _Origin, origin: _Origin, prefix: str, trust_items: bool) -> None:
    if new.has_tasks != origin.has_tasks:
        raise UserError(
            f"{log.path} is one of several tasks, and {origin.first} was imported alone. Import them "
            "all at once, to a new file."
        )
    if new.measure != origin.measure:
        raise UserError(
            f"{log.path} is scored by {new.measure}, and {origin.first} by {origin.measure}. One outcome "
            "has one measure. Choose it with --metric and --filter, or give the logs different outcomes."
        )
    asked = {item: question[:12] for item, question in log.questions.items() if question}
    changed = [item for item, now in asked.items() if origin.questions.setdefault(prefix + item, now) != now]
    if changed and not trust_items:
        raise UserError(
            f"{log.path} asks {pluralize(len(changed), 'item')} ({join_names(changed)}) in other words, or with "
            f"other answers or settings, than {origin.first} does. A changed prompt or item can look just "
            "like a gain. Evaluate both alike or, if you know the difference to be harmless, add "
            "--trust-items."
        )


def _uneven(evals: dict[EvalId, dict[str, float]]) -> list[str]:
    items: dict[str, set[str]] = {}
    for place, scores in evals.items():
        items.setdefault(place.outcome, set()).update(scores)
    lacking = {place: sorted(items[place.outcome] - scores.keys()) for place, scores in evals.items()}
    return [
        f"{place} lacks {pluralize(len(lacks), 'item')} that other evals have: {join_names(lacks)}."
        for place, lacks in lacking.items()
        if lacks
    ]


def _earlier(output: Path) -> tuple[dict[EvalId, dict[str, float]], dict[str, _Origin]]:
    """What earlier imports put in the file. Any other file would lose something by being written again."""
    if not output.exists() or not output.stat().st_size:
        return {}, {}
    try:
        origins = _Origins.model_validate_json(_beside(output).read_bytes()).outcomes
        rows = read_scores(output)
        evals: dict[EvalId, dict[str, float]] = {}
        for arm, seed, step, outcome, item, score in rows.itertuples(index=False):
            evals.setdefault(EvalId(arm, int(seed), int(step), outcome), {})[item] = float(score)
        if sum(map(len, evals.values())) == len(rows):
            return evals, origins
    except (FileNotFoundError, ValidationError, ValueError):
        pass
    raise UserError(
        f"{output} exists, and is not as an import left it, so it was left alone. Choose another name."
    )


def _beside(output: Path) -> Path:
    return output.with_name(f"{output.name}.origins.json")
