"""Converts the rows of a user's dataset to items. The file's format and row order make no difference."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shamrun.engine.core import UserError, digest, pluralize
from shamrun.engine.protocol.options import ChoiceOptions, answers_as_letters, read_options
from shamrun.engine.protocol.prompts import (
    RowPrompt,
    build_prompt,
    prefilled_text,
    prompt_fields,
    prompt_template,
)
from shamrun.engine.protocol.task import Task, is_user_function
from shamrun.engine.protocol.template import (
    as_text,
    row_field_path,
    row_field_value,
    row_has_field,
    template_fields,
)
from shamrun.engine.tasks import (
    DatasetRow,
    Item,
    ListWithText,
    is_worked_solution,
    last_match_span,
    normalize_text,
    prepare_reference,
)

T = TypeVar("T")
VERL_ANSWER_FIELD = "reward_model.ground_truth"
"""The field in which datasets for the verl library hold the answer."""
_MAX_ERRORS = 1000
"""Reading stops once more rows than this have an error in the same part."""


def fields_used(task: Task) -> list[str]:
    """The names of all the dataset's fields that a task reads."""
    names = [task.answer or "answer", task.id, task.cluster, *task.choices, *prompt_fields(task)]
    return [name for name in names if name]


def answer_field(task: Task, row: DatasetRow) -> str:
    """The name of the field that holds the row's answer."""
    if task.answer:
        return task.answer
    if not row_has_field(row, "answer") and row_has_field(row, VERL_ANSWER_FIELD):
        return VERL_ANSWER_FIELD
    return "answer"


def rows_to_items(task: Task, rows: Sequence[DatasetRow], with_columns: bool) -> list[Item]:
    """Make all the items on the task's side of the holdout, in the order in which they are drawn.

    With ``with_columns``, each item carries its row, for the user's graders and rewards.
    """
    field = answer_field(task, rows[0])
    _require_valid_template(task, field)
    if task.drop_unanswered:
        rows = [row for row in rows if as_text(row_field_value(row, field)) not in ("", "[]")]
        if not rows:
            raise UserError(
                f"{field} is empty in every row. Name the field that holds the answers in `answer`."
            )
    prompts, answers, options = _read_rows(task, rows, field)
    _refuse_worked_solutions(task, rows, answers)
    _refuse_prefilled_answers(task, rows, answers)
    if task.grader == "choice":
        answers, options = answers_as_letters(rows, answers, options)
    items = []
    for row, prompt, row_answers, row_options in zip(rows, prompts, answers, options, strict=True):
        columns = _columns_for_functions(task, row, field) if with_columns else {}
        items.append(_make_item(task, row, prompt, row_answers, row_options.texts, columns))
    items = _mark_duplicates(items, rows, task.id)
    if task.holdout:
        wants_test = task.part == "test"
        items = [item for item in items if (_uniform(task, item, "holdout") < task.holdout) == wants_test]
    return sorted(items, key=lambda item: (_uniform(task, item, "order"), item.id))


def _uniform(task: Task, item: Item, purpose: str) -> float:
    """A pseudo-random number in [0, 1). It is a hash, so a cluster shares it and new rows never change it."""
    return int(digest([task.seed, purpose, item.cluster or item.origin])[:13], 16) / 16**13


def _require_valid_template(task: Task, field: str) -> None:
    """Refuse a prompt that contains the answer's field, or no field at all."""
    if field.casefold() in map(str.casefold, prompt_fields(task)):
        raise UserError(
            f"The prompt has {{{field}}}, which would give the answer away. To show the word itself in "
            f"braces, write {{{{{field}}}}}."
        )
    if not template_fields(prompt_template(task)):
        raise UserError('The prompt names no field. Put one in single braces, as in "Question: {question}".')


