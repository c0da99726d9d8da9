"""Loads the simulated plant of `monitor demo`: first its recent history, then at each call the readings up to now."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

from monitor.core.time import DAY, floor_time, get_current_time
from monitor.ingest.staging import store_batches
from monitor.simulator import SimulatedDevice, simulate_plant
from monitor.sources.batch import Batch
from monitor.storage.database import Database
from monitor.storage.devices import get_device_by_name, list_devices
from monitor.storage.imports import get_first_import
from monitor.storage.settings import lock_site, save_device_settings

DEMO_HISTORY = timedelta(days=70)
_SEED = 0
_ORIGIN = "simulator"
_PLACEHOLDER = -9999


def has_non_demo_data(database: Database) -> bool:
    with database.read() as connection:
        first_import = get_first_import(connection)
    return first_import is not None and first_import.origin != _ORIGIN


def feed_demo_plant(database: Database) -> None:
    """Store the simulated readings up to now, and the settings of new devices.

    The simulation depends only on its start, which follows from the date of the first import. So every call continues
    the same series.
    """
    with database.read() as connection:
        last_readings = {device.name: device.last_reading for device in list_devices(connection)}
        first_import = get_first_import(connection)
    start = floor_time((first_import.started_at if first_import else get_current_time()) - DEMO_HISTORY, DAY)
    plant = simulate_plant(_SEED, pd.Timestamp(start), days=(get_current_time() - start) // DAY + 1)
    batches = (batch for device in plant.devices for batch in _build_batches(device, last_readings.get(device.name)))
    store_batches(database, _ORIGIN, batches, live=True)
    with database.write() as connection:
        lock_site(connection)
        for device in plant.devices:
            if device.name not in last_readings:
                device_id = get_device_by_name(connection, device.name).id
                save_device_settings(connection, device_id, _build_device_settings(device), "demo")


def _build_batches(device: SimulatedDevice, since: datetime | None) -> list[Batch]:
    readings = device.readings.loc[since : get_current_time()].replace(_PLACEHOLDER, np.nan)
    times = readings.index.to_numpy("M8[us]")
    return [
        Batch(device.name, signal.name, times, readings[signal.name].to_numpy(float), signal.unit)
        for signal in device.signals
    ]


def _build_device_settings(device: SimulatedDevice) -> dict[str, Any]:
    return {
        "label": _format_label(device.name),
        "area": device.area,
        "criticality": device.criticality,
        "signals": {
            signal.name: {"label": _format_label(signal.name), "main": signal.main} for signal in device.signals
        },
    }


def _format_label(name: str) -> str:
    return name.replace("_", " ").replace("-", " ").capitalize()
