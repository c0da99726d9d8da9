"""Previews a mode or a formula on a device's history, and gives the settings that add or remove it."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np

from monitor.configuration import configure_device, validate_device_settings
from monitor.core.arrays import Floats, find_runs, mask_rows_with_values, mask_spans, select_columns, to_frame
from monitor.core.enums import CONFIRMING_VERDICTS, Kind
from monitor.core.expressions import quote_spaced_signals
from monitor.core.formatting import format_count, format_duration, format_number, format_percent, suggest_name
from monitor.core.local_time import TimeFormatter
from monitor.core.names import HOURLY_STATISTICS, get_hourly_name
from monitor.core.time import DAY, Span, floor_time
from monitor.errors import Refusal
from monitor.pipeline.preprocessing.data_checks import MIN_TRAINING_HOURS
from monitor.pipeline.preprocessing.formulas import add_calculated_signals
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.preprocessing.stated_modes import CHANGING, assign_modes
from monitor.settings.models import DeviceSettings, Mode, validate_settings
from monitor.settings.references import replace_signal_references
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_signal_units, lock_device
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.storage.series import read_multiple_series
from monitor.storage.settings import get_device_settings, get_site_settings
from monitor.storage.signals import get_all_signal_units
from monitor.storage.state_codes import resolve_state_texts

# Gives the changes for `configure_device` from the current settings, which another user may change during a preview.
ChangeBuilder = Callable[[DeviceSettings], dict[str, Any]]

_MAX_DURATION = 365 * DAY
_MAX_STEPS = 9_000
_MIN_FORMULA_COVERAGE = 0.9


@dataclass(frozen=True)
class ExpressionPreview:
    build_changes: ChangeBuilder
    span: Span
    values: Floats  # for each hour of `span`: the formula's value, or 1 in the mode and 0 outside it
    lines: list[str]
    warnings: list[str]


def parse_mode(connection: Connection, device: Device, name: str, condition: str, treatment: str) -> Mode:
    """Return the mode that a user has typed, in which the names of signals need no backticks for their spaces."""
    signals = get_all_signal_units(connection, device.id)
    return validate_settings(
        Mode, {"name": name, "when": quote_spaced_signals(condition, signals), "treatment": treatment}
    )


def preview_mode(connection: Connection, device: Device, mode: Mode) -> ExpressionPreview:
    """Preview a new mode, or a new definition of the mode with its name."""
    settings = get_device_settings(connection, device.id)

    def build_changes(current: DeviceSettings) -> dict[str, Any]:
        return {"modes": list({entry.name: entry.model_dump() for entry in (*current.modes, mode)}.values())}

    changes = build_changes(settings)
    span, hourly = read_hourly_history(connection, device)
    indices = assign_modes(hourly, _apply_changes(connection, device, settings, changes))
    in_mode, has_data = indices == changes["modes"].index(mode.model_dump()), mask_rows_with_values(hourly.mean)
    count = int(np.sum(in_mode & has_data))
    share = format_percent(count / max(int(has_data.sum()), 1))
    lines = [
        f"{mode.when} holds for {format_duration(count * device.step)}, {share} "
        f"of {_format_span(connection, span)}, in {format_count(len(find_runs(in_mode)), 'period')}."
    ]
    warnings = [] if count else ["The condition never holds, or an earlier mode takes all its hours."]
    if mode.treatment == "separate":
        if changing_count := int(np.sum(indices == CHANGING)):
            lines.append(
                f"Changing between modes takes {format_duration(changing_count * device.step)}, which are not scored."
            )
        if 0 < count < MIN_TRAINING_HOURS:
            warnings.append(
                f"It is not scored until it has run for {format_duration(MIN_TRAINING_HOURS * device.step)}."
            )

    events = list_newest_events(connection, EventFilter(device_ids=[device.id], kinds=[Kind.PROCESS], overlapping=span))
    covered = [
        event
        for event in events
        if in_mode[mask_spans(hourly.mean.index, device.step, [(event.start, event.end)])].mean() >= 0.5
    ]
    lines.append(f"Of {format_count(len(events), 'process event')}, {len(covered)} lay mostly in it.")
    fault_count = sum(event.verdict in CONFIRMING_VERDICTS for event in covered)
    if fault_count and mode.treatment == "ignore":
        warnings.append(f"Ignoring it would have hidden {format_count(fault_count, 'confirmed fault')}.")
    return ExpressionPreview(build_changes, span, np.where(has_data, in_mode, np.nan), lines, warnings)


def preview_formula(connection: Connection, device: Device, name: str, formula: str, unit: str) -> ExpressionPreview:
    """Preview a new calculated signal, or a new formula for the one called `name`."""
    settings, signals = get_device_settings(connection, device.id), list(get_signal_units(connection, device.id))
    name, formula = name.strip(), quote_spaced_signals(formula, signals)
    new_settings = _apply_changes(connection, device, settings, {"formulas": settings.formulas | {name: formula}})
    span, hourly = read_hourly_history(connection, device)
    measured = Hourly(
        *(to_frame(select_columns(frame, signals), frame.index, signals) for frame in vars(hourly).values())
    )
    values = select_columns(add_calculated_signals(measured, new_settings).mean, [name])[:, 0]
    coverage = np.sum(~np.isnan(values)) / max(mask_rows_with_values(measured.mean).sum(), 1)
    lines = [f"{name} = {formula} has a value in {format_percent(coverage)} of {_format_span(connection, span)}."]
    if coverage:
        lowest, low, median, high, highest = map(format_number, np.nanquantile(values, [0, 0.05, 0.5, 0.95, 1]))
        lines.append(
            f"Its median is {f'{median} {unit}'.strip()}. Nine values in ten lie from {low} to {high}, "
            f"and all from {lowest} to {highest}."
        )
    warnings = []
    if coverage < _MIN_FORMULA_COVERAGE:
        warnings.append(
            "It has no value where an input has none, or the result is undefined. "
            "If an input is reported only when it changes, give it the kind setpoint or a hold."
        )
    changes = {f"formulas.{name}": formula} | ({f"signals.{name}.unit": unit} if unit else {})
    return ExpressionPreview(lambda current: changes, span, values, lines, warnings)


def build_mode_removal(settings: DeviceSettings, name: str) -> dict[str, Any]:
    names = [mode.name for mode in settings.modes]
    if name not in names:
        raise Refusal(f"The device has no mode {name!r}.{suggest_name(name, names)}")
    return {"modes": [mode.model_dump() for mode in settings.modes if mode.name != name]}


def build_formula_removal(settings: DeviceSettings, name: str) -> dict[str, Any]:
    """The changes also remove the calculated signal's own settings. A mode or a rule that uses it prevents that."""
    if name not in settings.formulas:
        raise Refusal(f"The device has no calculated signal {name!r}.{suggest_name(name, settings.formulas)}")
    changes = replace_signal_references(settings, name, None)
    if users := changes.keys() & {"modes", "rules", "running"}:
        raise Refusal(f"The setting `{min(users)}` uses {name!r}. Change that first.")
    return changes


