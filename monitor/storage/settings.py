"""Reads and writes the site's and the devices' settings. Each change inserts a row, so the rows are also the history.

`monitor.configuration` adds the role checks and the validation that a user's change needs.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

from pydantic_core import to_jsonable_python
from sqlalchemy import Connection, Text, bindparam, cast, func, select
from tzlocal import get_localzone_name

from monitor.core.time import floor_time, get_current_time
from monitor.errors import Refusal
from monitor.settings.inheritance import KEYED_SETTINGS, merge_layers
from monitor.settings.models import DeviceSettings, Rule, SiteSettings, validate_settings
from monitor.storage import schema
from monitor.storage.checkpoints import invalidate_analysis, restart_analysis
from monitor.storage.devices import Device, get_device_by_id, get_signal_units, update_device
from monitor.storage.rows import fetch_records
from monitor.storage.signal_titles import replace_signal_titles

SETUP_AUTHOR = "setup"  # the author of the initial settings of a site or a device
UNDO_AUTHOR = "undone verdict"  # the author of a version that removes a rule from the entire history

# Settings with the hour from which they apply, oldest first. The first entry's hour is None: from the beginning.
SettingsTimeline = list[tuple[datetime | None, DeviceSettings]]

_site_settings, _device_settings, _devices = schema.site_settings.c, schema.device_settings.c, schema.devices.c


# Site settings


def create_site_settings(connection: Connection) -> None:
    """Store the initial settings of a new database, with this machine's time zone."""
    try:
        timezone = (get_localzone_name() or "UTC").replace("Etc/UTC", "UTC")
        settings = validate_settings(SiteSettings, {"timezone": timezone})
    except Exception:  # tzlocal raises several types if the machine's zone is unnamed or configured inconsistently
        settings = SiteSettings()
    _insert_site_settings(connection, settings, SETUP_AUTHOR)


def get_site_settings(connection: Connection) -> SiteSettings:
    query = select(_site_settings["values"]).order_by(_site_settings.id.desc()).limit(1)
    return validate_settings(SiteSettings, connection.execute(query).scalar_one())


def lock_site(connection: Connection) -> None:
    """Take the site-wide lock until the transaction ends. Take it before locking several devices, to avoid deadlock."""
    connection.execute(select(_site_settings.id).order_by(_site_settings.id).limit(1).with_for_update())


def save_site_settings(connection: Connection, values: Mapping[str, Any], author: str) -> SiteSettings:
    """Replace the site settings named in `values`. Inherited settings apply from each device's latest hour."""
    lock_site(connection)
    old_settings = get_site_settings(connection)
    new_settings = validate_settings(SiteSettings, old_settings.model_dump() | dict(values))
    if new_settings != old_settings:
        _insert_site_settings(connection, new_settings, author)
    if (new_settings.defaults, new_settings.types) != (old_settings.defaults, old_settings.types):
        for device_id, name in connection.execute(select(_devices.id, _devices.name).order_by(_devices.id)).all():
            try:
                save_device_settings(connection, device_id, {}, author)
            except Refusal as refusal:
                raise Refusal(f"That conflicts with the settings of {name}. {refusal}") from None
    return get_site_settings(connection)


def _insert_site_settings(connection: Connection, settings: SiteSettings, author: str) -> None:
    row = {"values": settings.model_dump(mode="json"), "author": author, "created_at": get_current_time()}
    connection.execute(schema.site_settings.insert(), row)


# Device settings


@dataclass(frozen=True)
class SettingsVersion:
    """A row of `device_settings`, with two columns of its tuning. The schema describes the columns."""

    overrides: dict[str, Any]
    defaults: dict[str, Any]
    effective: datetime | None
    author: str
    created_at: datetime
    tuning_id: int | None
    rolls_back: bool
    tuned: list[str] | None  # the names of the settings that the tuning changed
    to_history: bool | None

    @property
    def settings(self) -> DeviceSettings:
        return _parse_device_settings(json.dumps(self.defaults), json.dumps(self.overrides))


