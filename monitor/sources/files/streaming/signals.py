"""Groups a table's rows into series by their key columns, and resolves each series to a device, signal and unit."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from monitor.core.arrays import Mask
from monitor.core.placeholders import PlaceholderDetector
from monitor.sources.batch import normalize_name
from monitor.sources.files import limits
from monitor.sources.files.device_names import UNNAMED_DEVICE
from monitor.sources.files.report import quote_text
from monitor.sources.files.sheet import IntArray, RowBlock, Sheet, factorize_cells
from monitor.sources.files.streaming.spellings import SpellingNormalizer
from monitor.sources.files.streaming.values import ParsedValues, ValueKind
from monitor.sources.files.structure.layout import ColumnLayout, ValueColumn
from monitor.sources.parsing.units import parse_unit, split_unit

SeriesKey = tuple[str, ...]  # a row's (device, signal, unit) texts; "" where the table has no such column


@dataclass(frozen=True)
class SeriesGroups:
    keys: list[SeriesKey]
    key_indices: IntArray  # each row's index in `keys`

    def list_groups(self) -> list[tuple[SeriesKey, IntArray | slice]]:
        """Return each key with the indices of its rows, in file order."""
        if len(self.keys) == 1:
            return [(self.keys[0], slice(None))]
        # NumPy sorts integers of up to 16 bits in linear time.
        order = np.argsort(self.key_indices.astype(np.min_scalar_type(len(self.keys))), kind="stable")
        group_ends = np.cumsum(np.bincount(self.key_indices, minlength=len(self.keys)))
        return list(zip(self.keys, np.split(order, group_ends[:-1]), strict=False))


def group_rows_by_series(block: RowBlock, layout: ColumnLayout, spellings: SpellingNormalizer) -> SeriesGroups:
    """Compute each row's `SeriesKey`. The texts of several columns with one role are joined with spaces."""
    columns_by_role = layout.device_columns, layout.signal_columns, layout.unit_columns
    keys: list[SeriesKey] = [("",) * len(columns_by_role)]
    key_indices = np.zeros(len(block.lines), np.int64)
    for role, columns in enumerate(columns_by_role):
        for column in columns:
            texts, text_indices = factorize_cells(block.get_text_column(column))
            texts = [spellings.normalize_spelling(column, text) for text in texts]
            pair_indices, pairs = pd.factorize(key_indices * len(texts) + text_indices)
            # Different pairs can normalize to the same key, so the keys are numbered again.
            index_by_key: dict[SeriesKey, int] = {}
            key_index_by_pair = []
            for pair in pairs:
                key_index, text_index = divmod(pair, len(texts))
                key = list(keys[key_index])
                key[role] = normalize_name(f"{key[role]} {texts[text_index]}")
                key_index_by_pair.append(index_by_key.setdefault(tuple(key), len(index_by_key)))
            keys, key_indices = list(index_by_key), np.array(key_index_by_pair, np.int64)[pair_indices]
    return SeriesGroups(keys, key_indices)


@dataclass
class SignalState:
    """One signal of a table, with what has been observed of it in the blocks so far."""

    device: str
    name: str
    source_device: str  # the text in the device columns
    unit: str = ""
    states: list[str] = field(default_factory=list)  # the texts so far, if the signal is a state tag
    has_numbers: bool = False
    has_booleans: bool = False
    has_text: bool = False  # other than placeholder text
    is_analog: bool = False  # has numbers other than 0 and 1
    placeholder_detector: PlaceholderDetector = field(default_factory=PlaceholderDetector)

    @property
    def is_measurement(self) -> bool:
        """False for a column of remarks. True for a column that has only placeholders, such as "Bad"."""
        return self.has_numbers or self.has_booleans or bool(self.states) or not self.has_text

    def observe_values(self, values: ParsedValues, extra_placeholders: list[float]) -> Mask:
        """Update the state from `values`, and return the mask of those that are real values."""
        is_number = values.kinds == ValueKind.NUMBER
        is_boolean: Mask = values.kinds == ValueKind.BOOLEAN
        is_real: Mask = is_number & ~self.placeholder_detector.find_placeholders(values.numbers, extra_placeholders)
        self.is_analog = self.is_analog or bool((is_real & (values.numbers != 0) & (values.numbers != 1)).any())
        self.has_numbers |= bool(is_number.any())
        self.has_booleans |= bool(is_boolean.any())
        self.has_text |= bool((values.kinds >= ValueKind.TEXT).any())
        # In an analog signal, such as a temperature, "Off" is a placeholder and not 0.
        return is_real if self.is_analog else is_real | is_boolean


class SignalResolver:
    """Maps a value column and a series key to a signal. Refuses to mix two devices or two units in one signal."""

    def __init__(self, sheet: Sheet, layout: ColumnLayout, device_override: str | None) -> None:
        self._sheet, self._layout, self._device_override = sheet, layout, device_override
        self.signals: dict[tuple[str, str], SignalState] = {}  # by device and name

    def resolve_signal(self, column: ValueColumn, key: SeriesKey, line: int) -> SignalState:
        """`line` is the first line with a value for `key`, for error messages."""
        source_device, tag, unit_cell = key
        lacks_signal = self._layout.signal_columns and not tag
        lacks_device = self._layout.device_columns and not (source_device or self._device_override)
        if lacks_signal or lacks_device:
            raise self._sheet.make_refusal(
                line, "the row has a value, but does not name its device or signal. Fill it in."
            )
        tag, tag_unit = split_unit(tag)
        device = normalize_name(self._device_override or source_device or UNNAMED_DEVICE)
        name = f"{tag} {column.name}".strip()
        if not name or max(len(device), len(name)) > limits.MAX_NAME_LENGTH:
            raise self._sheet.make_refusal(
                line,
                f"device {quote_text(device)} and signal {quote_text(name)} need names of 1 to "
                f"{limits.MAX_NAME_LENGTH} characters. Rename them.",
            )
        if (signal := self.signals.get((device, name))) is None:
            signal = self.signals[device, name] = SignalState(device, name, source_device)
        if len(self.signals) > limits.MAX_SIGNALS:
            raise self._sheet.make_refusal(
                line, f"the table is over the limit of {limits.MAX_SIGNALS:,} signals. Split the file."
            )
        if signal.source_device != source_device:
            raise self._sheet.make_refusal(
                line,
                f"{quote_text(signal.source_device)} and {quote_text(source_device)} both have {quote_text(name)}, "
                "and would be mixed as one device. Leave out --device.",
            )
        self.set_unit(signal, tag_unit or parse_unit(unit_cell) or column.unit, line)
        return signal

    def set_unit(self, signal: SignalState, unit: str, line: int) -> None:
        if unit and signal.unit and unit != signal.unit:
            raise self._sheet.make_refusal(
                line,
                f"{quote_text(signal.name)} is in {quote_text(unit)} here and in {quote_text(signal.unit)} elsewhere. "
                "Export it in one unit, or under two names.",
            )
        signal.unit = signal.unit or unit
