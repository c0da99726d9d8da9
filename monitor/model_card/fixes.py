"""The fixes that the card's warnings offer. Each can be applied from the page, or as the command that it names."""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from monitor.configuration import configure_device
from monitor.lifecycle.devices import describe_device_merge, merge_devices
from monitor.lifecycle.retirement import retire_device, set_signal_retired
from monitor.lifecycle.signals import describe_signal_merge, merge_signals
from monitor.storage.database import Connection
from monitor.storage.devices import Device


@dataclass(frozen=True)
class Fix:
    title: str  # contains no user's text, because it is a button's label
    arguments: tuple[str, ...]  # of the equivalent `monitor` command
    apply: Callable[[Connection, str], object]  # called with the author
    describe_effects: Callable[[Connection], list[str]] | None = None  # if it cannot be undone, and needs confirmation

    @property
    def command(self) -> str:
        return shlex.join(["monitor", *self.arguments])


def make_settings_fix(title: str, device: Device, changes: Mapping[str, Any]) -> Fix:
    """The changes apply to the whole history, so that the card then shows their effect."""
    assignments = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in changes.items())
    return Fix(
        title,
        ("settings", f"--device={device.name}", *assignments, "--rescore"),
        lambda connection, author: configure_device(connection, device.id, changes, author, rescore=True),
    )


def make_device_retirement_fix(device: Device) -> Fix:
    return Fix(
        "Retire the device",
        ("devices", "retire", device.name),
        lambda connection, author: retire_device(connection, device.id, author),
    )


def make_signal_retirement_fix(device: Device, signal: str) -> Fix:
    return Fix(
        "Retire the signal",
        ("signals", "retire", device.name, signal),
        lambda connection, author: set_signal_retired(connection, device.id, signal, True, author),
    )


def make_device_merge_fix(source: Device, target: Device) -> Fix:
    return Fix(
        "Merge the devices",
        ("devices", "merge", source.name, target.name),
        lambda connection, author: merge_devices(connection, source.id, target.id, author),
        lambda connection: describe_device_merge(connection, source, target),
    )


def make_signal_merge_fix(device: Device, signal: str, target: str) -> Fix:
    return Fix(
        "Merge the signals",
        ("signals", "merge", device.name, signal, target),
        lambda connection, author: merge_signals(connection, device.id, signal, target, author),
        lambda connection: describe_signal_merge(connection, device, signal, target),
    )
