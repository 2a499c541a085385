"""Gathers the logs of other evaluation tools into one scores file.

All evals of one outcome must have asked the same questions, and scored them by the same measure.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from filelock import FileLock
from pydantic import BaseModel, ValidationError

from shamrun.engine.core import MAIN, TARGET, UserError, join_names, pluralize, write_text
from shamrun.engine.scores.log_patterns import FIELD_PATTERNS, find_logs
from shamrun.engine.scores.log_reading import item_scores, read_log
from shamrun.engine.scores.logs import EvalLog, Measure
from shamrun.engine.scores.scores_file import read_scores, require_scores_file_name, write_scores

AskUser = Callable[[str, list[str]], str | None]
"""Asks the user a question with these choices. Returns the choice, or ``None`` if nobody can be asked."""


class EvalId(NamedTuple):
    """Identifies one eval: one checkpoint of one run, on one outcome."""

    arm: str
    seed: int
    step: int
    outcome: str

    def __str__(self) -> str:
        return f"{self.outcome} of {self.arm}/{self.seed} at step {self.step}"


_ScoresByEval = dict[EvalId, dict[str, float]]
"""The score of each item in each eval."""


@dataclass(frozen=True)
class ImportRequest:
    """The arguments of one ``shamrun import``."""

    patterns: Sequence[str]
    output: Path
    fields: Mapping[str, str | int] = field(default_factory=dict)
    """The arm, seed, step or outcome of all the logs, where their paths do not give it."""
    metrics: Sequence[str] = ()
    """The metrics to use in logs that have several."""
    filters: Sequence[str] = ()
    """The filters to use in logs that have several."""
    main: str | None = None
    """The arm to rename to main."""
    target: str | None = None
    """The outcome to rename to target."""
    replace: bool = False
    """Whether to overwrite evals that the scores file already has."""
    trust_items: bool = False
    """Whether to pair items by their ids even if their prompts differ."""


@dataclass(frozen=True)
class ImportSummary:
    """What one import did."""

    files: int
    """The number of logs that were read."""
    rows: int
    """The number of scores that were read."""
    evals: list[EvalId]
    """Every eval that the scores file now holds, including those of earlier imports."""
    measures: dict[str, Measure]
    """The measure of each imported outcome."""
    warnings: list[str]


class _Origin(BaseModel):
    """Where an outcome's scores came from. It is stored beside the scores file, to check later imports."""

    measure: Measure
    first: str
    """The name of the first log that was imported."""
    has_tasks: bool
    """Whether the outcome has several tasks, such as MMLU's subjects. Each numbers its items from 0."""
    questions: dict[str, str] = {}
    """For each item, a hash of what was asked."""


class _Origins(BaseModel):
    """The content of the ``.origins.json`` file."""

    outcomes: dict[str, _Origin] = {}


def import_logs(request: ImportRequest, ask: AskUser) -> ImportSummary:
    """Read logs, and add their scores to a scores file. ``ask`` chooses among metrics or filters."""
    require_scores_file_name(request.output)
    evals = _rename_main_and_target(_read_logs(request), request)
    all_logs = [log for logs in evals.values() for log in logs]
    chosen = {"metric": list(request.metrics), "filter": list(request.filters)}
    _require_known_names(chosen, all_logs)
    measures = {log.path: _choose_measure(log, chosen, ask) for log in all_logs}
    request.output.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(request.output.with_name(f".{request.output.name}.lock")):
        return _add_to_scores_file(request, evals, measures)


def _read_logs(request: ImportRequest) -> dict[EvalId, list[EvalLog]]:
    """Read every log that the patterns match. An eval has several logs if its outcome has several tasks."""
    fields_by_path = {}
    for pattern in request.patterns:
        fields_by_path.update(find_logs(pattern))
    evals: dict[EvalId, list[EvalLog]] = {}
    for path, path_fields in fields_by_path.items():
        log = read_log(path)
        eval_id = _identify_eval(path, path_fields, request.fields)
        for other in evals.get(eval_id, []):
            if _is_same_task(other, log):
                raise UserError(
                    f"{other.path} and {path} are both {eval_id}. Move one away, or narrow the pattern."
                )
        evals.setdefault(eval_id, []).append(log)
    return evals


def _identify_eval(path: Path, path_fields: dict[str, str], flag_fields: Mapping[str, str | int]) -> EvalId:
    """Combine the fields from a log's path with those from the command's flags."""
    if given_twice := [f"--{name}" for name in path_fields if name in flag_fields]:
        raise UserError(f"The pattern already gives {join_names(given_twice)}. Keep one of the two.")
    fields = {**path_fields, **flag_fields}
    if missing := [name for name in FIELD_PATTERNS if not str(fields.get(name, "")).strip()]:
        flags = join_names(f"--{name}" for name in missing)
        raise UserError(
            f"Say which eval {path} is, with {flags}, or with a pattern that has {{{missing[0]}}}."
        )
    return EvalId(
        arm=str(fields["arm"]).strip().lower(),
        seed=int(fields["seed"]),
        step=int(fields["step"]),
        outcome=str(fields["outcome"]).strip().lower(),
    )


