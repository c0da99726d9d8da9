"""The `State` of each hour as it is shown and exported: the stored series, adjusted for failures of the job.

An hour counts as FAILED if a failed step has not processed it. That includes an hour that was scored but not merged
into events, because nobody would have been told of its alarms.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sqlalchemy import BigInteger, Connection, cast, extract, select

from monitor.core import names
from monitor.core.arrays import Floats, Mask
from monitor.core.enums import State
from monitor.core.time import EPOCH, HOUR, Span
from monitor.storage import schema
from monitor.storage.checkpoints import get_checkpoint_errors, get_checkpoints
from monitor.storage.codec import unpack_table
from monitor.storage.devices import Device
from monitor.storage.series import SERIES_CHUNK_ROWS, read_series

_chunks = schema.series_chunks.c


def read_hourly_states(connection: Connection, device: Device, start: datetime, end: datetime) -> pd.Series[int]:
    """Return the `State` of each hour that overlaps [start, end)."""
    stored_states = read_series(connection, device, names.STATES, start, end).reindex(columns=["state"])["state"]
    states = stored_states.fillna(State.NO_DATA).astype(int)
    checkpoints = get_checkpoints(connection, device.id)
    for name, checkpoint in checkpoints.items():
        if checkpoint.error:
            processed_until = checkpoints.get(_get_progress_checkpoint_name(name), checkpoint).until
            is_unprocessed = (states.index >= (processed_until or start)) & (states.index < (device.latest_hour or end))
            states[is_unprocessed & ((states == State.SCORED) | stored_states.isna())] = State.FAILED
    return states


def count_state_hours(connection: Connection, devices: Sequence[Device], edges: Sequence[datetime]) -> Floats:
    """Return the hours in each state, indexed by device, by period between consecutive `edges`, and by `State`.

    A step belongs to the period in which it starts. From a device's first reading on, time without a stored state
    counts as NO_DATA. A retired device has no hours after its latest one. One query reads the states of all devices.
    """
    if not devices:
        return np.zeros((0, len(edges) - 1, len(State)))
    edge_seconds = np.array([edge.timestamp() for edge in edges])
    device_indices, states, starts, ends = _read_state_runs(connection, devices, (edges[0], edges[-1]))
    step_seconds = np.array([60.0 * device.step_minutes for device in devices])[device_indices]
    end_seconds = np.array(
        [(device.latest_hour or EPOCH).timestamp() if device.retired_at else np.inf for device in devices]
    )
    ends = np.maximum(np.minimum(ends, end_seconds[device_indices]), starts)

    def sum_runs(selection: slice | Mask, since: Floats, until: Floats) -> Floats:
        """Return the hours of the selected runs from `since` to `until`, with the shape of the result."""
        bins, steps = device_indices[selection] * len(State) + states[selection], step_seconds[selection]
        seconds = _sum_by_period(
            since[selection], until[selection], steps, bins, len(devices) * len(State), edge_seconds
        )
        return seconds.reshape(len(seconds), len(devices), -1).swapaxes(0, 1) / HOUR.total_seconds()

    def sum_missing(stored_hours: Floats, since: Floats, until: Floats) -> Floats:
        """Return the hours without a stored state between each device's `since` and `until`, by device and period."""
        total_hours = np.diff(np.clip(edge_seconds[:, None], since, until), axis=0).T / HOUR.total_seconds()
        return np.asarray(np.maximum(total_hours - stored_hours.sum(axis=2), 0))

    hours = sum_runs(slice(None), starts, ends)
    first_seconds = np.array([(device.first_hour or device.first_reading).timestamp() for device in devices])
    if failure_times := _get_failure_times(connection, default=edges[0]):
        # As in `read_hourly_states`, an unprocessed hour is FAILED if it was scored or has no stored state.
        failed_since = np.maximum([failure_times.get(device.id, np.inf) for device in devices], first_seconds)
        failed_until = np.array([(device.latest_hour or edges[-1]).timestamp() for device in devices])
        since, until = (times[device_indices].clip(starts, ends) for times in (failed_since, failed_until))
        unprocessed_hours = sum_runs(since < until, since, until)
        hours[..., State.SCORED] -= unprocessed_hours[..., State.SCORED]
        hours[..., State.FAILED] += unprocessed_hours[..., State.SCORED]
        hours[..., State.FAILED] += sum_missing(unprocessed_hours, failed_since, failed_until)
    hours[..., State.NO_DATA] += sum_missing(hours, first_seconds, end_seconds)
    return hours


