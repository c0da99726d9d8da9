"""The model card's figures and warnings, and that each printed fix removes its warning."""

import json
import shlex

import numpy as np
import pytest

from monitor.storage.devices import update_device
from monitor.worker.run import run_job
from tests.support.commands import get_cli_output
from tests.support.loading import run_monitor
from tests.support.pumps import (
    analyse_readings,
    change_settings,
    get_time,
    load_readings,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    run_statement,
)
from tests.support.sisters import SISTERS_ONLY, add_offset, make_sisters, select_from

pytestmark = on_sqlite


def read_card(database, device="pump"):
    return json.loads(get_cli_output("--db", database.location, "describe", device, "--json"))


def mask_nights(readings):
    return np.asarray(readings.index.hour < 6)


def test_reports_error_predictors_and_modes_of_known_device(site):
    readings = make_pump_readings(35, minutes=60)
    random = np.random.default_rng(1)
    readings["ambient"] = 20 + 3 * random.normal(size=len(readings))
    readings["bearing"] = readings["ambient"] + readings["current"] + 0.5 * random.normal(size=len(readings))
    readings.loc[mask_nights(readings), ["flow", "current", "pressure"]] = 0
    readings["energy"] = readings["current"].cumsum()
    analyse_readings(site, readings.round(3))

    card = read_card(site)
    signals = {row["name"]: row for row in card["signals"]}
    assert card["warnings"] == []
    assert signals["energy"]["kind"] == "counter"
    assert signals["bearing"]["typical_error"] == pytest.approx(0.6745 * 0.5, rel=0.3)  # the median of |N(0, 0.5)|
    assert "ambient" in signals["bearing"]["predictors"]
    assert "ambient" not in signals["flow"]["predictors"]
    assert signals["flow"]["hours_learned"] == pytest.approx(27 * 18, abs=7 * 18)
    shares = {mode["name"]: mode["share"] for mode in card["modes"]}
    assert shares == pytest.approx({"Running": 17 / 24, "Off": 6 / 24, "Starting": 1 / 24}, abs=0.01)
    assert "ambient" in run_monitor(site, "describe", "pump")


def test_typical_error_leaves_out_a_lasting_fault(site):
    readings = make_pump_readings(30, minutes=60)
    analyse_readings(site, add_offset(readings, "heat", 9, first_day=17))
    errors = {row["name"]: row["typical_error"] for row in read_card(site)["signals"]}
    assert errors["heat"] == pytest.approx(0.05, abs=0.03)  # the median of |U(-0.1, 0.1)|


def test_new_device_is_reported_as_scored_by_its_sisters(site):
    change_settings(site, **SISTERS_ONLY)
    for device, readings in make_sisters(3, 19).items():
        load_readings(site, select_from(readings, 17 if device == "pump-0" else 0), device)
    assert run_job(site) == []
    assert "scored with its sisters' models" in read_card(site, "pump-0")["summary"][1]
    assert read_card(site, "pump-1")["summary"][2] == "Its inferred type is “like-pump-1”, with 1 sister."


def add_idling(readings):
    """At night the pump idles at a third of its current, and no signal reaches zero."""
    factors = np.where(mask_nights(readings)[:, None], [0.2, 0.3, 0.6, 0.8], 1)
    return (readings * factors).round(3)


def add_copy(readings):
    return readings.assign(fahrenheit=(32 + 1.8 * readings["heat"]).round(4))


def end_signal(readings):
    return readings.assign(pressure=readings["pressure"].where(readings.index < get_time(19)))


def add_plateaus(readings):
    is_resting = np.any([mask_period(readings, get_time(day), 30) for day in (22, 25, 28, 31)], axis=0)
    return readings.assign(pressure=readings["pressure"].mask(is_resting, 6.0))


def respell_signal(readings):
    is_late = readings.index >= get_time(33)
    return readings.assign(flow=readings["flow"].mask(is_late), Flow=readings["flow"].where(is_late))


def add_heat_wave(readings):
    outdoor = 10 + np.random.default_rng(1).normal(size=len(readings)) + 9 * mask_period(readings, get_time(30), 30)
    return readings.assign(t_outdoor=outdoor.round(2))


@pytest.mark.parametrize(
    ("change", "expected_text"),
    [
        (add_idling, "25% of the time, but no stop is recognised"),
        (add_copy, "fahrenheit is a copy of heat"),
        (end_signal, "pressure has had no value for 16 days"),
        (add_plateaus, "pressure rests at one value"),
        (add_heat_wave, "t_outdoor leads 1 event, but by its name it is the weather"),
        (respell_signal, "“Flow” and “flow” differ only in case"),
    ],
)
def test_printed_fix_removes_its_warning(site, change, expected_text):
    analyse_readings(site, change(make_pump_readings(35)))
    [warning] = read_card(site)["warnings"]
    assert expected_text in warning["text"]

    _, *arguments = shlex.split(warning["fix"])
    run_monitor(site, *arguments, *["--yes"] * ("merge" in arguments))
    assert read_card(site)["is_outdated"]
    assert run_job(site) == []
    card = read_card(site)
    assert (card["warnings"], card["is_outdated"]) == ([], False)
    if change is add_idling:
        assert len(read_export(site, "states", state="off")) == 35 * 6


def test_warns_of_ignored_mode_that_takes_most_of_the_time(site):
    change_settings(site, modes=[{"name": "Busy", "when": "flow > 85"}])
    analyse_readings(site, make_pump_readings(7))
    [warning] = read_card(site)["warnings"]
    assert '"treatment": "separate"' in warning["fix"]


def test_warns_of_names_and_silence_before_any_analysis(site):
    for name in ("pump", "Pump"):
        load_readings(site, make_pump_readings(1), name)
    run_statement(site, update_device, 1, delivered_at=get_time(1))
    fixes = [warning["fix"] for warning in read_card(site)["warnings"]]
    assert fixes == ["monitor devices merge Pump pump", "monitor devices retire pump"]
