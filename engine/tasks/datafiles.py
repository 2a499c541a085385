"""Reads the rows of a user's dataset: JSON Lines, JSON or CSV, which may be gzipped; Parquet; or Arrow."""

import ast
import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from shamrun.engine.core import (
    Digest,
    UserError,
    decode_utf8,
    digest,
    file_hash,
    find_header,
    join_names,
    json_documents,
)

MOST_BYTES, MOST_ROWS = 2 * 1024**3, 2_000_000
_BATCH_ROWS = 256
_NUMERAL = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d\d?)?")
_TEXT_KINDS = (".jsonl", ".json", ".ndjson", ".csv", ".tsv")
_KINDS = (*_TEXT_KINDS, ".parquet", ".arrow")


class Row(NamedTuple):
    where: str
    columns: dict[str, Any]


class WrittenNumber(float):
    """A cell such as ``2.50``: a number to the user's functions, and as it was written in a prompt."""

    text: str


class WrittenList(list[Any]):
    """A cell that holds a list, in JSON or as pandas writes one."""

    text: str


def read_rows(
    path: Path, wanted: Collection[str], columns: Sequence[str] = (), split: str | None = None
) -> list[Row]:
    """The rows of a file, or of a folder that ``datasets`` has saved.

    ``wanted`` are the fields in use, which show where a file's rows start. ``columns`` name those of a CSV
    file with no header. ``split`` chooses among several lists of rows, where a file or folder has several.
    """
    if path.is_dir():
        rows = _saved_dataset(path, split)
    elif not path.is_file():
        raise UserError(f"There is no file {path}. A relative path starts from the study's folder.")
    else:
        rows = _file(path, wanted, columns, split)
    require_size(len(rows), path.name)
    return rows


def is_table(name: str) -> bool:
    """Whether a file with this name is CSV or TSV."""
    return name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def may_have_splits(name: str) -> bool:
    """Whether this may name a JSON file or a saved folder, which can hold several lists of rows."""
    bare = name.lower().removesuffix(".gz")
    return bare.endswith(".json") or not bare.endswith(_KINDS)


def data_hash(path: Path) -> Digest | None:
    """The hash of a file or of a saved folder, or ``None`` if there is neither."""
    if path.is_dir():
        files = (file for pattern in ("*.json", "data-*.arrow") for file in path.rglob(pattern))
        return digest({file.relative_to(path).as_posix(): file_hash(file) for file in files})
    return file_hash(path) if path.is_file() else None


def _file(path: Path, wanted: Collection[str], columns: Sequence[str], split: str | None) -> list[Row]:
    is_zipped = path.suffix.lower() == ".gz"
    kind = Path(path.stem if is_zipped else path.name).suffix.lower()
    if kind not in (_TEXT_KINDS if is_zipped else _KINDS):
        raise UserError(
            f"{path.name} is not named as a dataset is. Save it as {join_names(_KINDS, 9, 'or')}. Those that are "
            "text may also be gzipped."
        )
    _require_bytes(path.stat().st_size, path)
    if kind not in _TEXT_KINDS:
        return _parquet(path) if kind == ".parquet" else _arrow(path)
    text = decode_utf8(_unzipped(path) if is_zipped else path.read_bytes(), path)
    if not text.strip():
        return []
    return _table(text, path, wanted, columns) if is_table(path.name) else _objects(text, path, wanted, split)


def _unzipped(path: Path) -> bytes:
    """Its size is counted first, so that a small file that unpacks to too much takes no memory."""
    try:
        with gzip.open(path) as file:
            _require_bytes(file.seek(MOST_BYTES + 1), path)
        return gzip.decompress(path.read_bytes())
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path.name} is not a complete gzip file ({error}). Save it again.") from None


def require_size(rows: int, name: str) -> None:
    if not rows:
        raise UserError(f"{name} has no rows. Give it one for each item.")
    if rows > MOST_ROWS:
        raise UserError(
            f"{name} has more than {MOST_ROWS:,} rows, the limit for a dataset. Save a part of it."
        )


