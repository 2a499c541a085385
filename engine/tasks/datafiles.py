"""Reads the rows of a user's dataset: JSON Lines, JSON or CSV, which may be gzipped; Parquet; or Arrow.

This module chooses the format and reads JSON. ``csv_files`` and ``arrow_files`` read the other formats.
"""

import gzip
import zlib
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from shamrun.engine.core import (
    Digest,
    UserError,
    decode_utf8,
    digest,
    file_hash,
    join_names,
    parse_json_documents,
)
from shamrun.engine.tasks.csv_files import read_csv_rows
from shamrun.engine.tasks.dataset_rows import (
    MAX_BYTES,
    MAX_ROWS,
    DatasetRow,
    number_rows,
    require_byte_limit,
    require_row_count,
)

_TEXT_SUFFIXES = (".jsonl", ".json", ".ndjson", ".csv", ".tsv")
_SUFFIXES = (*_TEXT_SUFFIXES, ".parquet", ".arrow")


def read_dataset_rows(
    path: Path, used_fields: Collection[str], columns: Sequence[str] = (), split: str | None = None
) -> list[DatasetRow]:
    """Read the rows of a file, or of a folder that the ``datasets`` library has saved.

    ``used_fields`` are the fields that the task refers to. They show where in the file the rows start.
    ``columns`` name the columns of a CSV file that has no header.
    ``split`` chooses one list of rows, if the file or folder has several.
    """
    if path.is_dir():
        rows = _read_saved_dataset(path, split)
    elif path.is_file():
        rows = _read_file(path, used_fields, columns, split)
    else:
        raise UserError(f"There is no file {path}. A relative path starts from the study's folder.")
    require_row_count(len(rows), path.name)
    return rows


def is_csv_or_tsv(name: str) -> bool:
    """Whether a file with this name is CSV or TSV."""
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def may_have_splits(name: str) -> bool:
    """Whether this may be the name of a JSON file or a saved folder, which can hold several lists of rows."""
    unzipped_name = name.lower().removesuffix(".gz")
    return unzipped_name.endswith(".json") or not unzipped_name.endswith(_SUFFIXES)


def dataset_hash(path: Path) -> Digest | None:
    """The hash of a dataset's file or saved folder, or ``None`` if it does not exist."""
    if path.is_dir():
        files = (file for pattern in ("*.json", "data-*.arrow") for file in path.rglob(pattern))
        return digest({file.relative_to(path).as_posix(): file_hash(file) for file in files})
    return file_hash(path) if path.is_file() else None


def _read_file(
    path: Path, used_fields: Collection[str], columns: Sequence[str], split: str | None
) -> list[DatasetRow]:
    is_gzipped = path.suffix.lower() == ".gz"
    suffix = Path(path.stem if is_gzipped else path.name).suffix.lower()
    if suffix not in (_TEXT_SUFFIXES if is_gzipped else _SUFFIXES):
        raise UserError(
            f"{path.name} does not have the extension of a dataset. Save it as "
            f"{join_names(_SUFFIXES, 9, 'or')}. The text formats may also be gzipped."
        )
    require_byte_limit(path.stat().st_size, path)
    if suffix not in _TEXT_SUFFIXES:
        from shamrun.engine.tasks.arrow_files import read_arrow_rows, read_parquet_rows

        return read_parquet_rows(path) if suffix == ".parquet" else read_arrow_rows(path)
    text = decode_utf8(_decompress(path) if is_gzipped else path.read_bytes(), path)
    if not text.strip():
        return []
    if is_csv_or_tsv(path.name):
        return read_csv_rows(text, path, used_fields, columns)
    return _read_json_rows(text, path, used_fields, split)


def _decompress(path: Path) -> bytes:
    """Decompress a gzip file. Its size is measured first, so that one that is too large takes no memory."""
    try:
        with gzip.open(path) as file:
            require_byte_limit(file.seek(MAX_BYTES + 1), path)
        return gzip.decompress(path.read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path.name} is not a complete gzip file ({error}). Save it again.") from None


def _read_json_rows(
    text: str, path: Path, used_fields: Collection[str], split: str | None
) -> list[DatasetRow]:
    """Read JSON Lines, or one JSON document that holds a list of rows."""
    documents = list(islice(parse_json_documents(text, path, unique_keys=True), MAX_ROWS + 1))
    content = None
    if len(documents) == 1:
        _, document = documents[0]
        content = _unwrap_rows(document, path, used_fields, split)
    if isinstance(content, list):
        rows = number_rows(content, path)
    else:
        rows = [DatasetRow(f"{path.name}, line {line}", record) for line, record in documents]
    for row in rows:
        if not isinstance(row.columns, dict):
            raise UserError(
                f'{row.where} is not a JSON object. Write each item as {{"prompt": …, "answer": …}}.'
            )
    return rows


def _unwrap_rows(document: Any, path: Path, used_fields: Collection[str], split: str | None) -> Any:
    """Take the list of rows out of an object such as ``{"name": …, "rows": […]}``.

    Any other document is returned as it is.
    """
    if not isinstance(document, dict):
        return document
    row_lists = {name: value for name, value in document.items() if _is_list_of_rows(value, used_fields)}
    if split in row_lists:
        return row_lists[split]
    if len(row_lists) > 1:
        raise UserError(
            f"{path.name} holds several lists of rows. Set `split` to {join_names(row_lists, 9, 'or')}."
        )
    return next(iter(row_lists.values()), document)


def _is_list_of_rows(value: Any, used_fields: Collection[str]) -> bool:
    """Whether a value is a list that starts with an object that has one of the fields in use."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return False
    # Of a nested field such as reward_model.ground_truth, the first part counts too.
    names = {part.casefold() for name in used_fields for part in (name, name.partition(".")[0])}
    return any(field.strip().casefold() in names for field in value[0])


def _read_saved_dataset(path: Path, split: str | None) -> list[DatasetRow]:
    import datasets
    from pyarrow import ArrowException

    from shamrun.engine.tasks.arrow_files import rows_from_batches

    try:
        dataset = datasets.load_from_disk(str(path))
    except (OSError, ValueError, ArrowException) as error:
        raise UserError(f"{path} is a folder, but not one that `save_to_disk` wrote: {error}") from None
    if isinstance(dataset, datasets.DatasetDict):
        if split not in dataset:
            raise UserError(
                f"{path.name} has no split {split}. Set `split` to {join_names(dataset, 9, 'or')}."
            )
        dataset = dataset[split]
    return rows_from_batches(dataset.data.table.to_batches(), path)
