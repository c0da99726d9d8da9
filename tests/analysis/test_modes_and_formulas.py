"""Stated modes, state tags and calculated signals, from readings to events."""

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.errors import Refusal
from monitor.ingest.staging import store_batches
from monitor.sources.batch import Batch
from monitor.storage.devices import get_device_by_name
from monitor.storage.state_codes import get_state_texts
from monitor.web.charts.panels import PanelBuilder
from monitor.worker.run import run_job
from tests.support.loading import read_stored_values
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    change_settings,
    get_time,
    list_events_at,
    load_readings,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    run_query,
    select_before,
)

RELATION_ONLY = {"detectors": ["relation"], "voters": ["relation"]}


def load_states(database, times, texts, signal="mode"):
    states, indices = np.unique(texts, return_inverse=True)
    batch = Batch("pump", signal, pd.DatetimeIndex(times).to_numpy("M8[us]"), indices * 1.0, states=tuple(states))
    store_batches(database, "states", [batch])


def make_two_product_readings(days):
    """Every third day the pump runs a product for which `heat` falls with the flow instead of rising."""
    readings = make_pump_readings(days)
    is_second = np.asarray((readings.index - get_time(0)).days % 3 == 2)
    return readings.assign(
        heat=np.where(is_second, 130 - readings["heat"], readings["heat"]).round(3), product=1.0 + is_second
    )


def list_process_events(readings, **settings):
    events = monitor.detect_events({"pump": readings}, settings=RELATION_ONLY | settings).events
    return events[events["kind"] == "process"]


def test_separate_mode_finds_fault_that_one_model_misses(monkeypatch):
    monkeypatch.setattr("monitor.pipeline.training.fit_inferred_modes", lambda *arguments: None)
    readings = make_two_product_readings(42)
    readings["heat"] += 2 * mask_period(readings, get_time(35, 6), 12)
    assert list_process_events(readings).empty
    events = list_process_events(readings, modes=[{"name": "B", "when": "product = 2", "treatment": "separate"}])
    assert [(event.start, event.sentence[:14]) for event in events.itertuples()] == [
        (get_time(35, 6), "heat is 2 abov")
    ]


def test_calculated_signal_hides_no_fault_in_its_inputs():
    readings = add_overheating(make_pump_readings(35), get_time(30))
    [event] = list_process_events(readings, formulas={"rise": "heat - pressure"}).itertuples()
    assert event.start == get_time(30)
    assert {"heat", "rise"} <= set(event.signals.split(";"))


def test_calculated_signals_change_no_state_and_no_data_event():
    readings = make_pump_readings(35)
    readings.loc[readings.index.hour < 4, ["flow", "current"]] = 0
    readings.loc[mask_period(readings, get_time(28, 8), 4)] = 0
    readings.loc[mask_period(readings, get_time(31, 6), 12), "heat"] = 61.5
    formulas = {"kelvin": "heat + 273", "rise": "heat - pressure", "head": "10 * pressure", "ratio": "flow / current"}
    settings = RELATION_ONLY | {"signals": {"kelvin": {"limits": {"low": 300}}}}
    plain, calculated = (
        monitor.detect_events({"pump": readings}, settings=settings | {"formulas": entries})
        for entries in ({}, formulas)
    )
    assert {"off", "scored"} <= set(plain.states["state"])
    assert plain.states.equals(calculated.states)
    expected, actual = (list(result.events.query("set_aside.isna()")["sentence"]) for result in (plain, calculated))
    assert len(expected) == 2
    assert actual == expected


@on_sqlite
def test_ignored_state_raises_no_event_and_applies_only_to_its_hours(site):
    readings = add_overheating(add_overheating(make_pump_readings(35), get_time(28)), get_time(32))
    load_readings(site, readings)
    # The tag reports only changes.
    load_states(site, [get_time(25), get_time(27, 23.5), get_time(28, 6.5)], ["AUTO", "Manual", "AUTO"])
    change_settings(site, "pump", modes=[{"name": "By hand", "when": 'mode == "MANUAL" and flow > 0'}])
    assert run_job(site) == []
    ignored_hours = read_export(site, "states", state="ignored")["timestamp"]
    assert list(ignored_hours) == [get_time(27, 23 + hour) for hour in range(8)]
    assert not list_events_at(site, get_time(28), kind="process")
    assert list_events_at(site, get_time(32), kind="process")
    with site.read() as connection:
        builder = PanelBuilder(connection, get_device_by_name(connection, "pump"), (get_time(20), get_time(35)))
        assert builder.build_signal_panel("mode", 100).subtitle == "2 is AUTO, 3 is Manual"


