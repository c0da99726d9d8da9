"""`monitor.detect_events` gives the job's results without a database."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.detectors import BaseDetector, Explanation
from monitor.errors import Refusal
from monitor.simulator import simulate_plant
from tests.support.loading import run_monitor
from tests.support.pumps import (
    HOUR,
    RESULT_EXPORTS,
    add_overheating,
    change_settings,
    drop_period,
    get_time,
    label_span,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
)

ONE_DETECTOR = {"detectors": ["relation"], "voters": ["relation"]}


class FarFromMedian(BaseDetector):
    def _fit(self, series):
        self.median_ = np.nanmedian(series.values, axis=0)
        self.spread_ = np.nanstd(series.values, axis=0)
        self.threshold_ = 3.0

    def _explain(self, series):
        distances = np.nan_to_num(np.abs(series.values - self.median_) / self.spread_)
        return Explanation(distances.max(axis=1), distances, np.broadcast_to(self.median_, distances.shape))


class FailingDetector(FarFromMedian):
    def _fit(self, series):
        raise ValueError("no convergence")


def ingest_frames(database, readings, directory):
    for device, frame in readings.items():
        frame.to_csv(directory / f"{device}.csv", index_label="time")
        run_monitor(database, "ingest", directory / f"{device}.csv")


def assert_equals_job(result, database):
    for name in RESULT_EXPORTS:
        actual, expected = getattr(result, name), read_export(database, name)
        if name == "events":  # ids follow the order in which the job stored the events
            actual, expected = (
                frame.drop(columns="id").replace({"set_aside": r"\d+$"}, "", regex=True) for frame in (actual, expected)
            )
        pd.testing.assert_frame_equal(actual, expected, check_exact=True, obj=name)


@on_sqlite
@pytest.mark.slow
def test_equals_job_with_default_detectors_on_simulated_plant(database, tmp_path):
    readings = {device.name: device.readings for device in simulate_plant(device_count=2, days=90, seed=3).devices}
    ingest_frames(database, readings, tmp_path)
    run_monitor(database, "run")
    result = monitor.detect_events(readings)
    assert len(result.events) >= 2
    assert set(result.scores["detector"]) >= {"relation", "dbscan", "peaks", "tcga"}
    assert_equals_job(result, database)


@pytest.mark.slow
def test_equals_job_with_outage_placeholders_limits_and_labels(database, tmp_path):
    pump = add_overheating(add_overheating(make_pump_readings(45), get_time(25)), get_time(40))
    pump.loc[mask_period(pump, get_time(30), 5), "flow"] = -9999
    pump.loc[mask_period(pump, get_time(32), 5), "pressure"] = np.nan
    readings = {"pump": pump, "fan": make_pump_readings(45, seed=1)}
    readings = {device: drop_period(frame, get_time(35), 10) for device, frame in readings.items()}
    limits = {"signals": {"heat": {"limits": {"high": 70}}}}
    label = {"device": "pump", "start": get_time(25), "end": get_time(25, 6), "verdict": "fault"}

    change_settings(database, **ONE_DETECTOR)
    ingest_frames(database, readings, tmp_path)
    change_settings(database, "pump", **{"signals.heat.limits.high": 70})
    label_span(database, label["start"], label["end"])
    run_monitor(database, "run")

    result = monitor.detect_events(readings, ONE_DETECTOR, [label], device_settings={"pump": limits})
    assert_equals_job(result, database)
    assert result.events["status"].value_counts().to_dict() == {"candidate": 4, "reviewed": 1, "set_aside": 1}
    assert "limits;relation" in set(result.events["detectors"])


def test_ignores_order_zone_and_superseded_duplicates_of_readings():
    pump = add_overheating(make_pump_readings(28), get_time(25))
    expected = monitor.detect_events({"pump": pump}, ONE_DETECTOR)
    messy = pd.concat([pump.iloc[100:200] + 5, pump.iloc[::-1]])
    for frame in (messy.tz_convert("Asia/Kathmandu"), messy.tz_localize(None)):
        result = monitor.detect_events({"pump": frame}, ONE_DETECTOR)
        pd.testing.assert_frame_equal(result.hourly, expected.hourly)
        pd.testing.assert_frame_equal(result.events, expected.events)


@pytest.mark.parametrize(
    ("detector", "baseline_text"),
    [
        (FarFromMedian, "the expected value"),
        (monitor.DetectorSpec("Median", FarFromMedian, "its median"), "its median"),
    ],
)
def test_additional_detector_runs_and_votes(detector, baseline_text):
    pump = make_pump_readings(28)
    pump.loc[mask_period(pump, get_time(25), 6)] *= 1.6
    result = monitor.detect_events(
        {"pump": pump}, {"detectors": ["median"], "voters": ["median"]}, detectors={"median": detector}
    )
    (event,) = result.events.itertuples()
    assert (event.start, event.end, event.detectors) == (get_time(25), get_time(25, 6), "median")
    assert f"above {baseline_text}" in event.sentence


def test_failing_detector_warns_and_does_not_stop_others():
    pump = add_overheating(make_pump_readings(28), get_time(25))
    settings = {"detectors": ["failing", "relation"], "voters": ["relation"]}
    with pytest.warns(UserWarning, match="'failing' failed on 'pump': ValueError: no convergence"):
        result = monitor.detect_events({"pump": pump}, settings, detectors={"failing": FailingDetector})
    assert list(result.events["start"]) == [get_time(25)]
    assert set(result.states["state"]) == {"learning", "failed"}


def test_device_without_events_gives_empty_typed_tables():
    result = monitor.detect_events({"pump": make_pump_readings(2)})
    assert result.events.empty
    assert result.events["start"].dtype == "datetime64[us, UTC]"
    assert set(result.states["state"]) == {"learning"}


PUMP = make_pump_readings(1)
LABEL = {"device": "pump", "start": get_time(0), "end": get_time(0) + HOUR, "verdict": "fault"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"readings": PUMP}, "must map at least one device name"),
        ({"readings": {"pump": PUMP.reset_index()}}, "DatetimeIndex"),
        ({"readings": {"pump": PUMP.assign(mode="AUTO")}}, "'mode' of 'pump' has dtype str"),
        ({"readings": {"pump": PUMP[["flow", "flow"]]}}, "several columns named 'flow'"),
        ({"readings": {"pump": PUMP.iloc[:0]}}, "has no readings"),
        ({"readings": {"pump": PUMP.iloc[:2]}}, "no finished step"),
        ({"settings": {"sensitivty": "more"}}, "sensitivty: no such setting"),
        ({"settings": {"detectors": ["dbscn"]}}, "Did you mean 'dbscan'"),
        ({"settings": {"voters": []}}, "has a vote"),
        ({"device_settings": {"pmup": {}}}, "Did you mean 'pump'"),
        ({"detectors": {"states": FarFromMedian}}, "is in use"),
        ({"detectors": {"median": FarFromMedian()}}, "must be a class"),
        ({"labels": [LABEL | {"verdict": "broken"}]}, "verdict 'broken'"),
        ({"labels": [LABEL | {"end": "01/02/2024"}]}, "ISO 8601"),
        ({"labels": [LABEL | {"end": get_time(0)}]}, "start before it ends"),
    ],
)
def test_refuses_invalid_arguments(arguments, message):
    with pytest.raises(Refusal, match=message):
        monitor.detect_events(**{"readings": {"pump": PUMP}} | arguments)


def test_imports_are_lazy_and_need_no_database_library():
    script = (
        "import sys, monitor; assert 'pandas' not in sys.modules; monitor.detect_events;"
        "assert not {'sqlalchemy', 'streamlit', 'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
