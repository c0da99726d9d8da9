"""Downtime: the time for which a device stood still although it should have run, or for planned work.

A device that is idle for lack of demand, such as a turbine in a calm, is not down.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from monitor.core.enums import ACCEPTING_VERDICTS, CONFIRMING_VERDICTS, State, Verdict
from monitor.core.spans import clip_spans, merge_overlapping_spans, subtract_spans
from monitor.core.time import Span
from monitor.pipeline.events.rules import format_maintenance_reason
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import EventFilter, list_event_spans
from monitor.storage.hourly_states import list_state_spans
from monitor.storage.settings import get_all_device_settings


@dataclass(frozen=True)
class Downtime:
    """One device's spans, in order of time. No two overlap."""

    unplanned: Sequence[Span] = ()
    planned: Sequence[Span] = ()


def compute_downtime(
    connection: Connection, devices: Sequence[Device], device_filter: EventFilter, span: Span
) -> dict[int, Downtime]:
    """Return, by device id, the downtime in and near `span`. `device_filter` selects `devices`.

    Unplanned are the stops that raised an event which nobody has dismissed. Planned are the stops with the verdict
    `expected`, and the hours off in a maintenance window.
    """
    unplanned: dict[int, list[Span]] = defaultdict(list)
    planned: dict[int, list[Span]] = defaultdict(list)
    for stop in list_event_spans(connection, replace(device_filter, overlapping=span, stops=True)):
        in_maintenance = (stop.set_aside or "").startswith(format_maintenance_reason(""))
        if stop.verdict == Verdict.EXPECTED or (in_maintenance and stop.verdict not in CONFIRMING_VERDICTS):
            planned[stop.device_id].append((stop.start, stop.end))
        elif stop.verdict not in ACCEPTING_VERDICTS:
            unplanned[stop.device_id].append((stop.start, stop.end))

    settings = get_all_device_settings(connection)
    windows = {
        device.id: clip_spans(((window.start, window.end) for window in settings[device.id].maintenance), span)
        for device in devices
    }
    affected_devices = [device for device in devices if windows[device.id]]
    for device_id, off_spans in list_state_spans(connection, affected_devices, span, State.OFF).items():
        planned[device_id] += [part for window in windows[device_id] for part in clip_spans(off_spans, window)]

    downtime = {}
    for device_id in unplanned.keys() | planned.keys():
        planned_spans = merge_overlapping_spans(planned[device_id])
        unplanned_spans = subtract_spans(merge_overlapping_spans(unplanned[device_id]), planned_spans)
        downtime[device_id] = Downtime(unplanned_spans, planned_spans)
    return downtime
