"""Recognizes a table's quality columns, and interprets their codes, each of which is evidence about the others."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from monitor.sources.batch import normalize_name
from monitor.sources.parsing.quality import Quality, classify_quality, normalize_code

_QUALITY_NAME = re.compile(
    r"(?P<prefix>.*?)[\W_]*(?:(?P<quality>quality|qualität|qualité|calidad|qual|qc|integrity)"
    r"|(?P<validity>validity|gültigkeit|(?<![a-z])(?:is_?)?valid)|(?<![a-z])q|status|flag)(?:[\W_]?(?:code|flag))?"
)
_GENERIC_PREFIXES = ("", "data", "opc", "value", "tag")
_EXPLICIT_WORD = re.compile(r"good.*|bad.*|uncertain.*")  # unlike "OK" and "Error", these do not describe a machine
_FAULT_LETTERS = frozenset("beumds?")  # bad, error, uninitialized, missing, disabled, stale
_MIN_OPC_UA_CODE = 0x400


class QualityKind(Enum):
    QUALITY = auto()  # every code must have a known meaning
    VALIDITY = auto()  # 1 is good, and other numbers are bad
    STATUS = auto()  # may also describe alarms or the machine, so only a code that is known to be bad counts


@dataclass(frozen=True)
class QualityName:
    prefix: str  # the lowercase name of the value column, as in "flow_qc"; "" if the name has none
    kind: QualityKind


def parse_quality_name(name: str) -> QualityName | None:
    if not (match := _QUALITY_NAME.fullmatch(normalize_name(name[:200]).lower())):
        return None
    kind = QualityKind.QUALITY if match["quality"] else QualityKind.STATUS
    prefix = "" if match["prefix"] in _GENERIC_PREFIXES else match["prefix"]
    return QualityName(prefix, QualityKind.VALIDITY if match["validity"] else kind)


def has_quality_codes(kind: QualityKind, cells: Sequence[object], describes_one_value: bool) -> bool:
    """Whether sample `cells` below a name of `kind` are quality codes, not a machine's status or a product's quality.

    Less evidence suffices if the column `describes_one_value`, as it does in a long table or with a prefix.
    """
    codes = set(map(normalize_code, cells)) - {""}
    qualities = {code: classify_quality(code) for code in codes}
    if any(re.search(r"\d[.,]\d", code) for code in codes):
        return False
    if kind is QualityKind.VALIDITY:
        return describes_one_value or (bool(codes) and codes <= {"0", "1", "true", "false"})
    if kind is QualityKind.QUALITY and describes_one_value:
        return True
    are_known = Quality.UNKNOWN not in qualities.values()
    if are_known and (any(map(_EXPLICIT_WORD.fullmatch, codes)) or "192" in codes):
        return True
    if kind is QualityKind.QUALITY:
        # A product's quality can be 80 or 90, which are OPC DA codes too.
        return are_known and any(qualities[code] is Quality.GOOD or not re.fullmatch(r"\d\d?", code) for code in codes)
    is_flag_set = bool(codes) and all(str(cell).startswith("{") for cell in cells if cell)  # {ok}, {down,stale}
    is_mostly_empty = 2 * sum(not normalize_code(cell) for cell in cells) > len(cells)
    has_verdicts = (are_known and "ok" in codes) or (is_mostly_empty and codes <= _FAULT_LETTERS)
    return is_flag_set or (describes_one_value and has_verdicts)


def interpret_codes(kind: QualityKind, codes: Collection[str], good_codes: Collection[str]) -> dict[str, bool | None]:
    """Return whether each of a column's distinct normalized `codes` is good, or None where that is ambiguous.

    If there are configured `good_codes`, all other codes are bad. A vendor's code is good if it is the only one.
    """
    if good_codes:
        configured = {"", *map(normalize_code, good_codes)}
        return {code: code in configured for code in codes}
    qualities = {code: classify_quality(code) for code in codes}
    known_good = [code for code in codes if code and qualities[code] is Quality.GOOD]
    vendor_codes = [code for code in codes if qualities[code] in (Quality.ZERO, Quality.UNKNOWN)]
    is_opc_da = any(code.isdecimal() and int(code) < _MIN_OPC_UA_CODE for code in known_good)
    has_opc_da_faults = any(code.isdecimal() and int(code) < 192 and qualities[code] is Quality.BAD for code in codes)

    def interpret_vendor_code(code: str) -> bool | None:
        if kind is QualityKind.VALIDITY:
            return code in ("1", "-1") if code.removeprefix("-").isdecimal() else None
        if is_opc_da and code.isdecimal():
            return False
        if kind is QualityKind.STATUS:
            return code not in _FAULT_LETTERS
        is_opc_ua_zero = code == "0" and known_good and all(map(str.isdecimal, known_good))
        return True if is_opc_ua_zero or (len(vendor_codes) == 1 and not known_good and not has_opc_da_faults) else None

    return {
        code: interpret_vendor_code(code) if code in vendor_codes else qualities[code] is Quality.GOOD for code in codes
    }
