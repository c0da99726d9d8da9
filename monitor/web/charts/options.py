"""What a user can choose to see on a device's chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from monitor.storage.devices import Device

MAX_CHART_SIGNALS = 12


@dataclass(frozen=True)
class ChartOptions:
    signals: Sequence[str]
    explaining_detector: str | None = None  # its predicted values and its contributions are shown
    other_devices: Sequence[Device] = ()  # their signals of the same names are overlaid
    earlier_offset: timedelta | None = None  # the device's own values from this much earlier are overlaid
    shows_residuals: bool = False
    unfolds_detectors: bool = False
    is_smoothed: bool = False  # each line is the moving mean of the running steps in 24 hours

    @property
    def shows_range(self) -> bool:
        """Single readings' extremes would hide the small difference between smoothed lines."""
        return not (self.is_smoothed and (self.other_devices or self.earlier_offset))