def _read_rows(
    task: Task, rows: Sequence[DatasetRow], field: str
) -> tuple[list[RowPrompt], list[list[str]], list[ChoiceOptions]]:
    """Read every row's prompt, answers and options. One error reports the problems of all three parts."""
    errors: list[str] = []
    indices = range(len(rows))
    options = _read_part(lambda k: read_options(task, rows[k]), indices, errors, ChoiceOptions([], []))
    answers = _read_part(lambda k: _read_answers(task, rows[k], field), indices, errors, list[str]())
    # A row whose options could not be read has been reported already.
    readable = [k for k in indices if options[k].texts or not task.choices]
    prompts = _read_part(
        lambda k: build_prompt(task, rows[k], options[k].texts), readable, errors, RowPrompt("", [])
    )
    if errors:
        raise UserError("\n  ".join(errors))
    return prompts, answers, options


def _read_part(read: Callable[[int], T], indices: Iterable[int], errors: list[str], fallback: T) -> list[T]:
    """Call ``read`` with each row's index, and use ``fallback`` where it fails.

    The first failure is appended to ``errors``, with the number of rows that failed.
    """
    values = []
    failures = []
    for k in indices:
        try:
            values.append(read(k))
        except UserError as error:
            values.append(fallback)
            failures.append(str(error))
        if len(failures) > _MAX_ERRORS:
            message = f"{failures[0]} Over {_MAX_ERRORS:,} more rows have such a problem."
            raise UserError("\n  ".join([*errors, message]))
    if len(failures) > 1:
        errors.append(f"{failures[0]} That is one of {pluralize(len(failures), 'row')} with such a problem.")
    elif failures:
        errors.append(failures[0])
    return values


def _refuse_worked_solutions(task: Task, rows: Sequence[DatasetRow], answers: list[list[str]]) -> None:
    """Raise an error if over a fifth of the answers for the grader ``boxed`` are prose, not a result."""
    solutions = [
        (row, row_answers[0])
        for row, row_answers in zip(rows, answers, strict=True)
        if row_answers and is_worked_solution(row_answers[0])
    ]
    if task.grader == "boxed" and len(solutions) > len(rows) / 5:
        row, solution = solutions[0]
        raise UserError(
            f"{row.where}: the answer {solution[-60:]!r} is a worked solution, as are the answers of "
            f"{len(solutions) / len(rows):.0%} of the rows. Extract the final result with `answer_pattern`."
        )


def _refuse_prefilled_answers(task: Task, rows: Sequence[DatasetRow], answers: list[list[str]]) -> None:
    """Raise an error if over a third of the prompts end with an assistant's message that has the answer."""
    leaking_rows = []
    for row, row_answers in zip(rows, answers, strict=True):
        ending = normalize_text(prefilled_text(task, row))[-1000:]
        if ending and any(
            re.search(rf"(?<!\w){re.escape(normalize_text(answer))}\W*$", ending) for answer in row_answers
        ):
            leaking_rows.append(row)
    if len(leaking_rows) > len(rows) / 3:
        raise UserError(
            f"{leaking_rows[0].where}: the last message is the assistant's, and would give the "
            "answer away. Remove it."
        )


def _make_item(
    task: Task,
    row: DatasetRow,
    prompt: RowPrompt,
    answers: list[str],
    options: list[str],
    columns: dict[str, Any],
) -> Item:
    origin = digest(prompt.source_texts)[:12]
    item_id = as_text(row_field_value(row, task.id)) if task.id else origin
    if not item_id:
        raise UserError(f"{row.where}: {task.id} is empty. Give every item a name, or leave out `id`.")
    cluster = as_text(row_field_value(row, task.cluster)) if task.cluster else ""
    assert task.grader
    item = Item(
        id=item_id,
        prompt=prompt.content,
        answers=tuple(answers),
        choices=tuple(options),
        cluster=cluster or None,
        grader=task.grader,
        pattern=task.pattern,
        full_marks=task.full_marks,
        origin=origin,
        columns=columns,
    )
    needs_options = task.grader == "choice" and task.choices
    if needs_options and not all(normalize_text(option) in normalize_text(item.text) for option in options):
        raise UserError(f"{row.where}: the prompt does not show the options. Put {{choices}} in it.")
    try:
        item.model_dump_json()
    except ValueError:  # a lone surrogate cannot be stored as UTF-8
        raise UserError(
            f"{row.where}: a \\u escape stands for half of a character. Write the character itself."
        ) from None
    return item


