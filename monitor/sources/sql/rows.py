"""`RowConverter`: turns the rows of a page into readings."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from monitor.errors import Refusal
from monitor.settings.sources import SqlSettings
from monitor.sources.parsing import InvalidReadingError
from monitor.sources.parsing.folds import FoldState, is_in_fold
from monitor.sources.parsing.quality import Quality, classify_quality, normalize_code
from monitor.sources.parsing.quality_columns import interpret_codes
from monitor.sources.parsing.timestamps import convert_to_utc, parse_datetime
from monitor.sources.records import BatchBuilder
from monitor.sources.sql.layout import QualityColumn, TableLayout

_Row = Sequence[Any]  # the columns `RowConverter.column_names`
_TIME, _DEVICE, _TAG, _SEQUENCE, _FIRST_VALUE = range(5)
_STORED_DEFAULT_GOOD_QUALITY = ("good", "192")  # earlier releases stored their default in each source's settings
_MAX_CODES = 30


class RowConverter:
    def __init__(
        self, source: SqlSettings, layout: TableLayout, builder: BatchBuilder, stored_codes: dict[str, list[str]]
    ) -> None:
        """`stored_codes` is `codes_by_column` of the previous pull."""
        self._source, self._layout, self._builder = source, layout, builder
        # The codes observed in each quality column. They outlast a pull, since 0 is bad only beside 192.
        self.codes_by_column = dict(stored_codes)
        self._quality_columns = list(dict.fromkeys(layout.quality_columns.values()))
        role_names = source.time_column, source.device_column, source.signal_column, layout.sequence_name
        self.column_names = [*role_names, *layout.value_names, *(column.name for column in self._quality_columns)]

    def add_rows(self, rows: Sequence[_Row]) -> None:
        """Add the readings in `rows`, which are ordered by time and contain any fold entirely."""
        timestamps = self._convert_times(rows)
        default_device = self._source.table.rpartition(".")[2]
        # A NULL device or tag gives an empty name, which the builder rejects.
        devices = [_format_name(row[_DEVICE]) if self._source.device_column else default_device for row in rows]
        indexed_columns = enumerate(self._quality_columns, _FIRST_VALUE + len(self._layout.value_names))
        verdicts = {column: self._interpret_quality(rows, index, column) for index, column in indexed_columns}
        for index, name in enumerate(self._layout.value_names, _FIRST_VALUE):
            quality_column = self._layout.quality_columns.get(name)
            are_good = verdicts[quality_column] if quality_column else [True] * len(rows)
            for row, device, timestamp, is_good in zip(rows, devices, timestamps, are_good, strict=True):
                if (value := row[index]) is None:
                    continue
                if isinstance(timestamp, InvalidReadingError):
                    self._builder.reject_reading(timestamp, row[_TIME])
                    continue
                if isinstance(value, bytes) and len(value) == 1:  # MySQL's BIT
                    value = value[0]
                signal = self._get_signal(row[_TAG], name)
                self._builder.add_value(device, signal, timestamp, value if is_good else None)

    def _get_signal(self, tag: object, column_name: str) -> str:
        if not self._source.signal_column:
            return column_name
        has_suffix = tag is not None and len(self._layout.value_names) > 1
        return f"{tag} {column_name}" if has_suffix else _format_name(tag)

    def _convert_times(self, rows: Sequence[_Row]) -> list[datetime | InvalidReadingError]:
        """Return each row's time in UTC, or the cause of its rejection. The sequence column resolves a fold."""
        zone = self._layout.zone
        time_by_value: dict[object, datetime | InvalidReadingError] = {}
        fold_times: dict[object, datetime] = {}
        for value in {row[_TIME] for row in rows}:
            try:
                time = parse_datetime(value, zone)
                if not time.tzinfo and is_in_fold(time, zone):
                    fold_times[value] = time
                time_by_value[value] = convert_to_utc(time, zone)
            except InvalidReadingError as error:
                time_by_value[value] = error
        timestamps = [time_by_value[row[_TIME]] for row in rows]

        indices_by_series: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            if row[_TIME] in fold_times and row[_SEQUENCE] is not None:
                indices_by_series[row[_DEVICE], row[_TAG], fold_times[row[_TIME]].date()].append(index)
        for indices in indices_by_series.values():
            fold, resolved = FoldState(), {}
            for index in sorted(indices, key=lambda index: rows[index][_SEQUENCE]):
                time = fold_times[rows[index][_TIME]].replace(tzinfo=zone)
                is_second = fold.record_time(round(time.timestamp() * 1e6))
                resolved[index] = time.replace(fold=int(is_second)).astimezone(UTC)
            if not fold.is_out_of_order:
                for index, time in resolved.items():
                    timestamps[index] = time
        return timestamps

    def _interpret_quality(self, rows: Sequence[_Row], index: int, column: QualityColumn) -> list[bool]:
        """Return whether `column`, which is at `index`, marks each row as good."""
        code_by_value = {value: normalize_code(value) for value in {row[index] for row in rows}}
        stored_codes = self.codes_by_column.get(column.name, [])
        codes = list(dict.fromkeys([*stored_codes, *column.sample_codes, *code_by_value.values()]))
        self.codes_by_column[column.name] = codes[:_MAX_CODES]
        good_codes = () if self._source.good_quality == _STORED_DEFAULT_GOOD_QUALITY else self._source.good_quality
        verdicts = interpret_codes(column.kind, codes, good_codes)
        # Beside a standard good code, one stray code must not stop the source: its rows become placeholders.
        if None in verdicts.values() and not any(code and classify_quality(code) is Quality.GOOD for code in codes):
            listed_codes = ", ".join(sorted(filter(None, codes))[:_MAX_CODES])
            raise Refusal(
                f"The column {column.name!r} has the codes {listed_codes}. Set good_quality to those that mean good."
            )
        row_verdicts = [verdicts[code_by_value[row[index]]] for row in rows]
        for row, verdict in zip(rows, row_verdicts, strict=True):
            if verdict is None:
                self._builder.reject_reading("a quality code that is unknown and not in good_quality", row[index])
        return list(map(bool, row_verdicts))


def _format_name(value: object) -> str:
    return "" if value is None else str(value)
