"""The tables of `monitor export`, streamed as DataFrames of bounded size, and the audit log as a DataFrame."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from monitor.auth.audit import AuditEntry
from monitor.core import names
from monitor.core.arrays import mask_spans
from monitor.core.enums import ACCEPTING_VERDICTS, CONFIRMING_VERDICTS, get_verdict_precedence
from monitor.core.time import DAY
from monitor.pipeline.preprocessing.corrections import overlay_values
from monitor.pipeline.registry import DETECTOR_SPECS
from monitor.pipeline.tables import (
    COLUMN_DTYPES,
    LIST_SEPARATOR,
    RESULT_COLUMNS,
    build_event_row,
    build_score_frame,
    build_state_frame,
    iterate_hourly_frames,
)
from monitor.reports.downtime import compute_downtime
from monitor.storage.cases import Case, CaseFilter, get_case_events, list_cases
from monitor.storage.context import list_context_entries
from monitor.storage.database import Connection
from monitor.storage.devices import Device, get_signal_units
from monitor.storage.event_queries import EventFilter
from monitor.storage.export_queries import list_event_rows, list_finding_rows, list_label_rows
from monitor.storage.hourly_states import read_hourly_states
from monitor.storage.label_queries import list_current_labels
from monitor.storage.readings import read_readings
from monitor.storage.series import read_series

_READINGS_CHUNK_DURATION = 91 * DAY
_DTYPES = COLUMN_DTYPES | {  # any other column is text
    **dict.fromkeys(["created_at", "opened_at", "repaired_at"], "datetime64[us, UTC]"),
    "named": "bool",
    "planned": "bool",
    "fault": "boolean",
    "label": "Int64",
}


@dataclass(frozen=True)
class ExportSpec:
    columns: str  # separated by spaces
    read_frames: Callable[[Connection, Device], Iterator[pd.DataFrame]]  # `export_table` adds the device column


def export_table(connection: Connection, table_name: str, selected_devices: Sequence[Device]) -> Iterator[pd.DataFrame]:
    """Yield the table `table_name` of `EXPORTS` in chunks with identical columns and dtypes. Times are UTC.

    The first chunk is empty, so that a writer always gets the header and the schema.
    """
    spec = EXPORTS[table_name]
    dtypes = {column: _DTYPES.get(column, "str") for column in spec.columns.split()}
    yield pd.DataFrame(columns=list(dtypes)).astype(dtypes)
    for device in selected_devices:
        for frame in spec.read_frames(connection, device):
            if len(frame):
                yield frame.assign(device=device.name)[list(dtypes)].astype(dtypes)


def build_label_row(label: Mapping[str, Any]) -> dict[str, Any]:
    return dict(label) | {"signals": LIST_SEPARATOR.join(label["signals"])}


def build_cases_frame(connection: Connection, cases: Sequence[Case]) -> pd.DataFrame:
    events = get_case_events(connection, cases)
    rows = [
        vars(case)
        | {"events": LIST_SEPARATOR.join(str(event.id) for event in events[case.id])}
        | {"signals": LIST_SEPARATOR.join(case.signals)}
        for case in cases
    ]
    frame = pd.DataFrame(rows, columns=EXPORTS["cases"].columns.split())
    return frame.astype({name: _DTYPES[name] for name in ("opened_at", "repaired_at")})


def build_audit_frame(entries: Iterable[AuditEntry]) -> pd.DataFrame:
    dtypes = {field.name: "str" for field in fields(AuditEntry)} | {"time": "datetime64[us, UTC]"}
    return pd.DataFrame(map(vars, entries), columns=list(dtypes)).astype(dtypes)


def _export_readings(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    for signal, unit in get_signal_units(connection, device.id).items():
        start = device.first_reading
        while start <= device.last_reading:
            end = start + _READINGS_CHUNK_DURATION
            values = read_readings(connection, device.name, signal, start, end)
            yield pd.DataFrame({"signal": signal, "timestamp": values.index, "value": values.to_numpy(), "unit": unit})
            start = end


def _export_hourly(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    return iterate_hourly_frames(*_read_mean_low_high(connection, device))


def _export_states(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    if device.first_hour and device.latest_hour:
        yield build_state_frame(read_hourly_states(connection, device, device.first_hour, device.latest_hour))


def _export_scores(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    for detector in (*DETECTOR_SPECS, names.LIMITS):
        yield build_score_frame(detector, _read_full_series(connection, device, detector))


def _export_findings(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    yield pd.DataFrame(map(dict, list_finding_rows(connection, device.id)))


def _export_events(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    yield pd.DataFrame(build_event_row(dict(row)) for row in list_event_rows(connection, device.id))


def _export_labels(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    yield pd.DataFrame(build_label_row(dict(row)) for row in list_label_rows(connection, device.id))


def _export_cases(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    yield build_cases_frame(connection, list_cases(connection, CaseFilter(device_ids=[device.id])))


def _export_downtime(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    span = device.first_reading - DAY, max(device.last_reading, device.latest_hour or device.last_reading)
    for downtime in compute_downtime(connection, [device], EventFilter([device.id]), span).values():
        rows = [(*span, False) for span in downtime.unplanned] + [(*span, True) for span in downtime.planned]
        yield pd.DataFrame(sorted(rows), columns=["start", "end", "planned"])


def _export_context(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    yield pd.DataFrame(map(vars, list_context_entries(connection, device.id)))


def _export_labelled(connection: Connection, device: Device) -> Iterator[pd.DataFrame]:
    """Join the hourly values with the label that applies to each hour. A labelled hour is included without a value."""
    if not (device.first_hour and device.latest_hour):
        return
    mean, low, high = _read_mean_low_high(connection, device)
    # In ascending precedence: as in training, a confirming verdict overrides an accepting one. Then the newest wins.
    labels = sorted(list_current_labels(connection, device.id), key=lambda label: get_verdict_precedence(label.verdict))
    label_indices = np.full(len(mean), -1)  # -1 for an hour without a label
    is_accepted = np.zeros(len(mean), bool)
    for index, label in enumerate(labels):
        is_covered = mask_spans(mean.index, device.step, [(label.start, label.end)])
        label_indices[is_covered] = index
        is_accepted |= is_covered & (label.verdict in ACCEPTING_VERDICTS)

    label_frame = pd.DataFrame(map(vars, labels), columns=["id", "verdict", "cause", "tag"])
    hourly_labels = label_frame.rename(columns={"id": "label"}).reindex(label_indices).set_axis(mean.index)
    is_fault = hourly_labels["verdict"].isin(CONFIRMING_VERDICTS)
    hourly_labels = hourly_labels.assign(
        state=next(_export_states(connection, device))["state"].to_numpy(),
        fault=is_fault.astype("boolean").where(is_fault | is_accepted),
        disputed=is_fault & is_accepted,
    )
    for signal in mean.columns:
        # Index -1 selects the trailing False.
        is_named = np.array([*(signal in label.signals for label in labels), False])[label_indices]
        frame = hourly_labels.assign(
            signal=signal, value=mean[signal], low=low[signal], high=high[signal], named=is_named
        )
        yield frame[frame["value"].notna() | (label_indices >= 0)].reset_index(names="timestamp")


def _read_mean_low_high(connection: Connection, device: Device) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    series_names = [*map(names.get_hourly_name, ("mean", "low", "high")), names.CORRECTIONS]
    mean, low, high, corrections = (_read_full_series(connection, device, name) for name in series_names)
    return overlay_values(mean, corrections), low, high


def _read_full_series(connection: Connection, device: Device, name: str) -> pd.DataFrame:
    if not (device.first_hour and device.latest_hour):
        return pd.DataFrame()
    return read_series(connection, device, name, device.first_hour, device.latest_hour)


EXPORTS = {
    "readings": ExportSpec("device signal timestamp value unit", _export_readings),
    "hourly": ExportSpec(RESULT_COLUMNS["hourly"], _export_hourly),
    "states": ExportSpec(RESULT_COLUMNS["states"], _export_states),
    "scores": ExportSpec(RESULT_COLUMNS["scores"], _export_scores),
    "findings": ExportSpec(RESULT_COLUMNS["findings"], _export_findings),
    "events": ExportSpec(RESULT_COLUMNS["events"], _export_events),
    "labels": ExportSpec(
        "device start end verdict author note cause fix work_order tag signals created_at", _export_labels
    ),
    "cases": ExportSpec(
        "id device opened_at state owner due work_order events title signals repaired_at", _export_cases
    ),
    "downtime": ExportSpec("device start end planned", _export_downtime),
    "context": ExportSpec("device start end type text", _export_context),
    "labelled": ExportSpec(
        "device signal timestamp value low high state verdict fault named disputed cause tag label", _export_labelled
    ),
}
