"""The present device types: those that users have named, and those that the latest comparisons inferred."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import Connection

from monitor.core.formatting import suggest_name
from monitor.core.time import WEEK
from monitor.errors import Refusal
from monitor.storage.comparisons import get_latest_comparisons
from monitor.storage.devices import Device, list_devices
from monitor.storage.settings import get_all_device_settings, get_site_settings


@dataclass(frozen=True)
class TypeMember:
    device: Device
    is_stated: bool  # its setting `type` names the type, so it inherits the type's settings
    is_compared: bool
    deviating_signals: tuple[str, ...]  # those that are away from the sisters, whether or not that is still an event


@dataclass(frozen=True)
class DeviceType:
    name: str  # an inferred type is named after its first device
    members: list[TypeMember]  # in order of name, without retired devices

    @property
    def is_inferred(self) -> bool:
        return bool(self.members) and not any(member.is_stated for member in self.members)

    @property
    def comparison_text(self) -> str:
        """Say whether the sisters are compared, in words."""
        count = sum(member.is_compared for member in self.members)
        return "yes" if count > 2 else "switched off" if self.members and not count else "needs 3 devices"


def list_device_types(connection: Connection) -> list[DeviceType]:
    """List the types in order of name. One that has settings is listed even without devices."""
    all_settings, comparisons = get_all_device_settings(connection), get_latest_comparisons(connection)
    named: dict[str, list[TypeMember]] = {name: [] for name in get_site_settings(connection).types}
    inferred: dict[object, list[TypeMember]] = defaultdict(list)
    stated_names = {settings.type for settings in all_settings.values()}
    for device in (device for device in list_devices(connection) if not device.retired_at):
        settings, comparison = all_settings[device.id], comparisons.get(device.id)
        is_current = comparison and comparison.week >= (device.latest_hour or comparison.week) - 2 * WEEK
        comparison = comparison if is_current and settings.compare_with_sisters else None
        deviating_signals = tuple(comparison.history.deviations) if comparison else ()
        member = TypeMember(device, bool(settings.type), settings.compare_with_sisters, deviating_signals)
        if name := settings.type or (comparison and comparison.type_name in stated_names and comparison.type_name):
            named.setdefault(name, []).append(member)
        elif comparison and comparison.type_index is not None:
            inferred[comparison.week, comparison.type_index].append(member)
    for members in inferred.values():
        if len(members) > 1:
            named.setdefault(f"like-{members[0].device.name}"[:100], []).extend(members)
    return [DeviceType(name, members) for name, members in sorted(named.items())]


def find_device_type(connection: Connection, name: str) -> DeviceType | None:
    return next((entry for entry in list_device_types(connection) if entry.name == name), None)


def get_device_type(connection: Connection, name: str) -> DeviceType:
    """Return the type, or raise a `Refusal` that suggests a similar name."""
    if device_type := find_device_type(connection, name):
        return device_type
    hint = suggest_name(name, [entry.name for entry in list_device_types(connection)])
    raise Refusal(f"There is no device type {name!r}.{hint} `monitor types list` lists the types.")


def find_type_of_device(connection: Connection, device_id: int) -> DeviceType | None:
    types = list_device_types(connection)
    return next((entry for entry in types if any(member.device.id == device_id for member in entry.members)), None)


def list_sisters(connection: Connection, device_id: int) -> list[Device]:
    """List the other devices of the device's type that are compared."""
    device_type = find_type_of_device(connection, device_id)
    members = device_type.members if device_type else []
    return [member.device for member in members if member.is_compared and member.device.id != device_id]