def _columns_for_functions(task: Task, row: DatasetRow, field: str) -> dict[str, Any]:
    """The row as the user's functions receive it.

    With ``answer_pattern``, the answer's field holds the match, and ``uncut_FIELD`` holds the original.
    """
    text = json.dumps(row.columns, default=str, sort_keys=True, ensure_ascii=False)
    text = text.encode(errors="replace").decode()  # half a character in an unused column must not be an error
    columns: dict[str, Any] = json.loads(text, parse_constant=lambda _: None)
    if task.answer_pattern:
        *parent_keys, name = row_field_path(row, field)
        parent = columns
        for key in parent_keys:
            parent = parent[key]
        extracted = _extract_answers(task, row, field)
        original = parent[name]
        parent[f"uncut_{name}"] = original
        parent[name] = extracted if isinstance(original, list) else extracted[0]
    return columns


def _extract_answers(task: Task, row: DatasetRow, field: str) -> list[str]:
    """The text of each of the row's answers, or the part of it that ``answer_pattern`` matches."""
    value = row_field_value(row, field)
    if isinstance(value, ListWithText):
        raise UserError(
            f"{row.where}: {value.text[:60]} could be one answer, or a list of them. Save the file as "
            "JSON Lines, in which a text and a list look different."
        )
    if isinstance(value, dict) and not is_user_function(task.grader):
        raise UserError(
            f"{row.where}: {field} is an object, with the fields {', '.join(value)}. Name one of "
            "them in `answer`, or grade with a function of your own."
        )
    answers = []
    for text in map(as_text, value if isinstance(value, list) else [value]):
        span = last_match_span(task.answer_pattern, text) if task.answer_pattern else (0, len(text))
        if span is None:
            raise UserError(
                f"{row.where}: answer_pattern finds nothing in {text[-60:]!r}. Correct the "
                "pattern or the row."
            )
        start, end = span
        answers.append(text[start:end].strip())
    return answers


def _read_answers(task: Task, row: DatasetRow, field: str) -> list[str]:
    """The row's right answers, in the form that the grader compares. A user's own grader may need none."""
    has_user_grader = is_user_function(task.grader)
    if has_user_grader and task.answer is None and not row_has_field(row, field):
        return []
    texts = _extract_answers(task, row, field)
    try:
        references = [prepare_reference(task.grader or "", text) for text in texts]
    except UserError as error:
        raise UserError(f"{row.where}: {error}") from None
    answers = [reference for reference in references if reference]
    if not answers and not has_user_grader:
        raise UserError(f"{row.where}: {field} is empty. Fill it in, or set `drop_unanswered: true`.")
    return answers


def _mark_duplicates(items: list[Item], rows: Sequence[DatasetRow], id_field: str | None) -> list[Item]:
    """Give items that ask the same question distinct ids, and one cluster, as they are not independent."""
    copies = Counter(item.origin for item in items)
    times_seen = Counter[str]()
    marked = []
    for item, row in sorted(zip(items, rows, strict=True), key=lambda pair: (pair[0].answers, pair[0].text)):
        times_seen[item.id] += 1
        is_repeated_id = times_seen[item.id] > 1
        if id_field and is_repeated_id:
            raise UserError(
                f"{row.where}: another row also has the {id_field} {item.id!r}. Rename one, or leave "
                "out `id`."
            )
        if copies[item.origin] > 1:
            unique_id = f"{item.id}-{times_seen[item.id]}" if is_repeated_id else item.id
            marked.append(item.model_copy(update={"id": unique_id, "cluster": item.cluster or item.origin}))
        else:
            marked.append(item)
    return marked
