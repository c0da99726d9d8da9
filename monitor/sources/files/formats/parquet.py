"""Opens a Parquet file as a sheet: the column names are line 1, and the rows start at line 2."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from monitor.errors import Refusal
from monitor.sources.files import limits
from monitor.sources.files.formats.archives import UnpackedFile
from monitor.sources.files.sheet import RowBlock, Sheet, SheetRow

_FIRST_DATA_LINE = 2


def open_parquet(file: UnpackedFile) -> Sheet:
    with _open_parquet_file(file) as parquet_file:
        head = [SheetRow(1, parquet_file.schema_arrow.names)]
        if columns := next(_read_columns(parquet_file, limits.HEAD_ROWS), None):
            rows = zip(*(pc.fill_null(column.cast(pa.string()), "").to_pylist() for column in columns), strict=True)
            head += [SheetRow(line, list(cells)) for line, cells in enumerate(rows, _FIRST_DATA_LINE)]
    return Sheet(file.name, head, partial(_read_blocks, file))


@contextmanager
def _open_parquet_file(file: UnpackedFile) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with pyarrow.parquet.ParquetFile(
            file.path, buffer_size=2**16, pre_buffer=False, coerce_int96_timestamp_unit="us"
        ) as parquet_file:
            yield parquet_file
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise Refusal(f"{file.name} cannot be read as Parquet ({error}). Copy or export it again.") from error


def _read_blocks(file: UnpackedFile, _first_line: int, width: int) -> Iterator[RowBlock]:
    with _open_parquet_file(file) as parquet_file:
        row_count = 0
        for columns in _read_columns(parquet_file, max(1, 4 * limits.BLOCK_CELLS // width)):
            lines = np.arange(len(columns[0])) + row_count + _FIRST_DATA_LINE
            row_count += len(lines)
            progress = row_count / max(row_count, parquet_file.metadata.num_rows)
            yield RowBlock(lines, columns, np.full(len(lines), width), progress)


def _read_columns(parquet_file: pyarrow.parquet.ParquetFile, row_count: int) -> Iterator[list[pa.Array]]:
    # Spark and Hive write instants in UTC as INT96, a type that has no zone.
    utc_names = {column.path for column in parquet_file.schema if column.physical_type == "INT96"}
    for batch in parquet_file.iter_batches(row_count):
        named_columns = zip(batch.schema.names, batch.columns, strict=True)
        yield [_to_cells(column, is_utc=name in utc_names) for name, column in named_columns]


def _to_cells(column: pa.Array, is_utc: bool) -> pa.Array:
    """Convert floats and decimals to float64, and all other types to trimmed strings."""
    column.validate(full=True)
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_float64(column.type):
        return column
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.string()).cast(pa.float64())  # via text, so that a float32 0.1 becomes exactly 0.1
    if pa.types.is_timestamp(column.type):
        naive_texts = column.cast(pa.timestamp("us"), safe=False).cast(pa.string())
        column = pc.binary_join_element_wise(naive_texts, "Z" if column.type.tz or is_utc else "", "")
    elif pa.types.is_nested(column.type):
        column = pa.nulls(len(column))
    elif isinstance(column.type, pa.BaseExtensionType) or "binary" in str(column.type):
        column = pa.array(map(_format_object, column.to_pylist()), pa.string())
    return pc.fill_null(pc.utf8_trim_whitespace(column.cast(pa.string())), "")


def _format_object(value: object) -> str | None:
    """Older writers store text as bytes. Other bytes, such as a hash, are escaped."""
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else str(value)
