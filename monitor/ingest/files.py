"""Loads one file into storage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from monitor.core.enums import Role
from monitor.core.formatting import escape_surrogates
from monitor.errors import Refusal
from monitor.ingest.replacement import Replacement
from monitor.ingest.report import format_import_stats, format_outlier_notes
from monitor.ingest.staging import StatsByDevice, store_batches
from monitor.settings.models import validate_settings
from monitor.settings.sources import NAMING_FIELDS, FileSourceSettings, SourceSettings
from monitor.sources.batch import Batch
from monitor.sources.files import FileOptions, FileReport, read_file
from monitor.sources.files.directory import (
    compute_file_digest,
    compute_prefix_digests,
    get_digest_size,
    get_file_fingerprint,
)
from monitor.sources.tags import apply_tag_mapping
from monitor.storage.database import Connection, Database, require_role
from monitor.storage.imports import ImportRecord, format_load_summary, get_import_settings, list_outdated_imports
from monitor.storage.loads import ImportContext
from monitor.storage.settings import get_site_settings


@dataclass(frozen=True)
class FileImportResult:
    """How a file was parsed, and what was stored for each device."""

    report: FileReport
    stats_by_device: StatsByDevice
    site_timezone: str
    replaced: Sequence[ImportRecord] = ()

    @property
    def summary(self) -> str:
        all_stats = self.stats_by_device.values()
        new_count, corrected_count = sum(stats.new for stats in all_stats), sum(stats.corrected for stats in all_stats)
        return format_load_summary(new_count, corrected_count, self.stats_by_device)

    def format_lines(self) -> list[str]:
        lines = self.report.lines() + format_import_stats(self.stats_by_device, self.site_timezone)
        lines += [f"Replaces import {record.id}, which read this file with other settings." for record in self.replaced]
        return list(map(escape_surrogates, lines))

    @property
    def has_omissions(self) -> bool:
        """Whether any value of the file was skipped, rejected or replaced."""
        all_stats = self.stats_by_device.values()
        return self.report.has_omissions or any(
            stats.outliers or stats.duplicates or stats.archived for stats in all_stats
        )

    @property
    def warnings(self) -> list[str]:
        """A warning if timestamps repeat and were read in the site's zone, which has no daylight saving time.

        A server often runs in UTC while the historian writes local time, in which one hour repeats each autumn.
        """
        zone = ZoneInfo(self.site_timezone)
        years = {stats.last.year for stats in self.stats_by_device.values() if stats.duplicates}
        utc_offsets = {datetime(year, month, 1, tzinfo=zone).utcoffset() for year in years for month in (1, 7)}
        if self.report.local_timezone != self.site_timezone or len(utc_offsets) != 1:
            return []
        return [
            f"Some timestamps come twice, as they do when summer time ends. If the file's clock is not on {zone}, "
            "load it again with its time zone, which replaces this import."
        ]


def build_file_options(source: SourceSettings, site_timezone: str) -> FileOptions:
    return replace(FileOptions(timezone=site_timezone), **source.get_parser_options())


@dataclass(frozen=True)
class FileInput:
    """A file, and the settings to read it with. `FileOptions` describes `growing` and `original_path`."""

    path: Path
    source: SourceSettings
    site_timezone: str
    growing: bool = False
    original_path: Path | None = None

    def read_batches(self, report: FileReport) -> Iterator[Batch]:
        options = build_file_options(self.source, self.site_timezone)
        options = replace(options, growing=self.growing, original_path=self.original_path)
        return apply_tag_mapping(read_file(self.path, options, report), self.source)

    def read_with_settings(self, reading_settings: Mapping[str, Any]) -> Iterator[Batch]:
        """Yield the batches that other settings give, up to the point at which those refuse the file."""
        source = self.source.with_reading_settings(reading_settings)
        try:
            yield from replace(self, source=source).read_batches(FileReport())
        except Refusal as refusal:
            if isinstance(refusal.__cause__, OSError):
                raise


def load_file(
    database: Database,
    path: Path,
    options: Mapping[str, Any],
    on_progress: Callable[[float], None] = lambda fraction: None,
    *,
    author: str = "",
    origin: str | None = None,
    source_name: str = "",
    wait_for_turn: Callable[[], None] | None = None,
) -> FileImportResult:
    """Store all readings of the file, or raise `Refusal` and store none. Replace its imports with other settings.

    `options` are fields of `FileSourceSettings`, where None selects the default. `origin` defaults to the absolute
    path. `store_batches` describes `wait_for_turn`.
    """
    explicit_options = {name: value for name, value in options.items() if value is not None}
    source = validate_settings(FileSourceSettings, explicit_options)
    origin = escape_surrogates(origin or str(path.resolve()))
    with database.read() as connection:
        require_role(connection, Role.EXPERT)
        file_input = FileInput(path, source, get_site_settings(connection).timezone)
    try:
        context = build_file_context(database, file_input, origin, source_name)
        return store_file(
            database, file_input, origin, context, on_progress, live=False, author=author, wait_for_turn=wait_for_turn
        )
    except OSError as error:
        raise Refusal(f"Cannot read {path}: {error.strerror or error}.") from error


def build_file_context(database: Database, file_input: FileInput, origin: str, source_name: str) -> ImportContext:
    """Return the context of a file that a user loads, with the imports that the load corrects.

    Those have read the same contents, or their beginning, with other settings. They must belong to the same source or
    have named the signals alike: a file may be loaded once more as another device.
    """
    settings = file_input.source.get_reading_settings(file_input.site_timezone)
    context = ImportContext(source_name, settings, compute_file_digest(file_input.path))
    with database.read() as connection:
        records = [
            record for record in list_outdated_imports(connection, origin, context.settings_checksum) if not record.live
        ]
        settings_by_checksum = {
            key: get_import_settings(connection, key) for key in {item.settings for item in records}
        }
    digests = compute_prefix_digests(file_input.path, {get_digest_size(record.digest) for record in records})

    def is_corrected(record: ImportRecord) -> bool:
        has_same_names = all(
            settings_by_checksum[record.settings].get(key) == settings.get(key) for key in NAMING_FIELDS
        )
        return record.digest in digests and (has_same_names or bool(source_name and record.source == source_name))

    corrected_checksums = {record.settings for record in records if is_corrected(record)}
    # The file's other versions with those settings are included, because a version stores only what it adds.
    return replace(context, outdated=[record for record in records if record.settings in corrected_checksums])


def store_file(
    database: Database,
    file_input: FileInput,
    origin: str,
    context: ImportContext,
    on_progress: Callable[[float], None] = lambda fraction: None,
    *,
    live: bool,
    author: str,
    devices_to_rebuild: set[str] | None = None,
    wait_for_turn: Callable[[], None] | None = None,
) -> FileImportResult:
    """Pass the file's readings to `store_batches`, in place of `context.outdated`. See `Replacement`."""
    path, report = file_input.path, FileReport()
    replacement = Replacement(database, origin, context, author, devices_to_rebuild)

    def read_batches() -> Iterator[Batch]:
        initial_fingerprint, initial_size = get_file_fingerprint(path), path.stat().st_size
        for batch in file_input.read_batches(report):
            yield batch
            on_progress(report.progress)
        replacement.find_outdated_readings(file_input.read_with_settings)
        has_grown = file_input.growing and path.stat().st_size > initial_size
        if get_file_fingerprint(path) != initial_fingerprint and not has_grown:
            raise Refusal(f"{path.name} changed while it was being read. Load it again once it is complete.")

    def build_report(connection: Connection, stats_by_device: StatsByDevice) -> list[str]:
        _check_has_readings(path, stats_by_device)
        result = FileImportResult(report, stats_by_device, file_input.site_timezone, context.outdated)
        return result.format_lines() + result.warnings

    stats_by_device = store_batches(
        database,
        origin,
        read_batches(),
        live,
        author,
        build_report,
        context,
        replacement,
        wait_for_turn,
    )
    return FileImportResult(report, stats_by_device, file_input.site_timezone, context.outdated)


def _check_has_readings(path: Path, stats_by_device: StatsByDevice) -> None:
    if not stats_by_device:
        raise Refusal(
            f"The table of tags excludes every tag of {path.name}. Map at least one to a device and a signal."
        )
    if not any(stats.units for stats in stats_by_device.values()):
        raise Refusal(
            f"{path.name} has no usable time. {format_outlier_notes(stats_by_device)[0]} Check the logger's clock, "
            "--timezone and --date-order. To load readings from another year, supply at least a day of them, or use "
            "another --device."
        )
