"""Imports label tables and tag tables: small files that users edit in a spreadsheet."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from monitor.core.enums import Role, Verdict
from monitor.core.models import NewLabel
from monitor.core.time import DAY, VALID_YEARS, get_current_time
from monitor.errors import Refusal
from monitor.pipeline.tables import LIST_SEPARATOR
from monitor.review.label_import import ImportedLabel, LabelImportResult, prefix_import_error, store_imported_labels
from monitor.sources.batch import normalize_name
from monitor.sources.parsing import DateOrder, InvalidReadingError, infer_date_order, parse_timestamp
from monitor.storage.aliases import get_device_aliases
from monitor.storage.database import Connection, require_role
from monitor.storage.devices import get_device_by_name, list_devices
from monitor.storage.settings import get_site_settings
from monitor.transfer.small_tables import normalize_keyword, read_table_rows, require_columns

_LABEL_HEADER = require_columns("device", "start", "end", "verdict")
_LABEL_TEXT_COLUMNS = ("note", "cause", "fix", "work_order", "tag")
_TAG_COLUMNS = ("tag", "device", "signal")


def import_label_file(connection: Connection, file_name: str, data: bytes, default_author: str) -> LabelImportResult:
    """Store the file's new and edited labels. If any row is invalid, store none.

    The format is that of `export labels`, also after a spreadsheet has saved it again.
    """
    require_role(connection, Role.EXPERT)
    zone = get_site_settings(connection).timezone
    devices = {device.name: device for device in list_devices(connection)}
    devices |= {alias: devices[name] for alias, name in get_device_aliases(connection).items()}
    imported_labels = []
    rows = read_table_rows(file_name, data, _LABEL_HEADER)
    time_texts = (row.get(name, "") for _, row in rows for name in ("start", "end", "created_at"))
    now = get_current_time()
    first_reading = min((device.first_reading for device in devices.values()), default=now)
    # The margin is wide, so the span only shows which number is the year in a date such as 13/03/25.
    date_order = infer_date_order(time_texts, expected_span=(first_reading - 366 * DAY, now + 366 * DAY))
    parse_time = partial(parse_time_field, zone=zone, date_order=date_order)
    for line, row in rows:
        location = f"{file_name}, line {line}"
        with prefix_import_error(location):
            device = devices.get(row["device"]) or get_device_by_name(connection, row["device"].strip())
            label = _parse_label(row, device.id, parse_time, default_author)
            imported_labels.append(ImportedLabel(location, label))
    return store_imported_labels(connection, imported_labels, default_author)


def read_tag_table(path: Path) -> dict[str, tuple[str, str] | None]:
    """Map each tag to its (device, signal). A row with neither gives None, which excludes the tag."""
    targets: dict[str, tuple[str, str] | None] = {}
    for line, row in read_table_rows(path.name, path.read_bytes(), require_columns(*_TAG_COLUMNS)):
        tag, device, signal = (normalize_name(row[column]) for column in _TAG_COLUMNS)
        target = (device, signal) if device or signal else None
        if target and not tag:
            raise Refusal(f"{path.name}, line {line}: the row has no tag. Fill it in, or remove the row.")
        if tag and targets.setdefault(tag, target) != target:
            raise Refusal(f"{path.name}, line {line}: an earlier row maps the tag {tag!r} differently. Remove one.")
    return targets


def parse_time_field(text: str, field_name: str, zone: str, date_order: DateOrder | None = None) -> datetime:
    """Parse `text` to UTC. A time without an offset is in `zone`. `field_name` is for error messages."""
    try:
        time = parse_timestamp(text, ZoneInfo(zone), date_order, allow_serial_days=True)
    except InvalidReadingError as error:
        hint = "Write it as in 2025-03-31T14:00:00+02:00."
        raise Refusal(f"The {field_name} {text.strip()!r} is {error}. {hint}") from None
    if time.year not in VALID_YEARS:
        raise Refusal(f"The {field_name} {text!r} is not in the years {VALID_YEARS[0]} to {VALID_YEARS[-1]}.")
    return time


def _parse_label(
    row: dict[str, str], device_id: int, parse_time: Callable[[str, str], datetime], default_author: str
) -> NewLabel:
    verdict = normalize_keyword(row["verdict"])
    optional_fields: dict[str, Any] = {name: row.get(name, "") for name in _LABEL_TEXT_COLUMNS}
    if row.get("created_at", "").strip():
        optional_fields["created_at"] = parse_time(row["created_at"], "created_at")
    return NewLabel(
        device_id=device_id,
        start=parse_time(row["start"], "start"),
        end=parse_time(row["end"], "end"),
        verdict=verdict if verdict in Verdict else row["verdict"],  # so that the error quotes the original text
        author=row.get("author", "").strip() or default_author,
        signals=[signal.strip() for signal in row.get("signals", "").split(LIST_SEPARATOR) if signal.strip()],
        **optional_fields,
    )
