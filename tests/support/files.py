"""Builds small CSV texts, and reads a file into Python values that a test can compare."""

import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from monitor.sources.files import FileOptions, FileReport, read_file


@dataclass
class FileContents:
    readings: dict  # (device, signal) -> [(time, value)]; the value is None for a placeholder
    units: dict
    report: FileReport

    @property
    def values(self):
        return {signal: [value for _, value in pairs] for (_, signal), pairs in self.readings.items()}

    @property
    def times(self):
        """The times of the first signal."""
        return [time for time, _ in next(iter(self.readings.values()))]

    @property
    def report_text(self):
        return "\n".join(self.report.lines())


def read_path(path, **options):
    contents = FileContents({}, {}, FileReport())
    for batch in read_file(path, FileOptions(**options), contents.report):
        assert (batch.times.dtype, batch.values.dtype) == ("datetime64[us]", "float64")
        times = [str(time).removesuffix(":00") for time in batch.times.tolist()]
        values = [None if math.isnan(value) else value for value in batch.values.tolist()]
        if batch.states:
            values = [None if value is None else batch.states[int(value)] for value in values]
        contents.readings.setdefault((batch.device, batch.signal), []).extend(zip(times, values, strict=True))
        contents.units[batch.signal] = batch.unit
    return contents


def make_timestamps(count, start="2024-03-14 00:00", step_minutes=60, time_format="%Y-%m-%d %H:%M"):
    first = datetime.fromisoformat(start)
    return [(first + timedelta(minutes=step_minutes * index)).strftime(time_format) for index in range(count)]


def make_csv(header, *columns, separator=","):
    """Return CSV text with an hourly time column before `columns`."""
    rows = zip(make_timestamps(len(columns[0])), *columns, strict=True)
    return "\n".join([header, *(separator.join(map(str, row)) for row in rows)]) + "\n"


def make_csv_with_times(times, header="time,flow"):
    """Return CSV text with the time column `times` and one signal whose value is the row index."""
    return "\n".join([header, *(f'"{time}",{index}' for index, time in enumerate(times))]) + "\n"
