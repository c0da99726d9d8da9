"""Models that are fitted a day early give the results of models fitted on time."""

import pytest

from monitor.detectors import BaseDetector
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

READINGS = add_overheating(make_pump_readings(23), get_time(3), 100)


def read_next_week_models(database):
    return {model.name: model.data for model in read_rows(database, "models") if model.effective == get_time(21)}


def test_first_hour_of_week_needs_no_fit(new_site, monkeypatch):
    early, on_time = new_site("peaks"), new_site("peaks")
    analyse_readings(on_time, READINGS)
    analyse_readings(early, select_before(READINGS, get_time(20, 6)))
    assert read_next_week_models(early) == read_next_week_models(on_time)
    assert set(read_next_week_models(early)) == {"profile", "relation", "peaks"}
    monkeypatch.setattr(BaseDetector, "fit", None)
    analyse_readings(early, READINGS)
    assert_same_results(early, on_time)


@pytest.mark.slow
@on_sqlite
@pytest.mark.parametrize(
    "change",
    [
        lambda database: label_span(database, get_time(3), get_time(3, 100)),
        lambda database: change_settings(
            database, "pump", maintenance=[{"start": get_time(3), "end": get_time(3, 100)}]
        ),
        lambda database: change_settings(database, "pump", starting_hours=3),
        lambda database: analyse_readings(
            database, select_before(add_overheating(READINGS, get_time(9), 5), get_time(10))
        ),
    ],
    ids=["label", "maintenance", "setting", "correction"],
)
def test_change_after_prefit_refits_models(new_site, monkeypatch, change):
    early, on_time = new_site(), new_site()

    def apply_change_and_continue(database):
        change(database)
        analyse_readings(database, READINGS[get_time(20, 5) : get_time(20, 8)])
        analyse_readings(database, READINGS[get_time(20, 5) :])

    analyse_readings(early, select_before(READINGS, get_time(20, 6)))
    stale = read_next_week_models(early)
    apply_change_and_continue(early)
    monkeypatch.setattr("monitor.analysis.prefit.get_due_prefit_week", lambda *_: None)
    analyse_readings(on_time, select_before(READINGS, get_time(20, 6)))
    apply_change_and_continue(on_time)
    assert stale
    assert stale != read_next_week_models(early) == read_next_week_models(on_time)
    assert_same_results(early, on_time)


@on_sqlite
def test_wide_device_is_refitted_less_often_until_labelled(new_site, monkeypatch):
    monkeypatch.setattr("monitor.pipeline.training._SIGNALS_PER_REFIT_WEEK", 1)
    site, readings = new_site(), make_pump_readings(50)
    analyse_readings(site, select_before(readings, get_time(43)))
    label_span(site, get_time(40), get_time(40, 6))
    analyse_readings(site, readings)
    fitted = [model.effective for model in read_rows(site, "models") if model.name == "relation"]
    assert sorted(fitted) == [get_time(day) for day in (14, 21, 35, 49)]
