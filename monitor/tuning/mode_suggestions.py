"""Suggests the conditions that set a span apart from the rest of its device's history, such as a lowered limit."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Floats, Mask, mask_spans, select_columns
from monitor.core.expressions import quote_signal
from monitor.core.formatting import format_number
from monitor.core.time import DAY, Span
from monitor.pipeline.events.descriptions import SignalName, get_signal_names
from monitor.pipeline.preprocessing.formulas import hold_values
from monitor.pipeline.preprocessing.signal_types import MAX_HOLD
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_signal_units
from monitor.storage.settings import get_device_settings
from monitor.storage.state_codes import STATE_UNIT, get_state_texts
from monitor.tuning.expression_preview import read_hourly_history

_LATER_HISTORY = 90 * DAY  # compared with the span, besides the earlier history
_MIN_RESTING_SHARE = 0.5  # of the hours, at one value: only such a signal is a command rather than a symptom
_MIN_SPAN_COVERAGE = 0.6
_MAX_OTHER_SHARE = 0.4
_LEVEL_MARGIN = 0.02  # of a set-point's usual value
_MAX_CODE_COUNT = 10
_MAX_CODE = 100
_MAX_SUGGESTIONS = 3


@dataclass(frozen=True)
class ModeSuggestion:
    text: str  # such as "Power limit is under 2,450 kW"
    condition: str


def suggest_modes(connection: Connection, device: Device, span: Span) -> list[ModeSuggestion]:
    """Return conditions on set-points and state tags that hold in most of `span` and seldom elsewhere, best first."""
    if not (device.first_hour and device.latest_hour and span[1] > device.first_hour):
        return []
    _, hourly = read_hourly_history(connection, device, span[1] + _LATER_HISTORY)
    in_span = mask_spans(hourly.mean.index, device.step, [span])
    signal_names = get_signal_names(get_device_settings(connection, device.id), get_signal_units(connection, device.id))
    state_texts, ranked = get_state_texts(connection), []
    for (signal, name), last in zip(
        signal_names.items(), select_columns(hourly.last, list(signal_names)).T, strict=True
    ):
        values = hold_values(last, last, MAX_HOLD, device.step)
        inside, outside = (values[mask & ~np.isnan(values)] for mask in (in_span, ~in_span))
        if len(inside) and len(outside) and (candidate := _build_candidate(signal, name, inside, outside, state_texts)):
            suggestion, holds = candidate
            coverage, other_share = holds[: len(inside)].mean(), holds[len(inside) :].mean()
            if coverage >= _MIN_SPAN_COVERAGE and other_share <= _MAX_OTHER_SHARE:
                ranked.append((coverage - other_share, suggestion))
    return [suggestion for _, suggestion in sorted(ranked, key=lambda entry: -entry[0])[:_MAX_SUGGESTIONS]]


def _build_candidate(
    signal: str, name: SignalName, inside: Floats, outside: Floats, state_texts: Mapping[int, str]
) -> tuple[ModeSuggestion, Mask] | None:
    """Return a suggestion, and where its condition holds in `inside` followed by `outside`."""
    values, quoted_signal = np.concatenate([inside, outside]), quote_signal(signal)
    distinct_values, value = np.unique(values), _find_most_common(inside)
    if name.unit == STATE_UNIT and (text := state_texts.get(int(value))):
        literal = f"'{text}'" if '"' in text else f'"{text}"'
        return ModeSuggestion(f"{name.label} is {text}", f"{quoted_signal} == {literal}"), values == value
    if not name.unit and len(distinct_values) <= _MAX_CODE_COUNT and value in range(_MAX_CODE):
        return ModeSuggestion(f"{name.label} is {value:.0f}", f"{quoted_signal} == {value:.0f}"), values == value
    usual, typical = _find_most_common(outside), float(np.median(inside))
    if typical == usual or usual == 0 or np.mean(outside == usual) < _MIN_RESTING_SHARE:  # a load rests at zero
        return None
    margin = min(_LEVEL_MARGIN * abs(usual), abs(typical - usual) / 2)
    level = float(f"{usual + np.sign(typical - usual) * margin:.4g}")
    word, operator, holds = ("under", "<", values < level) if typical < usual else ("over", ">", values > level)
    text = f"{name.label} is {word} {format_number(level, 4)} {name.unit}".strip()
    return ModeSuggestion(text, f"{quoted_signal} {operator} {level:.10g}"), holds


def _find_most_common(values: Floats) -> float:
    distinct_values, counts = np.unique(values, return_counts=True)
    return float(distinct_values[counts.argmax()])