_SELECT_VERSIONS = (
    select(schema.device_settings, schema.tunings.c.tuned, schema.tunings.c.to_history)
    .outerjoin(schema.tunings)
    .where(_device_settings.device_id == bindparam("device_id"))
    .order_by(_device_settings.id)
)


def list_settings_versions(connection: Connection, device_id: int) -> list[SettingsVersion]:
    """Return all versions of the device's settings, oldest first."""
    return fetch_records(connection, SettingsVersion, _SELECT_VERSIONS, device_id=device_id)


def get_device_settings(connection: Connection, device_id: int) -> DeviceSettings:
    return list_settings_versions(connection, device_id)[-1].settings


def get_all_device_settings(connection: Connection) -> dict[int, DeviceSettings]:
    """Return the current settings of every device, by device id."""
    latest_ids = select(func.max(_device_settings.id)).group_by(_device_settings.device_id)
    json_columns = cast(_device_settings.defaults, Text), cast(_device_settings.overrides, Text)
    query = select(_device_settings.device_id, *json_columns).where(_device_settings.id.in_(latest_ids))
    return {
        device_id: _parse_device_settings(defaults_json, overrides_json)
        for device_id, defaults_json, overrides_json in connection.execute(query).all()
    }


@lru_cache(4096)  # every run reads the settings of all devices, and so does every page while a source is overdue
def _parse_device_settings(defaults_json: str, overrides_json: str) -> DeviceSettings:
    return validate_settings(DeviceSettings, merge_layers(json.loads(defaults_json), json.loads(overrides_json)))


def save_device_settings(
    connection: Connection,
    device_id: int,
    values: Mapping[str, Any],
    author: str,
    rescore: bool = False,
    tuning_id: int | None = None,
    rolls_back: bool = False,
) -> DeviceSettings:
    """Override the settings named in `values` from the device's latest hour on. None restores the inherited value.

    With `rescore`, or if the step or a formula changes, the entire history is analysed again with the new settings.
    """
    lock_query = select(_devices.latest_hour).where(_devices.id == device_id).with_for_update(key_share=True)
    effective = connection.execute(lock_query).scalar_one()
    previous = next(reversed(list_settings_versions(connection, device_id)), None)
    merged_values = (previous.overrides if previous else {}) | dict(values)
    raw_overrides = {name: value for name, value in merged_values.items() if value is not None}
    type_name = str(raw_overrides["type"]).strip() if "type" in raw_overrides else None
    defaults = get_site_settings(connection).get_inherited_settings(type_name)
    settings = validate_settings(DeviceSettings, merge_layers(defaults, raw_overrides))
    overrides = settings.model_dump(mode="json", include=set(raw_overrides))
    overrides |= {name: to_jsonable_python(raw_overrides[name]) for name in KEYED_SETTINGS if name in overrides}
    if previous:
        is_unchanged = (previous.overrides, previous.defaults) == (overrides, defaults)
        if is_unchanged and not (rescore or tuning_id):
            return settings
        _update_signal_titles(connection, device_id, previous.settings, settings)
        if settings.step != previous.settings.step:
            check_step_change(get_device_by_id(connection, device_id), settings.step_minutes)
        if rescore or settings.resampling_key != previous.settings.resampling_key:
            invalidate_analysis(connection, device_id, None)
            effective = None
        elif effective:
            _invalidate_changed_maintenance(connection, device_id, previous.settings, settings, effective)
    insert = schema.device_settings.insert().values(
        device_id=device_id,
        overrides=overrides,
        defaults=defaults,
        effective=effective,
        author=author,
        created_at=get_current_time(),
        tuning_id=tuning_id,
        rolls_back=rolls_back,
    )
    connection.execute(insert)
    update_device(connection, device_id, label=settings.label, area=settings.area)
    return settings


