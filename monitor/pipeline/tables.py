"""The columns and dtypes of the result tables, which `detect_events` returns and `monitor export` writes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from monitor.core.enums import State
from monitor.pipeline.outputs import SCORE_COLUMNS

LIST_SEPARATOR = ";"
RESULT_COLUMNS = {
    "hourly": "device signal timestamp value low high",
    "states": "device timestamp state",
    "scores": "device detector timestamp score threshold alarm",
    "findings": "device detector start end peak",
    "events": "id device start end raised_at kind severity status detectors signals "
    "sentence priority ongoing verdict set_aside disputed",
}
COLUMN_DTYPES = {  # any other column is text
    **dict.fromkeys(["timestamp", "start", "end", "raised_at"], "datetime64[us, UTC]"),
    **dict.fromkeys(["value", "low", "high", "priority"], "float64"),
    **dict.fromkeys(["score", "threshold", "peak"], "float32"),
    **dict.fromkeys(["alarm", "ongoing", "disputed"], "bool"),
    "id": "int64",
}


def iterate_hourly_frames(mean: pd.DataFrame, low: pd.DataFrame, high: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield a frame for each signal, without the hours in which it has no value."""
    for signal in mean:
        frame = pd.DataFrame({"signal": signal, "value": mean[signal], "low": low[signal], "high": high[signal]})
        yield frame.dropna(subset="value").reset_index(names="timestamp")


def build_state_frame(states: pd.Series[int]) -> pd.DataFrame:
    return pd.DataFrame({"timestamp": states.index, "state": np.array([state.label for state in State])[states]})


def build_score_frame(detector: str, series: pd.DataFrame) -> pd.DataFrame:
    """Convert a detector's score series, without the hours that it did not score."""
    scores = series.reindex(columns=SCORE_COLUMNS).dropna()
    return scores.assign(detector=detector, alarm=scores["score"] > scores["threshold"]).reset_index(names="timestamp")


def build_event_row(event: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the columns of a row of `events` to those of the result table."""
    return dict(event) | {
        "detectors": LIST_SEPARATOR.join(event["detectors"]),
        "signals": LIST_SEPARATOR.join(attribution["signal"] for attribution in event["signals"]),
        "set_aside": event["set_aside"] or _describe_grouping(event),
    }


def _describe_grouping(event: Mapping[str, Any]) -> str | None:
    if event["outage_id"]:
        return f"{'Same outage as' if event['silence'] else 'Shared with sisters in'} event {event['outage_id']}"
    return f"Repeat in case {event['case_id']}" if event.get("case_id") and not event["verdict"] else None
