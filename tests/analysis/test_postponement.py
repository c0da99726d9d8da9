"""A refit that is due waits while the model's scores stay low."""

from dataclasses import replace

import pytest

from monitor.pipeline.postponement import RefitPostponement
from monitor.pipeline.registry import DETECTOR_SPECS
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    change_settings,
    get_time,
    label_span,
    make_pump_readings,
    on_sqlite,
    read_rows,
    select_before,
)

pytestmark = on_sqlite
READINGS = make_pump_readings(72, minutes=60)


@pytest.fixture(autouse=True)
def postpone_relation_refits(monkeypatch):
    spec = replace(DETECTOR_SPECS["relation"], postponement=RefitPostponement(max_weeks=3, max_growth=0.5))
    monkeypatch.setitem(DETECTOR_SPECS, "relation", spec)


def list_fit_days(database):
    return [(model.effective - get_time(0)).days for model in read_rows(database, "models") if model.name == "relation"]


def test_interval_grows_with_the_training_data_up_to_max_weeks(new_site):
    analyse_readings(site := new_site(), READINGS)
    assert list_fit_days(site) == [14, 21, 28, 35, 56]


def test_alarm_ends_the_postponement_in_batches_as_in_one_load(new_site):
    at_once, incremental, readings = new_site(), new_site(), add_overheating(READINGS, get_time(37))
    analyse_readings(at_once, readings)
    for end in (get_time(41, 23), get_time(42, 2), get_time(48, 23), get_time(49, 2), get_time(72)):
        analyse_readings(incremental, select_before(readings, end))
    assert list_fit_days(at_once) == list_fit_days(incremental) == [14, 21, 28, 35, 42, 63]
    assert_same_results(at_once, incremental)


@pytest.mark.parametrize(
    "change",
    [
        lambda site: label_span(site, get_time(30), get_time(31)),
        lambda site: change_settings(site, "pump", maintenance=[{"start": get_time(30), "end": get_time(31)}]),
    ],
    ids=["label", "setting"],
)
def test_change_ends_the_postponement(new_site, change):
    analyse_readings(site := new_site(), select_before(READINGS, get_time(38)))
    change(site)
    analyse_readings(site, select_before(READINGS, get_time(44)))
    assert list_fit_days(site) == [14, 21, 28, 35, 42]
