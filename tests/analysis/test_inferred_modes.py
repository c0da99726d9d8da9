"""Ways of running that recur get their own normal without any setting."""

import json

import numpy as np
import pytest

import monitor
from monitor.pipeline.preprocessing.inferred_modes import fit_inferred_modes
from tests.support.commands import get_cli_output
from tests.support.machines import DETECTORS, list_queue, make_mixer_readings
from tests.support.pumps import (
    HOUR,
    analyse_readings,
    assert_same_results,
    get_time,
    make_pump_readings,
    mask_period,
    on_sqlite,
    select_before,
)

HOURS = np.arange(70 * 24)
THREE_RECIPES = HOURS // 41 % 3
RARE_RECIPE = (HOURS % 130 < 10) & (HOURS > 24 * 18)


def fit_modes(readings, is_fault=False):
    is_usable = np.ones(len(readings), bool)
    return fit_inferred_modes(readings, list(readings), is_usable, is_usable & is_fault, HOUR)


@pytest.mark.parametrize("recipes", [THREE_RECIPES, HOURS // 60 % 2, 2 * RARE_RECIPE])
@pytest.mark.parametrize("missing_signals", [[], ["heat"]])
def test_modes_are_the_recipes(recipes, missing_signals):
    readings = make_mixer_readings(recipes)
    modes = fit_modes(readings)
    indices, is_change = modes.assign_hours(readings.drop(columns=missing_signals), np.ones(len(readings), bool))
    assert len(set(zip(indices, recipes, strict=True))) == len(modes.centroids) == len(set(recipes))
    assert np.array_equal(is_change[1:], np.diff(recipes) != 0)


def test_hour_that_mixes_two_modes_is_change_and_spike_is_not():
    readings = make_mixer_readings(THREE_RECIPES)
    modes = fit_modes(readings)
    readings.iloc[40] += 0.4 * (readings.iloc[41] - readings.iloc[40])
    readings.loc[readings.index[20], "pressure"] += 1
    _, is_change = modes.assign_hours(readings, np.ones(len(readings), bool))
    assert np.flatnonzero(is_change[:60]).tolist() == [40, 41]


@pytest.mark.parametrize(
    "readings",
    [
        pytest.param(make_pump_readings(70, minutes=60), id="one way of running"),
        pytest.param(make_mixer_readings(1 * (HOURS > 800)), id="one lasting change"),
        pytest.param(make_mixer_readings(1 * (HOURS % 400 > 375)), id="four rare runs"),
        pytest.param(make_mixer_readings(HOURS // 2 % 2), id="fast switching"),
        pytest.param(make_mixer_readings(0 * HOURS).eval("heat = heat + 20 * (@HOURS % 100 < 30)"), id="loose sensor"),
    ],
)
def test_no_modes(readings):
    assert fit_modes(readings) is None


def test_confirmed_fault_during_rare_mode_leaves_the_mode():
    readings, is_fault = make_mixer_readings(1 * RARE_RECIPE), RARE_RECIPE & (HOURS // 130 == 8)
    assert fit_modes(readings, is_fault) is None
    readings["heat"] += 6 * is_fault
    assert len(fit_modes(readings, is_fault).centroids) == 2


def test_mode_without_models_takes_no_fault_that_lies_beyond_it():
    recipes = 1 * (HOURS % 200 >= 194)
    readings = make_mixer_readings(recipes)
    modes = fit_modes(readings)
    assert (modes.learned_count, len(modes.centroids)) == (1, 2)
    readings["heat"] += 30 * recipes * (HOURS > 1000)
    indices, _ = modes.assign_hours(readings, np.ones(len(readings), bool))
    assert np.array_equal(indices, recipes * (HOURS <= 1000))


def test_small_fault_is_found_among_recipes():
    readings = make_mixer_readings(THREE_RECIPES)
    readings["heat"] += 6 * mask_period(readings, get_time(60), 24)
    [event] = list_queue(readings)
    assert get_time(60) <= event.start <= get_time(60, 3)
    assert event.signals.startswith("heat")


@pytest.mark.parametrize("verdict", [None, "fault"])
def test_recurring_state_stops_raising_events_unless_one_run_is_confirmed_as_fault(verdict):
    hours = np.arange(110 * 24)
    starts = np.arange(24 * 24, len(hours), 130)
    readings = make_mixer_readings(1 * np.isin(hours, starts[:, None] + np.arange(12)))
    labels = [
        {"device": "mixer", "start": get_time(0, start), "end": get_time(0, start + 12), "verdict": verdict}
        for start in starts[:1].tolist()
        if verdict
    ]
    events = monitor.detect_events({"mixer": readings}, {"detectors": DETECTORS}, labels).events
    assert events["start"].min() <= get_time(24)
    assert (events["start"] > get_time(90)).sum() == (3 if verdict else 0)


@on_sqlite
def test_results_do_not_depend_on_batches_and_card_lists_modes(new_site):
    readings = make_mixer_readings(THREE_RECIPES[: 45 * 24])
    whole, split = new_site(), new_site()
    for database, ends in ((whole, [45]), (split, [22.3, 29, 34.2, 34.25, 45])):
        for end in ends:
            analyse_readings(database, select_before(readings, get_time(end)))
    assert_same_results(whole, split)
    card = json.loads(get_cli_output("--db", whole.location, "describe", "pump", "--json"))
    assert [mode["name"] for mode in card["modes"]] == ["Running", "Mode 2", "Mode 3", "Starting"]
    assert [mode["share"] for mode in card["modes"]] == pytest.approx([0.32, 0.32, 0.32, 0.05], abs=0.05)
    assert " is about " in card["modes"][1]["condition"]
