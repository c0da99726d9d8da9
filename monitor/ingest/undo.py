"""Undoes an import: deletes its readings and all results derived from them. Labels and reviewed events remain."""

from sqlalchemy import Connection, Text, cast

from monitor.auth.audit import AuditTopic, record_audit_entry
from monitor.core.enums import Role
from monitor.core.time import get_current_time
from monitor.errors import Refusal
from monitor.ingest.rebuild import lock_named_devices, rebuild_devices
from monitor.storage import schema
from monitor.storage.archived_hours import delete_archived_values
from monitor.storage.chunk_edits import delete_import_readings
from monitor.storage.database import require_role
from monitor.storage.imports import IS_ACTIVE_IMPORT, ImportRecord, format_source_origin, list_imports, update_import
from monitor.storage.leases import SOURCE_LEASE
from monitor.storage.settings import lock_site
from monitor.storage.source_states import get_source_states, update_source_state

_imports = schema.imports.c


def undo_import(connection: Connection, import_id: int, author: str, with_later: bool = False) -> list[ImportRecord]:
    """Undo the import, and return the undone imports. If later imports build on it, `with_later` must be True."""
    require_role(connection, Role.EXPERT)
    lock_site(connection)
    records = list_import_with_dependents(connection, import_id, with_later)
    device_names = {name for record in records for name in record.units}
    for device in lock_named_devices(connection, device_names):
        delete_archived_values(connection, device, records)
    for record in records:
        delete_import_readings(connection, record.id, record.units, (record.first_reading, record.last_reading))
        update_import(connection, record.id, undone_at=get_current_time(), undone_by=author, replaced_at=None)
        text = f"Undid import {record.id}, {record.origin}: {record.summary}"
        record_audit_entry(connection, AuditTopic.IMPORTS, author, text)
    _rewind_source(connection, records[0].origin)
    rebuild_devices(connection, device_names)
    return records


def list_import_with_dependents(connection: Connection, import_id: int, with_later: bool = True) -> list[ImportRecord]:
    """Return the import, followed by the imports of the same origin that build on it, directly or indirectly.

    Refuses if there are any, unless `with_later` is True.
    """
    records = list_imports(connection, _imports.id == import_id, IS_ACTIVE_IMPORT)
    if not records:
        raise Refusal(f"There is no import {import_id}, or it is undone already. `monitor imports` lists them.")
    may_be_dependent = (_imports.origin == records[0].origin) & (cast(_imports.builds_on, Text) != "[]")
    candidates = list_imports(connection, may_be_dependent, _imports.id != import_id, IS_ACTIVE_IMPORT)
    for record in records:  # a breadth-first search: the list grows during the iteration
        records += [candidate for candidate in candidates if record.id in candidate.builds_on]
        candidates = [candidate for candidate in candidates if record.id not in candidate.builds_on]
    if records[1:] and not with_later:
        raise Refusal(
            f"{records[0].origin} was loaded again later (import {', '.join(str(later.id) for later in records[1:])}), "
            "with some of the same readings. Pass --with-later to undo that too, then load the correct version."
        )
    return records


def _rewind_source(connection: Connection, origin: str) -> None:
    """If `origin` is a source, stop its running pull and have the next one start from the beginning."""
    for name in get_source_states(connection):
        if format_source_origin(name) == origin:
            update_source_state(connection, name, cursor={}, due_at=None)
            SOURCE_LEASE.revoke(connection, name)
