"""The grammar of timestamps in text: dates in any order and in seven languages, times of day, and offsets."""

import re
from dataclasses import dataclass
from datetime import date, tzinfo
from functools import lru_cache
from typing import Any, Literal

from monitor.sources.parsing.timezones import ZONE_ABBREVIATIONS, resolve_abbreviation

DateOrder = Literal["dmy", "mdy", "ymd"]

DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

# The next two are used with both Python's `re`, for single cells, and Arrow's RE2, for columns.
TIME_OF_DAY_PATTERN = (
    r"^(?P<before>|.*?[^0-9])(?P<hour>[0-9]{1,2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:[.,:](?P<fraction>[0-9]{1,30}))?)?(?P<after>|[^0-9].*)$"
)
_COMPACT_DATE = r"^((?:19|20)\d\d)(\d\d)(\d\d)"
# (pattern, replacement) pairs that rewrite a timestamp without a colon so that it matches TIME_OF_DAY_PATTERN.
COLONLESS_REWRITES = (
    (_COMPACT_DATE + r"[T _-]?(\d\d)(\d\d)(\d\d)", r"\1-\2-\3 \4:\5:\6"),  # 20240131130000
    (_COMPACT_DATE + r"[T _-]?(\d\d)(\d\d)(Z?)$", r"\1-\2-\3 \4:\5\6"),  # 202401311300
    (_COMPACT_DATE + r"[T _-]?(\d\d)$", r"\1-\2-\3 \4:00"),  # 2024013113
    (r"^([^:]{6,}[ T]\d\d?)\.(\d\d)\.(\d\d)", r"\1:\2:\3"),  # 31.1.2024 13.00.00
    (r"^([^:]{6,}[ T]\d\d?)\.(\d\d)$", r"\1:\2"),  # 31.1.2024 13.00
    (r"^([^:]{6,})[ T_](\d\d)-(\d\d)-(\d\d)(Z?)$", r"\1 \2:\3:\4\5"),  # 2024-01-31_13-00-00
    (r"^([^:]+)$", r"\1 0:00"),  # a date alone
)

# Group 1 is the start of a range such as "13:00-13:30" or "31.1.2024 13:00 to 31.1.2024 13:30".
RANGE_PATTERN = r"^([^:]*\d:\d\d(?::\d\d)?(?: ?[AaPp][Mm])?) ?(?:[-–~]|to|bis) ?(?:\d+\W\w+\W\d+[ T])?\d\d?:\d\d.*$"

MAX_TIMESTAMP_LENGTH = 80
_MONTH_NAMES = (
    "january januar janvier janv enero ene gennaio gen januari janeiro jänner jän",
    "february februar février févr fév febrero febbraio februari fevereiro fev",
    "march märz mär mrz mars marzo maart mrt março",
    "april avril avr abril abr aprile",
    "may mai mayo maggio mag mei maio maj",
    "june juni juin junio giugno giu junho",
    "july juli juillet juil julio luglio lug julho",
    "august août aoû agosto ago augustus",
    "september septembre sept septiembre settembre set setembro",
    "october oktober okt octobre octubre ottobre ott outubro out",
    "november novembre noviembre novembro",
    "december dezember dez décembre déc diciembre dic dicembre dezembro",
)
_MONTH_BY_NAME = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in [names[:3], *names.split()]}
_DATE_FILLER_WORD = re.compile(
    r"t|st|nd|rd|th|at|de|um|uhr|[年月日년월일]|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?|mo|di|mi|do|fr|sa|so"
)
_TIME_SUFFIX = re.compile(
    rf"\s*(?:(?P<meridiem>[ap])(?:\.? ?m)?\b\.?)?\s*(?:(?P<zone>{'|'.join(ZONE_ABBREVIATIONS)})\b)?"
    r"\s*(?:(?P<sign>[-+−])(?P<hours>0?\d|1[0-4]):?(?P<minutes>[0-5]\d)?(?!\d)"
    rf"(?:\s*(?:(?:{'|'.join(ZONE_ABBREVIATIONS)})\b|\[.*\]|\(.*\)))?)?(?P<rest>.*)",
    re.DOTALL,
)
_LEADING_MERIDIEMS = {"上午": "a", "午前": "a", "오전": "a", "下午": "p", "午後": "p", "오후": "p"}
_DAY_FIRST_FORMAT = re.compile(r"\d\. ?\d+\. ?\d{4}|\d\W*[^\W\d]{3,}\W*\d")


@dataclass(frozen=True)
class TimestampContext:
    """The parsed text before and after the digits of a time of day."""

    date_by_order: dict[DateOrder, date]  # for each order that gives a valid date
    meridiem: str  # "a", "p" or ""
    offset_minutes: int | None  # east of UTC
    zone_abbreviation: str  # in lowercase, or ""
    is_conventionally_day_first: bool  # as 01.02.2024 and 01-Feb-24 are

    @property
    def has_zone(self) -> bool:
        return self.offset_minutes is not None or bool(self.zone_abbreviation)

    def get_offset_minutes(self, zone: tzinfo) -> int | None:
        """Return None for a local time. `zone` resolves an abbreviation such as CST, which denotes several offsets."""
        if self.offset_minutes is None and self.zone_abbreviation:
            return resolve_abbreviation(self.zone_abbreviation, zone)
        return self.offset_minutes


