"""A device's measured and calculated signals together."""

from sqlalchemy import Connection

from monitor.storage.devices import get_signal_units
from monitor.storage.settings import get_device_settings


def get_all_signal_units(connection: Connection, device_id: int) -> dict[str, str]:
    """Like `get_signal_units`, followed by the calculated signals, which have no unit from a source."""
    units = get_signal_units(connection, device_id)
    return units | dict.fromkeys(get_device_settings(connection, device_id).get_applicable_formulas(units), "")