def _require_bytes(size: int, path: Path) -> None:
    if size > MOST_BYTES:
        raise UserError(f"{path.name} holds more than {MOST_BYTES >> 30} GB, the limit for a dataset.")


def _objects(text: str, path: Path, wanted: Collection[str], split: str | None) -> list[Row]:
    documents = [*islice(json_documents(text, path, unique_keys=True), MOST_ROWS + 1)]
    only = _unwrapped(documents[0][1], path, wanted, split) if len(documents) == 1 else None
    if isinstance(only, list):
        rows = _numbered(only, path)
    else:
        rows = [Row(f"{path.name}, line {line}", row) for line, row in documents]
    if stranger := next((row for row in rows if not isinstance(row.columns, dict)), None):
        raise UserError(
            f'{stranger.where} is not a JSON object. Write each item as {{"prompt": …, "answer": …}}.'
        )
    return rows


def _unwrapped(document: Any, path: Path, wanted: Collection[str], split: str | None) -> Any:
    """The list of rows in an object that wraps it, as in ``{"name": …, "rows": […]}``."""
    if not isinstance(document, dict):
        return document
    lists = {
        name: value
        for name, value in document.items()
        if isinstance(value, list) and value and isinstance(value[0], dict) and _names_one(value[0], wanted)
    }
    if split in lists:
        return lists[split]
    if len(lists) > 1:
        raise UserError(
            f"{path.name} holds several lists of rows. Set `split` to {join_names(lists, 9, 'or')}."
        )
    return next(iter(lists.values()), document)


def _names_one(fields: Collection[str], wanted: Collection[str]) -> bool:
    names = {part.casefold() for name in wanted for part in (name, name.partition(".")[0])}
    return any(field.strip().casefold() in names for field in fields)


def _numbered(rows: list[Any], path: Path) -> list[Row]:
    return [Row(f"{path.name}, row {number}", row) for number, row in enumerate(rows, 1)]


def _parquet(path: Path) -> list[Row]:
    from pyarrow import ArrowException
    from pyarrow.parquet import ParquetFile

    from shamrun.engine.tasks import unpacked_sizes

    try:
        with ParquetFile(path) as file:
            require_size(file.metadata.num_rows, path.name)
            _require_bytes(unpacked_sizes.parquet_bytes_by_header(file), path)
            _require_bytes(unpacked_sizes.parquet_bytes_of_repeated_texts(path, file), path)
            return _rows_of_batches(file.iter_batches(_BATCH_ROWS, use_threads=False), path)
    except ArrowException as error:
        raise UserError(f"{path.name} is not a whole Parquet file ({error}). Save it again.") from None


def _arrow(path: Path) -> list[Row]:
    from pyarrow import ArrowException, ipc, memory_map

    try:
        with memory_map(str(path)) as file:
            # Arrow has two formats under one name. datasets writes streams, and pandas files.
            if file.read_at(6, 0) != b"ARROW1":
                return _rows_of_batches(ipc.open_stream(file), path)
            reader = ipc.open_file(file)
            return _rows_of_batches(map(reader.get_batch, range(reader.num_record_batches)), path)
    except (ArrowException, OSError) as error:
        raise UserError(f"{path.name} is not a whole Arrow file ({error}). Save it again.") from None


def _saved_dataset(path: Path, split: str | None) -> list[Row]:
    import datasets
    from pyarrow import ArrowException

    try:
        found = datasets.load_from_disk(str(path))
    except (OSError, ValueError, ArrowException) as error:
        raise UserError(f"{path} is a folder, but not one that `save_to_disk` wrote: {error}") from None
    if isinstance(found, datasets.DatasetDict):
        if split not in found:
            raise UserError(f"{path.name} has no split {split}. Set `split` to {join_names(found, 9, 'or')}.")
        found = found[split]
    return _rows_of_batches(found.data.table.to_batches(), path)


