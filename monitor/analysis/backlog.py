"""Lists the devices that have work for a stage of the analysis."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from monitor.analysis.prefit import get_due_prefit_week
from monitor.analysis.resampling import get_finished_until
from monitor.core import names
from monitor.core.enums import Stage
from monitor.core.models import Checkpoint
from monitor.core.names import get_checkpoint_name
from monitor.pipeline.registry import CHECK_TITLES, get_detector_stage
from monitor.storage.checkpoints import get_all_checkpoints, get_earliest_changes
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_device_by_name, list_devices
from monitor.storage.runs import get_timeout_records
from monitor.storage.settings import get_all_device_settings

_MAX_LIVE_LAG = timedelta(days=7)  # a device that is further behind is a backfill
_NEVER_PENDING = Checkpoint(datetime.max.replace(tzinfo=UTC))


@dataclass(frozen=True)
class PendingDevice:
    device: Device
    stage: Stage
    lag: timedelta  # from the first unprocessed hour to the newest reading
    has_changes: bool  # readings or settings have changed since its last analysis

    @property
    def is_live(self) -> bool:
        return self.stage is Stage.FAST and self.lag <= _MAX_LIVE_LAG

    @property
    def is_prefit_only(self) -> bool:
        """Whether its scores are up to date, so that only next week's models remain."""
        return self.stage is Stage.SLOW and self.lag < self.device.step


def list_pending_devices(
    connection: Connection, device_names: Sequence[str], detector_override: tuple[str, ...], stage: Stage
) -> list[PendingDevice]:
    """List the pending devices among `device_names` (all if empty): smallest lag first, and prefits last."""
    selected = [get_device_by_name(connection, name) for name in dict.fromkeys(device_names)]
    changes, all_checkpoints = get_earliest_changes(connection), get_all_checkpoints(connection)
    settings, timeouts = get_all_device_settings(connection), get_timeout_records(connection)
    is_fast, pending = stage is Stage.FAST, []
    for device in selected or list_devices(connection):
        if device.retired_at:
            continue
        checkpoints = all_checkpoints[device.id]
        failed = {name for name, checkpoint in checkpoints.items() if checkpoint.error}
        backing_off = {name for name, timeout in timeouts[device.id].items() if timeout.is_backing_off}
        if names.ANALYSIS in backing_off or (not is_fast and names.ANALYSIS in failed):
            continue
        detectors = [name for name in detector_override or settings[device.id].detectors if name not in CHECK_TITLES]
        # An enabled detector that has timed out and already shows as failed is no work until its backoff ends.
        skipped = backing_off & failed & set(detectors)
        checkpoints = checkpoints | dict.fromkeys(skipped, _NEVER_PENDING)
        steps = [name for name in detectors if get_detector_stage(name) is stage]
        has_changes = is_fast and device.id in changes
        if is_fast:
            steps.append(names.RESAMPLING)
            required_steps = [*steps, names.PROFILE, get_checkpoint_name(names.EVENTS, detector_override)]
            has_other_work = has_changes or bool(failed - skipped)
        else:
            required_steps = steps
            latest_hour = None if detector_override else device.latest_hour
            has_other_work = bool(latest_hour and get_due_prefit_week(device.id, latest_hour, checkpoints))
        if has_other_work or _is_behind(
            device, checkpoints, required_steps, get_finished_until(device, settings[device.id])
        ):
            step_checkpoints = (checkpoints.get(name, Checkpoint()) for name in steps)
            starts = [checkpoint.until for checkpoint in step_checkpoints if not checkpoint.error]
            starts += [changes[device.id]] if has_changes else []
            start = min([device.last_reading, *(start or device.first_reading for start in starts)])
            pending.append(PendingDevice(device, stage, device.last_reading - start, has_changes))
    return sorted(pending, key=lambda entry: (entry.is_prefit_only, entry.lag))


def _is_behind(device: Device, checkpoints: dict[str, Checkpoint], steps: list[str], end: datetime) -> bool:
    return any((checkpoints.get(name, Checkpoint()).until or device.first_reading) < end for name in steps)
