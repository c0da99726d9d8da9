"""The analysis state of each device: checkpoints, pending changes and fitted models, and their invalidation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime
from functools import cache
from itertools import batched
from typing import TYPE_CHECKING
from zlib import crc32

from sqlalchemy import ColumnElement, Connection, Executable, Update, bindparam, func, or_, select, union_all

from monitor.core.models import Checkpoint, StoredModel
from monitor.storage import schema
from monitor.storage.devices import Device
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.rows import fetch_records, upsert_rows

if TYPE_CHECKING:
    import pandas as pd  # `monitor status` imports this module, and must not load pandas

_MAX_IDS_PER_STATEMENT = 10_000  # below the limit on bound parameters of both SQLite and Postgres
_MAX_NAMES_PER_QUERY = 100  # SQLite allows 500 terms in a compound SELECT
_MAX_CHANGED_FRACTION = 0.2  # of a model's training hours; above it, the model is refitted

_checkpoints, _changes, _models = schema.checkpoints.c, schema.changes.c, schema.models.c
_SELECT_CHANGES = select(schema.changes).where(_changes.device_id == bindparam("device_id"))
_DELETE_CHANGES = schema.changes.delete().where(_changes.id.in_(bindparam("ids", expanding=True)))
_IS_DEVICE_CHECKPOINT = _checkpoints.device_id == bindparam("device")
_HAS_CHECKPOINT_NAME = _checkpoints.name.in_(bindparam("names", expanding=True))
_SELECT_CHECKPOINTS = select(_checkpoints.name, _checkpoints.until, _checkpoints.error).where(_IS_DEVICE_CHECKPOINT)
_DELETE_CHECKPOINTS = schema.checkpoints.delete().where(_IS_DEVICE_CHECKPOINT, _HAS_CHECKPOINT_NAME)


def invalidate_analysis(
    connection: Connection,
    device_id: int,
    since: datetime | None,
    *,
    delete_models: bool = False,
    revoke_lease: bool = False,
) -> None:
    """Have the device analysed again from `since` on, or from its first reading if `since` is None.

    By default this queues a `PendingChange`, which is safe while a worker analyses the device. The next analysis
    reuses the stored models that still match their training data, or with `since=None` refits them all.

    With `delete_models`, nothing is queued: the models from `since` on are deleted and the checkpoints are rewound at
    once. The caller must then own the device's lease or pass `revoke_lease`, or a running analysis could store
    outdated results afterwards.
    """
    if delete_models:
        delete_device_models(connection, device_id, since)
        rewind_checkpoints(connection, device_id, since)
        connection.execute(schema.trends.delete().where(schema.trends.c.device_id == device_id))
    else:
        connection.execute(schema.changes.insert().values(device_id=device_id, since=since))
    if revoke_lease:
        DEVICE_LEASE.revoke(connection, device_id)


def restart_analysis(connection: Connection, device_id: int, since: datetime | None) -> None:
    """Discard the models from `since` on and any running analysis, and queue a change, which starts a run at once."""
    invalidate_analysis(connection, device_id, since, delete_models=True, revoke_lease=True)
    invalidate_analysis(connection, device_id, since)


# Pending changes


@dataclass(frozen=True)
class PendingChange:
    """A queued request to analyse a device again."""

    id: int
    since: datetime | None  # None: from the first reading, with new models


def list_pending_changes(connection: Connection, device_id: int) -> list[PendingChange]:
    return fetch_records(connection, PendingChange, _SELECT_CHANGES, device_id=device_id)


def get_changed_device_ids(connection: Connection) -> set[int]:
    """Leave out retired devices, whose changes wait until they are reinstated."""
    is_in_service = schema.devices.c.retired_at.is_(None)
    return set(connection.scalars(select(_changes.device_id).join(schema.devices).where(is_in_service).distinct()))


def get_earliest_changes(connection: Connection) -> dict[int, datetime | None]:
    """Return the earliest `since` of each device's pending changes, by device id. None precedes every time."""
    has_null_since = func.count() > func.count(_changes.since)
    query = select(_changes.device_id, func.min(_changes.since), has_null_since).group_by(_changes.device_id)
    return {
        device_id: None if is_full_restart else earliest
        for device_id, earliest, is_full_restart in connection.execute(query)
    }


def delete_pending_changes(connection: Connection, changes: Sequence[PendingChange]) -> None:
    for change_ids in batched((change.id for change in changes), _MAX_IDS_PER_STATEMENT, strict=False):
        connection.execute(_DELETE_CHANGES, {"ids": change_ids})


# Checkpoints


def get_checkpoints(connection: Connection, device_id: int) -> dict[str, Checkpoint]:
    """Return the device's checkpoints by name."""
    rows = connection.execute(_SELECT_CHECKPOINTS, {"device": device_id}).all()
    return {name: Checkpoint(until, error) for name, until, error in rows}


def get_all_checkpoints(connection: Connection) -> dict[int, dict[str, Checkpoint]]:
    """Return the checkpoints by device id and name. Any other device id gives an empty dict."""
    checkpoints: dict[int, dict[str, Checkpoint]] = defaultdict(dict)
    for row in connection.execute(select(schema.checkpoints)):
        checkpoints[row.device_id][row.name] = Checkpoint(row.until, row.error)
    return checkpoints


def get_checkpoint_errors(connection: Connection) -> dict[int, dict[str, str]]:
    """Return the errors of failed checkpoints, by device id and name."""
    query = select(schema.checkpoints).where(_checkpoints.error.is_not(None)).order_by(_checkpoints.name)
    errors: dict[int, dict[str, str]] = defaultdict(dict)
    for row in connection.execute(query):
        errors[row.device_id][row.name] = row.error
    return errors