def _is_same_task(first: EvalLog, second: EvalLog) -> bool:
    """Whether two logs name the same task, or share more than half of the shorter one's questions."""
    shared = [
        item
        for item, question in first.questions.items()
        if question and second.questions.get(item) == question
    ]
    return first.task == second.task or 2 * len(shared) > min(len(first.questions), len(second.questions))


def _rename_main_and_target(
    evals: dict[EvalId, list[EvalLog]], request: ImportRequest
) -> dict[EvalId, list[EvalLog]]:
    arms = _new_names({eval_id.arm for eval_id in evals}, request.main, MAIN)
    outcomes = _new_names({eval_id.outcome for eval_id in evals}, request.target, TARGET)
    return {
        eval_id._replace(arm=arms[eval_id.arm], outcome=outcomes[eval_id.outcome]): logs
        for eval_id, logs in sorted(evals.items())
    }


def _new_names(names: set[str], chosen: str | None, role: str) -> dict[str, str]:
    """Map the ``chosen`` name to ``role``, which is main or target, and every other name to itself."""
    unchanged = {name: name for name in names}
    if chosen is None:
        return unchanged
    chosen = chosen.strip().lower()
    if chosen == role:
        return unchanged
    if chosen not in names or role in names:
        raise UserError(
            f"--{role} must name one of {join_names(sorted(names), 12)}, and none may be {role} already."
        )
    return unchanged | {chosen: role}


def _require_known_names(chosen: dict[str, list[str]], logs: list[EvalLog]) -> None:
    """Raise ``UserError`` if no log has one of the chosen metrics or filters."""
    for kind, names in chosen.items():
        known = {getattr(measure, kind) for log in logs for measure in log.values}
        if unknown := [name for name in names if name not in known]:
            available = join_names(sorted(known - {""}), 12) or "none"
            raise UserError(f"No log has the {kind} {unknown[0]}. They have {available}.")


def _choose_measure(log: EvalLog, chosen: dict[str, list[str]], ask: AskUser) -> Measure:
    """Choose one of a log's measures, and ask the user if more than one fits.

    ``chosen`` has the chosen names under "metric" and "filter". The user's answer is recorded in it, so that
    the same question is not asked for every log.
    """
    measures = list(log.values)
    for kind, names in chosen.items():
        available: list[str] = list(dict.fromkeys(getattr(measure, kind) for measure in measures))
        candidates = [name for name in available if name in names] or available
        choice = candidates[0]
        if len(candidates) > 1:
            question = f"{log.path} has more than one {kind}"
            answer = ask(question, candidates)
            if answer is None:
                raise UserError(
                    f"{question}: {join_names(candidates, 12)}. They are never mixed. "
                    f"Choose one with --{kind}."
                )
            choice = answer
            names[:] = [name for name in names if name not in candidates] + [choice]
        measures = [measure for measure in measures if getattr(measure, kind) == choice]
    return measures[0]


def _add_to_scores_file(
    request: ImportRequest, evals: dict[EvalId, list[EvalLog]], measures: dict[Path, Measure]
) -> ImportSummary:
    """Merge the logs with the earlier imports. Nothing is written unless every log is accepted."""
    scores, origins = _read_earlier_imports(request.output)
    prefixes = _item_prefixes(evals, origins)
    if request.replace:
        for eval_id, logs in evals.items():
            replaced = tuple(prefixes[log.path] for log in logs)
            earlier = scores.get(eval_id, {})
            scores[eval_id] = {
                item: score for item, score in earlier.items() if not item.startswith(replaced)
            }
    # An outcome with no scores left starts afresh.
    origins = {
        eval_id.outcome: origins[eval_id.outcome]
        for eval_id in scores
        if scores[eval_id] and eval_id.outcome in origins
    }

    row_count = 0
    warnings: list[str] = []
    for eval_id, logs in evals.items():
        eval_scores = scores.setdefault(eval_id, {})
        for log in logs:
            prefix = prefixes[log.path]
            log_scores = item_scores(log, measures[log.path])
            log_origin = _Origin(measure=measures[log.path], first=log.path.name, has_tasks=bool(prefix))
            origin = origins.setdefault(eval_id.outcome, log_origin)
            _require_same_kind(log, log_origin, origin)
            _record_questions(log, origin, prefix, request.trust_items)
            new = {prefix + item: score for item, score in log_scores.items()}
            earlier = {item: score for item, score in eval_scores.items() if item.startswith(prefix)}
            if earlier and earlier != new:
                raise UserError(
                    f"{request.output} already has other scores for {eval_id}. "
                    "To overwrite them, add --replace."
                )
            eval_scores.update(new)
            row_count += len(new)
            warnings += _log_warnings(log, log_scores)

    scores = dict(sorted(scores.items()))
    _write_scores_and_origins(request.output, scores, origins)
    return ImportSummary(
        files=len(measures),
        rows=row_count,
        evals=list(scores),
        measures={eval_id.outcome: origins[eval_id.outcome].measure for eval_id in evals},
        warnings=warnings + _missing_item_warnings(scores),
    )


