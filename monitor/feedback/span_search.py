"""Subsequence search: finds the spans in which hourly values moved as they did in a query span."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pandas as pd

from monitor.core.arrays import Floats
from monitor.core.models import Label
from monitor.core.names import get_hourly_name
from monitor.core.time import Span, ceil_time, floor_time
from monitor.errors import Refusal
from monitor.storage.database import Connection
from monitor.storage.devices import Device, list_devices
from monitor.storage.event_queries import EventFilter, StoredEvent, list_newest_events
from monitor.storage.label_queries import LabelFilter, list_newest_labels
from monitor.storage.series import read_series
from monitor.storage.signals import get_all_signal_units

MAX_OTHER_DEVICES = 20
_MAX_SPAN_STEPS = 2_000
_MAX_HISTORY_STEPS = 45_000  # five years of hourly steps
_MIN_SPAN_SIMILARITY = 0.5
_MAX_ANNOTATIONS_PER_SPAN = 3  # for its events, and for its labels


@dataclass(frozen=True)
class SimilarSpan:
    device: Device
    start: datetime
    end: datetime
    similarity: float
    events: list[StoredEvent]
    labels: Sequence[Label]


@dataclass(frozen=True)
class SpanPattern:
    values: Floats  # steps × signals, scaled by `_scale_signals`
    weights: Floats  # one for each signal


def find_similar_spans(
    connection: Connection,
    device: Device,
    span: Span,
    signals: Sequence[str],
    include_other_devices: bool,
    limit: int = 10,
) -> list[SimilarSpan]:
    """Return up to `limit` spans in which `signals` moved as in `span` of `device`, the most similar first."""
    device_signals = get_all_signal_units(connection, device.id)
    if not signals or not set(signals) <= set(device_signals):
        raise Refusal(f"Choose one or more of the device's signals: {', '.join(device_signals)}.")
    step = device.step
    start = floor_time(span[0], step)
    step_count = (ceil_time(span[1], step) - start) // step
    if span[0] >= span[1] or step_count > _MAX_SPAN_STEPS:
        raise Refusal(f"Choose a span that ends after it starts, of at most {_MAX_SPAN_STEPS:,} steps.")
    if not (device.first_hour and device.latest_hour and device.first_hour < span[1] and start < device.latest_hour):
        raise Refusal("The device has no hourly values in the span. Choose another span, or wait for its analysis.")

    # The pattern includes a margin on both sides, because a level shift is visible only against its surroundings.
    margin = max(step_count // 4, 3)
    query_history = _read_scaled_history(connection, device, signals, include_from=start - margin * step)
    history_start, history = query_history
    span_index = (start - history_start) // step
    pattern_index = max(span_index - margin, 0)
    pattern = extract_pattern(history, slice(pattern_index, span_index + step_count + margin))
    if pattern is None:
        raise Refusal("These signals do not move in the span, so there is no pattern to match. Choose other signals.")

    other_devices = _list_comparable_devices(connection, device, signals) if include_other_devices else []
    matches: list[tuple[float, Device, datetime]] = []
    for searched_device in [device, *other_devices]:
        is_query_device = searched_device is device
        history_start, history = (
            query_history if is_query_device else _read_scaled_history(connection, searched_device, signals)
        )
        similarities = compute_window_similarities(pattern, history)
        if is_query_device:  # exclude the trivial matches that overlap the query span
            similarities[max(pattern_index - step_count, 0) : pattern_index + step_count + 1] = 0
        for window_index in select_best_windows(similarities, step_count + margin, limit):
            match_start = history_start + (window_index + span_index - pattern_index) * step
            matches.append((float(similarities[window_index]), searched_device, match_start))

    matches.sort(key=lambda match: -match[0])
    return [
        _build_similar_span(connection, matched_device, (match_start, match_start + step_count * step), similarity)
        for similarity, matched_device, match_start in matches[:limit]
    ]


def extract_pattern(history: Floats, steps: slice) -> SpanPattern | None:
    """Return the pattern of `history[steps]`, or None if every signal is constant or missing there.

    A signal's weight grows with its variance in `steps`, relative to its median variance in windows of that length.
    """
    values = history[steps]
    variances = pd.DataFrame(values).var(ddof=0).fillna(0).to_numpy()
    window_variances = pd.DataFrame(history).rolling(len(values), min_periods=2).var(ddof=0)
    median_variances = np.maximum(window_variances.median().fillna(0).to_numpy(), 1e-3)
    return SpanPattern(values, variances / median_variances**2) if variances.max() > 1e-12 else None


def compute_window_similarities(pattern: SpanPattern, history: Floats) -> Floats:
    """Return the similarity of `pattern` to each window of `history`, indexed by the window's first step.

    The similarity is 2 × covariance / (pattern variance + window variance), each term summed over the signals with
    the pattern's weights. It is 1 for equal movements at any level, and near 0 for movements that are unrelated, much
    smaller or much larger. Missing values in a window lower it, since the pattern's variance always counts in full.
    """
    from scipy.signal import fftconvolve

    if len(history) < len(pattern.values):
        return np.zeros(0)

    def cross_correlate(kernel: Floats, series: Floats) -> Floats:
        return np.asarray(fftconvolve(series, kernel[::-1], "valid", axes=0))

    pattern_valid, history_valid = np.isfinite(pattern.values).astype(float), np.isfinite(history).astype(float)
    pattern_means = np.nansum(pattern.values, axis=0) / np.maximum(pattern_valid.sum(axis=0), 1)
    centred_pattern = np.nan_to_num(pattern.values - pattern_means)
    history = np.nan_to_num(history)

    # These arrays are windows × signals, and sum over the steps at which both the pattern and the window have values.
    counts = np.maximum(cross_correlate(pattern_valid, history_valid), 1)
    window_sums = cross_correlate(pattern_valid, history)
    pattern_sums = cross_correlate(centred_pattern, history_valid)
    cross_products = cross_correlate(centred_pattern, history) - pattern_sums * window_sums / counts
    window_squares = cross_correlate(pattern_valid, history**2) - window_sums**2 / counts

    total_squares = window_squares + (centred_pattern**2).sum(axis=0)
    return np.asarray(2 * (cross_products @ pattern.weights) / (total_squares @ pattern.weights))


def select_best_windows(similarities: Floats, min_distance: int, limit: int) -> list[int]:
    """Greedily select up to `limit` indices with a similarity of 0.5 or more, at least `min_distance` apart."""
    remaining = similarities.copy()
    indices: list[int] = []
    while len(indices) < limit and remaining.max(initial=0) >= _MIN_SPAN_SIMILARITY:
        index = int(remaining.argmax())
        indices.append(index)
        remaining[max(index - min_distance + 1, 0) : index + min_distance] = 0
    return indices


def _read_scaled_history(
    connection: Connection, device: Device, signals: Sequence[str], include_from: datetime | None = None
) -> tuple[datetime, Floats]:
    """Read up to `_MAX_HISTORY_STEPS` steps: the latest, or those from `include_from` on if that is earlier.

    Returns the time of the first step and the scaled values.
    """
    assert device.first_hour
    assert device.latest_hour
    max_duration = _MAX_HISTORY_STEPS * device.step
    start = max(min(device.latest_hour - max_duration, include_from or device.latest_hour), device.first_hour)
    values = read_series(connection, device, get_hourly_name(), start, min(start + max_duration, device.latest_hour))
    return start, _scale_signals(values.reindex(columns=list(signals)))


def _scale_signals(values: pd.DataFrame) -> Floats:
    """Scale by the median and the interdecile range, so that devices of any size compare. arcsinh damps outliers."""
    scales = values.quantile(0.9) - values.quantile(0.1)
    scales = scales.where(scales > 0, values.std())
    scales = scales.where(scales > 0, 1)
    return np.asarray(np.arcsinh((values - values.median()) / scales), np.float64)


def _list_comparable_devices(connection: Connection, device: Device, signals: Sequence[str]) -> list[Device]:
    """List up to `MAX_OTHER_DEVICES` analysed devices with `signals` and the same step, those of its area first."""
    comparable_devices: list[Device] = []
    for other in sorted(list_devices(connection), key=lambda other: other.area != device.area):
        if other.id == device.id or other.step != device.step or not (other.first_hour and other.latest_hour):
            continue
        if set(signals) <= set(get_all_signal_units(connection, other.id)):
            comparable_devices.append(other)
            if len(comparable_devices) == MAX_OTHER_DEVICES:
                break
    return comparable_devices


def _build_similar_span(connection: Connection, device: Device, span: Span, similarity: float) -> SimilarSpan:
    event_filter = EventFilter(device_ids=[device.id], overlapping=span)
    label_filter = LabelFilter(device_ids=[device.id], overlapping=span)
    events = list_newest_events(connection, event_filter, _MAX_ANNOTATIONS_PER_SPAN)
    labels = list_newest_labels(connection, label_filter, _MAX_ANNOTATIONS_PER_SPAN)
    return SimilarSpan(device, *span, similarity, events, labels)
