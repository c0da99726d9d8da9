"""Loads the body of `POST /api/readings` into storage."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from monitor.core.enums import Role
from monitor.core.formatting import format_count
from monitor.errors import Refusal
from monitor.ingest.files import FileInput, store_file
from monitor.ingest.report import format_load_notes
from monitor.ingest.sources import build_upload_settings, get_source_by_name
from monitor.ingest.staging import StatsByDevice, store_batches
from monitor.settings.sources import SourceSettings
from monitor.sources.batch import Batch
from monitor.sources.files.report import quote_text
from monitor.sources.messages import ItemReader, list_items, parse_payload
from monitor.sources.parsing import InvalidReadingError
from monitor.sources.records import BatchBuilder
from monitor.sources.tags import apply_tag_mapping
from monitor.storage.database import Connection, Database, require_role
from monitor.storage.loads import ImportContext
from monitor.storage.settings import get_site_settings

_DEFAULT_NAME = "posted"  # the device of readings without one
_MAX_LISTED_FIELDS = 10


@dataclass(frozen=True)
class PostResult:
    stats_by_device: StatsByDevice
    notes: list[str]  # on everything that was not stored as it came
    skipped_count: int = 0  # of the fields or rows that are no readings


def store_posted_readings(
    database: Database, body: bytes, is_json: bool, source_name: str | None, options: dict[str, str], author: str
) -> PostResult:
    """Store all readings in a JSON or CSV `body` as one import, or raise `Refusal` and store none.

    `options` are fields of `FileSourceSettings`, which override those of the file source `source_name`.
    """
    with database.read() as connection:
        require_role(connection, Role.EXPERT)
        if source_name:
            get_source_by_name(connection, source_name)  # refuses an unknown name
        source = build_upload_settings(connection, source_name, options)
        timezone = get_site_settings(connection).timezone
    origin, context = f"post by {author}", ImportContext(source_name or "", is_post=True)
    if not is_json:
        with TemporaryDirectory() as directory:
            path = Path(directory, f"{_DEFAULT_NAME}.csv")
            path.write_bytes(body)
            result = store_file(database, FileInput(path, source, timezone), origin, context, live=True, author=author)
        notes = result.report.lines() if result.report.has_omissions else []
        skipped_count = sum(counter.count for counter in result.report.rejected_rows.values())
        return PostResult(result.stats_by_device, notes + format_load_notes(result.stats_by_device), skipped_count)
    batches, ignored_fields = _parse_json_body(body, source, timezone)
    ignored_notes = [
        f"Skipped the field {quote_text(name)} {format_count(count, 'time')}: {cause}."
        for (name, cause), count in ignored_fields.most_common(_MAX_LISTED_FIELDS)
    ]

    def build_report(connection: Connection, stats_by_device: StatsByDevice) -> list[str]:
        if not any(stats.units for stats in stats_by_device.values()):
            raise Refusal(" ".join(["No reading is usable.", *format_load_notes(stats_by_device)]))
        return ignored_notes + format_load_notes(stats_by_device)  # posts are many, so the usual lines are not stored

    mapped_batches = apply_tag_mapping(batches, source)
    stats_by_device = store_batches(database, origin, mapped_batches, True, author, build_report, context)
    return PostResult(stats_by_device, ignored_notes + format_load_notes(stats_by_device), ignored_fields.total())


def _parse_json_body(
    body: bytes, source: SourceSettings, site_timezone: str
) -> tuple[list[Batch], Counter[tuple[str, str]]]:
    """Return the batches, and the counts of the fields that are no readings, by name and cause."""
    ignored_fields: Counter[tuple[str, str]] = Counter()
    builder = BatchBuilder(source.timezone or site_timezone)
    good_codes = getattr(source, "good_quality", None)
    reader = ItemReader(
        builder.zone,
        good_codes.split(",") if good_codes else (),
        lambda cause, name: ignored_fields.update([(name, str(cause))]),
    )
    # The builder rejects a reading without a device, so one gets a provisional name if tag mapping may supply it.
    default_device = _DEFAULT_NAME if source.device or source.pattern or source.tags else ""
    try:
        for item in list_items(parse_payload(body)):
            for device, signal, timestamp, value, unit in reader.extract_readings(item, ""):
                if timestamp is None:  # with the arrival time instead, a repeated post would store the reading twice
                    raise InvalidReadingError("a reading without a timestamp")
                builder.add_value(device or default_device, signal, timestamp, value, unit)
    except InvalidReadingError as error:
        raise Refusal(
            f"After {builder.reading_count:,} valid readings, the body has {error}. Send a list such as "
            '[{"device": "pump", "signal": "flow", "timestamp": "2025-01-31T13:00:00Z", "value": 1.5}].'
        ) from None
    batches, notes = builder.flush_batches()
    if notes:
        raise Refusal(f"Some readings are invalid. {notes[0]} Give each a device, a signal and a number.")
    return batches, ignored_fields