def save_definition(connection: Connection, device_id: int, build_changes: ChangeBuilder, author: str) -> None:
    """Apply the changes to the whole history, as the preview has shown them."""
    lock_device(connection, device_id)
    configure_device(
        connection, device_id, build_changes(get_device_settings(connection, device_id)), author, rescore=True
    )


def read_hourly_history(connection: Connection, device: Device, end: datetime | None = None) -> tuple[Span, Hourly]:
    """Return the stored hourly values of up to a year before `end`, which defaults to the last reading."""
    if not (device.first_hour and device.latest_hour):
        raise Refusal(
            f"{device.name} has no hourly values to preview on yet. `monitor run` or the worker computes them."
        )
    end = floor_time(min(end or device.latest_hour, device.latest_hour, device.last_reading), device.step)
    span = floor_time(max(device.first_hour, end - min(_MAX_DURATION, _MAX_STEPS * device.step)), device.step), end
    frames = read_multiple_series(connection, device, list(map(get_hourly_name, HOURLY_STATISTICS)), *span)
    return span, Hourly(*frames.values())


def _apply_changes(
    connection: Connection, device: Device, settings: DeviceSettings, values: dict[str, Any]
) -> DeviceSettings:
    """Return the validated settings as the pipeline would get them, without storing them."""
    new_settings = validate_settings(DeviceSettings, settings.model_dump() | values)
    validate_device_settings(connection, device.id, new_settings)
    return resolve_state_texts(connection, new_settings)


def _format_span(connection: Connection, span: Span) -> str:
    return TimeFormatter(get_site_settings(connection).timezone).format_date_range(span)
