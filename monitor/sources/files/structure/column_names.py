"""The conventional names of columns for each role. Unless noted, a pattern applies to `extract_words(name)`."""

import re
from functools import lru_cache

from monitor.sources.batch import normalize_name

DEVICE_NAME = re.compile(r"(?:device|equipment|asset|machine|station|gerät|anlage|maschine) ?(?:id|name)?")
SIGNAL_NAME = re.compile(
    r"(?:signal|tag|sensor|series|var|variable|parameter|metric|channel|(?:data )?point|item|field|key|node|entity"
    r"|topic) ?(?:id|name|path)?"
)
GENERIC_SIGNAL_NAME = re.compile("name|measurement|id")  # counts only beside a `VALUE_NAME` column
VALUE_NAME = re.compile(r"(?:(?:tag|var|measured|numeric) ?)?(?:value|val|reading|(?:mess)?wert|valeur|valore?|waarde)")
UNIT_NAME = re.compile(r"(?:eng(?:ineering)? ?)?units?|uom|unit of measure(?:ment)?|einheit")
# A long table can have one value column for each data type, such as "intvalue" and "floatvalue".
_DATA_TYPE = (
    r"(?:int|integer|long|float|double|dbl|real|num|number|numeric|bool|boolean|str|string|text|analog|discrete)"
)
TYPED_VALUE_NAME = re.compile(rf"{_DATA_TYPE} ?(?:value|val|v)|value ?{_DATA_TYPE}")
ENTITY_NAME = re.compile(r"(?:entity|node) ?(?:id|name)?")  # a device if it has several value columns, else a signal
IDENTIFIER_NAME = re.compile(r"(?:site|stations?|logger|serial) ?(?:no|nr|number|id)|station")
REMARK_NAME = re.compile(r"\b(?:remarks?|comments?|notes?|message|description|bemerkung|kommentar)$")
CATEGORY_NAME = re.compile(
    r"\b(?:status|state|mode|shift|direction|dir|weather|conditions?|operator|tariff)$|richtung$"
)
ROW_NUMBER_NAME = re.compile(  # applies to the entire name
    r"#|№|unnamed: \d+|__index_level_0__|(?:index|record|rec|row|no|nr|id|number|scan|seq ?no|sample|entry_id)\.?",
    re.IGNORECASE,
)
_TIME_WORD = re.compile(
    r"(?:date|time|stamp|timestamp|datetime|datum|zeit|uhrzeit|zeitstempel|zeitpunkt|tijd|fecha|hora|heure|ora"
    r"|orario|data|horodatage|tid|dato|czas|epoch|unix|unixtime|ts|t|day|utc|gmt|local|and|start|begin|beginn|from|von|ms|s){1,2}"
)


@lru_cache(maxsize=2**12)
def extract_words(name: str) -> str:
    """Return the lowercase words before any bracket, for matching: "TagName (long)" gives "tag name"."""
    before_brackets = re.split(r"(?<=.)[(\[]", normalize_name(name[:200]))[0]
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", before_brackets)
    return " ".join(re.findall(r"[^\W\d_]+", spaced.lower()))


def is_name_label(cell: str) -> bool:
    """Whether `cell`, above the time column, says that its row has the signals' names."""
    return extract_words(cell) in ("ch", "name") or bool(SIGNAL_NAME.fullmatch(extract_words(cell)))


def is_optional_name(name: str) -> bool:
    """Whether rows may end before a last column with this name, as they do for remarks or a serial number."""
    return not name or bool(REMARK_NAME.search(words := extract_words(name)) or IDENTIFIER_NAME.fullmatch(words))


def is_time_name(name: str) -> bool:
    """Whether `name` consists only of words such as "date", "time" and "utc"."""
    return all(_TIME_WORD.fullmatch(word) for word in extract_words(name).split() or [""])


@lru_cache(maxsize=2**12)
def mentions_time(name: str) -> bool:
    """A looser `is_time_name`, which also accepts names such as "Sample time"."""
    return is_time_name(name) or bool(
        re.search(
            r"timestamp|^(?:time|date|zeit|orario)\b|\b(?:time|date|datum)$|^(?:clock|created)\b", extract_words(name)
        )
    )
