"""Derives a device's name from a file's path, so that the daily files of one logger give one device."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from pathlib import PurePath, PurePosixPath

from monitor.core.formatting import escape_surrogates
from monitor.sources.batch import Batch, normalize_name
from monitor.sources.files import limits
from monitor.sources.files.formats.archives import DATA_FILE_SUFFIXES
from monitor.sources.parsing.dates import parse_timestamp_cell

UNNAMED_DEVICE = ""  # of a table without a device column

_FALLBACK_DEVICE = "readings"
_DATE = (
    r"(?:19|20)\d\d[-_. ]\d\d?[-_. ]\d\d?"  # 2025-03-13
    r"|\d\d?[-_. ](?:\d\d?|[a-z]{3})[-_. ](?:19|20)\d\d"  # 13.03.2025, 13-Mar-2025
    r"|\d\d[-_.]\d\d[-_.]\d\d|\d{8}|(?:19|20)\d\d[-_.]\d\d|\d{6}"  # 25-03-13, 20250313, 2025-03, 250313 or 202503
)
# A short number after a date can be a machine's, so a time of day has at least four digits, or follows a T.
_TIME_OF_DAY = r"[T_ -]{0,2}(?:[01]\d|2[0-3])[-_.:h]?[0-5]\d(?:[-_.:]?[0-5]\d)?Z?|T\d\d"
_DATE_IN_NAME = re.compile(rf"(?<!\d)(?P<date>{_DATE})(?:{_TIME_OF_DAY})?(?!\d)", re.IGNORECASE)
_GENERIC_NAME = re.compile(
    r"(?:data|log|export|trend|report|readings|history|values|daily|day|file|[\W_])*", re.IGNORECASE
)
# Parts of a date, as in 2025/03, and the directories to which loaded files are moved.
_SKIPPED_DIRECTORY = re.compile(r"\d\d|(?:19|20)\d\d|archiv(?:ed?)?|backup|done|old|processed|\.\.", re.IGNORECASE)
_SEPARATORS = " _-."
_FILE_DATE_MARGIN = timedelta(days=45)  # a file is named after its period, or after the day of its export


def apply_default_device(batches: Iterable[Batch], path: PurePath) -> Iterator[Batch]:
    """Name the batches of `UNNAMED_DEVICE` after the file at `path`. The first of them gives the file's period."""
    device = None
    for batch in batches:
        if batch.device == UNNAMED_DEVICE:
            first, last = (time.astype("datetime64[D]").item() for time in (batch.times.min(), batch.times.max()))
            device = device or get_default_device(path, (first, last))[: limits.MAX_NAME_LENGTH] or _FALLBACK_DEVICE
            batch = replace(batch, device=device, named_after=path)
        yield batch


def get_default_device(path: PurePath, period: tuple[date, date] | None = None) -> str:
    """Return the file's stem without its dates, or the directory's name if the stem has nothing else of substance.

    With the `period` of the readings, only a date near it is removed. Other digits may be a serial number.
    """
    stem = escape_surrogates(_get_stem(path.name))  # dropping bytes that are not UTF-8 could merge two devices
    undated_stem = _remove_dates(stem, period)
    if undated_stem == stem or not _GENERIC_NAME.fullmatch(undated_stem):
        return normalize_name(undated_stem)
    directories = (escape_surrogates(parent.name) for parent in path.parents)
    names = (_remove_dates(name, period) for name in directories if not _SKIPPED_DIRECTORY.fullmatch(name))
    return normalize_name(next(filter(None, names), undated_stem) or _FALLBACK_DEVICE)


def has_generic_name(path: PurePath) -> bool:
    """Whether the file's name identifies no machine, as `data.csv` and `export_2025-03-13.csv` do not."""
    return bool(_GENERIC_NAME.fullmatch(_remove_dates(_get_stem(path.name), None)))


def _get_stem(file_name: str) -> str:
    """Return "pump" for "pump.csv" and for "pump.csv.gz"."""
    path = PurePosixPath(file_name)
    inner_path = PurePosixPath(path.stem)
    has_two_suffixes = path.suffix.lower() == ".gz" and inner_path.suffix.lower() in DATA_FILE_SUFFIXES
    return inner_path.stem if has_two_suffixes else path.stem


def _remove_dates(name: str, period: tuple[date, date] | None) -> str:
    def is_file_date(day: date) -> bool:
        return not period or period[0] - _FILE_DATE_MARGIN <= day <= period[1] + _FILE_DATE_MARGIN

    # Every start is tried, because a machine's number can pass for the start of a date, as in pump_01_25-03-13.
    for start in range(len(name)):
        match = _DATE_IN_NAME.match(name, start)
        if match and any(map(is_file_date, _list_possible_dates(match["date"]))):
            before = name[:start].rstrip(_SEPARATORS + "([")
            after = re.sub(r"^[\W_]*(?:(?:to|bis)[\W_]+(?=\d))?", "", name[match.end() :])
            return "_".join(filter(None, [before, _remove_dates(after, period)]))
    return name


def _list_possible_dates(text: str) -> list[date]:
    text = re.sub(r"[_. ]", "-", text)
    if text.isdecimal():
        candidates = [f"{text[:2]}-{text[2:4]}-{text[4:]}", f"{text[:4]}-{text[4:6]}-{text[6:] or 1}"]
    else:
        candidates = [text, f"{text}-1"]
    contexts = filter(None, map(parse_timestamp_cell, candidates))
    return [day for context in contexts for day in context.date_by_order.values() if 1981 <= day.year < 2068]
