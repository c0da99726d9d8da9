"""Parses values: numbers in any locale, with or without a unit, boolean words and placeholder texts."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from monitor.sources.parsing.errors import InvalidReadingError
from monitor.sources.parsing.units import is_unit, parse_unit

DecimalMark = Literal["point", "comma"]

MARK_BY_NAME = {"point": ".", "comma": ","}
BOOLEAN_WORDS = {
    word: float(value)
    for pair in ("off on", "false true", "no yes", "closed open", "stopped running", "aus ein", "falsch wahr")
    for value, word in enumerate(pair.split())
}
# These are placeholders in any column. Other text is a placeholder only in a signal that also has numbers.
PLACEHOLDER_TEXT = re.compile(
    r"[+-]?(?:nan|inf|infinity)|null|bad|bad input|i/o timeout|comm fail|no data|#n/a|#[a-z/0]+[!?]", re.IGNORECASE
)

_TO_ASCII_PUNCTUATION = str.maketrans("−–－＋．，’\u00a0\u202f\u2009", "---+.,'   ")
_NUMBER = re.compile(
    r"(?P<sign>[-+(]?) *(?P<digits>[.,]?\d(?:[\d.,]|[ ']\d)*)(?P<exponent>[eE][-+]?\d+)?(?P<suffix>.*)"
)
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_DIGITS_BY_DECIMAL_MARK = {
    ".": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+)(?:\.\d*)?"),
    ",": re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d*)?"),
}


@dataclass(frozen=True)
class ParsedNumber:
    value_by_mark: dict[str, float]  # for each decimal mark that the text is valid with; empty for "1.2.3"
    unit: str

    def get_value(self, mark: str) -> float:
        """`mark` applies only if the number is valid with it."""
        return self.value_by_mark.get(mark, next(iter(self.value_by_mark.values())))


def parse_value(value: object, decimal: DecimalMark | None = None) -> tuple[float, str]:
    """Return the number and the unit in a value of any type. The number is NaN for None and for placeholder text.

    Without `decimal`, "1.234" is a decimal fraction, as programs write it, and "1,234" is rejected as ambiguous.
    """
    if isinstance(value, str):
        return _parse_text_value(value.strip(), decimal)
    if isinstance(value, int) and abs(value) >= 2**128:
        return math.inf, ""  # float() could overflow; infinity is stored as a placeholder
    if isinstance(value, int | float | Decimal):
        return float(value), ""
    if value is None:
        return math.nan, ""
    raise InvalidReadingError("a value that is not a number")


def _parse_text_value(text: str, decimal: DecimalMark | None) -> tuple[float, str]:
    if decimal != "comma" and _PLAIN_NUMBER.fullmatch(text):
        return float(text), ""
    if (boolean := BOOLEAN_WORDS.get(text.lower())) is not None:
        return boolean, ""
    if not text or PLACEHOLDER_TEXT.fullmatch(text):
        return math.nan, ""
    number = parse_number_cell(text)
    if not number or not number.value_by_mark:
        raise InvalidReadingError("a value that is not a number")
    if not decimal and "," in text and len(set(number.value_by_mark.values())) > 1:
        raise InvalidReadingError("a number whose comma can be a decimal mark or a thousands separator")
    return number.get_value(MARK_BY_NAME[decimal or "point"]), parse_unit(number.unit)


def parse_number_cell(text: str) -> ParsedNumber | None:
    """Parse forms such as 1.5, "1 234,5", 1e3, (12), 12- and "12 bar". Returns None for non-numeric text."""
    match = _NUMBER.fullmatch(text.translate(_TO_ASCII_PUNCTUATION)) if len(text) < 400 else None
    if not match:
        return None
    sign, digits, exponent, suffix = match["sign"], match["digits"], match["exponent"] or "", match["suffix"].strip()
    if (sign, suffix) in (("(", ")"), ("", "-")):  # accounting notations for a negative number
        sign, suffix = "-", ""
    if sign == "(" or (suffix and not is_unit(suffix)):
        return None
    if exponent and re.fullmatch(r"\d*[.,]\d*", digits):
        # Scientific notation has no thousands separator, so the mark is decimal in either convention.
        return ParsedNumber(dict.fromkeys(".,", float(sign + digits.replace(",", ".") + exponent)), suffix)
    value_by_mark = {}
    for mark, pattern in _DIGITS_BY_DECIMAL_MARK.items():
        if not exponent and pattern.fullmatch(digits):
            value_by_mark[mark] = float(sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", "."))
        elif digits.isdecimal():
            value_by_mark[mark] = float(sign + digits + exponent)
    return ParsedNumber(value_by_mark, suffix)
