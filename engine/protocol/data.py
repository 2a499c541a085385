"""From the rows of a user's dataset to items. Neither the file's format nor its order of rows has any say."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shamrun.engine.core import UserError, digest, pluralize
from shamrun.engine.protocol.options import Options, as_letters, options_of
from shamrun.engine.protocol.prompts import build_prompt, fields_asked, prefilled_text, template_of
from shamrun.engine.protocol.task import Task, is_function
from shamrun.engine.protocol.template import as_text, fields_in, has_field, path_to, value_of
from shamrun.engine.tasks import Item, Message, Row, WrittenList, is_prose, last_match, plain, reference_for

T = TypeVar("T")
VERLS_ANSWER = "reward_model.ground_truth"
_MOST_ERRORS = 1000


def fields_used(task: Task) -> list[str]:
    named = [task.answer or "answer", task.id, task.cluster, *task.choices, *fields_asked(task)]
    return [name for name in named if name]


def answer_field(task: Task, row: Row) -> str:
    """The field that holds the row's answer."""
    is_verls = not task.answer and not has_field(row, "answer") and has_field(row, VERLS_ANSWER)
    return VERLS_ANSWER if is_verls else task.answer or "answer"


def items_of(task: Task, rows: Sequence[Row], with_columns: bool) -> list[Item]:
    """All of the task's part, in the order in which they are drawn."""
    field = answer_field(task, rows[0])
    if field.casefold() in map(str.casefold, fields_asked(task)):
        raise UserError(
            f"The prompt has {{{field}}}, which would give the answer away. For the word in braces, "
            f"write {{{{{field}}}}}."
        )
    if not fields_in(template_of(task)):
        raise UserError('The prompt names no field. Put one in single braces, as in "Question: {question}".')
    if task.drop_unanswered:
        rows = [row for row in rows if as_text(value_of(row, field)) not in ("", "[]")]
    errors: list[str] = []
    options = _for_each_row(errors, lambda k: options_of(task, rows[k]), range(len(rows)), Options([], []))
    no_texts: list[str] = []
    no_prompt: str | tuple[Message, ...] = ""
    answers = _for_each_row(errors, lambda k: _answers(task, rows[k], field), range(len(rows)), no_texts)
    prompts = _for_each_row(
        errors,
        lambda k: build_prompt(task, rows[k], options[k].texts),
        (k for k in range(len(rows)) if options[k].texts or not task.choices),
        (no_prompt, no_texts),
    )
    if errors:
        raise UserError("\n  ".join(errors))
    _require_plain_answers(task, rows, answers)
    if task.grader == "choice":
        answers, options = as_letters(rows, answers, options)
    items = [
        _item(task, row, *prompt, given, offered.texts, _columns(task, row, field) if with_columns else {})
        for row, prompt, given, offered in zip(rows, prompts, answers, options, strict=True)
    ]
    items = _told_apart(items, rows, task.id)

    def draw(item: Item, purpose: str) -> float:
        return int(digest([task.seed, purpose, item.cluster or item.origin])[:13], 16) / 16**13

    if task.holdout:
        items = [item for item in items if (draw(item, "holdout") < task.holdout) == (task.part == "test")]
    return sorted(items, key=lambda item: (draw(item, "order"), item.id))


def _for_each_row(errors: list[str], read: Callable[[int], T], rows: Iterable[int], failed: T) -> list[T]:
    """Read one part of every row. The first error is added to ``errors``, with the number of the others."""
    found, own = [], []
    for k in rows:
        try:
            found.append(read(k))
        except UserError as error:
            found.append(failed)
            own.append(str(error))
        if len(own) > _MOST_ERRORS:
            raise UserError(
                "\n  ".join([*errors, f"{own[0]} Over {_MOST_ERRORS:,} more rows have such a problem."])
            )
    if own:
        errors.append(
            own[0] + (f" That is one of {pluralize(len(own), 'row')} with such a problem." if own[1:] else "")
        )
    return found


def _require_plain_answers(task: Task, rows: Sequence[Row], answers: list[list[str]]) -> None:
    """Two mistakes that show only over many rows: worked solutions as answers, and answers in the prompts."""
    prose = [
        (row, given[0]) for row, given in zip(rows, answers, strict=True) if given and is_prose(given[0])
    ]
    if task.grader == "boxed" and len(prose) > len(rows) / 5:
        raise UserError(
            f"{prose[0][0].where}: the answer {prose[0][1][-60:]!r} is a worked solution, as are those of "
            f"{len(prose) / len(rows):.0%} of the rows. Find the result in it with `answer_pattern`."
        )
    given_away = [
        row
        for row, given in zip(rows, answers, strict=True)
        if (text := plain(prefilled_text(task, row)))
        and any(re.search(rf"(?<!\w){re.escape(plain(answer))}\W*$", text[-1000:]) for answer in given)
    ]
    if len(given_away) > len(rows) / 3:
        raise UserError(
            f"{given_away[0].where}: the last message is the assistant's, and would give the "
            "answer away. Remove it."
        )


