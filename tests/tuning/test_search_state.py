"""The stored JSON of a search. With a wrong alias, a field that has a default would silently lose its value."""

import pytest
from pydantic import TypeAdapter

from monitor.tuning.search_state import SearchResult, SearchState

SPAN = ["2024-03-01T00:00:00Z", "2024-03-02T00:00:00Z"]
METRICS = {"found": [1, 0, 2, 0], "hitting": [1, 0, 3, 0], "alarms": 9, "candidates": 5, "hours": 40, "swamped": 1}
POINT = {"trial": [1, 0], "found": 3, "held_out": 2, "candidates": 5, "alarm_share": 0.04}
STATE = {
    "subject": "thresholds",
    "unread": [2],
    "samples": [{"device_id": 1, "span": SPAN, "faults": [SPAN], "scored_hours": 24, "base": {"relation": 1.0}}],
    "outcomes": [[[], METRICS]],
    "in_hand": [[[1, 0], METRICS]],
    "done": 1,
    "rounds": 1,
}
RESULT = {
    "subject": "thresholds",
    "knobs": ["relation"],
    "bases": {"1": {"relation": 1.0}},
    "curve": {"faults": 4, "trials": 5, "present": POINT, "points": [POINT]},
}


@pytest.mark.parametrize(("model", "stored_json"), [(SearchState, STATE), (SearchResult, RESULT)])
def test_stored_json_round_trips(model, stored_json):
    adapter = TypeAdapter(model)
    assert adapter.dump_python(adapter.validate_python(stored_json), mode="json", by_alias=True) == stored_json
