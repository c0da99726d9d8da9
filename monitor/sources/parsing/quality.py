"""Interprets quality codes, with which a source marks its values as good or bad."""

import re
from collections.abc import Collection
from enum import Enum, auto
from functools import lru_cache

from monitor.sources.parsing.errors import InvalidReadingError

_MAX_CODE_LENGTH = 100
_GOOD_WORD = re.compile(r"good.*|gut|ok|okay|valid|gültig|true|wahr|normal|bon|bueno|overridden")
_BAD_WORD = re.compile(
    r"bad.*|uncertain.*|schlecht|unsicher|invalid|ungültig|questionable|suspect|error.*|fail(?:ed|ure)?|false|falsch"
    r"|fault|down|stale|disabled|null|missing|offline|not (?:ok|good|valid|connected)|comm.*fail.*"
)
_NUMERIC_CODE = re.compile(r"(-?\d{1,10})(?:[.,]0+|e0)?|0x([\da-f]{1,8})", re.ASCII)
# In OPC DA, the low byte is QQSSSSLL: quality, substatus and limit. 128 is good in PROFIBUS and WinCC.
_OPC_DA_GOOD = {128, *range(192, 220)}
_OPC_DA_NOT_GOOD = {*range(4, 36), *range(64, 92)}
# In OPC UA, the top two of 32 bits are the severity and bits 16 to 27 the subcode. Bit 10 announces historian flags.
_OPC_UA_MIN_NOT_GOOD = 2**30
_OPC_UA_SUBCODE_SHIFT = 16
_OPC_UA_HISTORIAN_CODES = range(0x400, 0x420)


class Quality(Enum):
    GOOD = auto()
    BAD = auto()  # or uncertain
    ZERO = auto()  # bad in OPC DA, and good in OPC UA
    UNKNOWN = auto()  # the meaning depends on the vendor


def is_good_quality(code: object, good_codes: Collection[str] = (), *, is_zero_good: bool = False) -> bool:
    """Interpret a word, a boolean, or an OPC DA or OPC UA number. None and "" are good.

    If there are `good_codes`, all other codes are bad. Otherwise 0 is bad, as in OPC DA, unless `is_zero_good`.
    """
    text = normalize_code(code)
    if good_codes and text:
        return text in map(normalize_code, good_codes)
    quality = classify_quality(text)
    if quality is Quality.UNKNOWN:
        raise InvalidReadingError("an unknown quality code")
    return quality is Quality.GOOD or (quality is Quality.ZERO and is_zero_good)


def normalize_code(code: object) -> str:
    """Return the text by which `code` is compared: "192" for 192.0 and "0xC0", and "ok" for "{OK}"."""
    if isinstance(code, bytes):  # a BIT column
        code = int.from_bytes(code[:4])
    text = "" if code is None else str(code)[:_MAX_CODE_LENGTH].strip("{} \t").casefold()
    if match := _NUMERIC_CODE.fullmatch(text):
        return str(int(match[1]) if match[1] else int(match[2], 16))
    return text


@lru_cache(maxsize=1024)
def classify_quality(text: str) -> Quality:
    """`text` is a result of `normalize_code`. Of several flags, such as "down,stale", one bad one makes it bad."""
    if _NUMERIC_CODE.fullmatch(text):
        return _classify_number(int(text))
    flags = re.split(r"\s*[,;|]\s*", text)
    if any(map(_BAD_WORD.fullmatch, flags)):
        return Quality.BAD
    return Quality.GOOD if not text or _GOOD_WORD.fullmatch(flags[0]) else Quality.UNKNOWN


def _classify_number(number: int) -> Quality:
    if number == 0:
        return Quality.ZERO
    if abs(number) >= 2**_OPC_UA_SUBCODE_SHIFT:
        # A 32-bit code can arrive as a signed integer. All good subcodes are below 0x100.
        if not 0 < number < _OPC_UA_MIN_NOT_GOOD:
            return Quality.BAD
        return Quality.GOOD if number >> _OPC_UA_SUBCODE_SHIFT < 0x100 else Quality.UNKNOWN
    if number in _OPC_UA_HISTORIAN_CODES or (number > 0 and number & 0xFF in _OPC_DA_GOOD):
        return Quality.GOOD
    return Quality.BAD if number in _OPC_DA_NOT_GOOD else Quality.UNKNOWN
