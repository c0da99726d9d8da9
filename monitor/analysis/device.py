"""Runs the pipeline incrementally for one leased device. Each batch is stored in one transaction."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import starmap

from monitor.analysis.prefit import (
    delete_expired_prefits,
    find_expired_prefits,
    get_due_prefit_week,
    make_prefit_checkpoint,
    prefit_models,
)
from monitor.analysis.resampling import update_hourly
from monitor.analysis.stored_series import StoredSeries
from monitor.core import names
from monitor.core.enums import Stage, State
from monitor.core.models import Checkpoint, StoredModel
from monitor.core.names import get_checkpoint_name
from monitor.core.time import DAY, WEEK, Span, floor_time, get_current_time
from monitor.pipeline.assembly import build_events, get_earliest_affected_hour
from monitor.pipeline.cache import ModelCache, SeriesCache
from monitor.pipeline.events.models import Event, Finding
from monitor.pipeline.ordinary_hours import are_hours_ordinary
from monitor.pipeline.outputs import read_states
from monitor.pipeline.partitions import get_detector_name, list_model_names
from monitor.pipeline.plan import Plan
from monitor.pipeline.registry import get_detector_stage
from monitor.pipeline.scoring import DetectorGuard, score_period
from monitor.pipeline.sisters.period import wrap_references
from monitor.storage.checkpoints import (
    delete_checkpoints,
    delete_device_models,
    delete_model,
    get_checkpoints,
    list_effective_models,
    rewind_checkpoints,
    save_checkpoints,
    save_models,
)
from monitor.storage.comparisons import get_references
from monitor.storage.database import Connection, Database
from monitor.storage.devices import Device, get_device_by_id, get_signal_units, update_device
from monitor.storage.events import find_merge_restart_time, list_edited_event_keys, reconcile_events, replace_findings
from monitor.storage.label_queries import list_current_labels
from monitor.storage.leases import DEVICE_LEASE
from monitor.storage.series import save_series_chunks
from monitor.storage.settings import get_last_rescore_time, get_settings_timeline
from monitor.storage.state_codes import ignore_state_tags, resolve_state_texts

ProgressCallback = Callable[[float], None]

_BATCH = 60 * WEEK  # bounds the work that a crash can lose; each batch reads its training span again
_MAX_BATCH_CELLS = 1_200_000  # hours × signals; bounds the memory
_EVENT_HISTORY = 5 * WEEK  # enough for `build_events`, unless an event is long
_log = logging.getLogger(__name__)


class _DamagedModelError(Exception):
    """A damaged model was deleted and its checkpoint rewound, so the stage must start again."""


@dataclass(frozen=True)
class DeviceAnalysis:
    """Both stages return the hour from which they rebuilt the events, or None if the events are unchanged."""

    database: Database
    device_id: int
    lease_owner: str
    detector_override: tuple[str, ...] = ()
    guard: DetectorGuard = nullcontext

    def run_fast_stage(self, on_progress: ProgressCallback) -> datetime | None:
        """Resample, score with the FAST detectors, and build events."""
        update_hourly(self.database, self._write, self.device_id, partial(on_progress, 0))
        self._revert_other_overrides()
        return self._run_stage(Stage.FAST, on_progress, is_time_up=lambda: False)

    def run_slow_stage(self, on_progress: ProgressCallback, is_time_up: Callable[[], bool]) -> datetime | None:
        """Score with the SLOW detectors until `is_time_up()`, build events, and fit next week's models if due."""
        since = self._run_stage(Stage.SLOW, on_progress, is_time_up)
        if not self.detector_override:
            with suppress(_DamagedModelError):  # the next run refits it
                self._prefit_models()
        return since

    def _run_stage(
        self, stage: Stage, on_progress: ProgressCallback, is_time_up: Callable[[], bool]
    ) -> datetime | None:
        while True:
            with suppress(_DamagedModelError):
                return self._score_and_update_events(stage, on_progress, is_time_up)

    def _score_and_update_events(
        self, stage: Stage, on_progress: ProgressCallback, is_time_up: Callable[[], bool]
    ) -> datetime | None:
        device, plan, stored_checkpoints = self._read_state()
        if plan is None or (end := device.latest_hour) is None:
            return None
        stored_checkpoints |= self._clear_disabled_failures(plan, stored_checkpoints, end)
        if expired := find_expired_prefits(plan, end, stored_checkpoints):
            with self._write() as connection:
                delete_expired_prefits(connection, device.id, expired)
        steps = [names.PROFILE, *_list_stage_detectors(plan, stored_checkpoints, end, stage)]
        checkpoints = {
            name: Checkpoint(stored_checkpoints.get(name, Checkpoint()).until or plan.first_hour) for name in steps
        }

        def get_next_hour() -> datetime:
            return min(checkpoint.until or end for checkpoint in checkpoints.values() if not checkpoint.error)

        origin, is_interrupted, series = get_next_hour(), False, None
        while (start := get_next_hour()) < end and not is_interrupted:
            week = floor_time(start, WEEK)
            stop = end if end - start <= WEEK else min(week + self._get_batch_length(device), end)
            models = self._load_models(plan, steps, (week, stop))
            series = StoredSeries(self.database, device, plan, stop)
            series.prefetch_for_scoring(start)
            for period in plan.iterate_periods(start, stop):
                score_period(plan, series, models, checkpoints, period, self.guard)
                on_progress((period[1] - origin) / (end - origin))
                if is_interrupted := is_time_up():
                    break
            self._save_batch(series, models.fitted, checkpoints)
            series = series if stop == end else None  # only a cache that reaches `end` can be reused for the events
        return self._update_events(device, plan, end, series)

    def _get_batch_length(self, device: Device) -> timedelta:
        with self.database.read() as connection:
            hour_count = _MAX_BATCH_CELLS // len(get_signal_units(connection, device.id))
        return min(max(hour_count * device.step // WEEK, 1) * WEEK, _BATCH)

    def _save_batch(self, series: StoredSeries, fitted: list[StoredModel], checkpoints: dict[str, Checkpoint]) -> None:
        since = series.get_first_written_hour()
        chunk_rows = series.pack_changes()
        with self._write() as connection:
            stored_checkpoints = get_checkpoints(connection, self.device_id)
            save_models(connection, self.device_id, fitted)
            save_series_chunks(connection, chunk_rows)
            save_checkpoints(connection, self.device_id, checkpoints)
            if since:
                rewind_checkpoints(
                    connection, self.device_id, since, _list_step_names(names.EVENTS, stored_checkpoints)
                )
            overrides = (model for model in fitted if get_detector_name(model.name) in self.detector_override)
            if override_hours := [model.effective for model in overrides]:
                name = get_checkpoint_name(names.OVERRIDE, self.detector_override)
                earlier_hour = stored_checkpoints.get(name, Checkpoint()).until or override_hours[0]
                save_checkpoints(connection, self.device_id, {name: Checkpoint(min(*override_hours, earlier_hour))})

    def _update_events(self, device: Device, plan: Plan, end: datetime, series: StoredSeries | None) -> datetime | None:
        checkpoint_name = get_checkpoint_name(names.EVENTS, self.detector_override)
        with self.database.read() as connection:
            checkpoints = get_checkpoints(connection, device.id)
            built_until = checkpoints.get(checkpoint_name, Checkpoint()).until
            if built_until == end:
                return None
            since = _find_rebuild_start(connection, device, plan, series, built_until, end)
            units = get_signal_units(connection, device.id)
            edited_events = list_edited_event_keys(connection, device.id, since - WEEK)
        series = series or StoredSeries(self.database, device, plan, end)
        findings: list[Finding] = []
        events: list[Event] = []
        if since != built_until:
            series.prefetch_all(since - _EVENT_HISTORY)
            findings, events = build_events(plan, series, (since, end), units, edited_events)
        state = State(int(read_states(series, (end - device.step, end))[0]))
        with self._write() as connection:
            if list_edited_event_keys(connection, device.id, since - WEEK) != edited_events:
                return None  # a user edited an event meanwhile; the checkpoint stays behind, so the next run retries
            replace_findings(connection, device.id, since, findings)
            reconcile_events(connection, device.id, since, events)
            other_checkpoints = [
                name for name in _list_step_names(names.EVENTS, checkpoints) if name != checkpoint_name
            ]
            delete_checkpoints(connection, device.id, other_checkpoints)
            save_checkpoints(connection, device.id, {checkpoint_name: Checkpoint(end)})
            update_device(connection, device.id, state=state.label, last_run=get_current_time())
        return since

    def _prefit_models(self) -> None:
        device, plan, checkpoints = self._read_state()
        if not (plan and (end := device.latest_hour) and (week := get_due_prefit_week(device.id, end, checkpoints))):
            return
        enabled = plan.list_detectors(plan.get_settings_at(end))
        detectors = [name for name in enabled if not checkpoints.get(name, Checkpoint()).error]
        steps = [names.PROFILE, *detectors]
        if all(checkpoints.get(name, Checkpoint()).until == end for name in steps):
            models = self._load_models(plan, steps, (week, week + device.step))
            series = StoredSeries(self.database, device, plan, end)
            prefit_models(plan, series, models, week, detectors, self.guard)
            with self._write() as connection:
                save_models(connection, device.id, models.fitted)
                save_checkpoints(connection, device.id, make_prefit_checkpoint(plan, week, end))

    def _revert_other_overrides(self) -> None:
        """Delete the models fitted under another `--detector`, since the voters select a model's training hours."""
        with self.database.read() as connection:
            checkpoints = get_checkpoints(connection, self.device_id)
        current = get_checkpoint_name(names.OVERRIDE, self.detector_override)
        for name in set(_list_step_names(names.OVERRIDE, checkpoints)) - {current}:
            since, detectors = checkpoints[name].until, name.split()[1:]
            with self._write() as connection:
                delete_device_models(connection, self.device_id, since, detectors)
                rewind_checkpoints(connection, self.device_id, since, detectors)
                delete_checkpoints(connection, self.device_id, [name])

    def _clear_disabled_failures(
        self, plan: Plan, checkpoints: dict[str, Checkpoint], end: datetime
    ) -> dict[str, Checkpoint]:
        """Clear the error of each detector that is no longer in the settings, and skip its remaining hours."""
        enabled = (names.ANALYSIS, *plan.get_settings_at(end).detectors)
        cleared = {
            name: Checkpoint(end if name in plan.list_all_detectors() else checkpoint.until)
            for name, checkpoint in checkpoints.items()
            if checkpoint.error and not self.detector_override and name not in enabled
        }
        if cleared:
            with self._write() as connection:
                save_checkpoints(connection, self.device_id, cleared)
        return cleared

    @contextmanager
    def _write(self) -> Iterator[Connection]:
        """Open a write transaction. It renews the lease first, so a worker that has lost it stores nothing."""
        with self.database.write() as connection:
            DEVICE_LEASE.renew(connection, self.device_id, self.lease_owner)
            yield connection

    def _read_state(self) -> tuple[Device, Plan | None, dict[str, Checkpoint]]:
        with self.database.read() as connection:
            device = get_device_by_id(connection, self.device_id)
            return device, read_plan(connection, device, self.detector_override), get_checkpoints(connection, device.id)

    def _load_models(self, plan: Plan, steps: list[str], span: Span) -> ModelCache:
        model_names = list_model_names(steps, (settings for _, settings in plan.versions))
        with self.database.read() as connection:
            models = list_effective_models(connection, self.device_id, model_names, *span)
            references = get_references(connection, self.device_id, *span) if names.SISTERS in steps else {}
        if damaged := [model for model in models if not model.data]:
            # A refit at the model's own `effective` hour uses the same training data, and gives the same model.
            with self._write() as connection:
                for model in damaged:
                    delete_model(connection, self.device_id, model)
                    rewind_checkpoints(connection, self.device_id, model.effective, [get_detector_name(model.name)])
                device_name = get_device_by_id(connection, self.device_id).name
            damaged_names = ", ".join(sorted({model.name for model in damaged}))
            _log.warning("%s: fitting damaged models again: %s.", device_name, damaged_names)
            raise _DamagedModelError
        return ModelCache([*models, *starmap(wrap_references, references.items())])


def read_plan(connection: Connection, device: Device, detector_override: tuple[str, ...]) -> Plan | None:
    """Return the device's plan, or None until it has hourly values at the step of its settings."""
    timeline = get_settings_timeline(connection, device.id)
    if device.first_hour is None or timeline[-1][1].step != device.step:
        return None
    units = get_signal_units(connection, device.id)
    # A version that was saved just after a change of step may lie between two hours of the new step.
    versions = [
        (since and floor_time(since, device.step), resolve_state_texts(connection, ignore_state_tags(settings, units)))
        for since, settings in timeline
    ]
    labels = list_current_labels(connection, device.id)
    return Plan(device.first_hour, versions, labels, detector_override, get_last_rescore_time(connection, device.id))


def _find_rebuild_start(
    connection: Connection,
    device: Device,
    plan: Plan,
    series: SeriesCache | None,
    built_until: datetime | None,
    end: datetime,
) -> datetime:
    """Return the hour from which to build the events. It is `built_until` only if there are none from then on."""
    # After a change of step, the oldest stored event may start before `first_hour`.
    since = get_earliest_affected_hour(plan, built_until) if built_until else plan.first_hour - WEEK
    if (
        built_until
        and series
        and end - built_until <= DAY
        and plan.get_settings_at(since) is plan.get_settings_at(end)
        and are_hours_ordinary(plan, series, (built_until, end))
        and find_merge_restart_time(connection, device.id, built_until) == built_until
    ):
        return built_until
    return floor_time(find_merge_restart_time(connection, device.id, floor_time(since, device.step)), device.step)


def _list_stage_detectors(plan: Plan, checkpoints: dict[str, Checkpoint], end: datetime, stage: Stage) -> list[str]:
    """A SLOW detector that has begun the latest period needs no fit, so the FAST stage runs it too."""
    *_, (period_start, _) = plan.iterate_periods(end - plan.step, end)
    fitted = {
        name for name, point in checkpoints.items() if not point.error and (point.until or period_start) > period_start
    }
    return [
        name
        for name in plan.list_all_detectors()
        if get_detector_stage(name) is stage or (stage is Stage.FAST and name in fitted)
    ]


def _list_step_names(step_name: str, checkpoints: dict[str, Checkpoint]) -> list[str]:
    """List the checkpoints of `step_name` under every detector override."""
    return [name for name in checkpoints if name.split()[0] == step_name]
