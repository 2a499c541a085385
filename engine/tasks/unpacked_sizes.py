"""The size of a Parquet or Arrow table in memory, found without unpacking it.

Both formats store a repeated value once. So a file of 1 MB can hold many gigabytes of rows.
"""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

_NUMBER_BYTES = 8


def parquet_bytes_by_header(file: ParquetFile) -> int:
    """A lower limit, from the number of values and the size of their pages."""
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    widths = [max(_NUMBER_BYTES, file.schema.column(k).length or 0) for k in range(file.metadata.num_columns)]
    return sum(
        max(group.column(k).total_uncompressed_size, width * group.column(k).num_values)
        for group in groups
        for k, width in enumerate(widths)
    )


def parquet_bytes_of_repeated_texts(path: Path, file: ParquetFile) -> int:
    """The size of the text columns that are stored as a dictionary of values."""
    size = 0
    for number in range(file.metadata.num_row_groups):
        chunks = map(file.metadata.row_group(number).column, range(file.metadata.num_columns))
        texts = [
            c.path_in_schema for c in chunks if c.physical_type == "BYTE_ARRAY" and c.has_dictionary_page
        ]
        if texts:
            with ParquetFile(path, metadata=file.metadata, read_dictionary=texts) as packed:
                size += table_bytes(packed.read_row_group(number, texts))
    return size


def table_bytes(table: pa.Table | pa.RecordBatch) -> int:
    """The size of a table once each value of a dictionary is written out."""
    return sum(map(_array_bytes, table.columns))


def _array_bytes(array: Any) -> int:
    if isinstance(array, pa.ChunkedArray):
        return sum(map(_array_bytes, array.chunks))
    if isinstance(array, pa.StructArray):
        return sum(map(_array_bytes, array.flatten()))
    if isinstance(array, pa.MapArray):
        return _array_bytes(array.values)
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _array_bytes(array.flatten())
    is_text = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    if isinstance(array, pa.DictionaryArray) and array.dictionary.type in is_text:
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return int(array.nbytes)
