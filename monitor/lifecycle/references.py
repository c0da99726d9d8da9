"""Makes the events, labels and settings that name a signal follow its new name, and merges two devices' settings."""

from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import Connection, Table, select

from monitor.configuration import configure_device
from monitor.pipeline.events.descriptions import get_signal_names
from monitor.settings.references import replace_in_entry, replace_signal_references
from monitor.storage import schema
from monitor.storage.devices import get_signal_units
from monitor.storage.settings import get_device_settings
from monitor.storage.signal_titles import replace_signal_titles

_Values = Mapping[str, Any]


def rename_in_records(connection: Connection, device_id: int, signal: str, new_name: str) -> None:
    """Rename `signal` in the device's events, labels, cases and notification state. Call it before its settings change.

    Label versions are rewritten in place, because a new version would change when its verdict takes effect.
    """
    settings = get_device_settings(connection, device_id)
    titles = {
        name: entry.label for name, entry in get_signal_names(settings, get_signal_units(connection, device_id)).items()
    }
    new_title = settings.get_signal(new_name).label or settings.get_signal(signal).label or new_name
    replace_signal_titles(connection, device_id, titles, {signal: new_title})

    def rename_list(names: list[str], prefix: str = "") -> list[str]:
        return list(dict.fromkeys(prefix + new_name if name == prefix + signal else name for name in names))

    def rename_event(row: _Values) -> _Values:
        attributions: dict[str, Any] = {}
        for attribution in row["signals"]:  # in a merge, the larger contribution stays
            [name] = rename_list([attribution["signal"]])
            attributions.setdefault(name, attribution | {"signal": name})
        subject = (
            row["subject"] if row["signals"] and row["signals"][0].get("problem") else rename_list([row["subject"]])[0]
        )
        return {"signals": list(attributions.values()), "subject": subject}

    edits: dict[Table, Callable[[_Values], _Values]] = {
        schema.events: rename_event,
        schema.labels: lambda row: {"signals": rename_list(row["signals"])},
        schema.cases: lambda row: {"signals": rename_list(row["signals"])},
        schema.alerted_events: lambda row: {"subjects": rename_list(row["subjects"], "signal ")},
        schema.suppressions: lambda row: {"entry": replace_in_entry(row["entry"], signal, new_name)},
    }
    for table, edit in edits.items():
        _update_rows(connection, table, device_id, edit)
    # Undoing an edit would write the old name back.
    connection.execute(schema.event_edits.delete().where(schema.event_edits.c.device_id == device_id))


def rename_in_settings(connection: Connection, device_id: int, signal: str, new_name: str | None, author: str) -> None:
    """Save settings for the whole history in which `signal` is `new_name`, or with None is no longer used."""
    changes = replace_signal_references(get_device_settings(connection, device_id), signal, new_name)
    configure_device(connection, device_id, changes, author, rescore=True)


def get_merged_settings(connection: Connection, source_id: int, target_id: int) -> dict[str, Any]:
    """Return the changes that give the target the source's entries that it lacks."""
    source, target = (get_device_settings(connection, key).model_dump(mode="json") for key in (source_id, target_id))
    target_mode_names = {mode["name"] for mode in target["modes"]}
    source["modes"] = [mode for mode in source["modes"] if mode["name"] not in target_mode_names]
    merged = {name: source[name] | target[name] for name in ("signals", "formulas")}
    for name in ("rules", "maintenance", "modes", "replacements"):
        merged[name] = target[name] + [entry for entry in source[name] if entry not in target[name]]
    return {name: value for name, value in merged.items() if value != target[name]}


def _update_rows(connection: Connection, table: Table, device_id: int, edit: Callable[[_Values], _Values]) -> None:
    [key] = table.primary_key
    for row in connection.execute(select(table).where(table.c.device_id == device_id)).mappings().all():
        if changed := {name: value for name, value in edit(dict(row)).items() if value != row[name]}:
            connection.execute(table.update().where(key == row[key.name]), changed)
