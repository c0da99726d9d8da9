"""`FileOptions`: the user's answers to what a file leaves ambiguous."""

from dataclasses import dataclass
from pathlib import Path

from monitor.sources.parsing.dates import DateOrder
from monitor.sources.parsing.numbers import DecimalMark


@dataclass(frozen=True)
class FileOptions:
    """Error messages refer to these fields by their command-line options: `date_order` as --date-order."""

    device: str | None = None  # default: the file's device column, else the file name's stem
    timezone: str = "UTC"  # of timestamps that have no offset
    date_order: DateOrder | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    time_column: str | None = None
    device_column: str | None = None
    signal_column: str | None = None
    good_quality: str | None = None  # comma-separated quality codes that mean good
    placeholders: str | None = None  # comma-separated additional numbers that mean "no value"
    growing: bool = False  # the file is still being written, so its last line may be incomplete
    original_path: Path | None = None  # of a file that has moved; the default device comes from it

    def parse_placeholders(self) -> list[float]:
        return [float(number) for number in self.placeholders.split(",")] if self.placeholders else []
