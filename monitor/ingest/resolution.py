"""Translates what a source delivers into what is stored: aliases into current names, and state texts into codes."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
from sqlalchemy import Connection, func, select

from monitor.auth.audit import AuditTopic
from monitor.core.formatting import find_near_duplicates
from monitor.core.time import HOUR, WEEK
from monitor.errors import DatabaseUnavailableError
from monitor.sources.batch import Batch
from monitor.storage import schema
from monitor.storage.aliases import get_device_aliases, get_signal_aliases, list_devices_with_signal_aliases
from monitor.storage.database import Database
from monitor.storage.devices import find_device_by_name, get_signal_units
from monitor.storage.imports import ImportStats
from monitor.storage.readings import read_readings
from monitor.storage.state_codes import STATE_UNIT, get_state_texts, register_state_text

_audit_entries = schema.audit_entries.c


class BatchResolver:
    """Resolves the batches of one load, with the aliases that exist at its start."""

    def __init__(self, database: Database, connection: Connection) -> None:
        self._database = database
        self._device_aliases = get_device_aliases(connection)
        self._signal_aliases = {
            device: get_signal_aliases(connection, device) for device in list_devices_with_signal_aliases(connection)
        }
        self._last_audit_id = connection.scalar(select(func.max(_audit_entries.id))) or 0
        self._state_codes: dict[str, int] = {}
        self._used_aliases: dict[str, dict[str, str]] = {}  # by device name: the current name for each alias

    def resolve_batch(self, batch: Batch) -> Batch:
        device = self._device_aliases.get(batch.device, batch.device)
        signal = self._signal_aliases.get(device, {}).get(batch.signal, batch.signal)
        for alias, name in ((batch.device, device), (batch.signal, signal)):
            if alias != name:
                self._used_aliases.setdefault(device, {})[alias] = name
        batch = replace(batch, device=device, signal=signal)
        if not batch.states:
            return batch
        if self._is_stored_with_numbers(device, signal):  # text alone, such as "Calibrating", then means no value
            return replace(batch, values=np.full(len(batch.values), np.nan), states=())
        return self._encode_states(batch)

    def check_names(self, connection: Connection, stats_by_device: dict[str, ImportStats]) -> None:
        """Call before publishing. Add the used aliases and the new near-duplicate names to `stats_by_device`."""
        is_later_change = (_audit_entries.id > self._last_audit_id) & (_audit_entries.topic == AuditTopic.DEVICES)
        if connection.scalar(select(_audit_entries.id).where(is_later_change).limit(1)):
            raise DatabaseUnavailableError(
                "A device or signal was renamed, merged, retired or deleted during this load. Load it again."
            )
        stored_names = list(connection.scalars(select(schema.devices.c.name)))
        device_duplicates = dict(_find_new_duplicates(stored_names, stats_by_device))
        for name, stats in stats_by_device.items():
            device = find_device_by_name(connection, name)
            stored_signals = get_signal_units(connection, device.id) if device else {}
            stats.used_aliases = self._used_aliases.get(name, {})
            stats.similar_device = device_duplicates.get(name, "")
            stats.similar_signals = dict(_find_new_duplicates(stored_signals, stats.units))

    def _is_stored_with_numbers(self, device_name: str, signal: str) -> bool:
        """Return whether the signal has a physical unit, or recent readings that are not codes."""
        with self._database.read() as connection:
            if not (device := find_device_by_name(connection, device_name)):
                return False
            unit = get_signal_units(connection, device.id).get(signal, "")
            if unit not in ("", STATE_UNIT):
                return True
            # A tag without a unit can become a state tag if it has only been OFF or ON, which are 0 and 1.
            codes, history = (list(get_state_texts(connection)), HOUR) if unit else ([0, 1], WEEK)
            readings = read_readings(connection, device_name, signal, device.last_reading - history)
        return not readings.dropna().isin(codes).all()

    def _encode_states(self, batch: Batch) -> Batch:
        if new_texts := [text for text in batch.states if text not in self._state_codes]:
            with self._database.write() as connection:
                self._state_codes |= {text: register_state_text(connection, text) for text in new_texts}
        codes = np.array([*(self._state_codes[text] for text in batch.states), np.nan])
        indices = np.nan_to_num(batch.values, nan=-1).astype(np.intp)
        return replace(batch, values=codes[indices], unit=STATE_UNIT, states=())


def _find_new_duplicates(stored_names: Collection[str], loaded_names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each loaded name that is not stored yet and nearly equals another name, with that other name."""
    stored = dict.fromkeys(stored_names)
    if not stored.keys() >= set(loaded_names):
        duplicates = find_near_duplicates(stored | dict.fromkeys(loaded_names))
        yield from ((name, original) for name, original in duplicates.items() if name not in stored)
