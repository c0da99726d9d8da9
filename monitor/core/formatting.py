"""Numbers, durations and enum values as text for users."""

import unicodedata
from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches
from math import floor, log10

from monitor.core.enums import ACCEPTING_VERDICTS, CONFIRMING_VERDICTS, Verdict
from monitor.core.time import DAY, HOUR

VERDICT_DESCRIPTIONS: dict[str, str] = {
    Verdict.FAULT: "Something was wrong with the equipment or the process.",
    Verdict.SENSOR_FAULT: "The instrument or its link was wrong, not the equipment.",
    Verdict.EXPECTED: "Unusual but planned, such as a test or a cleaning.",
    Verdict.FALSE_ALARM: "Nothing unusual happened.",
    Verdict.NEW_NORMAL: "A lasting change: the device now runs this way.",
    Verdict.UNSURE: "Looked at, and cannot be told from the data.",
    Verdict.NORMAL: "Checked, and found fine.",
}
_TITLES = {"candidate": "To review", "scored": "Monitored", "waiting": "Not analysed yet"}


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` with at least `digits` significant digits. An exponent is used only outside 1e-5 to 1e12."""
    if value == 0 or not 1e-5 <= abs(value) < 1e12:
        return f"{value:.{digits}g}"
    text = f"{value:,.{max(digits - 1 - floor(log10(abs(value))), 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def format_duration(length: timedelta) -> str:
    unit, unit_name = (DAY, "day") if length >= 3 * DAY else (HOUR, "hour") if length >= HOUR else (HOUR / 60, "minute")
    count = round(length / unit)
    return f"{count} {unit_name}{'' if count == 1 else 's'}"


def format_title(value: str | None) -> str:
    """Return the display name of a verdict, status, state, kind or severity. None is a withdrawn verdict."""
    return "Withdrawn" if value is None else _TITLES.get(value, value.replace("_", " ").capitalize())


def get_verdict_css_class(verdict: str | None) -> str:
    return "fault" if verdict in CONFIRMING_VERDICTS else "fine" if verdict in ACCEPTING_VERDICTS else "quiet"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float | None, decimals: int = 0) -> str:
    """Format `fraction` as a percentage, without rounding it to 0% or 100%."""
    if fraction is None:
        return "–"
    smallest = 0.01 / 10**decimals
    prefix = "<" if 0 < fraction < smallest else ">" if 1 - smallest < fraction < 1 else ""
    shown = {"<": smallest, ">": 1 - smallest}.get(prefix, fraction)
    return f"{prefix}{shown:.{decimals}%}"


def format_age(length: timedelta) -> str:
    return "just now" if length < timedelta(minutes=1) else f"{format_duration(length)} ago"


def suggest_name(name: str, candidates: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the candidate most similar to `name`, or "" if none is similar."""
    return "".join(f" Did you mean {match!r}?" for match in get_close_matches(name, list(candidates), n=1))


def escape_surrogates(text: str) -> str:
    r"""Make text with a file name storable. Python decodes a byte that is not UTF-8 to a surrogate, shown as \xe9."""
    return text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def fold_name(name: str) -> str:
    """Return a key that is equal for names that differ only in case or Unicode form."""
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", name).casefold())


def find_near_duplicates(names: Iterable[str]) -> dict[str, str]:
    """Map each name that differs from an earlier one only in case or Unicode form to that earlier name."""
    first_names: dict[str, str] = {}
    return {name: first for name in names if (first := first_names.setdefault(fold_name(name), name)) != name}
