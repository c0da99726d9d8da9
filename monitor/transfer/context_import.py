"""Imports alarm logs and work orders: a device, a start, perhaps an end, and a text in each row."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import cache

from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.core.formatting import format_count
from monitor.core.time import VALID_YEARS
from monitor.errors import Refusal
from monitor.sources.batch import normalize_name
from monitor.sources.parsing import DateOrder, InvalidReadingError, find_timezone, infer_date_order, parse_timezone
from monitor.sources.parsing.timestamps import parse_datetime
from monitor.storage.aliases import get_device_aliases
from monitor.storage.context import ContextEntry, delete_context_file, store_context_entries
from monitor.storage.database import Connection
from monitor.storage.devices import get_device_by_name, has_device, list_devices
from monitor.storage.settings import get_site_settings, lock_site
from monitor.transfer.small_tables import HeaderRule, TableRow, normalize_keyword, read_table_rows

# For each field, patterns of its column's name in order of preference. A name is without its unit or zone.
_COLUMN_PATTERNS = {
    "device": [
        "(device|turbine|asset|equipment|machine|unit|station|anlage)(_?(name|id|no|number))?",
        "source|location",
    ],
    "start": [
        "(start|begin)_?date",  # before a column start_time beside it
        "(start|begin|beginn|from|opened|raised|created|reported|activated)(ed)?_?(at|on|date|time|date_?time|timestamp)?",
        "(date|time|timestamp)_?(on|start|from)|(event_?|alarm_?)?(timestamp|date_?/?_?time)|zeitstempel",
        "date|datum",
        "(event_?|alarm_?)?time|zeit",
    ],
    "end": [
        "end_?date",
        "(end|ende|to|until|finish|closed|completed|cleared|reset)(ed)?_?(at|on|date|time|date_?time|timestamp)?",
        "(date|time|timestamp)_?(off|end|to)",
    ],
    "time_of_day": ["(start_?)?time|(uhr)?zeit"],
    "end_time_of_day": ["end_?time"],
    "text": [
        "((alarm|event|short|fault|work)_?)?(text|message|description|meldung|beschreibung)",
        "summary|title|comments?|notes?|remarks?|alarm|event",
    ],
    "type": ["type"],
    "work_order": ["(work_?order|wo|order)(_?(id|no|number))?"],
}
_COLUMN_SUFFIX = re.compile(r"_?[(\[].*|_?utc$|\.$")
_ISO_DATE = re.compile(r"\d{4}-")  # its order needs no inference, which is slow
_MAX_TEXT_LENGTH = 1_000
_MAX_SKIPPED_CAUSES = 5


@dataclass(frozen=True)
class ContextOptions:
    """The options of `import-context`. None means that the file, or the site's settings, decide."""

    device: str | None = None
    timezone: str | None = None
    date_order: DateOrder | None = None
    encoding: str | None = None
    device_column: str | None = None
    time_column: str | None = None
    text_column: str | None = None


@dataclass(frozen=True)
class ContextTable:
    file_name: str
    entries_by_device: dict[int, list[ContextEntry]]
    skipped_texts: list[str]  # the counts of the unusable rows, by cause


def read_context_file(connection: Connection, file_name: str, data: bytes, options: ContextOptions) -> ContextTable:
    """Raise `Refusal` if no row is usable. A long log takes seconds, so do not call it in a write transaction."""
    required_fields = {"start", "text"} if options.device else {"device", "start", "text"}
    header_rule = HeaderRule(
        # The first condition only saves time: it rejects a row with a date.
        lambda names: (
            not any(name[:1].isdigit() for name in names) and required_fields <= _find_columns(names, options).keys()
        ),
        f"columns named {'' if options.device else 'device, '}start and text, or the like",
    )
    rows = read_table_rows(file_name, data, header_rule, options.encoding)
    zone = parse_timezone(options.timezone or get_site_settings(connection).timezone)
    if zone is None:
        raise Refusal(f"{options.timezone!r} is not a time zone. Give a name such as Europe/Berlin or UTC+1.")
    entries_by_device, skipped_lines = _parse_rows(connection, rows, options, zone)

    causes = Counter({cause: len(lines) for cause, lines in skipped_lines.items()}).most_common(_MAX_SKIPPED_CAUSES)
    skipped_texts = [
        f"Skipped {format_count(count, 'row')} with {cause}, first in line {skipped_lines[cause][0]}."
        for cause, count in causes
    ]
    if other_count := sum(map(len, skipped_lines.values())) - sum(count for _, count in causes):
        skipped_texts.append(f"Skipped {format_count(other_count, 'more row')}.")
    if not entries_by_device:
        raise Refusal(" ".join([f"{file_name} has no usable row.", *skipped_texts]))
    return ContextTable(file_name, entries_by_device, skipped_texts)