@lru_cache(maxsize=4096)
def parse_timestamp_context(before: str, after: str) -> TimestampContext:
    """Parse the groups `before` and `after` of `TIME_OF_DAY_PATTERN`."""
    match = _TIME_SUFFIX.fullmatch(after.lower())
    assert match  # every group is optional
    offset_minutes = None
    if match["sign"]:
        sign = 1 if match["sign"] == "+" else -1
        offset_minutes = sign * (int(match["hours"]) * 60 + int(match["minutes"] or 0))
    meridiem = match["meridiem"] or _LEADING_MERIDIEMS.get(before.rstrip()[-2:], "")
    date_text = re.sub(
        rf"^dt#|{'|'.join(_LEADING_MERIDIEMS)}", "", f"{before.lower()} {match['rest']}"
    )  # DT#: IEC 61131
    is_day_first = bool(_DAY_FIRST_FORMAT.search(date_text))
    return TimestampContext(_parse_date(date_text), meridiem, offset_minutes, match["zone"] or "", is_day_first)


def split_timestamp(text: str) -> re.Match[str] | None:
    """Match `text` to `TIME_OF_DAY_PATTERN`. A date alone matches as midnight."""
    if len(text) > MAX_TIMESTAMP_LENGTH:
        return None
    if ":" not in text:
        for pattern, replacement in COLONLESS_REWRITES:
            text = re.sub(pattern, replacement, text)
    return re.match(TIME_OF_DAY_PATTERN, text)


def parse_timestamp_cell(text: str) -> TimestampContext | None:
    match = split_timestamp(text)
    return parse_timestamp_context(match["before"], match["after"]) if match else None


def count_seconds(hour: Any, minute: Any, second: Any, meridiem: Any) -> tuple[Any, Any]:
    """Return the seconds since midnight, and whether that time of day exists. Takes scalars or NumPy arrays."""
    # Allow leap seconds and 24:00.
    is_valid = (minute < 60) & (second <= 60) & (hour * 3600 + minute * 60 + second <= 86_400)
    is_valid &= (meridiem != "a") | (hour <= 12)
    hour_shift = 12 * ((meridiem == "p") & (hour < 12)) - 12 * ((meridiem == "a") & (hour == 12))
    return ((hour + hour_shift) * 60 + minute) * 60 + second, is_valid


def remove_range_end(text: str) -> str:
    return re.sub(RANGE_PATTERN, r"\1", text) if len(text) <= MAX_TIMESTAMP_LENGTH else text


def has_date(text: str) -> bool:
    """Whether `text` is a valid date in at least one order, with or without a time of day."""
    context = parse_timestamp_cell(text)
    return bool(context and context.date_by_order)


def _parse_date(text: str) -> dict[DateOrder, date]:
    """Return the date that `text` denotes in each order in which it is valid."""
    if len(text) > MAX_TIMESTAMP_LENGTH or re.search(r"[^\w\s./,:'-]|^\s*/", text):
        return {}
    text = re.sub(r"^\s*(\d{4})(\d\d)(\d\d)(?!\d)", r"\1-\2-\3", text)
    tokens = [token for token in re.findall(r"\d+|[^\W\d_]+", text) if not _DATE_FILLER_WORD.fullmatch(token)]
    is_month_name = [token in _MONTH_BY_NAME for token in tokens]
    if len(tokens) != 3 or sum(is_month_name) + sum(token.isdecimal() for token in tokens) != 3:
        return {}
    # A leading four-digit year or a month name overrides the file's order.
    effective_orders: dict[DateOrder, str]
    if len(tokens[0]) == 4 and not is_month_name[0]:
        effective_orders = dict.fromkeys(DATE_ORDERS, "ymd")
    elif any(is_month_name):
        effective_orders = dict.fromkeys(DATE_ORDERS, "mdy" if is_month_name[0] else "dmy")
        if is_month_name[1] and len(tokens[2]) == 2:
            effective_orders["ymd"] = "ymd"  # 24-Feb-01
    else:
        effective_orders = {order: order for order in DATE_ORDERS}
    dates = {order: _build_date(tokens, effective_order) for order, effective_order in effective_orders.items()}
    return {order: parsed_date for order, parsed_date in dates.items() if parsed_date}


def _build_date(tokens: list[str], order: str) -> date | None:
    year_text, month_text, day_text = (tokens[order.index(field)] for field in "ymd")
    if len(year_text) not in (2, 4) or len(day_text) > 2:
        return None
    try:
        year = int(year_text)
        if len(year_text) == 2:
            year += 1900 if year >= 69 else 2000
        return date(year, _MONTH_BY_NAME.get(month_text) or int(month_text), int(day_text))
    except ValueError, OverflowError:
        return None
