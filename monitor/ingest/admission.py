"""Fits incoming batches to the stored devices: one unit for each signal, and limits on new devices and signals."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from monitor.errors import DatabaseUnavailableError, Refusal
from monitor.sources.batch import Batch
from monitor.sources.parsing.unit_conversion import get_conversion
from monitor.storage.database import Connection, Database
from monitor.storage.devices import find_signal_units
from monitor.storage.imports import ImportStats
from monitor.storage.loads import ImportContext

MAX_SIGNALS_PER_DEVICE = 1_000  # the analysis relates a device's signals to each other, at a cost that is not linear
_SIGNIFICANT_DIGITS = 12  # of a converted value, so that 1234 W becomes 1.234 kW and not 1.2340000000000002


class BatchAdmission:
    """Admits the batches of one load. A signal keeps the first unit that it was given."""

    def __init__(self, database: Database, context: ImportContext, max_new_devices: int) -> None:
        self._database, self._context, self._max_new_devices = database, context, max_new_devices
        self._units: dict[str, dict[str, str]] = {}  # by device and signal: the stored ones, and those of this load
        self._new_devices: list[str] = []
        self._unit_notes: dict[str, dict[str, None]] = defaultdict(dict)  # by device; the keys are an ordered set
        self._excess_counts: Counter[str] = Counter()

    def admit_batch(self, batch: Batch) -> Batch | None:
        """Return the batch in its signal's unit, or None if a server's batch exceeds `MAX_SIGNALS_PER_DEVICE`."""
        units = self._get_units(batch.device)
        if batch.unit and units.get(batch.signal, "") not in ("", batch.unit):
            batch = self._convert_unit(batch, units[batch.signal])
        if batch.signal not in units and len(units) >= MAX_SIGNALS_PER_DEVICE:
            if self._context.digest or self._context.is_post:  # a file or a post loads completely or not at all
                raise Refusal(
                    f"The device {batch.device!r} would have over {MAX_SIGNALS_PER_DEVICE:,} signals. Split its tags "
                    "into several devices with --pattern or --tags."
                )
            self._excess_counts[batch.device] += len(batch.times)
            return None
        units[batch.signal] = batch.unit or units.get(batch.signal, "")
        return replace(batch, unit=units[batch.signal])

    def finalize_stats(self, connection: Connection, stats_by_device: dict[str, ImportStats]) -> None:
        """Call before publishing. Add the conversions and the rejected readings to `stats_by_device`."""
        for device, count in self._excess_counts.items():
            stats_by_device.setdefault(device, ImportStats()).excess = count
        for device, stats in stats_by_device.items():
            stats.unit_notes = list(self._unit_notes[device])
            for signal, unit in find_signal_units(connection, device).items():
                if unit and stats.units.get(signal, "") not in ("", unit) and not self._is_replaced(device, signal):
                    raise DatabaseUnavailableError(
                        f"Another load gave {signal!r} of {device!r} the unit {unit} during this one. Load it again."
                    )

    def _get_units(self, device: str) -> dict[str, str]:
        if device not in self._units:
            with self._database.read() as connection:
                self._units[device] = find_signal_units(connection, device)
            if not self._units[device]:
                self._new_devices.append(device)
            if len(self._new_devices) > self._max_new_devices:
                raise Refusal(
                    f"This would create over {self._max_new_devices:,} devices, such as "
                    f"{', '.join(map(repr, self._new_devices[:3]))}. Check --pattern and --device-column. If they are "
                    "right, raise the site setting max_new_devices."
                )
        return self._units[device]

    def _convert_unit(self, batch: Batch, stored_unit: str) -> Batch:
        notes = self._unit_notes[batch.device]
        if conversion := get_conversion(batch.unit, stored_unit):
            if conversion == (1, 0):
                return replace(batch, unit=stored_unit)
            notes[f"{batch.signal} was converted from {batch.unit} to its stored unit, {stored_unit}."] = None
            factor, offset = conversion
            return replace(batch, values=_round_significant(batch.values * factor + offset), unit=stored_unit)
        if self._is_replaced(batch.device, batch.signal):
            return batch
        name = f"{batch.signal} [{batch.unit}]"
        notes[f"{batch.signal} is stored in {stored_unit}, so its readings in {batch.unit} became {name!r}."] = None
        return replace(batch, signal=name)

    def _is_replaced(self, device: str, signal: str) -> bool:
        """Whether the load replaces readings of the signal, so that another tag may now have its name."""
        return any(signal in record.units.get(device, ()) for record in self._context.outdated)


def _round_significant(values: NDArray[np.float64]) -> NDArray[np.float64]:
    magnitudes = np.log10(np.abs(values), out=np.zeros(len(values)), where=values != 0)
    scales = 10.0 ** (_SIGNIFICANT_DIGITS - np.ceil(magnitudes)).clip(0, 22)  # 10^22 is the last exact power of ten
    return np.asarray(np.rint(values * scales) / scales)
