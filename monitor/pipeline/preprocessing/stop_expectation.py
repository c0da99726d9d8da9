"""When a stop is unexpected: while an input calls for running, or when it is far longer than the earlier ones."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Floats, Mask, compute_run_lengths, find_runs
from monitor.core.time import DAY, HOUR, count_steps
from monitor.detectors.quantiles import compute_median, compute_quantile
from monitor.pipeline.preprocessing.signal_types import SignalSeries
from monitor.pipeline.preprocessing.stops import Demand, StopPattern

MIN_UNEXPECTED_STOP = 8 * HOUR  # one shift; shorter stops are part of operating a machine
MAX_EXPECTED_STOP = 5 * DAY  # longer stops are shutdowns, and set no limit
_ROUTINE_STOP = DAY  # any machine is stopped for up to this long at times, for maintenance
_MAX_SHUTDOWN_FRACTION = 0.1  # a device that is shut down for more of its time is seasonal or a standby
_TIME_PER_IGNORED_STOP = 90 * DAY  # the longest stop in each such time of training data may have been a failure
_RECENT_DUTY_DAYS = 14
_FADED_DUTY_FRACTION = 2 / 3  # of the median day's running hours
_STOP_ONSET = 12 * HOUR  # demand is fitted on this much of each stop, so that a long outage cannot dominate
_MIN_REST_FRACTION = 0.9
_MIN_STOPS_FOR_DEMAND = 5
_MIN_LEAD_FRACTION = 0.15  # of an input's change in a stop must show in the last running hour
_MIN_CAUSE_SCORE = 0.15  # below it, a signal such as the weather coincides with scheduled stops by chance
_MIN_MOVEMENT_FRACTION = 0.25  # of the typical change from step to step while running
_MAX_DEMANDS = 2  # the likeliest cause may be an effect, such as a second output
_MIN_SEPARATION = 0.75  # of the running hours must have an input beyond its level in stops


class _Candidate(NamedTuple):
    lead_fraction: float  # of its change in a stop, the part that comes before the stop
    demand: Demand


def fit_stop_expectation(
    pattern: StopPattern,
    inputs: Mapping[str, SignalSeries],
    load: Floats,
    is_stopped: Mask,
    is_running: Mask,
    hours_of_week: NDArray[np.integer],
    step: timedelta,
) -> StopPattern:
    """Add to `pattern` what makes a stop unexpected: demand if some of `inputs` explain stops, else length."""
    stops = find_runs(is_stopped)
    if len(stops) >= _MIN_STOPS_FOR_DEMAND:
        is_onset = is_stopped & (compute_run_lengths(is_stopped) <= count_steps(_STOP_ONSET, step))
        candidates = {
            name: candidate
            for name, series in inputs.items()
            if (candidate := _fit_demand(series, is_onset, is_running, stops))
            and _is_moving_in_stops(series.values, is_onset, is_running)
        }
        # A cause moves early, and with the load. Effects, such as temperatures, also fall before a stop, but lag.
        scores = {
            name: candidate.lead_fraction * _correlate_changes(inputs[name].values, load, is_running) ** 2
            for name, candidate in candidates.items()
        }
        if causes := [
            name for name in sorted(scores, key=lambda name: -scores[name]) if scores[name] >= _MIN_CAUSE_SCORE
        ]:
            demands = {name: candidates[name].demand for name in causes[:_MAX_DEMANDS]}
            return replace(pattern, demands=demands, rest_hours=_list_rest_hours(is_stopped, is_running, hours_of_week))
    lengths = np.sort(stops[:, 1] - stops[:, 0])[::-1]
    max_steps = MAX_EXPECTED_STOP // step
    is_seasonal = lengths[lengths > max_steps].sum() > _MAX_SHUTDOWN_FRACTION * len(is_stopped)
    if is_seasonal or _is_duty_fading(is_stopped, is_running, step):
        return pattern
    normal_lengths = lengths[len(is_stopped) * step // _TIME_PER_IGNORED_STOP :]
    limit = 3 * normal_lengths[0] if len(normal_lengths) else 0
    min_length = MIN_UNEXPECTED_STOP if pattern.cycles else _ROUTINE_STOP  # a thermostat's pauses last minutes
    return replace(pattern, max_stop_steps=int(np.clip(limit, count_steps(min_length, step) - 1, max_steps)))


def _list_rest_hours(is_stopped: Mask, is_running: Mask, hours_of_week: NDArray[np.integer]) -> tuple[int, ...]:
    """A temperature can pass for the cause of nightly or weekend stops, until the season makes those warmer."""
    stop_counts, run_counts = (np.bincount(hours_of_week[mask], minlength=168) for mask in (is_stopped, is_running))
    return tuple(np.flatnonzero(stop_counts > _MIN_REST_FRACTION * (stop_counts + run_counts)).tolist())


def _is_duty_fading(is_stopped: Mask, is_running: Mask, step: timedelta) -> bool:
    """Return whether the device has lately run far fewer hours a day, as heating does before the summer.

    A breakdown strikes at any duty, but the stop that follows a fading one is a lack of demand.
    """
    has_state, day = is_stopped | is_running, count_steps(DAY, step)
    day_count = int(has_state.sum()) // day
    if day_count < 2 * _RECENT_DUTY_DAYS:
        return False
    duties = is_running[has_state][-day_count * day :].reshape(day_count, day).mean(axis=1)
    return bool(np.median(duties[-_RECENT_DUTY_DAYS:]) < _FADED_DUTY_FRACTION * np.median(duties))


def _correlate_changes(values: Floats, load: Floats, is_running: Mask) -> float:
    changes = np.diff(np.where(is_running, [values, load], np.nan))
    changes = changes[:, ~np.isnan(changes).any(axis=0)]
    return float(changes[0] @ changes[1] / (np.linalg.norm(changes, axis=1).prod() + 1e-30))


def _is_moving_in_stops(values: Floats, is_onset: Mask, is_running: Mask) -> bool:
    """A cause keeps changing while the device stands, whereas an effect, such as vibration, comes to rest."""
    changes = np.abs(np.diff(values))
    in_stops, while_running = (compute_median(changes[mask[1:] & mask[:-1]]) for mask in (is_onset, is_running))
    return in_stops >= _MIN_MOVEMENT_FRACTION * while_running


def _fit_demand(series: SignalSeries, is_onset: Mask, is_running: Mask, stops: NDArray[np.intp]) -> _Candidate | None:
    """Accept a signal that separates stops from running, and that moves before the device stops and restarts.

    The second condition tells a cause, such as wind, from an effect, such as a temperature that follows the load.
    """
    running_indices = np.flatnonzero(is_running)
    last_positions = np.searchsorted(running_indices, stops[:, 0]) - 1
    is_before_stop = np.zeros(len(is_running), bool)
    is_before_stop[running_indices[last_positions[last_positions >= 0]]] = True
    at_onset, running, before_stop = (
        series.values[mask & ~np.isnan(series.values)] for mask in (is_onset, is_running, is_before_stop)
    )
    firsts, ends = stops[stops[:, 1] - stops[:, 0] >= 3].T
    recoveries = series.values[ends - 1] - series.values[(firsts + ends - 1) // 2]
    recoveries = recoveries[~np.isnan(recoveries)]
    if min(len(at_onset), len(before_stop), len(recoveries)) < _MIN_STOPS_FOR_DEMAND:
        return None
    lead, shift = (compute_median(running) - compute_median(values) for values in (before_stop, at_onset))
    for sign in (1, -1):
        level = compute_quantile(sign * at_onset, 0.8)
        is_cause = _MIN_LEAD_FRACTION * abs(shift) < sign * lead <= abs(shift) and compute_median(sign * recoveries) > 0
        if is_cause and np.mean(sign * running > level) >= _MIN_SEPARATION:
            # The margin of the running hours' lowest decile keeps borderline conditions from counting as demand.
            demand = Demand(float(sign * max(level, compute_quantile(sign * running, 0.1))), sign)
            return _Candidate(float(abs(lead / shift)), demand)
    return None
