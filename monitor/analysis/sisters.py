"""Brings the stored comparisons between sisters up to date with the devices' stored samples."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime
from hashlib import sha256

from monitor.core import names
from monitor.pipeline.sisters.comparison import Fleet, FleetDevice, list_weeks
from monitor.storage.checkpoints import rewind_checkpoints
from monitor.storage.comparisons import (
    get_all_signal_names,
    get_latest_comparisons,
    get_sample_totals,
    get_week_signatures,
    read_samples,
    replace_comparisons,
)
from monitor.storage.database import Connection, Database
from monitor.storage.devices import get_device_by_id, list_devices
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.settings import get_all_device_settings


def update_comparisons(database: Database, on_progress: Callable[[float], None]) -> datetime | None:
    """Compare the weeks whose input has changed, and have the devices with changed references scored again.

    Return the first of those weeks, if any. Each week is stored in one transaction. Workers that do this at the same
    time need no lease: a week that is stored from outdated samples has an outdated signature, and is compared again.
    """
    with database.read() as connection:
        devices = _read_fleet_devices(connection)
        signatures = _compute_signatures(devices, get_sample_totals(connection))
        stored = get_week_signatures(connection)
        changed_weeks = [week for week in signatures | stored if signatures.get(week) != stored.get(week)]
        if not changed_weeks:
            return None
        weeks = sorted(week for week in signatures | stored if week >= min(changed_weeks))
        latest_comparisons = get_latest_comparisons(connection, before=weeks[0])

    def read_week_samples(week: datetime) -> dict[int, bytes]:
        with database.read() as connection:
            return read_samples(connection, week)

    fleet = Fleet(devices, read_week_samples, latest_comparisons)
    for index, week in enumerate(weeks):
        on_progress(index / len(weeks))
        comparisons = fleet.compare_week(week) if week in signatures else {}
        with database.write() as connection:
            for device_id in sorted(replace_comparisons(connection, week, signatures.get(week), comparisons)):
                # No other detector depends on the references. A running analysis would overwrite the checkpoint.
                DEVICE_LEASE.revoke(connection, device_id)
                first_hour = get_device_by_id(connection, device_id).first_hour
                rewind_checkpoints(connection, device_id, max(week, first_hour or week), [names.SISTERS])
    return weeks[0]


def _read_fleet_devices(connection: Connection) -> dict[int, FleetDevice]:
    settings, signals = get_all_device_settings(connection), get_all_signal_names(connection)
    return {
        device.id: FleetDevice.create(settings[device.id], signals[device.id], (device.first_hour, device.latest_hour))
        for device in list_devices(connection)
        if device.first_hour and device.latest_hour and settings[device.id].compare_with_sisters
    }


def _compute_signatures(
    devices: Mapping[int, FleetDevice], sample_totals: Mapping[datetime, tuple[int, int]]
) -> dict[datetime, str]:
    """Hash the input of each week, together with that of the weeks before it."""
    if len(devices) < 2:
        return {}
    additions = defaultdict(list)
    for device_id, device in sorted(devices.items()):
        for week in device.first_weeks:
            additions[week].append((device_id, device.type_name, device.step, device.signals))
    digest, signatures = sha256(), {}
    for week in list_weeks(devices.values(), sample_totals):
        digest.update(repr((week, sample_totals.get(week), additions[week])).encode())
        signatures[week] = digest.hexdigest()[:16]
    return signatures
