"""Recognizes units, alone and in names such as "flow [m³/h]"."""

import re

from monitor.sources.batch import normalize_name

_UNIT_SYMBOL = (
    r"[kmcµμunhdMG]?(?:m|g|s|l|L|A|V|W|Wh|Ah|VA|VAr|var|VAh|VArh|varh|J|N|Nm|Pa|bar|bar[ag]|Hz|S|Ω|Ω|mol|Sm|K)|[CFhdt%‰-]"
    r"|(?i:°\s?[cfk]?|º[cf]|℃|℉|deg(?:rees?)?\s?[cfk]?|celsius|fahrenheit|kelvin|percent|%\s?(?:rh|sat|vol|lel)|rpm"
    r"|psi[adg]?|pp[mbt]|ph|[nf][tn]u|db[am]?|[km]?ohms?|volts?|amps?|watts?|[km]wh?|sec|min|hr|hours?|ft|inch|gal"
    r"|gp[mhd]|lp[ms]|s?cf[mhs]|mgd|mph|lbs?|hp|btu|lux|atm|torr|mmhg|inhg|(?:mm|in|m)(?:h2o|wc)|counts?|pcs)"
)
# A symbol with an optional exponent, or any quotient such as "m³/h".
_UNIT = re.compile(rf"(?:{_UNIT_SYMBOL})(?:\^?[23²³])?|[\w°µ%^·]{{1,8}}(?:/[\w°^·]{{1,8}}){{1,2}}")
_NAME_WITH_BRACKETS = re.compile(r"(?P<name>.*?) ?(?:\[(?P<square>[^\[\]]*)\]|\((?P<round>[^()]*)\))")
_NOT_A_UNIT = re.compile(r"[\d,. ]+|[^\W\d_]{5,}|.{21,}")  # an index, a word such as "inlet", or long text


def is_unit(text: str) -> bool:
    """Whether `text` is a unit, with or without brackets."""
    name, unit = split_unit("x " + text)
    return bool(_UNIT.fullmatch(text) or (unit and name == "x"))


def parse_unit(text: str) -> str:
    """Return the unit in a cell that contains only a unit, without brackets. "-" means dimensionless, and gives ""."""
    unit = normalize_name(text)
    if unit[:1] + unit[-1:] in ("[]", "()"):
        unit = unit[1:-1].strip()
    return "" if unit == "-" else unit


def split_unit(text: str) -> tuple[str, str]:
    """Split "flow [m³/h]" or "Temp (°C)" into name and unit. "Temp (inlet)" and "Temp[2]" have no unit."""
    text = normalize_name(text)
    if len(text) < 500 and (match := _NAME_WITH_BRACKETS.fullmatch(text)) and match["name"]:
        is_square = match["square"] is not None
        unit = (match["square"] if is_square else match["round"]).strip()
        # Square brackets conventionally enclose a unit, so there an unrecognized one is accepted too.
        if _UNIT.fullmatch(unit) or (is_square and not _NOT_A_UNIT.fullmatch(unit)):
            return match["name"], parse_unit(unit)
    return text, ""
