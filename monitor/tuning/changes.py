"""Applies a tuning to devices, and rolls it back.

Unlike `--rescore`, this reuses the stored models, so the resulting events are those that the preview showed.
"""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from monitor.configuration import configure_device
from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.pipeline.registry import validate_detector_settings
from monitor.settings.models import DeviceSettings, validate_settings
from monitor.storage.checkpoints import invalidate_analysis
from monitor.storage.database import Connection, require_role
from monitor.storage.devices import get_device_by_id, lock_device
from monitor.storage.runs import request_run
from monitor.storage.settings import (
    SettingsVersion,
    get_all_device_settings,
    list_settings_versions,
    lock_site,
    save_device_settings,
)
from monitor.tuning.repository import (
    Tuning,
    add_tuning,
    get_tuning,
    list_tuned_device_ids,
    mark_tuning_rolled_back,
    reset_reviewed_events,
)


def apply_tuning(
    connection: Connection, changes: Mapping[int, Mapping[str, Any]], origin: str, author: str, to_history: bool = True
) -> int:
    """Change the settings of one or more devices as one tuning, and return its id.

    `changes` maps each device id to new values by setting name, with the same names for every device. With
    `to_history`, the next run rescores each device's whole history.
    """
    require_role(connection, Role.EXPERT)
    lock_site(connection)
    settings_by_device = get_all_device_settings(connection)
    effective_changes = {
        device_id: values
        for device_id, values in sorted(changes.items())
        if device_id in settings_by_device and _would_change(settings_by_device[device_id], values)
    }
    if not effective_changes:
        raise Refusal("These values equal the current settings, so there is nothing to apply.")

    setting_names = list(next(iter(effective_changes.values())))
    tuning_id = add_tuning(connection, origin, setting_names, to_history, author)
    for device_id, values in effective_changes.items():
        configure_device(connection, device_id, values, author, tuning_id=tuning_id)
        if to_history and (first_hour := get_device_by_id(connection, device_id).first_hour):
            _schedule_rescoring(connection, device_id, first_hour)
    request_run(connection, author)
    return tuning_id


def roll_back_tuning(connection: Connection, tuning_id: int, author: str) -> None:
    """Give every hour of the tuning's devices the settings that it would have without the tuning.

    Raises `Refusal` if one of the tuned settings has been changed again since.
    """
    require_role(connection, Role.EXPERT)
    lock_site(connection)
    tuning = get_tuning(connection, tuning_id)
    if tuning.rolled_back_at:
        raise Refusal(f"Tuning {tuning.id} has already been rolled back, by {tuning.rolled_back_by}.")
    for device_id in list_tuned_device_ids(connection, tuning.id):
        _roll_back_device(connection, device_id, tuning, author)
    mark_tuning_rolled_back(connection, tuning.id, author)
    request_run(connection, author)


def split_versions_at_tuning(
    versions: list[SettingsVersion], tuning_id: int
) -> tuple[SettingsVersion, SettingsVersion, list[SettingsVersion]]:
    """Split a device's settings versions into the one before the tuning, the tuning's, and all later ones."""
    index = [version.tuning_id for version in versions].index(tuning_id)
    return versions[index - 1], versions[index], versions[index + 1 :]


def _would_change(settings: DeviceSettings, values: Mapping[str, Any]) -> bool:
    return validate_settings(DeviceSettings, settings.model_dump() | dict(values)) != settings


def _roll_back_device(connection: Connection, device_id: int, tuning: Tuning, author: str) -> None:
    device = lock_device(connection, device_id)
    versions = list_settings_versions(connection, device_id)
    previous, applied, later_versions = split_versions_at_tuning(versions, tuning.id)

    rolled_back_ids = {version.tuning_id for version in later_versions if version.rolls_back}
    conflicting_ids = [
        version.tuning_id
        for version in later_versions
        if version.tuning_id not in rolled_back_ids and set(version.tuned or ()) & set(tuning.tuned)
    ]
    if conflicting_ids:
        raise Refusal(f"Tuning {conflicting_ids[-1]} has changed the same settings since. Roll that back first.")
    if edited_names := [
        name for name in tuning.tuned if versions[-1].overrides.get(name) != applied.overrides.get(name)
    ]:
        raise Refusal(
            f"Someone has changed {', '.join(edited_names)} of {device.title} since tuning {tuning.id}, and a rollback "
            "would undo that too. Set the values directly instead; the Changes tab under Settings has the earlier ones."
        )

    values = {name: previous.overrides.get(name) for name in tuning.tuned}
    restored = save_device_settings(connection, device_id, values, author, tuning_id=tuning.id, rolls_back=True)
    validate_detector_settings(restored, f" on {device.title}")

    # A later version with no `effective` time has rescored the whole history with the tuned values.
    affects_all_hours = tuning.to_history or any(version.effective is None for version in (applied, *later_versions))
    since = device.first_hour if affects_all_hours else applied.effective
    if since:
        _schedule_rescoring(connection, device_id, since)


def _schedule_rescoring(connection: Connection, device_id: int, since: datetime) -> None:
    invalidate_analysis(connection, device_id, since)
    reset_reviewed_events(connection, device_id, since)
