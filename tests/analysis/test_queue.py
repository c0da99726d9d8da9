"""The queue: descriptions, rules, data events, and which changes are learned as normal."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from monitor.core.enums import REPEAT_REASON
from monitor.core.paths import PROJECT_ROOT
from monitor.ingest.files import load_file
from monitor.simulator import simulate_plant
from monitor.transfer.formats import write_csv
from monitor.worker.run import run_job
from tests.support.pumps import (
    HOUR,
    START,
    add_overheating,
    analyse_readings,
    change_settings,
    drop_period,
    get_time,
    label_event,
    load_readings,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    select_before,
)

pytestmark = on_sqlite
FAST_DETECTORS = ["relation", "forecast", "spread", "wear"]


@pytest.fixture
def fast_site(database):
    change_settings(database, detectors=FAST_DETECTORS)
    return database


def run_with_settings(database, readings, **settings):
    load_readings(database, readings)
    change_settings(database, "pump", **settings)
    assert run_job(database) == []
    return read_export(database, "events")


def test_event_has_description_span_and_signals(fast_site):
    signals = {"heat": {"label": "Return temperature", "unit": "°C"}}
    [event] = run_with_settings(
        fast_site, add_overheating(make_pump_readings(40), get_time(35), 14), signals=signals
    ).itertuples()
    assert event.sentence.startswith("Return temperature 12 °C above what the other signals imply, for 1")
    assert (event.start, event.raised_at) == (get_time(35), get_time(35, 1))
    assert get_time(35, 14) <= event.end <= get_time(35, 17)  # a forecast needs 3 hours to settle
    assert event.signals.split(";")[0] == "heat"
    assert {"forecast", "relation"} <= set(event.detectors.split(";"))


@pytest.mark.parametrize(
    ("rule", "is_queued"),
    [
        ({"min_hours": 12}, False),
        ({"min_hours": 5}, True),
        ({"direction": "below"}, False),
        ({"direction": "above"}, True),
        ({"signal": "heat", "min_size": 15}, False),
        ({"signal": "heat", "min_size": 10}, True),
        ({"signal": "flow", "min_size": 1000}, True),
        ({"agree": ["heat", "flow", "current", "pressure"]}, False),
        ({"agree": ["heat", "flow"], "at_least": 1}, True),
    ],
)
def test_rule_suppresses_event_under_its_name(site, rule, is_queued):
    [event] = run_with_settings(
        site, add_overheating(make_pump_readings(32), get_time(30)), rules=[{"name": "Mine", **rule}]
    ).itertuples()
    assert (event.status, event.set_aside == "Mine") == (("candidate", False) if is_queued else ("set_aside", True))


def test_maintenance_suppresses_only_events_ending_within_it(site):
    windows = [
        {"start": get_time(day).isoformat(), "end": get_time(day, 8).isoformat(), "reason": "Seals"} for day in (30, 35)
    ]
    events = run_with_settings(
        site,
        add_overheating(add_overheating(make_pump_readings(40), get_time(30, 1)), get_time(35, 1), 40),
        maintenance=windows,
    )
    assert events["set_aside"].fillna("").tolist() == ["Maintenance: Seals", ""]


def test_limit_applies_to_raw_readings_from_first_day_except_in_stops(site):
    readings = make_pump_readings(5)
    readings.loc[get_time(2, 1 / 3), "flow"] = 150
    readings.loc[mask_period(readings, get_time(4), 5), ["flow", "current"]] = 0.5
    limits, running = {"flow": {"limits": {"low": 40, "high": 140}}}, {"signal": "current", "above": 5}
    rules = [{"name": "Long ones", "min_hours": 12}]
    [event] = run_with_settings(site, readings, signals=limits, running=running, rules=rules).itertuples()
    assert (event.start, event.status, event.sentence) == (
        get_time(2),
        "candidate",
        "flow is 10 above its limit, for 1 hour",
    )


def test_data_problems_give_separate_data_events_and_no_process_event(fast_site):
    readings = make_pump_readings(45)
    readings.loc[mask_period(readings, get_time(30), 30), "heat"] = 60.5
    readings.loc[mask_period(readings, get_time(34), 4), "pressure"] = 0
    readings.loc[mask_period(readings, get_time(37), 5), "flow"] = np.nan
    queue = run_with_settings(fast_site, drop_period(readings, get_time(40), 9)).query("status == 'candidate'")
    assert queue["kind"].eq("data").all()
    assert list(zip(queue["start"], queue["sentence"], strict=True)) == [
        (get_time(30), "heat froze at 60.5, for 30 hours"),
        (get_time(34), "pressure dropped out to zero, for 4 hours"),
        (get_time(37), "flow sent invalid values, for 5 hours"),
        (get_time(40), "No data from the device, for 9 hours"),
    ]


def test_long_data_event_does_not_hide_other_events(fast_site):
    readings = add_overheating(make_pump_readings(55), get_time(45))
    readings.loc[readings.index >= get_time(30), "pressure"] = np.nan
    readings.loc[mask_period(readings, get_time(50), 4), "heat"] = 0
    queue = run_with_settings(fast_site, readings).query("status == 'candidate'")
    assert list(zip(queue["start"], queue["kind"], strict=True)) == [
        (get_time(30), "data"),
        (get_time(45), "process"),
        (get_time(50), "data"),
    ]


def test_constant_sparse_added_or_retired_signals_raise_no_process_event(fast_site):
    readings = make_pump_readings(70)
    load_readings(fast_site, readings.drop(columns="pressure").assign(constant=1.0))
    load_readings(fast_site, select_before(readings, get_time(30))[["pressure"]])
    load_readings(fast_site, (readings[readings.index >= get_time(40)][["flow"]] * 2).add_prefix("added_"))
    load_readings(fast_site, readings[["heat"]].iloc[::200].add_prefix("lab_"))
    assert run_job(fast_site) == []
    [event] = read_export(fast_site, "events").itertuples()
    assert (event.signals, event.start, event.ongoing) == ("pressure", get_time(30), False)


def test_higher_logging_rate_raises_no_event(fast_site):
    hourly, fast = select_before(make_pump_readings(60, minutes=60), get_time(35)), make_pump_readings(60, minutes=10)
    assert run_with_settings(fast_site, pd.concat([hourly, fast[fast.index >= get_time(35)]])).empty


@pytest.mark.parametrize(("verdict", "last_day"), [(None, 75), ("new_normal", 49), ("fault", 100)])
def test_lasting_shift_is_one_event_until_accepted_or_relearned(site, verdict, last_day):
    readings = add_overheating(make_pump_readings(100), get_time(30), 24 * 70)
    analyse_readings(site, select_before(readings, get_time(34)))
    if verdict:
        label_event(site, next(read_export(site, "events").itertuples()), verdict)
    analyse_readings(site, readings)
    [event] = read_export(site, "events").itertuples()
    assert event.start == get_time(30)
    assert get_time(last_day - 14) <= event.end <= get_time(last_day)


@pytest.mark.slow
@pytest.mark.parametrize("is_pinned", [False, True])
def test_wear_over_90_days_is_not_learned_as_normal(fast_site, is_pinned):
    [device] = simulate_plant(seed=3, start=pd.Timestamp(START), days=150, device_count=1, inject_faults=False).devices
    readings = device.readings.replace(-9999, np.nan)
    readings["bearing_temperature"] += 15 * np.clip((readings.index - get_time(60)) / (90 * 24 * HOUR), 0, None)
    settings = {"healthy_period": {"start": START.isoformat(), "end": get_time(50).isoformat()}} if is_pinned else {}
    events = run_with_settings(fast_site, readings, **settings)
    wear_events = events[events["signals"].str.startswith("bearing_temperature") & (events["kind"] == "process")]
    assert get_time(60) < wear_events["raised_at"].min() < get_time(145)
    assert wear_events["ongoing"].any() or not is_pinned


def test_lower_sensitivity_drops_marginal_event(site):
    readings = make_pump_readings(45)
    for day, size in (30, 0.52), (40, 12):
        readings["heat"] += size * mask_period(readings, get_time(day), 12)
    assert len(run_with_settings(site, readings)) == 2
    change_settings(site, "pump", rescore=True, sensitivity="fewest")
    assert run_job(site) == []
    assert read_export(site, "events")["start"].tolist() == [get_time(40)]


@pytest.mark.slow
def test_finds_labelled_faults_of_river_stations(fast_site, shared_data, tmp_path):
    stations = shared_data / "plants" / "river"
    for path in sorted((stations / "readings").iterdir()):
        load_file(fast_site, path, {})
    assert run_job(fast_site) == []
    with (tmp_path / "events.csv").open("wb") as output_file:
        write_csv([read_export(fast_site, "events", status="candidate")], output_file, "UTC")
    command = [sys.executable, "-m", "benchmarks", "score", stations, tmp_path / "events.csv"]
    metrics = json.loads(subprocess.check_output(command, cwd=PROJECT_ROOT))
    assert metrics["f1"] >= 0.65
    assert metrics["events_per_fault"] <= 1.7  # its faults of weeks contain second faults and stops


def test_description_ignores_recovery_from_level_shift(fast_site):
    readings = add_overheating(make_pump_readings(40), get_time(35), 14)[["heat"]]
    [event] = run_with_settings(fast_site, readings, voters=["forecast"]).itertuples()
    assert event.sentence.startswith("heat is 12 above its forecast")


def test_simultaneous_dropout_of_two_signals_starts_at_first_hour(fast_site):
    readings = make_pump_readings(40).eval("more = flow + 5")
    readings.loc[mask_period(readings, get_time(35), 24), ["heat", "pressure"]] = 0
    [event] = run_with_settings(fast_site, readings).itertuples()
    assert (event.start, event.end) == (get_time(35), get_time(36))
    assert event.sentence == "pressure and heat dropped out to zero, for 24 hours"


def test_counter_event_describes_rate_per_hour(site):
    readings = make_pump_readings(30)
    consumption = readings["flow"] + 60 * mask_period(readings, get_time(27), 6)
    analyse_readings(site, add_overheating(readings, get_time(24)).assign(energy=(consumption / 3).cumsum()))
    heat, energy = read_export(site, "events")["sentence"]
    assert re.match(r"heat is 12 above", heat)
    assert re.match(r"energy is (5[7-9]|6[0-3]) per hour above", energy)


def test_limit_broken_after_maintenance_is_queued(site):
    readings = make_pump_readings(5, minutes=10)
    readings.loc[[get_time(2, 1), get_time(3, 9 + 1 / 6)], "flow"] = 150
    windows = [{"start": get_time(day).isoformat(), "end": get_time(day, 8).isoformat()} for day in (2, 3)]
    events = run_with_settings(site, readings, signals={"flow": {"limits": {"high": 140}}}, maintenance=windows)
    assert events["status"].tolist() == ["set_aside", "candidate"]


def test_past_maintenance_window_does_not_backdate_other_settings(site):
    analyse_readings(site, add_overheating(add_overheating(make_pump_readings(40), get_time(30, 1)), get_time(35, 1)))
    change_settings(site, "pump", rules=[{"name": "Long ones", "min_hours": 100}])
    change_settings(site, "pump", maintenance=[{"start": get_time(30), "end": get_time(30, 8)}])
    assert run_job(site) == []
    assert read_export(site, "events")["set_aside"].fillna("").tolist() == ["Maintenance", ""]


def test_rule_named_like_repeat_reason_is_not_taken_for_a_repeat(site):
    readings, rules = add_overheating(make_pump_readings(33), get_time(30)), [{"name": REPEAT_REASON, "min_hours": 100}]
    [event] = run_with_settings(site, readings, rules=rules).itertuples()
    assert (event.status, event.set_aside) == ("set_aside", f"Rule: {REPEAT_REASON}")
