"""Timestamps that are numbers: Unix times, spreadsheet serial days, and the ticks of .NET and Windows."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction

from monitor.core.time import EPOCH

_MICROSECOND = timedelta(microseconds=1)
_PLAUSIBLE_UNIX_SECONDS = (3e8, 2.6e9)  # from about 1980 to 2050


@dataclass(frozen=True)
class NumericTimeFormat:
    unit_microseconds: Fraction
    value_in_1970: int = 0
    is_local: bool = False  # else UTC

    def is_plausible(self, number: float) -> bool:
        seconds = (number - self.value_in_1970) * float(self.unit_microseconds) / 1e6
        return _PLAUSIBLE_UNIX_SECONDS[0] <= seconds <= _PLAUSIBLE_UNIX_SECONDS[1]

    def to_datetime(self, number: Decimal) -> datetime:
        """The result is naive if the format `is_local`. A serial day has few decimals, so it is rounded to seconds."""
        microseconds = (Fraction(number) - self.value_in_1970) * self.unit_microseconds
        time = EPOCH + int(round(microseconds, -6 if self is SERIAL_DAYS else 0)) * _MICROSECOND
        return time.replace(tzinfo=None) if self.is_local else time

    def to_number(self, time: datetime) -> int:
        """Round down to a whole unit. A naive `time` is taken as it reads."""
        microseconds = (time.replace(tzinfo=time.tzinfo or EPOCH.tzinfo) - EPOCH) // _MICROSECOND
        return microseconds // self.unit_microseconds + self.value_in_1970


SERIAL_DAYS = NumericTimeFormat(Fraction(86_400 * 10**6), 25_569, is_local=True)
# In order of precedence: Unix nanoseconds in the first half of 1990 are taken for the ticks of .NET.
NUMERIC_TIME_FORMATS = (
    SERIAL_DAYS,
    NumericTimeFormat(Fraction(1, 10), 621_355_968 * 10**9, is_local=True),  # DateTime.Ticks
    NumericTimeFormat(Fraction(1, 10), 116_444_736 * 10**9),  # FILETIME
    *(NumericTimeFormat(Fraction(10**6, 10**power)) for power in (0, 3, 6, 9)),  # Unix s, ms, µs and ns
)


def infer_numeric_format(number: float, allow_serial_days: bool = False) -> NumericTimeFormat:
    """Return the format in which `number` is a plausible time, else the Unix format that suits its magnitude."""
    formats = NUMERIC_TIME_FORMATS if allow_serial_days else NUMERIC_TIME_FORMATS[1:]
    power = next((power for power in (0, 3, 6) if number < 10 ** (11 + power)), 9)
    plausible_formats = (time_format for time_format in formats if time_format.is_plausible(number))
    return next(plausible_formats, NumericTimeFormat(Fraction(10**6, 10**power)))
