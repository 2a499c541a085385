"""Measures how much memory a Parquet or Arrow table would take, without unpacking it.

Both formats store a repeated value once. So a file of 1 MB can hold many gigabytes of rows.
"""

from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

_MIN_BYTES_PER_VALUE = 8


def parquet_bytes_by_header(file: ParquetFile) -> int:
    """A lower bound on a file's unpacked size, from the number of values and the size of their pages."""
    bytes_per_value = [
        max(_MIN_BYTES_PER_VALUE, file.schema.column(index).length or 0)
        for index in range(file.metadata.num_columns)
    ]
    size = 0
    for group_index in range(file.metadata.num_row_groups):
        row_group = file.metadata.row_group(group_index)
        for column_index, value_bytes in enumerate(bytes_per_value):
            chunk = row_group.column(column_index)
            size += max(chunk.total_uncompressed_size, value_bytes * chunk.num_values)
    return size


def parquet_bytes_of_repeated_texts(path: Path, file: ParquetFile) -> int:
    """The unpacked size of the text columns that are stored as a dictionary of values."""
    size = 0
    for group_index in range(file.metadata.num_row_groups):
        chunks = map(file.metadata.row_group(group_index).column, range(file.metadata.num_columns))
        text_columns = [
            chunk.path_in_schema
            for chunk in chunks
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
        ]
        if text_columns:
            with ParquetFile(path, metadata=file.metadata, read_dictionary=text_columns) as packed:
                size += table_bytes(packed.read_row_group(group_index, text_columns))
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
    text_types = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    if isinstance(array, pa.DictionaryArray) and array.dictionary.type in text_types:
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0)
    return int(array.nbytes)
