"""Names, splits and configures device types. Each change is one of settings, and is recorded with those."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from monitor.configuration import configure_device, configure_type
from monitor.core.enums import Role
from monitor.errors import Refusal
from monitor.settings.models import DeviceSettings, validate_settings
from monitor.storage.database import Connection, require_role
from monitor.storage.device_types import DeviceType, find_device_type, get_device_type
from monitor.storage.devices import Device
from monitor.storage.settings import get_all_device_settings, get_site_settings, lock_site, save_site_settings


def assign_type(connection: Connection, name: str, devices: Iterable[Device], author: str) -> None:
    """State that `devices` are of the type `name`, which is created if it is new."""
    name = _begin_change(connection, name)
    _state_inferred_type(connection, name, author)
    _set_type(connection, (device.id for device in devices), name, author)


def rename_type(connection: Connection, name: str, new_name: str, author: str) -> None:
    """Give the type's settings and all its present devices, stated or inferred, the name `new_name`."""
    new_name = _begin_change(connection, new_name)
    device_type = get_device_type(connection, name)
    _copy_settings(connection, name, new_name, author)
    stated_ids = [key for key, settings in get_all_device_settings(connection).items() if settings.type == name]
    _set_type(connection, [*stated_ids, *_list_device_ids(device_type)], new_name, author)
    remaining = {key: layer for key, layer in get_site_settings(connection).types.items() if key != name}
    save_site_settings(connection, {"types": remaining}, author)


def split_type(connection: Connection, name: str, new_name: str, devices: Sequence[Device], author: str) -> None:
    """Move `devices` to a new type with a copy of the settings. The others are stated, or they would follow them."""
    new_name = _begin_change(connection, new_name)
    member_ids, moved_ids = set(_list_device_ids(get_device_type(connection, name))), {device.id for device in devices}
    if strangers := [device.name for device in devices if device.id not in member_ids]:
        raise Refusal(f"{strangers[0]} is not of the type {name!r}.", field="devices")
    if not moved_ids or moved_ids == member_ids:
        raise Refusal(
            "Choose some of the type's devices, but not all. To move all of them, rename the type.", field="devices"
        )
    _copy_settings(connection, name, new_name, author)
    _set_type(connection, member_ids - moved_ids, name, author)
    _set_type(connection, moved_ids, new_name, author)


def change_type_settings(
    connection: Connection, name: str, changes: Mapping[str, Any], author: str, rescore: bool = False
) -> None:
    """Like `configure_type`, but an inferred type is first stated for its devices, so that they inherit."""
    name = _begin_change(connection, name)
    _state_inferred_type(connection, name, author)
    configure_type(connection, name, changes, author, rescore)


def _begin_change(connection: Connection, name: str) -> str:
    """Check the role, lock the site, and return the validated `name`."""
    require_role(connection, Role.EXPERT)
    lock_site(connection)
    if name := validate_settings(DeviceSettings, {"type": name}).type:
        return name
    raise Refusal("Give the type a name.")


def _state_inferred_type(connection: Connection, name: str, author: str) -> None:
    if (device_type := find_device_type(connection, name)) and device_type.is_inferred:
        _set_type(connection, _list_device_ids(device_type), name, author)


def _copy_settings(connection: Connection, name: str, new_name: str, author: str) -> None:
    if find_device_type(connection, new_name):
        raise Refusal(f"There already is a type {new_name!r}. Choose another name, or add the devices to that type.")
    if layer := (types := get_site_settings(connection).types).get(name):
        save_site_settings(connection, {"types": types | {new_name: layer}}, author)


def _list_device_ids(device_type: DeviceType) -> list[int]:
    return [member.device.id for member in device_type.members]


def _set_type(connection: Connection, device_ids: Iterable[int], name: str, author: str) -> None:
    for device_id in sorted(set(device_ids)):
        configure_device(connection, device_id, {"type": name}, author)
