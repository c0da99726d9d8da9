"""The binary formats of `reading_chunks` and `series_chunks`. Both are lossless.

docs/reference/database.md specifies them.
Both store floats as lists: each list is scaled to integers if some scale does that
exactly, and its integers are delta-coded, zigzag-coded and split into byte planes before compression.
"""

import json
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from monitor.core.tables import FloatTable, NamedTable

_ByteArray = NDArray[np.uint8]
_IntArray = NDArray[np.int64]

# Indexed by scale code: 10^c, then 6 × 10^c, which fits the hourly means of readings taken every 10 minutes.
_SCALES = np.outer([1, 6], 10.0 ** np.arange(10)).ravel()
_RAW_FLOATS_CODE = 255  # the scale code of a list that no scale fits
_TIMES_HEADER = struct.Struct("<Iqq")  # count, first time, tick
_SCALE_SAMPLE_SIZE = 4
_MAX_GROUP_COLUMNS = 64  # of the tables that are scaled together; more would not fit in the CPU cache
_HEADER_ENCODER = json.JSONEncoder(separators=(",", ":"))
_MIN_BLOCK_BYTES = 64


def pack_readings(chunks: Iterable[tuple[_IntArray, NDArray[np.float64]]]) -> Iterator[bytes]:
    """Yield the bytes of each chunk of times (microseconds since 1970) and values."""
    # Consecutive chunks of similar length are padded into one array, so that one vectorized search finds their scales.
    for _, group_iterator in groupby(chunks, lambda chunk: len(chunk[0]).bit_length()):
        group = list(group_iterator)
        padded = np.full((len(group), max(len(times) for times, _ in group)), np.nan)
        for row, (_, values) in zip(padded, group, strict=True):
            row[: len(values)] = values
        for (times, values), code, scaled in zip(group, *_scale_to_integers(padded), strict=True):
            value_sections = _encode_lists(values[None], code[None], scaled[None, : len(values)])
            yield _compress_sections([_encode_times(times), *value_sections])


def unpack_readings(data: bytes) -> tuple[_IntArray, NDArray[np.float64]]:
    body = zlib.decompress(data)
    count, first_time, tick = _TIMES_HEADER.unpack_from(body)
    ticks, remaining = _decode_integers(np.frombuffer(body, np.uint8, offset=_TIMES_HEADER.size), count)
    return first_time + ticks * tick, _decode_lists(remaining, (1, count), np.dtype(np.float64))[0]


def count_readings(data: bytes) -> int:
    """Return the length of the arrays of `unpack_readings(data)`, from the header alone."""
    return int(_TIMES_HEADER.unpack(zlib.decompressobj().decompress(data, _TIMES_HEADER.size))[0])


def pack_integer_lists(lists: Iterable[_IntArray]) -> bytes:
    return _compress_sections([section for integers in lists for section in _encode_integers(integers)])


def iterate_integer_lists(data: bytes, length: int) -> Iterator[_IntArray]:
    """Decode a result of `pack_integer_lists`, whose lists each have `length` integers."""
    remaining = np.frombuffer(zlib.decompress(data), np.uint8)
    while len(remaining):
        integers, remaining = _decode_integers(remaining, length)
        yield integers