def save_checkpoints(connection: Connection, device_id: int, checkpoints: dict[str, Checkpoint]) -> None:
    rows = [{"device_id": device_id, "name": name, **vars(checkpoint)} for name, checkpoint in checkpoints.items()]
    upsert_rows(connection, schema.checkpoints, rows)


def rewind_checkpoints(
    connection: Connection, device_id: int, until: datetime | None, names: list[str] | None = None
) -> None:
    """Move the checkpoints that are later than `until` back to it. None resets them. `names` defaults to all."""
    update = _build_rewind_statement(is_reset=until is None, has_names=names is not None)
    parameters = {"device": device_id, "target": until}
    connection.execute(update, parameters if names is None else parameters | {"names": names})


@cache
def _build_rewind_statement(is_reset: bool, has_names: bool) -> Update:
    target = bindparam("target", type_=_checkpoints.until.type)
    update = schema.checkpoints.update().where(_IS_DEVICE_CHECKPOINT).values(until=target)
    update = update if is_reset else update.where(_checkpoints.until > target)
    return update.where(_HAS_CHECKPOINT_NAME) if has_names else update


def delete_checkpoints(connection: Connection, device_id: int, names: list[str]) -> None:
    if names:
        connection.execute(_DELETE_CHECKPOINTS, {"device": device_id, "names": names})


# Models. Each applies from its `effective` hour until that of the next model with the same name.

_SPAN_START = bindparam("start", type_=_models.effective.type)
_SELECT_MODELS_TRAINED_AFTER = (
    select(*(_models[name] for name in ("name", "effective", "trained_from", "trained_until", "changed_hours")))
    .where(_models.device_id == bindparam("device_id"), _models.trained_until > _SPAN_START)
    .where(_models.effective > _SPAN_START)  # implied by the previous condition, but `effective` is indexed
    .order_by(_models.effective)
)


def list_effective_models(
    connection: Connection, device_id: int, names: Sequence[str], start: datetime, end: datetime
) -> list[StoredModel]:
    """Return the models with one of `names` that apply at any time from `start` to `end`.

    A model whose checksum does not match is returned with empty `data`.
    """
    models = []
    for name_batch in batched(names, _MAX_NAMES_PER_QUERY, strict=False):
        name_parameters = {f"name_{index}": name for index, name in enumerate(name_batch)}
        parameters = {"device_id": device_id, "start": start, "end": end, **name_parameters}
        for *values, checksum in connection.execute(_build_effective_models_query(len(name_batch)), parameters):
            model = StoredModel(*values)
            models.append(model if crc32(model.data) == checksum else replace(model, data=b""))
    return models


@cache
def _build_effective_models_query(name_count: int) -> Executable:
    """One SELECT for each name, so that each reads a range of the primary key, however long the history is."""
    columns, queries = [*(_models[field.name] for field in fields(StoredModel)), _models.checksum], []
    device_id, end = (
        bindparam("device_id", type_=_models.device_id.type),
        bindparam("end", type_=_models.effective.type),
    )
    for index in range(name_count):
        has_key = (_models.device_id == device_id) & (_models.name == bindparam(f"name_{index}"))
        latest = select(func.max(_models.effective)).where(has_key, _models.effective <= _SPAN_START).correlate(None)
        is_effective = _models.effective >= func.coalesce(latest.scalar_subquery(), _SPAN_START)
        queries.append(select(*columns).where(has_key, is_effective, _models.effective < end))
    return union_all(*queries)


def save_models(connection: Connection, device_id: int, models: list[StoredModel]) -> None:
    rows = [
        {"device_id": device_id, "changed_hours": 0, **vars(model), "checksum": crc32(model.data)} for model in models
    ]
    upsert_rows(connection, schema.models, rows)


def delete_model(connection: Connection, device_id: int, model: StoredModel) -> None:
    connection.execute(schema.models.delete().where(_has_model_key(device_id, model.name, model.effective)))


def delete_device_models(
    connection: Connection, device_id: int, since: datetime | None = None, names: Sequence[str] = ()
) -> None:
    """Delete the models of the detectors in `names` that take effect from `since` on. Both default to all."""
    delete = schema.models.delete().where(_models.device_id == device_id)
    if since:
        delete = delete.where(_models.effective >= since)
    if names:
        delete = delete.where(or_(*((_models.name + "/").startswith(f"{name}/", autoescape=True) for name in names)))
    connection.execute(delete)


def record_changed_hours(connection: Connection, device: Device, hours: pd.DatetimeIndex) -> None:
    """Add `hours`, whose values changed, to `changed_hours` of each model that was trained on them.

    The first model that exceeds `_MAX_CHANGED_FRACTION` is deleted, and so are all later models: they were initialised
    from it, or trained on hours that its scores selected.
    """
    for model in connection.execute(_SELECT_MODELS_TRAINED_AFTER, {"device_id": device.id, "start": hours[0]}).all():
        # A model trained from the device's first hour would also have been trained on any older history.
        start = hours[0] if model.trained_from == device.first_hour else model.trained_from
        changed_count = model.changed_hours + int(((hours >= start) & (hours < model.trained_until)).sum())
        training_count = (model.trained_until - model.trained_from) / device.step
        if changed_count > _MAX_CHANGED_FRACTION * training_count:
            delete_device_models(connection, device.id, since=model.effective)
            return
        if changed_count != model.changed_hours:
            update = schema.models.update().where(_has_model_key(device.id, model.name, model.effective))
            connection.execute(update, {"changed_hours": changed_count})


def _has_model_key(device_id: int, name: str, effective: datetime) -> ColumnElement[bool]:
    return (_models.device_id == device_id) & (_models.name == name) & (_models.effective == effective)
