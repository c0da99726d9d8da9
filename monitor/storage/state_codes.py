"""The texts of state tags, such as AUTO and MANUAL. A reading is the text's code, which is the same on all devices.

Words such as OFF and ON have the codes 0 and 1, as in a tag that has no other texts.
"""

from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, func, select

from monitor.core.expressions import list_texts, replace_texts
from monitor.core.formatting import fold_name
from monitor.settings.models import DeviceSettings
from monitor.sources.parsing.numbers import BOOLEAN_WORDS
from monitor.storage import schema
from monitor.storage.settings import lock_site

STATE_UNIT = "state"  # the unit of a signal whose readings are codes
_UNKNOWN_CODE = -1
_codes = schema.state_codes.c


def get_state_texts(connection: Connection) -> dict[int, str]:
    """Return each code's text, as it was first delivered."""
    query = select(_codes.id, _codes.text).order_by(_codes.id)
    return {0: "off", 1: "on"} | dict(connection.execute(query).all())


def describe_state_codes(values: Iterable[float], state_texts: Mapping[int, str]) -> str:
    """Return a legend, such as "2 is AUTO, 3 is MANUAL", of the codes among `values`."""
    present = set(values)
    return ", ".join(f"{code} is {text}" for code, text in state_texts.items() if code in present)


def find_state_code(connection: Connection, text: str) -> int | None:
    """Texts that differ only in case share a code."""
    if (folded_text := fold_name(text.strip())) in BOOLEAN_WORDS:
        return int(BOOLEAN_WORDS[folded_text])
    code: int | None = connection.scalar(select(_codes.id).where(_codes.folded_text == folded_text))
    return code


def register_state_text(connection: Connection, text: str) -> int:
    """Return the code of `text`, and assign the next one if it is new."""
    lock_site(connection)
    if (code := find_state_code(connection, text)) is None:
        code = max(connection.scalar(select(func.max(_codes.id))) or 0, 1) + 1
        connection.execute(schema.state_codes.insert().values(id=code, text=text, folded_text=fold_name(text.strip())))
    return code


def ignore_state_tags(settings: DeviceSettings, units: Mapping[str, str]) -> DeviceSettings:
    """Give state tags without a stated kind the kind `ignored`: their codes are arbitrary, so no model may use them."""
    tags = (name for name, unit in units.items() if unit == STATE_UNIT and not settings.get_signal(name).kind)
    ignored = {name: settings.get_signal(name).model_copy(update={"kind": "ignored"}) for name in tags}
    return settings.model_copy(update={"signals": settings.signals | ignored}) if ignored else settings


def resolve_state_texts(connection: Connection, settings: DeviceSettings) -> DeviceSettings:
    """Return `settings` with codes for the texts in its modes and formulas, since the pipeline has only numbers."""
    if not any(map(list_texts, settings.expressions)):
        return settings

    def get_code(text: str) -> int:
        code = find_state_code(connection, text)
        return _UNKNOWN_CODE if code is None else code

    modes = tuple(mode.model_copy(update={"when": replace_texts(mode.when, get_code)}) for mode in settings.modes)
    formulas = {name: replace_texts(formula, get_code) for name, formula in settings.formulas.items()}
    return settings.model_copy(update={"modes": modes, "formulas": formulas})
