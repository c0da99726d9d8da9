"""Validates the arguments of `detect_events`, and converts them to what the job would read from the database."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pandas as pd

from monitor.core.enums import Verdict
from monitor.core.formatting import suggest_name
from monitor.core.models import Label
from monitor.core.placeholders import PlaceholderDetector
from monitor.detectors import BaseDetector
from monitor.errors import Refusal
from monitor.pipeline.preprocessing.formulas import validate_expressions
from monitor.pipeline.registry import DETECTOR_SPECS, DetectorSpec, is_detector_name_free, validate_detector_settings
from monitor.settings.inheritance import merge_layers
from monitor.settings.models import DeviceSettings, validate_settings

_LABEL_COLUMNS = ("device", "start", "end", "verdict")


def parse_readings(readings: Mapping[str, pd.DataFrame]) -> dict[str, list[pd.Series[float]]]:
    """Split each frame into sorted signals, as a file is read.

    NaN is no reading, a placeholder such as -9999 becomes NaN, and the last of several readings at one time counts.
    """
    if not isinstance(readings, Mapping) or not readings:
        raise Refusal('`readings` must map at least one device name to a DataFrame, as in {"pump": frame}.')
    return {device: _split_frame(device, frame) for device, frame in readings.items()}


def _split_frame(device: str, frame: pd.DataFrame) -> list[pd.Series[float]]:
    if not isinstance(frame, pd.DataFrame) or not isinstance(frame.index, pd.DatetimeIndex):
        raise Refusal(f"The readings of {device!r} must be a DataFrame with a DatetimeIndex. Use `set_index`.")
    if frame.index.hasnans:
        raise Refusal(f"The index of {device!r} has missing times (NaT). Drop those rows.")
    columns = frame.columns.map(str)
    if columns.has_duplicates:
        raise Refusal(f"{device!r} has several columns named {columns[columns.duplicated()][0]!r}. Rename them.")
    times = pd.to_datetime(frame.index, utc=True).as_unit("us")
    signals = []
    for name, (_, column) in zip(columns, frame.items(), strict=True):
        if not pd.api.types.is_numeric_dtype(column):
            raise Refusal(
                f"The column {name!r} of {device!r} has dtype {column.dtype}. Convert it to numbers or drop it."
            )
        signal = pd.Series(column.to_numpy(np.float64, na_value=np.nan), times, name=name).dropna()
        signal = signal.mask(PlaceholderDetector().find_placeholders(np.asarray(signal, np.float64)))
        if not (signal.index.is_monotonic_increasing and signal.index.is_unique):
            signal = signal.groupby(level=0).last()  # sorts, and prefers a value to a placeholder
        signals.append(signal)
    if not any(len(signal) for signal in signals):
        raise Refusal(f"{device!r} has no readings.")
    return signals


def parse_detectors(detectors: Mapping[str, DetectorSpec | Callable[[], BaseDetector]]) -> dict[str, DetectorSpec]:
    for name, detector in detectors.items():
        if not is_detector_name_free(name):
            raise Refusal(f"The detector name {name!r} is in use or is not one word. Choose another.")
        if not (isinstance(detector, DetectorSpec) or callable(detector)):
            raise Refusal(
                f"`detectors[{name!r}]` must be a class, a function that returns a detector, or a DetectorSpec."
            )
    return {
        name: detector if isinstance(detector, DetectorSpec) else DetectorSpec(name, detector)
        for name, detector in detectors.items()
    }


def parse_settings(
    devices: Sequence[str],
    settings: DeviceSettings | Mapping[str, Any] | None,
    device_settings: Mapping[str, Mapping[str, Any]],
    extra_specs: Mapping[str, DetectorSpec],
) -> dict[str, DeviceSettings]:
    for device in device_settings:
        _validate_device(device, devices, "`device_settings`")
    defaults = DeviceSettings()
    common = {"detectors": (*defaults.detectors, *extra_specs), "voters": (*defaults.voters, *extra_specs)}
    common |= settings.model_dump(exclude_unset=True) if isinstance(settings, DeviceSettings) else settings or {}
    result = {}
    for device in devices:
        result[device] = validate_settings(DeviceSettings, merge_layers(common, device_settings.get(device, {})))
        validate_detector_settings(result[device], f" on {device!r}", DETECTOR_SPECS | dict(extra_specs))
        validate_expressions(result[device])
    return result


def parse_labels(devices: Sequence[str], labels: pd.DataFrame | Iterable[Mapping[str, Any]]) -> dict[str, list[Label]]:
    """Return each device's labels, in effect from its first hour like labels imported before the first run."""
    rows = labels.to_dict("records") if isinstance(labels, pd.DataFrame) else labels
    result: dict[str, list[Label]] = {device: [] for device in devices}
    for number, row in enumerate(rows, start=1):
        if not isinstance(row, Mapping) or any(column not in row for column in _LABEL_COLUMNS):
            raise Refusal(f"Label {number} must be a mapping with the keys {', '.join(_LABEL_COLUMNS)}.")
        device, start, end, verdict = (row[column] for column in _LABEL_COLUMNS)
        _validate_device(device, devices, f"Label {number}")
        if verdict not in Verdict:
            raise Refusal(f"Label {number} has the verdict {verdict!r}. The verdicts are: {', '.join(Verdict)}.")
        start, end = _parse_time(start, number), _parse_time(end, number)
        if start >= end:
            raise Refusal(f"Label {number} must start before it ends: {start} is not before {end}.")
        label = Label(id=number, device_id=0, start=start, end=end, verdict=verdict, author="", effective=None)
        result[device].append(label)
    return result


def _parse_time(value: Any, label_number: int) -> datetime:
    time = pd.to_datetime(value, utc=True, format="ISO8601", errors="coerce")
    if not isinstance(time, pd.Timestamp):
        raise Refusal(f"Label {label_number} has the time {value!r}. Give a datetime or ISO 8601 text.")
    return time.to_pydatetime().astimezone(UTC)


def _validate_device(device: str, devices: Sequence[str], source: str) -> None:
    if device not in devices:
        raise Refusal(
            f"{source} names the device {device!r}, which has no readings.{suggest_name(str(device), devices)}"
        )