def store_context_table(connection: Connection, table: ContextTable, author: str) -> list[str]:
    """Return the lines of a report."""
    file_name, entries_by_device = table.file_name, table.entries_by_device
    lock_site(connection)
    if not all(has_device(connection, device_id) for device_id in entries_by_device):
        raise Refusal("A device was deleted or merged meanwhile. Import the file again.")
    new_count = sum(
        store_context_entries(connection, device_id, entries, file_name)
        for device_id, entries in sorted(entries_by_device.items())
    )
    repeated_count = sum(map(len, entries_by_device.values())) - new_count
    device_count = format_count(len(entries_by_device), "device")
    summary = f"{new_count:,} new entries on {device_count}, {repeated_count:,} repeated or already stored"
    record_audit_entry(connection, AuditTopic.DEVICES, author, f"Imported context from {file_name}: {summary}")
    return [f"{summary}.", *table.skipped_texts]


def remove_context_file(connection: Connection, file_name: str, author: str) -> str:
    """Delete the entries that a file brought, and return the audited text."""
    if not (entry_count := delete_context_file(connection, file_name)):
        raise Refusal(f"No context was imported from a file named {file_name!r}.")
    text = f"Removed the {entry_count:,} entries of {file_name}"
    record_audit_entry(connection, AuditTopic.DEVICES, author, text)
    return text


def _find_columns(names: Iterable[str], options: ContextOptions) -> dict[str, str]:
    """Return the column of each field of `_COLUMN_PATTERNS` that has one. No column serves two fields."""
    given_names = {"device": options.device_column, "start": options.time_column, "text": options.text_column}
    stems = {name: _COLUMN_SUFFIX.sub("", name) for name in names}
    columns = {}
    for field, patterns in _COLUMN_PATTERNS.items():
        if given_name := given_names.get(field):
            matches = [name for name in stems if name == normalize_keyword(given_name)]
        else:
            matches = [name for pattern in patterns for name, stem in stems.items() if re.fullmatch(pattern, stem)]
        if matches:
            columns[field] = matches[0]
            del stems[matches[0]]
    return columns


def _parse_rows(
    connection: Connection, rows: list[TableRow], options: ContextOptions, default_zone: tzinfo
) -> tuple[dict[int, list[ContextEntry]], dict[str, list[int]]]:
    """Return the entries by device id, and the numbers of the skipped lines by cause."""
    devices = list_devices(connection)
    device_ids = {device.name: device.id for device in devices}
    device_ids |= {alias: device_ids[name] for alias, name in get_device_aliases(connection).items()}
    device_ids = {name.casefold(): device_id for name, device_id in device_ids.items()} | device_ids
    given_device = get_device_by_name(connection, options.device) if options.device else None

    columns_by_header = {header: _find_columns(header, options) for header in {tuple(row) for _, row in rows}}
    records = [(line, _select_fields(row, columns_by_header[tuple(row)])) for line, row in rows]
    data_span = (
        (min(device.first_reading for device in devices), max(device.last_reading for device in devices))
        if devices
        else None
    )
    time_texts = (record[name] for _, record in records for name in ("start", "end"))
    date_order = options.date_order or infer_date_order(
        (text for text in time_texts if not _ISO_DATE.match(text)), data_span
    )

    find_column_zone = cache(find_timezone)
    entries: dict[int, list[ContextEntry]] = defaultdict(list)
    skipped_lines: dict[str, list[int]] = defaultdict(list)
    for line, record in records:
        name = normalize_name(record["device"])
        device_id = given_device.id if given_device else device_ids.get(name) or device_ids.get(name.casefold())
        zone = (None if options.timezone else find_column_zone(record["start_column"])) or default_zone
        try:
            if device_id is None:
                raise InvalidReadingError(f"the unknown device {name[:60]!r}")
            entry = _parse_entry(record, zone, date_order)
        except InvalidReadingError as error:
            skipped_lines[str(error)].append(line)
        else:
            entries[device_id].append(entry)
    return entries, skipped_lines


def _select_fields(row: dict[str, str], columns: dict[str, str]) -> dict[str, str]:
    """Return the cell of every field, with a date and its time of day joined."""
    record = {field: " ".join(row[columns[field]].split()) if field in columns else "" for field in _COLUMN_PATTERNS}
    for field, time_field in (("start", "time_of_day"), ("end", "end_time_of_day")):
        if record[field] and record[time_field]:
            record[field] = f"{record[field].removesuffix(' 00:00:00')} {record[time_field]}"
    return record | {"start_column": columns["start"]}


def _parse_entry(record: dict[str, str], zone: tzinfo, date_order: DateOrder | None) -> ContextEntry:
    def parse_time(text: str) -> datetime:
        time = parse_datetime(text, zone, date_order, allow_serial_days=True)
        if time.year not in VALID_YEARS:
            raise InvalidReadingError(f"a time outside the years {VALID_YEARS[0]} to {VALID_YEARS[-1]}")
        # Of a time that a clock change repeats, take the first.
        return (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)

    text = ": ".join(filter(None, [record["work_order"], record["text"]])).replace("\0", "")
    if not text:
        raise InvalidReadingError("no text")
    start = parse_time(record["start"])
    end = max(parse_time(record["end"]), start) if record["end"] else start
    entry_type = record["type"].replace("\0", "").lower() or ("work order" if record["work_order"] else "alarm")
    return ContextEntry(start, end, entry_type[:_MAX_TEXT_LENGTH], text[:_MAX_TEXT_LENGTH])
