"""JSON and JSON Lines."""

import json
from contextlib import suppress

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.errors import Refusal
from monitor.sources.files import limits
from tests.support.files import make_timestamps, read_path

TIMES = make_timestamps(3)
UNIX_TIMES = [1710374400 + 3600 * hour for hour in range(3)]
VALUES = {"flow": [1.234, 2.5, 3], "temp": [20, 21, 22]}
FRAME = pd.DataFrame(VALUES, pd.to_datetime(TIMES).rename("time"))
ROWS = list(zip(TIMES, *VALUES.values(), strict=True))
RECORDS = [{"time": time, "flow": flow, "temp": temp} for time, flow, temp in ROWS]
PAIRS = {name: list(zip(UNIX_TIMES, values, strict=True)) for name, values in VALUES.items()}
EXPECTED = {("pump", name): list(zip(TIMES, values, strict=True)) for name, values in VALUES.items()}
KEYS = st.sampled_from(["time", "value", "values", "data", "columns", "index", "unit", "v", "t", "id", "", TIMES[0]])
LEAVES = st.sampled_from([None, True, 1.5, 10**400, "a", "\ud800", TIMES[0], UNIX_TIMES[0], RECORDS[0], TIMES])

DOCUMENTS = {
    "records": RECORDS,
    "wrapped": {"count": 3, "created": "2024-04-01T00:00", "errors": [{"code": 7}], "result": {"data": RECORDS}},
    "nested": [{"ts": time, "values": {"flow": flow, "temp": temp}} for time, flow, temp in ROWS],
    "long": [{"timestamp": time, "tag": name, "value": value} for name in PAIRS for time, value in PAIRS[name]],
    "columns": {"latitude": 52.5, "hourly": {"time": TIMES, **VALUES}},
    "grid": {"results": [{"series": [{"columns": ["time", "flow", "temp"], "values": ROWS}]}]},
    "keyed series": {name: [{"ts": time, "value": str(value)} for time, value in PAIRS[name]] for name in PAIRS},
    "named series": [{"target": name, "datapoints": [pair[::-1] for pair in PAIRS[name]]} for name in PAIRS],
    "metrics": {"data": {"result": [{"metric": {"__name__": name}, "values": PAIRS[name]} for name in PAIRS]}},
    "header row": [["time", "flow", "temp"], *ROWS],
    "short keys": [{"id": name, "v": value, "q": True, "t": time} for name in PAIRS for time, value in PAIRS[name]],
    "snapshots": [
        {"time": time, "metrics": [{"name": "flow", "value": flow}, {"name": "temp", "value": temp}]}
        for time, flow, temp in ROWS
    ],
}


@pytest.mark.parametrize("shape", DOCUMENTS)
@pytest.mark.parametrize("indent", [None, 2])
def test_reads_document_shapes(read_content, shape, indent):
    assert read_content(json.dumps(DOCUMENTS[shape], indent=indent), "pump.json").readings == EXPECTED


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_reads_pandas_orients(read_content, orient):
    assert read_content(FRAME.to_json(orient=orient, date_format="iso"), "pump.json").readings == EXPECTED


def test_records_inherit_device_and_unit(read_content):
    document = {"device": "P1", "signal": "flow", "unit": "l/s", "data": [{"time": TIMES[0], "value": None}]}
    result = read_content(json.dumps(document))
    assert (result.readings, result.units) == ({("P1", "flow"): [(TIMES[0], None)]}, {"flow": "l/s"})


def test_lists_with_same_measurements_are_devices(read_content):
    readings = read_content(json.dumps({"devices": {"P1": RECORDS, "P2": {"data": RECORDS}}})).readings
    assert set(readings) == {(device, signal) for device in ("P1", "P2") for signal in VALUES}


def test_reads_nested_values_of_record(read_content):
    record = {"time": TIMES[0], "speed": 5, "axes": [1, 2], "alarms": [{"time": TIMES[0], "code": 7}]}
    record |= {"flow": {"value": 3, "unit": "l/s", "quality": "Bad"}}
    result = read_content(json.dumps([record]))
    assert result.values == {"speed": [5], "axes[0]": [1], "axes[1]": [2], "code": [7], "flow": [None]}
    assert result.units["flow"] == "l/s"


def test_refuses_numbers_that_lack_times(get_refusal):
    assert "another length" in get_refusal(json.dumps({"time": TIMES, "flow": [1, 2]}))
    assert "without times" in get_refusal(json.dumps({"start": TIMES[0], "step": 60, "values": [1, 2]}))


@pytest.mark.slow
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=12))
def test_arbitrary_json_gives_readings_or_refusal(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "arbitrary.json"
    path.write_text(json.dumps([content]))
    with suppress(Refusal):
        assert read_path(path).readings


def test_key_can_first_appear_in_late_line(read_content, small_blocks):
    records = [{"time": time, "flow": 1} for time in make_timestamps(30)]
    records[-1]["temp"] = 20
    assert read_content("\n".join(map(json.dumps, records))).values == {"flow": [1] * 30, "temp": [20]}


def test_skips_incomplete_last_line_and_refuses_others(read_content, get_refusal):
    text = "\n".join(map(json.dumps, RECORDS)) + '\n{"time": "2024-'
    result = read_content(text)
    assert (result.readings, result.report.is_last_line_truncated) == (EXPECTED, True)
    assert "line 4: invalid JSON" in get_refusal(text + "\n")


def test_metadata_file_has_no_readings(read_content, get_refusal):
    assert "no records" in get_refusal(json.dumps({"created": TIMES[0], "version": 2}))
    assert read_content(json.dumps({"timestamp": TIMES[0], "flow": 2})).values == {"flow": [2]}


def test_refuses_record_without_time(get_refusal):
    assert "record 2: the row has no time" in get_refusal(json.dumps([RECORDS[0], {"flow": 1}, RECORDS[1]]))


def test_refuses_deep_or_large_document(get_refusal, monkeypatch):
    assert "invalid JSON" in get_refusal("[" * 5_000 + "]" * 5_000)
    monkeypatch.setattr(limits, "MAX_JSON_BYTES", 10)
    assert "over the limit" in get_refusal(json.dumps(RECORDS))


@pytest.mark.parametrize("first_line", ['{"site": "A"}', "[Header]"])
def test_delimited_text_can_begin_with_bracket(read_content, first_line):
    assert read_content(f"{first_line}\ntime,flow\n{TIMES[0]},1\n").values == {"flow": [1]}
