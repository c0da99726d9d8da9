"""Fits next week's models during the TRAINING_GAP before they take effect, so that scoring never waits for a fit."""

from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from hashlib import sha256

from monitor.core import names
from monitor.core.models import Checkpoint
from monitor.core.time import WEEK, ceil_time
from monitor.pipeline.cache import ModelCache, SeriesCache
from monitor.pipeline.plan import TRAINING_GAP, Plan
from monitor.pipeline.scoring import DetectorGuard
from monitor.pipeline.training import ModelProvider
from monitor.storage.checkpoints import delete_checkpoints, delete_device_models
from monitor.storage.database import Connection

_TIME_SLOT_COUNT = 20  # devices are spread by id over the first 20 hours of the gap


def get_due_prefit_week(device_id: int, latest_hour: datetime, checkpoints: dict[str, Checkpoint]) -> datetime | None:
    """Return the start of the week whose models the device should fit now, if any."""
    week = ceil_time(latest_hour, WEEK)
    is_due = latest_hour >= week - TRAINING_GAP + device_id % _TIME_SLOT_COUNT * TRAINING_GAP / 24
    return week if is_due and not any(_parse_week(name) == week for name in checkpoints) else None


def prefit_models(
    plan: Plan, series: SeriesCache, models: ModelCache, week: datetime, detectors: list[str], guard: DetectorGuard
) -> None:
    provider = ModelProvider(plan, series, models, week)
    for name in (name for name in detectors if name != names.SISTERS):  # its sample needs no fit
        with suppress(Exception), guard(name):  # a failed fit is repeated, and reported, when `week` is scored
            for partition in provider.list_partitions(name):
                provider.get_detector(name, partition)


def make_prefit_checkpoint(plan: Plan, week: datetime, latest_hour: datetime) -> dict[str, Checkpoint]:
    """Record what the models of `week` depend on: the name hashes `plan`, and changed readings rewind `until`."""
    version_count = sum(since is None or since < latest_hour for since, _ in plan.versions)
    plan_hash = sha256(repr((replace(plan, detector_override=()), version_count)).encode()).hexdigest()[:16]
    return {f"{names.PREFIT} {week:%Y-%m-%d} {plan_hash}": Checkpoint(week - TRAINING_GAP)}


def find_expired_prefits(
    plan: Plan, latest_hour: datetime, checkpoints: dict[str, Checkpoint]
) -> dict[str, datetime | None]:
    """Find the prefit checkpoints to delete. Each maps to its week if its models are stale, and to None if in use."""
    expired = {}
    for name, checkpoint in checkpoints.items():
        if week := _parse_week(name):
            is_valid = make_prefit_checkpoint(plan, week, min(latest_hour, week)) == {name: checkpoint}
            if latest_hour > week or not is_valid:
                expired[name] = None if is_valid else week
    return expired


def delete_expired_prefits(connection: Connection, device_id: int, expired: dict[str, datetime | None]) -> None:
    delete_checkpoints(connection, device_id, list(expired))
    for week in filter(None, expired.values()):
        delete_device_models(connection, device_id, since=week)


def _parse_week(checkpoint_name: str) -> datetime | None:
    step_name, *arguments = checkpoint_name.split()
    return datetime.fromisoformat(arguments[0]).replace(tzinfo=UTC) if step_name == names.PREFIT else None