@on_sqlite
def test_state_tag_changes_no_score(new_site):
    readings, with_tag, without_tag = make_pump_readings(28), new_site(), new_site()
    steps = np.random.default_rng(0).choice(["FILL", "HEAT", "MIX", "DRAIN"], len(readings))
    load_states(with_tag, readings.index, steps)
    for database in (with_tag, without_tag):
        analyse_readings(database, readings)
    assert read_export(with_tag, "scores").equals(read_export(without_tag, "scores"))


@on_sqlite
def test_results_do_not_depend_on_batches(new_site):
    readings = add_overheating(make_two_product_readings(36), get_time(32))
    setpoint = pd.DataFrame({"target": [50.0, 51.0] * 6}, [get_time(3 * index) for index in range(12)])
    settings = {
        "modes": [{"name": "B", "when": "product = 2", "treatment": "separate"}],
        "formulas": {"error": "heat - target"},
        "signals.target.kind": "setpoint",
    }
    whole, split = new_site(), new_site()
    for database, ends in ((whole, [36]), (split, [22.3, 29, 32.1, 36])):
        change_settings(database, **settings)
        for end in ends:
            load_readings(database, select_before(setpoint, get_time(end)))
            analyse_readings(database, select_before(readings, get_time(end)))
    assert_same_results(whole, split)
    assert read_export(whole, "hourly", signal="error")["value"].count() == 36 * 24 - 1


@on_sqlite
def test_mode_with_few_training_hours_is_learning(site):
    readings = make_pump_readings(30)
    readings["product"] = 1.0 + mask_period(readings, get_time(10), 12) + mask_period(readings, get_time(25), 12)
    change_settings(site, modes=[{"name": "B", "when": "product = 2", "treatment": "separate"}])
    analyse_readings(site, readings)
    states = read_export(site, "states").set_index("timestamp")["state"]
    assert (states[get_time(24)], states[get_time(25, 3)]) == ("scored", "learning")


@on_sqlite
def test_new_formula_is_computed_for_history_and_checked_against_limits(site):
    analyse_readings(site, add_overheating(make_pump_readings(10), get_time(5)))
    changes = {"formulas.rise": "heat - flow / 10", "signals.rise": {"unit": "K", "limits": {"high": 55}}}
    change_settings(site, "pump", **changes)
    assert run_job(site) == []
    [event] = read_export(site, "events").itertuples()
    assert (event.start, event.sentence) == (get_time(5), "rise 7 K above its limit, for 6 hours")


@on_sqlite
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"formulas.x": "flwo + 1"}, "no signal 'flwo'"),
        ({"formulas.flow": "heat + 1"}, "already has a signal 'flow'"),
        ({"modes": [{"name": "A", "when": "mode = 'AUTOO'"}]}, "Did you mean 'AUTO'"),
        ({"modes": [{"name": "A", "when": "flow > 1"}] * 2}, "same name"),
    ],
)
def test_refuses_settings_that_do_not_fit_the_device(site, changes, message):
    load_readings(site, make_pump_readings(1))
    load_states(site, [get_time(0)], ["AUTO"])
    with pytest.raises(Refusal, match=message):
        change_settings(site, "pump", **changes)


def test_state_codes_are_stable_across_loads(database):
    load_readings(database, pd.DataFrame({"mode": [0.0], "flow": [7.5]}, pd.DatetimeIndex([get_time(0)])))
    load_states(database, [get_time(1), get_time(2), get_time(3)], ["MANUAL", "OFF", "MANUAL"])
    load_states(database, [get_time(4), get_time(5)], ["AUTO", "manual"])
    load_states(database, [get_time(4)], ["Calibrating"], signal="flow")
    texts = run_query(database, get_state_texts)
    assert [texts[code] for code in read_stored_values(database, "mode")] == [
        "off",
        "MANUAL",
        "off",
        "MANUAL",
        "AUTO",
        "MANUAL",
    ]
    assert read_stored_values(database, "flow") == [7.5, None]