def _item(
    task: Task,
    row: Row,
    prompt: Any,
    asked: list[str],
    answers: list[str],
    options: list[str],
    columns: dict[str, Any],
) -> Item:
    origin = digest(asked)[:12]
    if not (name := as_text(value_of(row, task.id)) if task.id else origin):
        raise UserError(f"{row.where}: {task.id} is empty. Give every item a name, or leave out `id`.")
    assert task.grader
    item = Item(
        id=name,
        prompt=prompt,
        answers=tuple(answers),
        choices=tuple(options),
        cluster=as_text(value_of(row, task.cluster)) or None if task.cluster else None,
        grader=task.grader,
        pattern=task.pattern,
        full_marks=task.full_marks,
        origin=origin,
        columns=columns,
    )
    if task.grader == "choice" and task.choices and not all(plain(o) in plain(item.text) for o in options):
        raise UserError(f"{row.where}: the prompt does not show the options. Put {{choices}} in it.")
    try:
        item.model_dump_json()
    except ValueError:
        raise UserError(
            f"{row.where}: a \\u escape stands for half of a character. Write the character itself."
        ) from None
    return item


def _columns(task: Task, row: Row, field: str) -> dict[str, Any]:
    """The row as the user's functions get it, with what ``answer_pattern`` found in place of the answer."""
    text = json.dumps(row.columns, default=str, sort_keys=True)
    columns: dict[str, Any] = json.loads(text, parse_constant=lambda _: None)
    if task.answer_pattern:
        *outer, name = path_to(row, field)
        holder = columns
        for key in outer:
            holder = holder[key]
        found = _found_by_pattern(task, row, field)
        holder[f"uncut_{name}"], holder[name] = (
            holder[name],
            found if isinstance(holder[name], list) else found[0],
        )
    return columns


def _found_by_pattern(task: Task, row: Row, field: str) -> list[str]:
    """Each of the row's answers, or the part of it that ``answer_pattern`` finds."""
    value, found = value_of(row, field), []
    if isinstance(value, WrittenList):
        raise UserError(
            f"{row.where}: {value.text[:60]} could be one answer, or a list of them. Save the file as "
            "JSON Lines, which tells a text from a list."
        )
    if isinstance(value, dict) and not is_function(task.grader):
        raise UserError(
            f"{row.where}: {field} is an object, with the fields {', '.join(value)}. Name one of "
            "them in `answer`, "
            "or grade with a function of your own."
        )
    for text in map(as_text, value if isinstance(value, list) else [value]):
        span = last_match(task.answer_pattern, text) if task.answer_pattern else (0, len(text))
        if span is None:
            raise UserError(
                f"{row.where}: answer_pattern finds nothing in {text[-60:]!r}. Correct the "
                "pattern or the row."
            )
        found.append(text[slice(*span)].strip())
    return found


def _answers(task: Task, row: Row, field: str) -> list[str]:
    is_own = is_function(task.grader)
    if is_own and task.answer is None and not has_field(row, field):
        return []
    found = _found_by_pattern(task, row, field)
    try:
        answers = [answer for text in found if (answer := reference_for(task.grader or "", text))]
    except UserError as error:
        raise UserError(f"{row.where}: {error}") from None
    if not answers and not is_own:
        raise UserError(f"{row.where}: {field} is empty. Fill it in, or set `drop_unanswered: true`.")
    return answers


def _told_apart(items: list[Item], rows: Sequence[Row], id_field: str | None) -> list[Item]:
    """Rows that ask the same are all kept. They are not independent, so they make a cluster."""
    copies, seen = Counter(item.origin for item in items), Counter[str]()
    kept = []
    for item, row in sorted(zip(items, rows, strict=True), key=lambda pair: (pair[0].answers, pair[0].text)):
        seen[item.id] += 1
        if id_field and seen[item.id] > 1:
            raise UserError(
                f"{row.where}: another row also has the {id_field} {item.id!r}. Rename one, or leave "
                "out `id`."
            )
        name = f"{item.id}-{seen[item.id]}" if seen[item.id] > 1 else item.id
        cluster = item.cluster or (item.origin if copies[item.origin] > 1 else None)
        kept.append(
            item.model_copy(update={"id": name, "cluster": cluster}) if copies[item.origin] > 1 else item
        )
    return kept
