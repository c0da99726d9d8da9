"""Parses a table's time columns, infers the date order, and finds outlier timestamps."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, tzinfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from monitor.core.arrays import Mask
from monitor.errors import Refusal
from monitor.sources.files.report import quote_text
from monitor.sources.files.sheet import BlockReader, IntArray, RowBlock, Sheet, TimeArray, factorize_cells, to_mask
from monitor.sources.files.structure.table import SheetTable
from monitor.sources.files.structure.times_of_day import convert_times_of_day
from monitor.sources.parsing import InvalidReadingError
from monitor.sources.parsing.dates import (
    COLONLESS_REWRITES,
    DATE_ORDERS,
    RANGE_PATTERN,
    TIME_OF_DAY_PATTERN,
    DateOrder,
    TimestampContext,
    count_seconds,
    parse_timestamp_context,
)
from monitor.sources.parsing.numeric_times import SERIAL_DAYS, NumericTimeFormat

NOT_A_TIME = np.datetime64("NaT", "us")

_EPOCH = np.datetime64(0, "us")
_MICROSECONDS_PER_DAY = 86_400_000_000
_DATE_ORDER_HINTS: dict[DateOrder, str] = {  # patterns such as "DD.MM.YYYY" or "TT.MM.JJJJ" in the column's header
    "dmy": r"(dd?|tt)\Wmm?\W(yy|jj)",
    "mdy": r"mm?\Wdd?\Wyy",
    "ymd": r"yy\Wmm\Wdd",
}
_MIN_TIME, _MAX_TIME = np.datetime64("1981", "us"), np.datetime64("2068", "us")  # a reset clock falls outside these
_OUTLIER_GAP = np.timedelta64(5 * 365, "D")

_DateSelector = Callable[[TimestampContext], date | None]  # chooses among the dates that a cell can denote


@dataclass(frozen=True)
class ParsedTimestamps:
    times: TimeArray  # NaT where the cell is not a timestamp
    is_local: Mask  # the cell has no offset, so the time has yet to be converted to UTC


class TimestampReader:
    """Parses the time columns block by block. The first ambiguous date causes a scan of the table for its order."""

    def __init__(
        self, sheet: Sheet, table: SheetTable, read_blocks: BlockReader, date_order: DateOrder | None, zone: tzinfo
    ) -> None:
        self._sheet, self._table, self._read_blocks, self._zone = sheet, table, read_blocks, zone
        time_header = table.time_header.lower()
        hinted_orders = (order for order, pattern in _DATE_ORDER_HINTS.items() if re.search(pattern, time_header))
        self.date_order = date_order or next(hinted_orders, None)

    def read_block(self, block: RowBlock) -> ParsedTimestamps:
        try:
            return self._parse_block(block, self._select_date)
        except InvalidReadingError as error:
            raise Refusal(f"{self._sheet.name} has {error}. Name the file's zone with --timezone.") from None

    def get_text(self, block: RowBlock, row: int) -> str:
        """Return the timestamp in `row` as the file has it."""
        cells = (block.columns[column][row].as_py() for column in self._table.time_columns.main)
        return " ".join(str(cell or "") for cell in cells).strip()

    def _parse_block(self, block: RowBlock, select_date: _DateSelector) -> ParsedTimestamps:
        columns = self._table.time_columns

        def get_cells(column: int) -> pa.Array:
            cells = block.get_text_column(column)
            if column + 1 == columns.meridiem:
                cells = pc.binary_join_element_wise(cells, block.get_text_column(column + 1), " ")
                cells = pc.utf8_trim_whitespace(cells)
            return pc.replace_substring_regex(cells, RANGE_PATTERN, r"\1") if columns.has_ranges else cells

        cells = get_cells(columns.date)
        if columns.numeric_format:
            parsed = _parse_numeric(cells, columns.numeric_format)
        else:
            parsed = _parse_iso(cells) or _parse_text(cells, select_date, self._zone)
        times, is_local = parsed.times, parsed.is_local
        if columns.time_of_day is not None:
            # Parse the time of day as a time on 1970-01-01, which equals the duration to add to the date.
            cells = convert_times_of_day(get_cells(columns.time_of_day), columns.time_of_day_format)
            time_of_day = _parse_text(pc.binary_join_element_wise("1970-01-01", cells, " "), select_date, self._zone)
            times = np.where(to_mask(pc.equal(cells, "")), NOT_A_TIME, times + (time_of_day.times - _EPOCH))
            is_local = is_local & time_of_day.is_local
        if columns.milliseconds is not None:
            cells = block.get_text_column(columns.milliseconds)
            digits = pc.if_else(pc.match_substring_regex(cells, r"^[0-9]{1,3}$"), cells, "")
            has_fraction = times != times.astype("datetime64[s]")
            times = times + np.where(has_fraction, 0, _parse_digits(digits)).astype("timedelta64[ms]")
        return ParsedTimestamps(times, is_local)

    def _select_date(self, context: TimestampContext) -> date | None:
        dates = context.date_by_order
        is_order_irrelevant = len(dates) == len(DATE_ORDERS) and len(set(dates.values())) == 1
        if not dates or is_order_irrelevant:
            return dates.get("ymd")
        self.date_order = self.date_order or self._infer_date_order()
        return dates.get(self.date_order)

    def _infer_date_order(self) -> DateOrder:
        """Return the only order in which all dates are valid, else the one with the most regular midnight crossings.

        A tie is refused, unless the tied orders give the same times or the format is conventionally day first.
        """
        orders = list(DATE_ORDERS)
        is_conventionally_day_first = True
        crossing_counts: Counter[DateOrder] = Counter()
        first_differences: dict[frozenset[DateOrder], tuple[int, str]] = {}  # (line, text) for each pair of orders

        def eliminate_orders(context: TimestampContext) -> None:
            nonlocal orders, is_conventionally_day_first
            orders = [order for order in orders if order in context.date_by_order] or orders
            is_ambiguous = len(set(context.date_by_order.values())) > 1
            is_conventionally_day_first &= context.is_conventionally_day_first or not is_ambiguous

        for block in self._read_blocks():
            self._parse_block(block, eliminate_orders)  # calls it for each distinct date
            if len(orders) == 1:
                return orders[0]
            times = {order: self._parse_block(block, _make_date_selector(order)).times for order in orders}
            for order in orders:
                crossing_counts[order] += _count_regular_midnight_crossings(times[order])
                for other_order in orders:
                    differs = times[order].view(np.int64) != times[other_order].view(np.int64)
                    if differs.any():
                        row = int(differs.argmax())
                        difference = int(block.lines[row]), self.get_text(block, row)
                        first_differences.setdefault(frozenset((order, other_order)), difference)

        max_crossing_count = max(crossing_counts[order] for order in orders)
        orders = [order for order in orders if crossing_counts[order] == max_crossing_count]
        ambiguities = [difference for pair, difference in first_differences.items() if pair <= set(orders)]
        if not ambiguities or (is_conventionally_day_first and "dmy" in orders):
            return orders[0]
        line, text = min(ambiguities)
        raise self._sheet.make_refusal(
            line,
            f"the order of day, month and year in {quote_text(text)} is ambiguous. "
            f"Pass {' or '.join(f'--date-order {order}' for order in orders)}.",
        )


def find_outlier_timestamps(times: TimeArray) -> Mask:
    """Mark times outside 1981 to 2067, and groups of at most 1% of `times` that are over five years from the rest."""
    is_outlier = (times < _MIN_TIME) | (times >= _MAX_TIME)
    in_range = times[~is_outlier]
    if len(in_range) >= 10 and in_range.max() - in_range.min() > _OUTLIER_GAP:
        ordered = np.sort(in_range)
        for group in np.split(ordered, np.flatnonzero(np.diff(ordered) > _OUTLIER_GAP) + 1):
            if len(group) <= max(1, len(in_range) // 100):
                is_outlier |= (times >= group[0]) & (times <= group[-1])
    return is_outlier


def _make_date_selector(order: DateOrder) -> _DateSelector:
    return lambda context: context.date_by_order.get(order)


def _count_regular_midnight_crossings(times: TimeArray) -> int:
    """Count the date changes whose step is at most 1.5 × the 90th percentile of the steps within a day."""
    microseconds = times[~np.isnat(times)].view(np.int64)
    steps = np.abs(np.diff(microseconds))
    is_date_change = np.diff(microseconds // _MICROSECONDS_PER_DAY) != 0
    intraday_steps = steps[~is_date_change & (steps > 0)]
    if not len(intraday_steps):
        return 0  # daily rows in one order are monthly rows in another, so they are no evidence
    max_regular_step = min(1.5 * np.quantile(intraday_steps, 0.9), _MICROSECONDS_PER_DAY - 1)
    return int((steps[is_date_change] <= max_regular_step).sum())


def _parse_iso(cells: pa.Array) -> ParsedTimestamps | None:
    """Fast path. Returns None unless all cells are ISO 8601, either all with an offset or all without."""
    nullable_cells = pc.if_else(pc.equal(cells, ""), pa.scalar(None, pa.string()), cells)
    for zone in (None, "UTC"):
        try:
            nullable_cells.slice(0, 8).cast(pa.timestamp("us", zone))  # fail early: a failing cast is slow
            times = nullable_cells.cast(pa.timestamp("us", zone)).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
        return ParsedTimestamps(times, np.full(len(cells), zone is None))
    return None


def _parse_text(cells: pa.Array, select_date: _DateSelector, zone: tzinfo) -> ParsedTimestamps:
    """Parse any textual format. Arrow extracts the time of day, and Python parses each distinct remainder once."""
    has_no_colon = pc.invert(pc.match_substring(cells, ":"))
    rewritten = cells.filter(has_no_colon)
    for pattern, replacement in COLONLESS_REWRITES:
        rewritten = pc.replace_substring_regex(rewritten, pattern, replacement)
    groups = pc.extract_regex(pc.replace_with_mask(cells, has_no_colon, rewritten), TIME_OF_DAY_PATTERN)

    def get_group(name: str) -> pa.Array:
        return pc.fill_null(pc.struct_field(groups, name), "")

    texts, text_indices = factorize_cells(pc.binary_join_element_wise(get_group("before"), get_group("after"), "\n"))
    contexts = [parse_timestamp_context(*text.split("\n", 1)) for text in texts]
    dates = np.array([select_date(context) for context in contexts], "datetime64[us]")[text_indices]
    meridiem = np.array([context.meridiem for context in contexts], "U1")[text_indices]
    offsets = [context.get_offset_minutes(zone) if context.date_by_order else None for context in contexts]
    offset_minutes = np.array([offset or 0 for offset in offsets], np.int64)[text_indices]
    is_local = np.array([not context.has_zone for context in contexts], bool)[text_indices]

    hour, minute, second = (_parse_digits(get_group(name)) for name in ("hour", "minute", "second"))
    microsecond = _parse_digits(pc.utf8_slice_codeunits(pc.ascii_rpad(get_group("fraction"), 6, "0"), 0, 6))
    seconds, is_valid = count_seconds(hour, minute, second, meridiem)
    times = dates + ((seconds - 60 * offset_minutes) * 1_000_000 + microsecond).astype("timedelta64[us]")
    return ParsedTimestamps(np.where(is_valid, times, NOT_A_TIME), is_local)


def _parse_digits(digits: pa.Array) -> IntArray:
    """An empty string gives 0."""
    return np.asarray(pc.ascii_lpad(digits, 1, "0").cast(pa.int64()))


def _parse_numeric(cells: pa.Array, time_format: NumericTimeFormat) -> ParsedTimestamps:
    unit_microseconds = float(time_format.unit_microseconds)
    is_numeric = pc.match_substring_regex(cells, r"^-?[0-9]+(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]{1,2})?$")
    values = pc.replace_substring(pc.if_else(is_numeric, cells, "0"), ",", ".").cast(pa.float64()).to_numpy()
    since_1970 = values - time_format.value_in_1970
    limit = 1e17 / unit_microseconds  # prevents an int64 overflow
    microseconds = np.clip(since_1970, -limit, limit) * unit_microseconds
    if time_format is SERIAL_DAYS:
        # Serial days have few decimals. Round to seconds, or to milliseconds if distinct times would become equal.
        rounded = np.round(microseconds, -6)
        is_lossless = len(np.unique(rounded)) == len(np.unique(microseconds))
        microseconds = rounded if is_lossless else np.round(microseconds, -3)
    times = np.round(microseconds).astype(np.int64).view("datetime64[us]")
    return ParsedTimestamps(np.where(to_mask(is_numeric), times, NOT_A_TIME), np.full(len(cells), time_format.is_local))
