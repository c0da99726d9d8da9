"""Reads the devices' weekly samples, and stores the comparisons between sisters that are computed from them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any
from zlib import crc32

from sqlalchemy import Connection, bindparam, func, select

from monitor.core import names
from monitor.core.enums import State
from monitor.core.time import WEEK, floor_time
from monitor.pipeline.sisters.references import HISTORY_ADAPTER, Comparison
from monitor.storage import schema
from monitor.storage.devices import Device
from monitor.storage.rows import upsert_rows
from monitor.storage.settings import lock_site

_models, _comparisons, _weeks = schema.models.c, schema.comparisons.c, schema.compared_weeks.c
_SELECT_REFERENCES = select(_comparisons.week, _comparisons.type_references).where(
    _comparisons.device_id == bindparam("device_id"),
    _comparisons.week >= bindparam("start"),
    _comparisons.week < bindparam("end"),
    _comparisons.type_references.is_not(None),
)


def get_all_signal_names(connection: Connection) -> dict[int, list[str]]:
    """Return the names of the signals by device id."""
    signals = defaultdict(list)
    for device_id, name in connection.execute(select(schema.signals.c.device_id, schema.signals.c.name)).all():
        signals[device_id].append(name)
    return signals


def get_sample_totals(connection: Connection) -> dict[datetime, tuple[int, int]]:
    """Return, by week, two sums that change whenever a sample of that week is added, changed or deleted."""
    query = select(_models.effective, func.sum(_models.checksum), func.sum(_models.device_id))
    rows = connection.execute(query.where(_models.name == names.SISTERS).group_by(_models.effective))
    return {week: (int(checksums), int(device_ids)) for week, checksums, device_ids in rows}


def read_samples(connection: Connection, week: datetime) -> dict[int, bytes]:
    """Return the week's undamaged samples by device id."""
    query = select(_models.device_id, _models.data, _models.checksum)
    rows = connection.execute(query.where(_models.name == names.SISTERS, _models.effective == week))
    return {device_id: data for device_id, data, checksum in rows if crc32(data) == checksum}


def get_week_signatures(connection: Connection) -> dict[datetime, str]:
    return {row.week: row.signature for row in connection.execute(select(schema.compared_weeks))}


def get_latest_comparisons(connection: Connection, before: datetime | None = None) -> dict[int, Comparison]:
    """Return each device's latest comparison, without its references."""
    latest = select(_comparisons.device_id, func.max(_comparisons.week).label("week")).group_by(_comparisons.device_id)
    keys = (latest.where(_comparisons.week < before) if before else latest).subquery()
    columns = [_comparisons[name] for name in ("device_id", "week", "type_index", "type_name", "history")]
    query = select(*columns).join(
        keys, (keys.c.device_id == _comparisons.device_id) & (keys.c.week == _comparisons.week)
    )
    return {
        device_id: Comparison(week, type_index, type_name, HISTORY_ADAPTER.validate_json(history))
        for device_id, week, type_index, type_name, history in connection.execute(query)
    }


def get_type_indices(
    connection: Connection, since: datetime, until: datetime | None = None
) -> dict[tuple[str, datetime], int]:
    """Return each `Comparison.type_index` of the weeks that begin from `since` to `until`, by device name and week."""
    query = select(schema.devices.c.name, _comparisons.week, _comparisons.type_index).join(schema.devices)
    query = query.where(_comparisons.week <= until) if until else query
    rows = connection.execute(query.where(_comparisons.week >= since, _comparisons.type_index.is_not(None)))
    return {(name, week): type_index for name, week, type_index in rows}


def get_references(connection: Connection, device_id: int, start: datetime, end: datetime) -> dict[datetime, bytes]:
    """Return the device's references for the weeks that begin from `start` to `end`, by week."""
    return dict(connection.execute(_SELECT_REFERENCES, {"device_id": device_id, "start": start, "end": end}).all())


def list_sister_scored_ids(connection: Connection, devices: Iterable[Device]) -> set[int]:
    """Return the ids of the learning `devices` that have their sisters' references for their latest week."""
    weeks = {
        device.id: floor_time(device.latest_hour - device.step, WEEK)
        for device in devices
        if device.state == State.LEARNING.label and device.latest_hour
    }
    query = select(_comparisons.device_id, _comparisons.week).where(
        _comparisons.week.in_(set(weeks.values())), _comparisons.type_references.is_not(None)
    )
    return {
        device_id for device_id, week in (connection.execute(query) if weeks else ()) if weeks.get(device_id) == week
    }


def replace_comparisons(
    connection: Connection, week: datetime, signature: str | None, comparisons: Mapping[int, Comparison]
) -> set[int]:
    """Store the week's `comparisons`, and return the ids of the devices whose references have changed.

    With `signature=None`, the week is no longer recorded as compared.
    """
    lock_site(connection)
    query = select(_comparisons.device_id, _comparisons.type_references).where(_comparisons.week == week)
    old_references = {row.device_id: row.type_references for row in connection.execute(query)}
    device_ids = set(connection.scalars(select(schema.devices.c.id)))  # one may have been deleted meanwhile
    rows = {key: _build_row(key, comparison) for key, comparison in comparisons.items() if key in device_ids}
    connection.execute(schema.comparisons.delete().where(_comparisons.week == week))
    upsert_rows(connection, schema.comparisons, list(rows.values()))
    if signature:
        upsert_rows(connection, schema.compared_weeks, [{"week": week, "signature": signature}])
    else:
        connection.execute(schema.compared_weeks.delete().where(_weeks.week == week))
    return {key for key in device_ids if old_references.get(key) != rows.get(key, {}).get("type_references")}


def _build_row(device_id: int, comparison: Comparison) -> dict[str, Any]:
    return {
        "device_id": device_id,
        "week": comparison.week,
        "type_index": comparison.type_index,
        "type_name": comparison.type_name,
        "history": HISTORY_ADAPTER.dump_json(comparison.history),
        "type_references": comparison.references,
    }
