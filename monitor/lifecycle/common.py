"""The locking, validation and auditing that all lifecycle changes share."""

from sqlalchemy import ColumnElement, Connection, func, select

from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.core.enums import Role
from monitor.core.formatting import suggest_name
from monitor.errors import Refusal
from monitor.ingest.rebuild import rebuild_devices
from monitor.sources.batch import normalize_name
from monitor.storage import schema
from monitor.storage.database import require_role
from monitor.storage.devices import Device, get_device_by_id, get_signal_units, has_device, lock_device
from monitor.storage.settings import lock_site

REANALYSIS_NOTE = "The next run analyses the whole history again."
_MAX_NAME_LENGTH = 200


def begin_change(connection: Connection, device_id: int, role: Role = Role.EXPERT) -> Device:
    """Check `role`, block loads and other changes until the transaction ends, and return the device."""
    require_role(connection, role)
    lock_site(connection)
    if not has_device(connection, device_id):
        raise Refusal("The device no longer exists. It was deleted, or merged into another.")
    return lock_device(connection, device_id)


def record_change(connection: Connection, author: str, text: str) -> str:
    """Audit the change and return `text`. The entry also makes loads that began before it fail and be repeated."""
    record_audit_entry(connection, AuditTopic.DEVICES, author, text)
    return text


def reanalyse_device(connection: Connection, device_id: int) -> None:
    rebuild_devices(connection, [get_device_by_id(connection, device_id).name])


def parse_new_name(text: str) -> str:
    """Return `text` in the form in which a source's name would be stored."""
    name = normalize_name(text)
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise Refusal(f"A name must have 1 to {_MAX_NAME_LENGTH} characters.")
    return name


def require_in_service(device: Device) -> None:
    """Refuse a change after which the device would need an analysis that it does not get."""
    if device.retired_at:
        raise Refusal(f"{device.name} is retired. Reinstate it first.")


def require_signal(connection: Connection, device: Device, signal: str) -> dict[str, str]:
    """Return the units of the device's signals, which must include `signal`."""
    units = get_signal_units(connection, device.id)
    if signal not in units:
        hint = suggest_name(signal, units) or f" Its signals are: {', '.join(units)}."
        raise Refusal(f"{device.name} has no signal {signal!r} with readings.{hint}")
    return units


def require_same_unit(signal: str, source_unit: str, target_unit: str) -> None:
    if source_unit and target_unit and source_unit != target_unit:
        raise Refusal(
            f"{signal!r} would have readings in both {source_unit} and {target_unit}, and values are not converted."
        )


def count_labels(connection: Connection, device_id: int) -> int:
    return _count_rows(connection, schema.labels.c.device_id == device_id, schema.IS_CURRENT_LABEL)


def count_events(connection: Connection, device_id: int) -> int:
    return _count_rows(connection, schema.events.c.device_id == device_id, schema.events.c.merged_into.is_(None))


def describe_live_source(device: Device) -> list[str]:
    """Return a warning if a live source could deliver what is about to be deleted again."""
    text = "If a source still delivers it, it is created again. Retiring it instead keeps it out of the analysis."
    return [text] if device.delivered_at or device.retired_at else []


def _count_rows(connection: Connection, *conditions: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).where(*conditions)).scalar_one()
