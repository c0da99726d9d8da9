"""Per-device watermarks, which keep events in rescored or shelved hours from raising alerts."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from monitor.alerts.repository import AlertWatermark, get_event_checkpoints, get_rescoring_times
from monitor.core import names
from monitor.core.time import EPOCH, get_current_time
from monitor.storage.database import Connection
from monitor.storage.devices import RECENT_DATA_AGE, Device

_COMMIT_LAG = timedelta(minutes=10)  # an import's `updated_at` precedes its commit by up to this


def is_shelved_now(device: Device) -> bool:
    return device.shelved_until is not None and device.shelved_until > get_current_time()


def compute_watermarks(
    connection: Connection, devices: Sequence[Device], stored_watermarks: Mapping[int, AlertWatermark]
) -> dict[int, AlertWatermark]:
    """Return the watermarks of `devices` by id, advanced from `stored_watermarks` to the analysis's progress."""
    checkpoints = get_event_checkpoints(connection)
    recent_since = get_current_time() - RECENT_DATA_AGE
    last_rescored_at = max((watermark.rescored_at for watermark in stored_watermarks.values()), default=recent_since)
    rescoring_times = get_rescoring_times(
        connection, since=max(last_rescored_at - _COMMIT_LAG, recent_since), history_before=recent_since
    )
    watermarks = {}
    for device in devices:
        previous = stored_watermarks.get(device.id) or AlertWatermark(device.id, EPOCH, EPOCH, EPOCH, names.EVENTS)
        checkpoint_name, analysed_until = checkpoints.get(device.id, (previous.track, EPOCH))
        seen_until = max(previous.seen_until, analysed_until)
        rescored_at = max(previous.rescored_at, rescoring_times.get(device.id, EPOCH))
        if is_shelved_now(device):
            quiet_until = seen_until
        elif rescored_at != previous.rescored_at or checkpoint_name != previous.track:
            quiet_until = previous.seen_until  # these hours were analysed before
        else:
            quiet_until = previous.quiet_until
        watermarks[device.id] = AlertWatermark(device.id, seen_until, quiet_until, rescored_at, checkpoint_name)
    return watermarks
