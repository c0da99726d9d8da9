"""`read_file`: opens each sheet of a file in its format, and streams its tables as batches."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import tzinfo
from itertools import combinations
from pathlib import Path

import numpy as np

from monitor.errors import Refusal
from monitor.sources.batch import Batch, normalize_name
from monitor.sources.files.device_names import UNNAMED_DEVICE, apply_default_device
from monitor.sources.files.formats.archives import UnpackedFile, unpack_files
from monitor.sources.files.formats.delimited import open_delimited
from monitor.sources.files.formats.json_files import open_json
from monitor.sources.files.formats.parquet import open_parquet
from monitor.sources.files.formats.text import ASSUMED_ENCODING, detect_file_encoding
from monitor.sources.files.formats.workbook import open_workbook
from monitor.sources.files.options import FileOptions
from monitor.sources.files.report import FileReport, quote_text
from monitor.sources.files.sheet import Sheet, TableNotFoundError
from monitor.sources.files.streaming.table_reader import TableReader
from monitor.sources.files.structure.derived_times import derive_time_columns
from monitor.sources.files.structure.table import find_tables
from monitor.sources.parsing.timezones import parse_timezone


def read_file(path: Path, options: FileOptions, report: FileReport) -> Iterator[Batch]:
    """Stream the readings of `path`, and fill in `report`.

    A `Refusal` can be raised after some batches have been yielded. The caller must then discard them.
    """
    zone = validate_file_options(options)
    skipped_sheet_errors: list[TableNotFoundError] = []
    has_readings = False
    try:
        for file in unpack_files(path, report, options.original_path):
            # An archive can be opened only when it is complete, so its members are not growing.
            file_options = options if file.path == path else replace(options, growing=False)
            try:
                batches = _read_unpacked_file(file, zone, file_options, report, skipped_sheet_errors)
                for batch in apply_default_device(batches, file.original_path):
                    has_readings = True
                    yield batch
            except TableNotFoundError as error:
                skipped_sheet_errors.append(error)
    except OSError as error:
        raise Refusal(
            f"{path.name} cannot be read: {error.strerror or error}. Check the path and its permissions."
        ) from error
    if not has_readings:
        if skipped_sheet_errors:
            raise skipped_sheet_errors[0]
        raise Refusal(f"{path.name} contains no table. Export it again.")
    for sheet_error in skipped_sheet_errors:
        first_clause = str(sheet_error).split("; ")[0].split(". ")[0]
        report.add_note(f"Skipped: {first_clause}.")
    report.progress = 1.0


def validate_file_options(options: FileOptions) -> tzinfo:
    """Refuse an invalid `placeholders`, `encoding` or `timezone`. Return the parsed time zone."""
    try:
        options.parse_placeholders()
    except ValueError as error:
        raise Refusal(
            f"{options.placeholders!r} is not a list of numbers. "
            "--placeholders takes numbers with commas between them, such as 9999,-99.9."
        ) from error
    try:
        "".encode(options.encoding or "utf-8")
    except (LookupError, ValueError) as error:
        raise Refusal(f"{options.encoding!r} is not an encoding. Give --encoding a name such as cp1250.") from error
    if zone := parse_timezone(options.timezone):
        return zone
    raise Refusal(f"{options.timezone!r} is not a time zone. Give --timezone a name such as Europe/Berlin or UTC+1.")


def _read_unpacked_file(
    file: UnpackedFile,
    zone: tzinfo,
    options: FileOptions,
    report: FileReport,
    skipped_sheet_errors: list[TableNotFoundError],
) -> Iterator[Batch]:
    if not file.is_workbook():
        sheet = open_parquet(file) if file.is_parquet() else _open_text_sheet(file, options, report)
        yield from _read_sheet(sheet, file, zone, options, report)
        return
    batches_by_tab = {}
    for sheet in open_workbook(file):
        try:
            batches_by_tab[sheet.tab_name] = list(_read_sheet(sheet, file, zone, options, report))
        except TableNotFoundError as error:
            skipped_sheet_errors.append(error)
    yield from _combine_tabs(batches_by_tab, file, options, report)


def _open_text_sheet(file: UnpackedFile, options: FileOptions, report: FileReport) -> Sheet:
    encoding = options.encoding or detect_file_encoding(file)
    if not options.encoding and encoding == ASSUMED_ENCODING:
        report.add_note("The text was assumed to be Windows-1252. If names are garbled, pass its --encoding.")
    return open_json(file, encoding, report) or open_delimited(file, encoding, options.growing)


def _read_sheet(
    sheet: Sheet, file: UnpackedFile, zone: tzinfo, options: FileOptions, report: FileReport
) -> Iterator[Batch]:
    sheet = derive_time_columns(sheet, zone, options.date_order, report)
    tables = find_tables(sheet, options.time_column)
    has_readings = False
    for index, table in enumerate(tables):
        reader = TableReader(sheet, table, zone, options, report)
        for batch in reader.read_batches():
            has_readings = True
            progress = file.progress_start + file.progress_weight * (index + reader.progress) / len(tables)
            report.progress = max(report.progress, progress)
            yield batch
    if not has_readings:
        reasons = "".join(f" {line}" for line in report.lines() if line.startswith(("Skipped", "Set aside")))
        raise TableNotFoundError(
            f"{sheet.name} has no row with both a usable time and a number. Check the export.{reasons}"
        )


def _combine_tabs(
    batches_by_tab: dict[str, list[Batch]], file: UnpackedFile, options: FileOptions, report: FileReport
) -> Iterator[Batch]:
    """Treat a workbook's sheets as one device, or as one device per sheet if two overlap in a signal and a period."""
    default_device = normalize_name(options.device or UNNAMED_DEVICE)
    conflict = _find_tab_conflict(batches_by_tab, default_device)
    if conflict and options.device:
        signal, first_tab, second_tab = map(quote_text, conflict)
        raise Refusal(
            f"{file.name}: the sheets {first_tab} and {second_tab} both contain {signal} for the same period, and "
            "would be mixed as one device. Leave out --device."
        )
    if conflict:
        report.add_note("The sheets contain the same signals for the same period, so each sheet is a separate device.")
    for tab_name, batches in batches_by_tab.items():
        for batch in batches:
            is_renamed = conflict and batch.device == default_device
            yield replace(batch, device=normalize_name(tab_name)) if is_renamed else batch


def _find_tab_conflict(batches_by_tab: dict[str, list[Batch]], device: str) -> tuple[str, str, str] | None:
    """Return a signal of `device` and two tabs whose periods for that signal overlap."""
    bounds_by_signal: dict[str, dict[str, list[np.datetime64]]] = {}
    for tab_name, batches in batches_by_tab.items():
        for batch in batches:
            if batch.device == device:
                bounds = bounds_by_signal.setdefault(batch.signal, {}).setdefault(tab_name, [])
                bounds += [batch.times.min(), batch.times.max()]
    for signal, bounds_by_tab in bounds_by_signal.items():
        for first_tab, second_tab in combinations(bounds_by_tab, 2):
            if _overlaps_by_half(bounds_by_tab[first_tab], bounds_by_tab[second_tab]):
                return signal, first_tab, second_tab
    return None


def _overlaps_by_half(first: list[np.datetime64], second: list[np.datetime64]) -> bool:
    """Whether the ranges of `first` and `second` overlap by at least half of the shorter one."""
    overlap = min(max(first), max(second)) - max(min(first), min(second))
    return bool(2 * overlap >= min(max(first) - min(first), max(second) - min(second)))
