"""Parses time zones: IANA names, UTC offsets and abbreviations."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from tzlocal.windows_tz import win_tz

from monitor.sources.parsing.errors import InvalidReadingError

_OFFSET = r"(?:UTC|GMT)?\s*([-+−])\s*(0?\d|1[0-4])(?::?([0-5]\d))?(?!\d)"  # groups: sign, hours, minutes
_ZONE_IN_TEXT = re.compile(
    r"[A-Z][a-z]+/[A-Za-z_/]+"  # Europe/Berlin
    rf"|(?:(?<![a-z])|(?=UTC|Utc))(?i:(?=UTC|GMT){_OFFSET}|(?:UTC|GMT)(?![a-z]))"  # GMT+1, time_utc, TimeUtc
    rf"|(?=[-+]\d\d:){_OFFSET}"  # -04:00
    r"|(?P<utc_prefix>(?i:^utc(?=time|date)))|(?P<utc_suffix>(?i:(?<=time|date|tamp)utc$))"  # utctime, timestamputc
)
_ABBREVIATIONS_BY_OFFSET_HOURS = {
    -10: "hst", -9: "akst", -8: "pst akdt", -7: "pdt mst", -6: "mdt", -5: "est cdt", -4: "edt", -3.5: "nst",
    -3: "adt", -2.5: "ndt", 0: "z utc gmt wet", 1: "west cet mez bst", 2: "cest mesz eet sast", 3: "eest msk",
    8: "awst hkt sgt", 9: "jst kst", 9.5: "acst", 10: "aest", 10.5: "acdt", 11: "aedt", 12: "nzst", 13: "nzdt",
}  # fmt: skip
_OFFSET_HOURS = {name: hours for hours, names in _ABBREVIATIONS_BY_OFFSET_HOURS.items() for name in names.split()}
_AMBIGUOUS_ABBREVIATIONS = ("cst", "ist", "ast")  # Chicago or China; India, Ireland or Israel; Atlantic or Arabia
# For names that list both the standard and the summer abbreviation.
_ZONE_BY_ABBREVIATION = {
    "cet": "Europe/Berlin", "eet": "Europe/Helsinki", "wet": "Europe/Lisbon",
    "edt": "America/New_York", "cdt": "America/Chicago", "mdt": "America/Denver", "pdt": "America/Los_Angeles",
}  # fmt: skip

ZONE_ABBREVIATIONS = (*_OFFSET_HOURS, *_AMBIGUOUS_ABBREVIATIONS)


def parse_timezone(name: str) -> tzinfo | None:
    """Parse forms such as Europe/Berlin, UTC, UTC+1, -04:00 and Windows' "Tokyo Standard Time". Else return None."""
    if name.upper() in ("UTC", "GMT"):
        return UTC
    if match := re.fullmatch(_OFFSET, name.upper()):
        sign, hours, minutes = match.groups()
        return timezone(timedelta(hours=int(hours), minutes=int(minutes or 0)) * (1 if sign == "+" else -1))
    try:
        return ZoneInfo(win_tz.get(name, name))
    except KeyError, ValueError, OSError:
        return None


def find_timezone(name: str) -> tzinfo | None:
    """Return the zone that the name of a column or key states, as "time_utc" and "Time (GMT-04:00)" do."""
    return next((zone for match in _ZONE_IN_TEXT.finditer(name) if (zone := parse_timezone(match[0]))), None)


def find_abbreviated_timezone(name: str, default_zone: tzinfo) -> tzinfo | None:
    """Return the zone in a name such as "Time (EST)", unless `default_zone` uses that abbreviation too."""
    words = re.findall(r"(?<![A-Za-z])[A-Z]{3,4}(?![A-Za-z])", name.replace("MESZ", "CEST").replace("MEZ", "CET"))
    abbreviations = [word for word in dict.fromkeys(map(str.lower, words)) if word in ZONE_ABBREVIATIONS]
    if not abbreviations or abbreviations[0] in _get_offsets_by_abbreviation(default_zone):
        return None
    if len(abbreviations) > 1:  # as in CET/CEST
        return next(map(ZoneInfo, filter(None, map(_ZONE_BY_ABBREVIATION.get, abbreviations))), None)
    hours = _OFFSET_HOURS.get(abbreviations[0])
    return None if hours is None else timezone(timedelta(hours=hours))


def parse_zone_cell(text: str) -> tzinfo | str | None:
    """Parse a cell of a zone column: a zone, an offset in hours, minutes or seconds, or one of `ZONE_ABBREVIATIONS`."""
    if text.lower() in ZONE_ABBREVIATIONS:
        return text.lower()
    if re.fullmatch(r"[-+]?(?:0|[1-9]\d{0,4})(?:[.,]\d\d?(?:e0)?)?", text) and not re.fullmatch(r"[-+]1[0-4]00", text):
        number = float(text.replace(",", "."))
        minutes = number * 60 if abs(number) <= 14 else number if abs(number) <= 14 * 60 else number / 60
        return timezone(timedelta(minutes=minutes)) if minutes % 15 == 0 and abs(minutes) <= 14 * 60 else None
    return parse_timezone(text) if 0 < len(text) < 100 else None


@lru_cache(maxsize=256)
def resolve_abbreviation(abbreviation: str, zone: tzinfo) -> int:
    """Return the minutes east of UTC for one of `ZONE_ABBREVIATIONS`. Its meaning in `zone` takes precedence."""
    if (minutes := _get_offsets_by_abbreviation(zone).get(abbreviation)) is not None:
        return minutes
    if abbreviation in _AMBIGUOUS_ABBREVIATIONS:
        raise InvalidReadingError(f"a time in {abbreviation.upper()}, which denotes several zones and not {zone}")
    return round(_OFFSET_HOURS[abbreviation] * 60)


def _get_offsets_by_abbreviation(zone: tzinfo) -> dict[str, int]:
    """Return the minutes east of UTC for the zone's current abbreviations in January and July."""
    times = (datetime(datetime.now(UTC).year, month, 1, tzinfo=zone) for month in (1, 7))
    return {(time.tzname() or "").lower(): (time.utcoffset() or timedelta(0)) // timedelta(minutes=1) for time in times}
