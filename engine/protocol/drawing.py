"""Draws a task's items from their source: a built-in task, a file, or a dataset on the Hub."""

from pathlib import Path

from shamrun.engine.core import Digest, digest, hub, resolve_path
from shamrun.engine.protocol.data import fields_used, rows_to_items
from shamrun.engine.protocol.task import Task
from shamrun.engine.tasks import (
    DatasetRow,
    Item,
    Message,
    Split,
    generate_items,
    items_to_jsonl,
    read_dataset_rows,
    require_row_count,
)


def draw_items(
    task: Task,
    folder: Path,
    with_columns: bool = False,
    commits: dict[str, str] | None = None,
    default_split: Split = "test",
) -> list[Item]:
    """Make a task's items. A file or a dataset gives all of its items, and the caller applies ``task.items``.

    Relative paths start from ``folder``. With ``with_columns``, each item carries its row, for the user's
    functions. A dataset's commit is looked up in ``commits``, and is added to it if it is missing.
    """
    if task.builtin:
        items = generate_items(task.builtin, task.builtin_split, task.items, task.seed)
        return [_apply_task_settings(item, task, with_columns) for item in items]
    if task.file:
        split = task.split or ("train" if task.holdout else default_split)
        rows = read_dataset_rows(resolve_path(folder, task.file), fields_used(task), task.columns, split)
    else:
        rows = _fetch_hub_rows(task, {} if commits is None else commits)
    return rows_to_items(task, rows, with_columns)


def items_hash(items: list[Item]) -> Digest:
    """The hash of a list of items, under which a freeze stores them."""
    return digest(items_to_jsonl(items))


def dataset_key(task: Task) -> str:
    """The name under which a freeze records the commit of a task's dataset."""
    return f"{task.dataset}@{task.revision or 'main'}"


def _apply_task_settings(item: Item, task: Task, with_columns: bool) -> Item:
    """Give a built-in item the grading and the kind of prompt that the protocol asks for."""
    return item.model_copy(
        update={
            "grader": task.grader,
            "pattern": task.pattern,
            "full_marks": task.full_marks,
            "prompt": (Message(role="user", content=item.text),) if task.chat else item.prompt,
            "columns": {"answer": item.answers[0]} if with_columns else {},
        }
    )


def _fetch_hub_rows(task: Task, commits: dict[str, str]) -> list[DatasetRow]:
    key = dataset_key(task)
    if key not in commits:
        commits[key] = hub.pin_dataset(task.source, task.revision)
    dataset = hub.fetch_dataset(task.source, task.config, task.split, commits[key])
    require_row_count(len(dataset), task.source)
    return [DatasetRow(f"{task.source}, row {number}", row) for number, row in enumerate(dataset.to_list())]