def list_state_spans(
    connection: Connection, devices: Sequence[Device], span: Span, state: State
) -> dict[int, list[Span]]:
    """Return the runs of the stored `state` in and near `span`, by device id."""
    spans: dict[int, list[Span]] = {device.id: [] for device in devices}
    if devices:
        device_indices, states, starts, ends = _read_state_runs(connection, devices, span)
        for index in np.flatnonzero(states == state):
            start, end = (datetime.fromtimestamp(seconds[index], UTC) for seconds in (starts, ends))
            spans[devices[device_indices[index]].id].append((start, end))
    return spans


def _sum_by_period(
    starts: Floats, ends: Floats, steps: Floats, bins: NDArray[np.intp], bin_count: int, edges: Floats
) -> Floats:
    """Return the runs' seconds by period and bin. Only the few runs that cross an edge are clipped to every period."""
    slots = edges.searchsorted(starts, "right")  # 0 before the first edge, and i + 1 in period i
    crosses_edge = ends > np.append(edges, np.inf)[slots]
    whole_seconds = np.where(crosses_edge, 0, ends - starts)
    totals = np.bincount(slots * bin_count + bins, whole_seconds, (len(edges) + 1) * bin_count).astype(float)
    totals = totals.reshape(-1, bin_count)[1:-1]
    starts, ends, steps, bins = starts[crosses_edge], ends[crosses_edge], steps[crosses_edge], bins[crosses_edge]
    for period, seconds in enumerate(np.diff(np.ceil(edges[:, None].clip(starts, ends) / steps) * steps, axis=0)):
        totals[period] += np.bincount(bins, seconds, bin_count)
    return totals


def _get_progress_checkpoint_name(failed_name: str) -> str:
    """Return the checkpoint that tells how far a failed step got. ANALYSIS holds only the error of a whole device."""
    return names.EVENTS if failed_name == names.ANALYSIS else failed_name


def _get_failure_times(connection: Connection, default: datetime) -> dict[int, float]:
    """Return by device id the Unix time at which its earliest failed step stopped, or `default` without progress."""
    failure_times = {}
    for device_id, errors in get_checkpoint_errors(connection).items():
        checkpoints = get_checkpoints(connection, device_id)
        progress = (checkpoints.get(_get_progress_checkpoint_name(name)) for name in errors)
        failure_times[device_id] = min((checkpoint and checkpoint.until) or default for checkpoint in progress)
    return {device_id: failure_time.timestamp() for device_id, failure_time in failure_times.items()}


def _read_state_runs(
    connection: Connection, devices: Sequence[Device], span: Span
) -> tuple[NDArray[np.intp], NDArray[np.intp], Floats, Floats]:
    """Return the index in `devices`, the state, and the start and end in Unix time of each state run near `span`."""
    index_by_id = {device.id: index for index, device in enumerate(devices)}
    step_minutes = np.array([device.step_minutes for device in devices])
    max_chunk_duration = SERIES_CHUNK_ROWS * timedelta(minutes=int(step_minutes.max()))
    query = (
        select(_chunks.device_id, cast(extract("epoch", _chunks.start), BigInteger), _chunks.data)
        .where(_chunks.device_id.in_(index_by_id), _chunks.name == names.STATES)
        .where(_chunks.start > span[0] - max_chunk_duration, _chunks.start < span[1])
    )
    rows = connection.execute(query).all()
    runs_by_chunk = [_decode_state_runs(data) for _, _, data in rows]
    run_counts = [len(runs) for runs in runs_by_chunk]
    states, start_rows, end_rows = np.concatenate([np.empty((0, 3), np.intp), *runs_by_chunk]).T
    device_indices = np.repeat(np.array([index_by_id[device_id] for device_id, _, _ in rows], np.intp), run_counts)
    chunk_starts = np.repeat([chunk_start for _, chunk_start, _ in rows], run_counts)
    step_seconds = 60.0 * step_minutes[device_indices]
    return device_indices, states, chunk_starts + start_rows * step_seconds, chunk_starts + end_rows * step_seconds


@lru_cache(20_000)  # a page of a large site decodes thousands of chunks, nearly all unchanged since its last rendering
def _decode_state_runs(data: bytes) -> NDArray[np.intp]:
    """Return a row (state, start row, end row) for each run of one state in the chunk. Runs of NaN are omitted."""
    states = np.nan_to_num(unpack_table(data)[1][:, 0], nan=-1).astype(np.intp)
    start_rows = np.flatnonzero(np.diff(states, prepend=-2))
    runs = np.column_stack([states[start_rows], start_rows, np.append(start_rows[1:], len(states))])
    return runs[runs[:, 0] >= 0]
