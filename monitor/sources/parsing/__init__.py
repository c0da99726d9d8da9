"""The rules for timestamps, time zones, numbers, units and quality codes, which every source and import shares.

The functions here take one value of any type, and raise `InvalidReadingError` with the cause if it is unusable. The
file reader applies the same rules to entire columns.
"""

from monitor.sources.parsing.dates import DateOrder
from monitor.sources.parsing.errors import InvalidReadingError
from monitor.sources.parsing.numbers import parse_value
from monitor.sources.parsing.quality import is_good_quality
from monitor.sources.parsing.timestamps import infer_date_order, parse_timestamp
from monitor.sources.parsing.timezones import find_timezone, parse_timezone

__all__ = [
    "DateOrder",
    "InvalidReadingError",
    "find_timezone",
    "infer_date_order",
    "is_good_quality",
    "parse_timestamp",
    "parse_timezone",
    "parse_value",
]
