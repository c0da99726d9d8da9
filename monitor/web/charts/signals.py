"""Selects the signals that a chart opens on."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from monitor.core import names
from monitor.core.enums import ACCEPTING_VERDICTS, Kind, Status
from monitor.pipeline.events.descriptions import SignalName
from monitor.pipeline.preprocessing.profile import Profile
from monitor.storage.checkpoints import list_effective_models
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.storage.settings import get_device_settings
from monitor.web.site import select_default_signals

_MIN_EVENT_SIGNALS = 3  # one signal cannot show whether the rest of the device changed with it
_MAX_EVENT_SIGNALS = 6
_MAX_ATTRIBUTED_SIGNALS = 3
_DEVICE_SIGNAL_COUNT = 7
_MAX_RECENT_EVENTS = 12


def select_event_signals(
    connection: Connection, device: Device, signal_names: Mapping[str, SignalName], event: StoredEvent
) -> list[str]:
    """Return the event's leading signals, any other that its description names, and the device's load and inputs."""
    attributed = [entry["signal"] for entry in event.signals if entry.get("deviates", True)] or event.signal_names[:1]
    named = [signal for signal, name in signal_names.items() if f" while {name.label} " in event.sentence]
    preferred = [*attributed[:1], *named, *attributed[1:_MAX_ATTRIBUTED_SIGNALS]]
    preferred += _list_operating_signals(connection, device, event.start)
    signals = [signal for signal in dict.fromkeys(preferred) if signal in signal_names][:_MAX_EVENT_SIGNALS]
    defaults = select_default_signals(get_device_settings(connection, device.id), signal_names, _MIN_EVENT_SIGNALS)
    return list(dict.fromkeys([*signals, *defaults]))[: max(len(signals), _MIN_EVENT_SIGNALS)]


def select_device_signals(connection: Connection, device: Device, signal_names: Mapping[str, SignalName]) -> list[str]:
    """Return the device's load and inputs, the leading signals of its latest events, and its main signals."""
    defaults = select_default_signals(get_device_settings(connection, device.id), signal_names, _DEVICE_SIGNAL_COUNT)
    operating_signals = _list_operating_signals(connection, device, device.latest_hour or device.last_reading)
    event_filter = EventFilter([device.id], kinds=[Kind.PROCESS], statuses=[Status.CANDIDATE, Status.REVIEWED])
    events = list_newest_events(connection, event_filter, _MAX_RECENT_EVENTS)
    leading = [
        signal for event in events if event.verdict not in ACCEPTING_VERDICTS for signal in event.signal_names[:1]
    ]
    signals = [signal for signal in dict.fromkeys([*operating_signals, *leading, *defaults]) if signal in signal_names]
    return signals[:_DEVICE_SIGNAL_COUNT]


def _list_operating_signals(connection: Connection, device: Device, time: datetime) -> list[str]:
    """Return the load whose fall marks a stop, and the stated inputs or those that call for running at `time`."""
    settings = get_device_settings(connection, device.id)
    loads = [settings.running.signal] if settings.running else []
    inputs = [signal for signal, values in settings.signals.items() if values.kind == "input"]
    for model in list_effective_models(connection, device.id, [names.PROFILE], time - device.step, time):
        with suppress(ValueError):  # a damaged profile is refitted by the next run
            stops = Profile.from_bytes(model.data).stops
            loads += stops.idle_levels if stops.observed else ()
            inputs += stops.demands
    return [*loads[:1], *inputs[:2]]
