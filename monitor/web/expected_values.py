"""Pairs a signal's hourly values with those that a detector expected, for the charts and the API."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from monitor.core import names
from monitor.core.arrays import Floats
from monitor.core.time import Span
from monitor.pipeline.preprocessing.signal_types import is_rate
from monitor.pipeline.registry import DETECTOR_SPECS
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.series import read_series


@dataclass(frozen=True)
class Comparison:
    values: Floats  # the means, or a counter's rise per hour
    is_rate: bool
    expected: Floats  # all NaN if `detector` is None
    detector: str | None

    def format_unit(self, signal_unit: str) -> str:
        return f"{signal_unit}/h" if self.is_rate else signal_unit


class SeriesReader:
    """Reads one device's hourly series over one span, each at most once."""

    def __init__(self, connection: Connection, device: Device, span: Span) -> None:
        self.read_frame = cache(lambda series_name: read_series(connection, device, series_name, *span))

    def read_column(self, series_name: str, column: str) -> Floats:
        """Return a value for each step of the span. A column that is not stored is all NaN."""
        frame = self.read_frame(series_name)
        return frame[column].to_numpy(np.float64) if column in frame else np.full(len(frame), np.nan)

    def compare_with_expected(self, signal: str, detectors: Iterable[str | None]) -> Comparison:
        """The expected values are those of the first of `detectors` that has any."""
        series_names = names.get_hourly_name(), names.CORRECTIONS, names.INPUTS
        means, corrections, model_input = (self.read_column(name, signal) for name in series_names)
        has_rate = is_rate(model_input, means)  # for a counter, the expected values are rates too
        values = model_input if has_rate else np.where(np.isnan(corrections), means, corrections)
        for detector in detectors:
            if detector in DETECTOR_SPECS and not is_spread_detector(detector):
                expected = self.read_column(names.get_expected_name(detector), signal)
                if np.isfinite(expected).any():
                    return Comparison(values, has_rate, expected, detector)
        return Comparison(values, has_rate, np.full(len(values), np.nan), None)


def is_spread_detector(detector: str) -> bool:
    """Whether the detector's expected values are spreads, rather than means."""
    return detector in DETECTOR_SPECS and DETECTOR_SPECS[detector].input_kind == "spreads"
