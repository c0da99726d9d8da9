"""Previews of modes and formulas, their commands, and the modes that an `expected` verdict offers."""

import pytest

from monitor.review.suppressions import add_suppression, remove_undone_suppressions
from monitor.settings.models import Mode
from monitor.storage.devices import get_device_by_id
from monitor.storage.label_queries import get_label_by_id
from monitor.storage.labels import revise_label
from monitor.storage.settings import get_device_settings
from monitor.tuning.mode_suggestions import suggest_modes
from monitor.worker.run import run_job
from tests.support.loading import run_monitor
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    get_time,
    label_event,
    label_span,
    list_events_at,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_export,
    run_query,
    run_statement,
)

pytestmark = on_sqlite


@pytest.fixture
def pump(site):
    """The pump overheats twice, each time while its cooling limit is lowered."""
    readings = add_overheating(add_overheating(make_pump_readings(35), get_time(29)), get_time(32))
    is_lowered = mask_period(readings, get_time(29), 6) | mask_period(readings, get_time(32), 6)
    analyse_readings(site, readings.assign(**{"Cooling limit": 2500.0 - 700 * is_lowered}))
    return site


def test_mode_is_previewed_and_saved_only_when_confirmed(pump):
    label_event(pump, list_events_at(pump, get_time(29))[0])
    arguments = ["modes", "set", "pump", "Limited", "Cooling limit < 2450"]
    output = run_monitor(pump, *arguments, code=1)
    assert "holds for 12 hours, 1% of 29 Feb 2024 – 3 Apr 2024, in 2 periods" in output
    assert "would have hidden 1 confirmed fault" in output
    assert run_query(pump, get_device_settings, 1).modes == ()

    assert "no signal 'Cooling limt'" in run_monitor(pump, *arguments[:-1], "Cooling limt < 1 or flow > 1", code=1)

    run_monitor(pump, *arguments, "--yes")
    assert run_job(pump) == []
    assert len(read_export(pump, "states", state="ignored")) == 12
    assert "no mode 'Limted'. Did you mean" in run_monitor(pump, "modes", "remove", "pump", "Limted", code=1)
    run_monitor(pump, "modes", "remove", "pump", "Limited")
    assert run_query(pump, get_device_settings, 1).modes == ()


def test_formula_preview_shows_the_values_that_are_then_stored(pump):
    output = run_monitor(pump, "formulas", "set", "pump", "Margin", "-flow + Cooling limit", "--unit", "kW", "--yes")
    assert run_job(pump) == []
    values = read_export(pump, "hourly", signal="Margin")["value"]
    assert f"median is {values.median():,.0f} kW" in output
    assert f"all from {values.min():,.0f} to {values.max():,.0f}" in output
    label_span(pump, get_time(3), get_time(4), signals=["Margin"])

    run_monitor(pump, "modes", "set", "pump", "Tight", "Margin < 2000", "--yes")
    assert "`modes` uses 'Margin'" in run_monitor(pump, "formulas", "remove", "pump", "Margin", code=1)
    run_monitor(pump, "modes", "remove", "pump", "Tight")
    run_monitor(pump, "formulas", "remove", "pump", "Margin")
    assert run_job(pump) == []
    assert read_export(pump, "hourly", signal="Margin").empty


def test_expected_verdict_offers_mode_that_goes_when_it_is_undone(pump):
    device = run_query(pump, get_device_by_id, 1)
    assert run_query(pump, suggest_modes, device, (get_time(25), get_time(25, 6))) == []
    [suggestion] = run_query(pump, suggest_modes, device, (get_time(29), get_time(29, 6)))
    assert suggestion.text == "Cooling limit is under 2,450"

    label_id = label_event(pump, list_events_at(pump, get_time(29))[0], "expected")
    run_statement(pump, add_suppression, label_id, Mode(name="Limited", when=suggestion.condition), "tester")
    assert run_job(pump) == []
    assert not list_events_at(pump, get_time(32))

    run_statement(pump, revise_label, run_query(pump, get_label_by_id, label_id), "tester", verdict=None)
    remove_undone_suppressions(pump)
    assert run_job(pump) == []
    assert list_events_at(pump, get_time(32))