def _item_prefixes(evals: dict[EvalId, list[EvalLog]], origins: dict[str, _Origin]) -> dict[Path, str]:
    """The prefix of each log's item ids: "TASK/" if its outcome has several tasks, and otherwise empty."""
    multi_task_outcomes = {eval_id.outcome for eval_id, logs in evals.items() if len(logs) > 1}
    multi_task_outcomes |= {outcome for outcome, origin in origins.items() if origin.has_tasks}
    return {
        log.path: f"{log.task}/" if eval_id.outcome in multi_task_outcomes else ""
        for eval_id, logs in evals.items()
        for log in logs
    }


def _require_same_kind(log: EvalLog, log_origin: _Origin, origin: _Origin) -> None:
    """Raise ``UserError`` if a log and its outcome's first log differ in their measure or in having tasks."""
    if log_origin.has_tasks != origin.has_tasks:
        raise UserError(
            f"{log.path} is one of several tasks, but {origin.first} was imported alone. Import them "
            "all at once, to a new file."
        )
    if log_origin.measure != origin.measure:
        raise UserError(
            f"{log.path} is scored by {log_origin.measure}, but {origin.first} by {origin.measure}. "
            "One outcome has one measure. Choose it with --metric and --filter, "
            "or give the logs different outcomes."
        )


def _record_questions(log: EvalLog, origin: _Origin, prefix: str, trust_items: bool) -> None:
    """Add a log's new questions to ``origin``. A changed question is an error without ``trust_items``."""
    changed = []
    for item, question_hash in log.questions.items():
        if question_hash:
            short_hash = question_hash[:12]
            if origin.questions.setdefault(prefix + item, short_hash) != short_hash:
                changed.append(item)
    if changed and not trust_items:
        raise UserError(
            f"{log.path} differs from {origin.first} in the wording, answers or settings of "
            f"{pluralize(len(changed), 'item')} ({join_names(changed)}). A changed prompt or item can look "
            "just like a gain. Evaluate both in the same way or, if you know that the difference is "
            "harmless, add --trust-items."
        )


def _log_warnings(log: EvalLog, log_scores: dict[str, float]) -> list[str]:
    warnings = list(log.warnings)
    if unscored := [item for item in log.questions if item not in log_scores]:
        warnings.append(
            f"{log.path} has no score, or too few, for {pluralize(len(unscored), 'item')}: "
            f"{join_names(unscored)}. They get no row."
        )
    return warnings


def _missing_item_warnings(scores: _ScoresByEval) -> list[str]:
    """A warning for each eval that is missing items which other evals of its outcome have."""
    items_by_outcome: dict[str, set[str]] = {}
    for eval_id, eval_scores in scores.items():
        items_by_outcome.setdefault(eval_id.outcome, set()).update(eval_scores)
    warnings = []
    for eval_id, eval_scores in scores.items():
        if missing := sorted(items_by_outcome[eval_id.outcome] - eval_scores.keys()):
            warnings.append(
                f"{eval_id} is missing {pluralize(len(missing), 'item')} that other evals have: "
                f"{join_names(missing)}."
            )
    return warnings


def _read_earlier_imports(output: Path) -> tuple[_ScoresByEval, dict[str, _Origin]]:
    """Read the scores and origins that earlier imports wrote.

    Any other file is an error, because writing it again could lose some of its content.
    """
    if not output.exists() or not output.stat().st_size:
        return {}, {}
    try:
        origins = _Origins.model_validate_json(_origins_file(output).read_bytes()).outcomes
        rows = read_scores(output)
        scores: _ScoresByEval = {}
        for arm, seed, step, outcome, item, score in rows.itertuples(index=False):
            scores.setdefault(EvalId(arm, int(seed), int(step), outcome), {})[item] = float(score)
        if sum(map(len, scores.values())) == len(rows):
            return scores, origins
    except (FileNotFoundError, ValidationError, ValueError):
        pass
    raise UserError(
        f"{output} exists, but an import did not write it, or it was edited since. It was left alone. "
        "Choose another name."
    )


def _write_scores_and_origins(output: Path, scores: _ScoresByEval, origins: dict[str, _Origin]) -> None:
    tables = [
        pd.DataFrame({**eval_id._asdict(), "item": list(eval_scores), "score": list(eval_scores.values())})
        for eval_id, eval_scores in scores.items()
    ]
    write_text(_origins_file(output), _Origins(outcomes=origins).model_dump_json())
    write_scores(pd.concat(tables), output)


def _origins_file(output: Path) -> Path:
    return output.with_name(f"{output.name}.origins.json")
