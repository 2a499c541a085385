"""Reads the rows of a Parquet or Arrow file. pyarrow is slow to import, so import this only when needed."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
from pyarrow import ipc
from pyarrow.parquet import ParquetFile

from shamrun.engine.core import UserError
from shamrun.engine.tasks import unpacked_sizes
from shamrun.engine.tasks.dataset_rows import DatasetRow, number_rows, require_byte_limit, require_row_count

_ROWS_PER_BATCH = 256


def read_parquet_rows(path: Path) -> list[DatasetRow]:
    """Read a Parquet file. Its size is checked before it is unpacked."""
    try:
        with ParquetFile(path) as file:
            require_row_count(file.metadata.num_rows, path.name)
            require_byte_limit(unpacked_sizes.parquet_bytes_by_header(file), path)
            require_byte_limit(unpacked_sizes.parquet_bytes_of_repeated_texts(path, file), path)
            return rows_from_batches(file.iter_batches(_ROWS_PER_BATCH, use_threads=False), path)
    except pa.ArrowException as error:
        raise UserError(f"{path.name} is not a complete Parquet file ({error}). Save it again.") from None


def read_arrow_rows(path: Path) -> list[DatasetRow]:
    """Read an Arrow file in the stream format (as datasets writes it) or the file format (as pandas does)."""
    try:
        with pa.memory_map(str(path)) as file:
            if file.read_at(6, 0) != b"ARROW1":
                return rows_from_batches(ipc.open_stream(file), path)
            reader = ipc.open_file(file)
            return rows_from_batches(map(reader.get_batch, range(reader.num_record_batches)), path)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path.name} is not a complete Arrow file ({error}). Save it again.") from None


def rows_from_batches(batches: Iterable[pa.RecordBatch], path: Path) -> list[DatasetRow]:
    """Convert record batches to rows. Reading stops as soon as the size limit is exceeded."""
    checked_batches = []
    size = 0
    for batch in batches:
        size += unpacked_sizes.table_bytes(batch)
        require_byte_limit(size, path)
        checked_batches.append(batch)
    require_row_count(sum(map(len, checked_batches)), path.name)
    table = pa.Table.from_batches(checked_batches)
    for index, field in enumerate(table.schema):
        if field.type == pa.float32():
            # Convert through text, or 2.7 would become 2.700000047683716.
            table = table.set_column(index, field.name, table[index].cast("string").cast("float64"))
    return number_rows(table.to_pylist(), path)