def check_step_change(device: Device, step_minutes: int) -> None:
    """Refuse another step for a device with archived values, because they cannot be resampled."""
    if device.final_until and step_minutes != device.step_minutes:
        raise Refusal(
            f"The readings of {device.name} before {device.final_until:%Y-%m-%d} were deleted (`keep_readings_days`), "
            f"so its history exists only in steps of {device.step_minutes} minutes. Set step_minutes="
            f"{device.step_minutes} for this device. For another step, load its files again under another --device."
        )


def _update_signal_titles(connection: Connection, device_id: int, old: DeviceSettings, new: DeviceSettings) -> None:
    """A signal's name on screen applies to past events too, unlike the settings that decide what is found."""
    if old.signals != new.signals:
        signals = [*get_signal_units(connection, device_id), *old.formulas]
        old_titles, new_titles = (
            {name: entry.get_signal(name).label or name for name in signals} for entry in (old, new)
        )
        replace_signal_titles(connection, device_id, old_titles, new_titles)


def _invalidate_changed_maintenance(
    connection: Connection, device_id: int, old: DeviceSettings, new: DeviceSettings, latest_hour: datetime
) -> None:
    """Analyse the device again from the start of the earliest past window that was added or removed."""
    changed_windows = set(old.maintenance) ^ set(new.maintenance)
    if (start := min((window.start for window in changed_windows), default=latest_hour)) < latest_hour:
        first_hour = connection.scalar(select(_devices.first_hour).where(_devices.id == device_id))
        restart_analysis(connection, device_id, first_hour and max(floor_time(start, new.step), first_hour))


# The timeline of a device's settings


def get_settings_timeline(connection: Connection, device_id: int) -> SettingsTimeline:
    """Return the settings that apply to each period of the device's history.

    A tuning with `to_history` also overrides the earlier entries, and its rollback restores them. The current
    maintenance windows apply to every entry, because they have their own dates.
    """
    timeline: SettingsTimeline = []
    timelines_before_tuning: dict[int | None, SettingsTimeline] = {}  # by tuning id
    for version in _list_versions_since_rescore(connection, device_id):
        settings = version.settings
        if version.rolls_back:
            # Entries from before the tuning get their former values back. Later entries get those of this version.
            former_timeline = timelines_before_tuning.get(version.tuning_id, [])
            sources = chain((former for _, former in former_timeline), repeat(settings))
            timeline = [
                (since, _copy_settings(source, target, version.tuned or ()))
                for (since, target), source in zip(timeline, sources, strict=False)
            ]
        elif version.tuned:
            timelines_before_tuning[version.tuning_id] = timeline
            timeline = override_timeline(timeline, settings, version.tuned if version.to_history else ())
        elif version.author == UNDO_AUTHOR and timeline:
            removed_rules = set(timeline[-1][1].rules) - set(settings.rules)
            timeline = [(since, _remove_rules(entry, removed_rules)) for since, entry in timeline]
        timeline = [*timeline, (version.effective, settings)]
    return override_timeline(timeline, settings, ["maintenance"])


def override_timeline(timeline: SettingsTimeline, source: DeviceSettings, names: Collection[str]) -> SettingsTimeline:
    """Return `timeline` with the settings in `names` set to their values in `source` in every entry."""
    return [(since, _copy_settings(source, target, names)) for since, target in timeline]


def get_last_rescore_time(connection: Connection, device_id: int) -> datetime:
    """Return the creation time of the newest version that applies from the device's first hour."""
    return _list_versions_since_rescore(connection, device_id)[0].created_at


def _list_versions_since_rescore(connection: Connection, device_id: int) -> list[SettingsVersion]:
    versions = list_settings_versions(connection, device_id)
    rescore_index = max(index for index, version in enumerate(versions) if version.effective is None)
    return versions[rescore_index:]


def _copy_settings(source: DeviceSettings, target: DeviceSettings, names: Collection[str]) -> DeviceSettings:
    return target.model_copy(update={name: getattr(source, name) for name in names})


def _remove_rules(settings: DeviceSettings, rules: Collection[Rule]) -> DeviceSettings:
    return settings.model_copy(update={"rules": tuple(rule for rule in settings.rules if rule not in rules)})
