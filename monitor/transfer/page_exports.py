"""The lists that the pages show, as DataFrames and as files to download."""

import codecs
import io
from collections.abc import Sequence
from typing import Any

import pandas as pd

from monitor.core.models import Label
from monitor.core.names import get_hourly_name
from monitor.core.time import Span
from monitor.feedback.similarity import SimilarEvent
from monitor.feedback.span_search import SimilarSpan
from monitor.pipeline.tables import LIST_SEPARATOR, build_event_row
from monitor.review.verdicts import list_event_labels
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.event_queries import StoredEvent
from monitor.storage.label_queries import LabelFilter, list_newest_labels
from monitor.storage.series import read_series
from monitor.transfer.exports import EXPORTS, build_label_row
from monitor.transfer.formats import write_csv

_EVENT_COLUMNS = f"{EXPORTS['events'].columns} area assignee cause reviewers note fix work_order chance case_id"
_SIMILAR_LABEL_FIELDS = ("verdict", "cause", "fix", "note")


def serialize_csv(frame: pd.DataFrame, zone: str) -> bytes:
    output = io.BytesIO()
    write_csv([frame], output, zone)
    return codecs.BOM_UTF8 + output.getvalue()  # without it, Excel decodes the file with the system's code page


def build_events_frame(connection: Connection, events: Sequence[StoredEvent]) -> pd.DataFrame:
    """Return the columns of `export events`, followed by details of each event's review."""
    rows = []
    for event in events:
        labels = list_event_labels(connection, event) if event.verdict else []
        label_texts = _join_label_fields(labels, ("author", "note", "fix", "work_order"))
        rows.append(build_event_row(vars(event)) | label_texts | {"reviewers": label_texts["author"]})
    return pd.DataFrame(rows, columns=_EVENT_COLUMNS.split())


def build_labels_frame(connection: Connection, label_filter: LabelFilter) -> pd.DataFrame:
    """Return the columns of `export labels`, oldest label first, so that the file can be imported again."""
    rows = [build_label_row(vars(label)) for label in reversed(list_newest_labels(connection, label_filter))]
    return pd.DataFrame(rows, columns=EXPORTS["labels"].columns.split())


def build_similar_events_frame(matches: Sequence[SimilarEvent]) -> pd.DataFrame:
    rows = [vars(match.event) | _build_match_columns(match) for match in matches]
    return pd.DataFrame(rows, columns=["id", "device", "start", "end", "likeness", "sentence", *_SIMILAR_LABEL_FIELDS])


def build_similar_spans_frame(matches: Sequence[SimilarSpan]) -> pd.DataFrame:
    rows = [
        {
            "device": match.device.name,
            "start": match.start,
            "end": match.end,
            "events": LIST_SEPARATOR.join(str(event.id) for event in match.events),
            **_build_match_columns(match),
        }
        for match in matches
    ]
    return pd.DataFrame(rows, columns=["device", "start", "end", "likeness", "events", *_SIMILAR_LABEL_FIELDS])


def build_hourly_values_frame(
    connection: Connection, device: Device, signals: Sequence[str], span: Span
) -> pd.DataFrame:
    values = read_series(connection, device, get_hourly_name(), *span).reindex(columns=list(signals))
    # Long format, because the writers escape formulas in cells but not in column names, and signal names are input.
    frame = values.rename_axis("timestamp").melt(var_name="signal", ignore_index=False).sort_index(kind="stable")
    frame = frame.reset_index().assign(device=device.name)
    return frame[["device", "signal", "timestamp", "value"]].astype({"signal": "str"})


def _build_match_columns(match: SimilarEvent | SimilarSpan) -> dict[str, Any]:
    return {"likeness": round(match.similarity, 2), **_join_label_fields(match.labels, _SIMILAR_LABEL_FIELDS)}


def _join_label_fields(labels: Sequence[Label], field_names: Sequence[str]) -> dict[str, str]:
    """For each field, join its non-empty values in `labels`."""
    return {name: LIST_SEPARATOR.join(filter(None, (getattr(label, name) for label in labels))) for name in field_names}
