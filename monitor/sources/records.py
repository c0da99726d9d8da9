"""Collects single readings from servers and messages into batches."""

from collections import defaultdict
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from monitor.core.placeholders import PlaceholderDetector
from monitor.core.rejections import Note, Rejection
from monitor.core.time import EPOCH
from monitor.sources.batch import Batch, normalize_name
from monitor.sources.files import FileOptions, limits, validate_file_options
from monitor.sources.files.report import quote_text
from monitor.sources.parsing import InvalidReadingError, parse_value
from monitor.sources.parsing.numbers import BOOLEAN_WORDS
from monitor.sources.parsing.states import is_state_set, is_state_text

_MICROSECOND = timedelta(microseconds=1)
_MAX_UNIT_LENGTH = 40
_MAX_EXAMPLE_LENGTH = 100


class BatchBuilder:
    """Collects single readings into one `Batch` for each signal, and counts the rejected ones by reason."""

    def __init__(self, timezone: str) -> None:
        self.zone = validate_file_options(FileOptions(timezone=timezone))
        self.reading_count = 0  # since the last `flush_batches`
        self._series: dict[tuple[str, str], tuple[list[int], list[float]]] = defaultdict(lambda: ([], []))
        self._unit_changes: dict[tuple[str, str], list[tuple[int, str]]] = {}  # each with its index in the series
        self._state_texts: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)  # by index in the series
        self._rejections: dict[str, list[str]] = defaultdict(list)  # by reason, one example for each rejection

    def add_reading(self, device: str, signal: str, timestamp: datetime, value: float, unit: str = "") -> None:
        times, values = self._series[device, signal]
        times.append((timestamp - EPOCH) // _MICROSECOND)
        values.append(value)
        self.reading_count += 1
        if unit:
            changes = self._unit_changes.setdefault((device, signal), [(0, unit)])
            if changes[-1][1] != unit:
                changes.append((len(times) - 1, unit))

    def add_value(self, device: str, signal: str, timestamp: datetime, value: object, unit: str = "") -> None:
        """Add a value of any type: a number, numeric text, or a state such as AUTO. Others are counted placeholders."""
        if isinstance(value, str) and is_state_text(text := value.strip()):
            self._state_texts[device, signal][len(self._series[device, signal][0])] = normalize_name(text)
            self.add_reading(device, signal, timestamp, BOOLEAN_WORDS.get(text.lower(), np.nan), unit)
            return
        try:
            number, value_unit = parse_value(value)
        except InvalidReadingError as error:
            self.reject_reading(error, value)
            number, value_unit = np.nan, ""
        self.add_reading(device, signal, timestamp, number, value_unit or unit)

    def reject_reading(self, reason: object, example: object) -> None:
        self._rejections[str(reason)].append(str(example)[:_MAX_EXAMPLE_LENGTH])

    def flush_batches(self) -> tuple[list[Batch], list[Note]]:
        """Return the collected batches and a `Rejection` for each reason, and reset the builder."""
        batches = []
        for (device, signal), (times, values) in self._series.items():
            names = normalize_name(device), normalize_name(signal)
            if not all(0 < len(name) <= limits.MAX_NAME_LENGTH for name in names):
                reason = f"no device or signal, or a name of over {limits.MAX_NAME_LENGTH} characters"
                self._rejections[reason] += ["/".join(names)[:_MAX_EXAMPLE_LENGTH]] * len(times)
                continue
            numbers = np.array(values, np.float64)
            numbers[PlaceholderDetector().find_placeholders(numbers)] = np.nan
            batch = Batch(*names, np.array(times, np.int64).view("M8[us]"), numbers)
            batch = self._apply_states(batch, self._state_texts.pop((device, signal), {}))
            batches += [batch] if batch.states else _split_by_unit(batch, self._unit_changes.get((device, signal), []))
        notes: list[Note] = [
            Rejection(reason, len(examples), quote_text(examples[0])) for reason, examples in self._rejections.items()
        ]
        self._series.clear()
        self._unit_changes = {key: [(0, changes[-1][1])] for key, changes in self._unit_changes.items()}
        self._state_texts.clear()
        self._rejections.clear()
        self.reading_count = 0
        return batches, notes

    def _apply_states(self, batch: Batch, text_by_index: dict[int, str]) -> Batch:
        """Make `batch` a state tag if it has texts and no numbers. Beside numbers, the texts stay placeholders."""
        if not text_by_index:
            return batch
        states, indices = tuple(dict.fromkeys(text_by_index.values())), list(text_by_index)
        if is_state_set(states) and np.isnan(np.delete(batch.values, indices)).all():
            batch.values[indices] = [states.index(text) for text in text_by_index.values()]
            return replace(batch, states=states)
        for index, text in text_by_index.items():
            if np.isnan(batch.values[index]):
                self.reject_reading("a value that is not a number", text)
        return batch


def _split_by_unit(batch: Batch, unit_changes: list[tuple[int, str]]) -> list[Batch]:
    """Return a batch for each run of one unit. A reading without one has that of the reading before it."""
    starts = [start for start, _ in unit_changes] or [0]
    units = [normalize_name(unit)[:_MAX_UNIT_LENGTH] for _, unit in unit_changes] or [""]
    segments = zip(np.split(batch.times, starts[1:]), np.split(batch.values, starts[1:]), units, strict=True)
    return [replace(batch, times=times, values=values, unit=unit) for times, values, unit in segments if len(times)]