def _rows_of_batches(batches: Iterable[Any], path: Path) -> list[Row]:
    """Reading stops as soon as the limit on size is passed."""
    from pyarrow import Table, float32

    from shamrun.engine.tasks.unpacked_sizes import table_bytes

    kept, size = [], 0
    for batch in batches:
        _require_bytes(size := size + table_bytes(batch), path)
        kept.append(batch)
    require_size(sum(map(len, kept)), path.name)
    table = Table.from_batches(kept)
    for k, field in enumerate(table.schema):
        if field.type == float32():  # or 2.7 would become 2.700000047683716
            table = table.set_column(k, field.name, table[k].cast("string").cast("float64"))
    return _numbered(table.to_pylist(), path)


def _layout(text: str, path: Path, wanted: Collection[str], columns: Sequence[str]) -> tuple[int, str]:
    """How many lines come before a table, and its delimiter."""
    first, delimiter, cells = find_header(text, columns or wanted)
    if columns and [*map(str.casefold, cells)] != [*map(str.casefold, columns)]:

        def has_all_columns(delimiter: str) -> bool:
            lines = csv.reader(io.StringIO(text[: 1024**2], newline=None), delimiter=delimiter)
            return len(next((cells for cells in lines if any(cells)), [])) >= len(columns)

        if (
            fitting := next(filter(has_all_columns, "\t,;|" if ".tsv" in path.name else ",;\t|"), None)
        ) is None:
            raise UserError(
                f"The first row of {path.name} has fewer cells than the {len(columns)} `columns`."
            )
        return 0, fitting
    names = {name.casefold() for name in wanted if len(name) > 1}  # a cell such as B may be an answer
    if not columns and names and text.strip() and names.isdisjoint(map(str.casefold, cells)):
        raise UserError(
            f"{path.name} seems to have no header: no line names "
            f"{join_names(dict.fromkeys(wanted), 6, 'or')}. Its "
            f"first row is {join_names((repr(cell[:30]) for cell in cells), 8)}. Name its "
            "columns in order, as in "
            "`columns: [question, answer]`, or use the names that it has."
        )
    return first, delimiter


def _table(text: str, path: Path, wanted: Collection[str], columns: Sequence[str]) -> list[Row]:
    csv.field_size_limit(MOST_BYTES - 1)
    first, delimiter = _layout(text, path, wanted, columns)
    reader = csv.reader(
        islice(io.StringIO(text, newline=None), first, None),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    try:
        header = [*columns] or [name.strip() for name in next(reader, [])]
        filled = ((first + reader.line_num, cells) for cells in reader if "".join(cells).strip())
        records = [*islice(filled, MOST_ROWS + 1)]
    except csv.Error as error:
        raise UserError(f"{path.name}, line {first + reader.line_num}: {error}. Check its quotes.") from None
    require_size(len(records), path.name)
    if twice := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{path.name} has more than one column {twice[0]}. Rename one.")
    rows = []
    for line, cells in records:
        if "".join(cells[len(header) :]).strip():
            raise UserError(
                f"{path.name}, line {line} has more cells than there are columns. Quote any that holds "
                f"{delimiter!r}."
            )
        if [cell.strip().casefold() for cell in cells] != [
            *map(str.casefold, header)
        ]:  # as where files were joined end to end
            rows.append(
                Row(f"{path.name}, line {line}", {n: c for n, c in zip(header, cells, strict=False) if n})
            )
    return _typed(rows)


def _typed(rows: list[Row]) -> list[Row]:
    """A column of numbers or of lists holds those, as it would in JSON. The user's functions can tell."""
    for name in rows[0].columns if rows else ():
        cells = [row.columns.get(name, "").strip() for row in rows]
        for read in (_number, _list) if any(cells) else ():
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                for row, value in zip(rows, [read(cell) if cell else None for cell in cells], strict=True):
                    row.columns[name] = value
    return rows


def _number(cell: str) -> int | float:
    if not _NUMERAL.fullmatch(cell):
        raise ValueError(cell)
    value: int | float = json.loads(cell)
    if repr(value) != cell:
        value = WrittenNumber(value)
        value.text = cell
    return value


def _list(cell: str) -> WrittenList:
    if not cell.startswith("["):
        raise ValueError(cell)
    try:
        found = WrittenList(json.loads(cell))
    except ValueError:
        found = WrittenList(ast.literal_eval(cell))
    found.text = cell
    return found
