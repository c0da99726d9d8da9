"""Opens delimited text (CSV, TSV and similar) as a sheet, and detects its separator."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from monitor.errors import Refusal
from monitor.sources.files import limits
from monitor.sources.files.formats.archives import UnpackedFile
from monitor.sources.files.formats.text import check_line_lengths, open_text
from monitor.sources.files.sheet import RowBlock, Sheet, SheetRow, build_blocks
from monitor.sources.files.structure.table import score_table_structure

# In order of preference: commas also occur inside numbers, and spaces inside timestamps.
_SEPARATORS = "\t;|, "
_SPACE_SEPARATOR_PENALTY = 3
_IGNORED_CHARACTERS = ("\0", "\ufeff", "\x1a")  # padding, byte-order marks of concatenated files, DOS end-of-file
_TEXT_FORMULA = re.compile(r'(?<![^\n\t;|,])=("[^"\n]*")(?![^\n\t;|,])')  # ="0012" makes a spreadsheet keep the text
_MAX_QUOTE_LOOKAHEAD_LINES = 20


def open_delimited(file: UnpackedFile, encoding: str, growing: bool) -> Sheet:
    with open_text(file, encoding) as stream:
        lines = _read_complete_lines(stream, limits.HEAD_CHARACTERS, file.name, 1).split("\n", limits.HEAD_ROWS)
    if growing and len(lines) > 1:
        lines.pop()  # it may be incomplete, and must not affect the inferred structure
    head_text = "\n".join(lines[: limits.HEAD_ROWS])
    candidates = [separator for separator in _SEPARATORS if separator in head_text] or [","]
    heads = {separator: _parse_head(head_text, separator) for separator in candidates}

    def score_separator(separator: str) -> float:
        return score_table_structure(heads[separator]) / (_SPACE_SEPARATOR_PENALTY if separator == " " else 1)

    separator = max(candidates, key=score_separator)
    return Sheet(file.name, heads[separator], partial(_read_blocks, file, encoding, separator), separator)


def _read_complete_lines(stream: io.TextIOWrapper, character_count: int, file_name: str, first_line: int) -> str:
    """Read `character_count` characters, and continue to the end of the line and of an open quoted cell."""
    read_line = partial(stream.readline, limits.MAX_LINE_LENGTH + 1)
    text = stream.read(character_count) + read_line()
    if '"' in text and text.count('"') % 2:
        for next_line in islice(iter(read_line, ""), _MAX_QUOTE_LOOKAHEAD_LINES):
            text += next_line
            if next_line.count('"') % 2:
                break
    check_line_lengths(text, file_name, first_line)
    if '="' in text:
        text = _TEXT_FORMULA.sub(r"\1", text)
    for character in _IGNORED_CHARACTERS:
        text = text.replace(character, "")
    return text


def _parse_head(text: str, separator: str) -> list[SheetRow]:
    try:
        return list(_parse_rows(text, separator, 1, ""))
    except Refusal:
        # A quote is not closed, so ignore quoting. If it is in the data rows, `_read_blocks` refuses it later.
        lines = enumerate(text.replace('"', "").split("\n"), 1)
        return [SheetRow(number, [cell.strip() for cell in line.split(separator)]) for number, line in lines]


def _parse_rows(text: str, separator: str, first_line: int, file_name: str) -> Iterator[SheetRow]:
    lines = map(str.strip, io.StringIO(text)) if separator == " " else io.StringIO(text)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    # A multi-line cell that contains something like a data row is the result of an unclosed quote.
    embedded_row = re.compile(rf"\n(?=.*\d[-/.:]\d).*{re.escape(separator)}|\n\d+{re.escape(separator)}")
    line = first_line
    try:
        for cells in reader:
            next_line = first_line + reader.line_num
            if next_line > line + 1 and any(map(embedded_row.search, cells)):
                raise csv.Error("it includes the following rows")
            yield SheetRow(line, [cell.strip() for cell in cells])
            line = next_line
    except csv.Error as error:
        raise Refusal(f"{file_name}, line {line}: a cell does not end ({error}). Close or remove its quote.") from error


def _read_blocks(file: UnpackedFile, encoding: str, separator: str, first_line: int, width: int) -> Iterator[RowBlock]:
    file_size = max(1, file.path.stat().st_size)
    line = first_line
    with open_text(file, encoding) as stream:
        for _ in range(first_line - 1):
            stream.readline()
        while text := _read_complete_lines(stream, limits.BLOCK_CHARACTERS, file.name, line):
            progress = min(1.0, os.lseek(stream.fileno(), 0, os.SEEK_CUR) / file_size)
            next_line = line + text.count("\n")
            is_unterminated = not text.endswith("\n")
            if block := _parse_uniform_block(text, separator, np.arange(line, next_line + is_unterminated), width):
                blocks = iter([block])
            else:
                blocks = build_blocks(_parse_rows(text, separator, line, file.name), width, lambda _: 0.0)
            for block in blocks:
                has_last_line = bool(block.lines[-1] == next_line)
                yield replace(block, progress=progress, is_unterminated=is_unterminated and has_last_line)
            if is_unterminated:
                return  # anything appended since then is the remainder of that line
            line = next_line


def _parse_uniform_block(text: str, separator: str, lines: np.ndarray, width: int) -> RowBlock | None:
    """Fast path, with Arrow's parser. Returns None unless every line is one row and all rows have the same width."""
    has_quotes = '"' in text
    column_count = width if has_quotes else text.count(separator, 0, text.find("\n")) + 1
    is_too_short = column_count * len(lines) > 2 * len(text)
    has_padded_quotes = has_quotes and f'{separator} "' in text  # Arrow cannot skip the space before a quote
    if separator == " " or is_too_short or has_padded_quotes:
        return None
    names = [str(index) for index in range(column_count)]
    data = text.encode(errors="replace")
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [pc.utf8_trim_whitespace(column).combine_chunks() for column in table.columns]
    if len(table) != len(lines) or any(pc.any(pc.not_equal(extra, "")).as_py() for extra in columns[width:]):
        return None
    columns = columns[:width] + [pa.repeat("", len(lines))] * (width - column_count)
    return RowBlock(lines, columns, np.full(len(lines), min(column_count, width)), 0.0)