def pack_tables(tables: Sequence[NamedTable]) -> list[bytes]:
    """Return the bytes of each table. One vectorized search finds the scales of several tables of the same type."""
    indices_by_type = defaultdict(list)
    for index, (_, table) in enumerate(tables):
        indices_by_type[table.dtype, len(table)].append(index)
    packed: dict[int, bytes] = {}
    for indices in indices_by_type.values():
        group_size = max(_MAX_GROUP_COLUMNS // max(1, *(len(tables[index][0]) for index in indices)), 1)
        for group in batched(indices, group_size, strict=False):
            packed.update(zip(group, _pack_table_group([tables[index] for index in group]), strict=True))
    return [packed[index] for index in range(len(tables))]


def _pack_table_group(tables: Sequence[NamedTable]) -> Iterator[bytes]:
    lists = np.concatenate([table.T for _, table in tables])
    # The latest chunk of a series is rewritten in every run, and on average its second half is still NaN.
    used_rows = np.flatnonzero(~np.isnan(lists).all(axis=0))
    codes, scaled = _scale_to_integers(lists[:, : used_rows.max(initial=0) + 1])
    stop = 0
    for columns, table in tables:
        header = {"columns": columns, "rows": len(table), "type": table.dtype.str}
        start, stop = stop, stop + len(columns)
        sections = _encode_lists(table.T, codes[start:stop], scaled[start:stop])
        yield _compress_sections([_HEADER_ENCODER.encode(header).encode() + b"\n", *sections])


def unpack_table(data: bytes) -> NamedTable:
    header_line, body = zlib.decompress(data).split(b"\n", 1)
    columns, row_count, dtype = _parse_table_header(header_line)
    return list(columns), _decode_lists(np.frombuffer(body, np.uint8), (len(columns), row_count), dtype).T


@lru_cache(64)  # most chunks of a device have the same header
def _parse_table_header(line: bytes) -> tuple[tuple[str, ...], int, np.dtype[Any]]:
    header = json.loads(line)
    return tuple(header["columns"]), header["rows"], np.dtype(header["type"])


def _encode_times(times: _IntArray) -> bytes:
    first_time = times[0] if len(times) else 0
    # Counted in ticks, the greatest common divisor of the steps, a typical step takes one byte instead of four.
    tick = np.gcd.reduce(times[1:] - times[:-1]) or 1
    return b"".join([_TIMES_HEADER.pack(len(times), first_time, tick), *_encode_integers((times - first_time) // tick)])


def _scale_to_integers(lists: FloatTable) -> tuple[_ByteArray, _IntArray]:
    """For each row of `lists`, return the code of the first scale that makes it integers exactly, and the integers.

    Integers compress much better than floats. A row that no scale fits gets `_RAW_FLOATS_CODE` and zeros.
    """
    dtype = lists.dtype
    filled = np.where(np.isnan(lists), 0, lists).astype(np.float64, order="C", copy=False)

    def mask_exact(values: NDArray[np.float64], integers: NDArray[np.float64], scales: Any) -> NDArray[np.bool_]:
        return np.asarray((integers / scales).astype(dtype, copy=False) == values)

    codes, scaled = np.full(len(filled), _RAW_FLOATS_CODE, np.uint8), np.zeros(filled.shape, np.int64)
    # By scale and row. The magnitude and a few values of each row exclude most scales without a full check.
    magnitudes = np.abs(filled).max(axis=1, initial=0)
    is_candidate = magnitudes < 2 ** np.finfo(dtype).nmant / _SCALES[:, None]
    rows = np.arange(len(filled))
    samples = np.vstack([magnitudes, filled.T[:: filled.shape[1] // _SCALE_SAMPLE_SIZE + 1]])[:, None]
    with np.errstate(over="ignore"):
        while True:
            is_candidate &= mask_exact(samples, np.rint(samples * _SCALES[:, None]), _SCALES[:, None]).all(axis=0)
            if not (has_candidate := is_candidate.any(axis=0)).any():
                return codes, scaled
            rows, is_candidate = rows[has_candidate], is_candidate[:, has_candidate]
            row_codes, values = is_candidate.argmax(axis=0), filled[rows]
            integers = np.rint(values * _SCALES[row_codes, None])
            is_exact = mask_exact(values, integers, _SCALES[row_codes, None])
            is_done = is_exact.all(axis=1)
            codes[rows[is_done]], scaled[rows[is_done]] = row_codes[is_done], integers[is_done]
            if is_done.all():
                return codes, scaled
            is_candidate[:, is_done] = False
            samples = values[np.arange(len(rows)), is_exact.argmin(axis=1)][None, None]  # each row's counterexample


def _encode_lists(lists: FloatTable, codes: _ByteArray, scaled: _IntArray) -> list[bytes]:
    """Return the sections: scale codes and the bitmap of values that are not NaN, then integers, then raw floats.

    `scaled` may lack the last columns of `lists` if they are NaN.
    """
    is_scaled = is_present = ~np.isnan(lists)
    header, float_planes = codes.tobytes() + np.packbits(is_present).tobytes(), []
    if _RAW_FLOATS_CODE in header[: len(codes)]:
        is_scaled = is_present & (codes != _RAW_FLOATS_CODE)[:, None]
        float_planes = _split_byte_planes(lists[is_present & ~is_scaled], lists.itemsize)
    return [header, *_encode_integers(scaled[is_scaled[:, : scaled.shape[1]]]), *float_planes]


def _decode_lists(data: _ByteArray, shape: tuple[int, int], dtype: np.dtype[Any]) -> FloatTable:
    list_count, value_count = shape[0], shape[0] * shape[1]
    codes = data[:list_count, None]
    is_scaled = is_present = np.unpackbits(data[list_count:], count=value_count).view(bool).reshape(shape)
    if _RAW_FLOATS_CODE in codes.tobytes():
        is_scaled = is_present & (codes != _RAW_FLOATS_CODE)
    header_size, scaled_count = list_count + (value_count + 7) // 8, int(np.count_nonzero(is_scaled))
    scaled, float_planes = _decode_integers(data[header_size:], scaled_count)
    if scaled_count == value_count:
        lists = scaled.reshape(shape) / _SCALES[codes]
    else:
        lists = np.full(shape, np.nan)
        lists[is_scaled] = scaled
        lists /= _SCALES.take(codes, mode="clip")
    if len(float_planes):
        lists[is_present & ~is_scaled] = float_planes.reshape(dtype.itemsize, -1).T.copy().view(dtype)[:, 0]
    return lists.astype(dtype, copy=False)


def _encode_integers(integers: _IntArray) -> list[bytes]:
    deltas = integers.copy()
    deltas[1:] -= integers[:-1]
    zigzag = ((deltas << 1) ^ (deltas >> 63)).astype("<u8")  # small deltas of either sign get leading zero bytes
    byte_width = (int(zigzag.max(initial=0)).bit_length() + 7) // 8
    return [bytes([byte_width]), *_split_byte_planes(zigzag, byte_width)]


def _decode_integers(data: _ByteArray, count: int) -> tuple[_IntArray, _ByteArray]:
    """Return the `count` integers at the start of `data`, and the bytes after them."""
    byte_width = int(data[0])
    if not byte_width:  # all are 0, as most contributions and problems are
        return np.zeros(count, np.int64), data[1:]
    item_size = 1 << (byte_width - 1).bit_length()  # narrow integers take less time
    integer_bytes = np.zeros((count, item_size), np.uint8)
    for plane in range(byte_width):
        integer_bytes[:, plane] = data[1 + plane * count : 1 + (plane + 1) * count]
    zigzag = integer_bytes.view(f"<u{item_size}")[:, 0]
    deltas = ((zigzag >> 1) ^ -(zigzag & 1)).view(f"i{item_size}")
    return deltas.cumsum(dtype=np.int64), data[1 + byte_width * count :]


def _split_byte_planes(numbers: NDArray[Any], plane_count: int) -> list[bytes]:
    """Return all first bytes, all second bytes and so on. Within a plane, adjacent bytes are similar."""
    return [plane.tobytes() for plane in numbers.view(np.uint8).reshape(-1, numbers.itemsize).T[:plane_count]]


def _compress_sections(sections: list[bytes]) -> bytes:
    """Return one zlib stream, in which each large section ends a deflate block and so has its own Huffman code.

    Noisy data has no repeated strings, so run-length matching is both smaller and faster than the default strategy.
    """
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    blocks = [
        compressor.compress(section) + (compressor.flush(zlib.Z_BLOCK) if len(section) > _MIN_BLOCK_BYTES else b"")
        for section in sections
    ]
    return b"".join(blocks) + compressor.flush()
