"""Converts between units of one quantity, such as kW and W."""

import re
import unicodedata
from typing import NamedTuple


class _Scale(NamedTuple):
    """`value * factor + offset` is in the base unit `dimension`."""

    dimension: str
    factor: float = 1.0
    offset: float = 0.0


_SI_PREFIXES = {"μ": 1e-6, "u": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "k": 1e3, "M": 1e6, "G": 1e9}
_PREFIXABLE_SCALES = {
    **{symbol: _Scale(symbol) for symbol in "A V W VA var VAh varh Ah J N Nm Pa Hz S m g s l barg".split()},  # noqa: SIM905
    "Wh": _Scale("J", 3600),
    "bar": _Scale("Pa", 1e5),
    "L": _Scale("l"),
}
_SCALES = _PREFIXABLE_SCALES | {
    "K": _Scale("K"),
    "°C": _Scale("K", 1, 273.15),
    "°F": _Scale("K", 5 / 9, 459.67 * 5 / 9),
    "psi": _Scale("Pa", 6894.757293168),
    "m3": _Scale("l", 1000),
    "ft": _Scale("m", 0.3048),
    "min": _Scale("s", 60),
    "h": _Scale("s", 3600),
    "d": _Scale("s", 86_400),
}
_SPELLINGS = {
    "°C": r"(?:°|deg(?:rees?)?|grad)C|celsius",
    "°F": r"(?:°|deg(?:rees?)?)F|fahrenheit",
    "%": "percent",
    "V": "volts?",
    "A": "amps?",
    "W": "watts?",
    "rpm": "rpm|1/min|U/min",
    **{symbol: symbol for symbol in ("kW", "kWh", "kV", "kVA", "kvar", "kPa", "bar", "psi", "Hz")},
}


def get_conversion(from_unit: str, to_unit: str) -> tuple[float, float] | None:
    """Return (factor, offset), so that `value * factor + offset` is in `to_unit`. None if no conversion is known."""
    if _normalize_spelling(from_unit) == _normalize_spelling(to_unit):
        return 1.0, 0.0
    source, target = _parse_scale(from_unit), _parse_scale(to_unit)
    if not source or not target or source.dimension != target.dimension:
        return None
    return source.factor / target.factor, (source.offset - target.offset) / target.factor


def _normalize_spelling(unit: str) -> str:
    """Give "m3/h" for "m³/h" and "m^3/h". Case is kept in symbols, because mW is not MW."""
    text = re.sub(r"[\s^]", "", unicodedata.normalize("NFKC", unit.replace("º", "°")))
    return next((symbol for symbol, pattern in _SPELLINGS.items() if re.fullmatch(pattern, text, re.IGNORECASE)), text)


def _parse_scale(unit: str) -> _Scale | None:
    """Parse a symbol with an optional SI prefix, or a quotient of two."""
    symbol = _normalize_spelling(unit)
    if "/" in symbol:
        numerator, denominator = map(_parse_scale, symbol.split("/", 1))
        if not numerator or not denominator:
            return None
        return _Scale(f"{numerator.dimension}/{denominator.dimension}", numerator.factor / denominator.factor)
    if symbol in _SCALES:
        return _SCALES[symbol]
    if symbol[:1] in _SI_PREFIXES and symbol[1:] in _PREFIXABLE_SCALES:
        scale = _PREFIXABLE_SCALES[symbol[1:]]
        return _Scale(scale.dimension, scale.factor * _SI_PREFIXES[symbol[0]])
    return None
