import numpy as np
import pytest

from monitor.core.time import DAY
from monitor.pipeline.trend import find_trend
from monitor.reports.trends import get_trends
from monitor.settings.models import DeviceSettings
from monitor.worker.run import run_job
from tests.support.pumps import analyse_readings, change_settings, get_time, make_pump_readings, on_sqlite, run_query


def make_readings(get_heat_offset):
    """Return 100 days of hourly readings. `get_heat_offset` receives the days since day 44, where the window starts."""
    readings = make_pump_readings(100, minutes=60)
    days = np.asarray((readings.index - get_time(44)) / DAY).clip(0)
    return readings.assign(heat=readings["heat"] + get_heat_offset(days))


@pytest.mark.parametrize(
    ("get_heat_offset", "expected_slope"),
    [
        (lambda days: 0.05 * days, 0.05),
        (lambda days: -0.05 * days, -0.05),
        (lambda days: 0 * days, None),
        (lambda days: 3.0 * (days > 28), None),  # a step
        (lambda days: (3 - 0.05 * days) * (days > 0), None),  # a recovery
        (lambda days: (1.5 - 0.05 * days) * (days > 0), None),  # through the baseline
    ],
)
def test_finds_only_a_steady_drift_away_from_the_baseline(get_heat_offset, expected_slope):
    readings = make_readings(get_heat_offset)
    trend = find_trend(readings[: 44 * 24], readings[44 * 24 :], 56 * DAY, DeviceSettings())
    assert (trend and (trend.signal, trend.daily_slope)) == (
        expected_slope and ("heat", pytest.approx(expected_slope, rel=0.05))
    )


def test_step_in_one_signal_neither_hides_a_drift_nor_is_reported_as_one():
    readings = make_readings(lambda days: 0.05 * days)
    readings["copy"] = readings["flow"] + np.random.default_rng(0).normal(0, 0.3, len(readings))
    readings.loc[get_time(70) :, "copy"] += 40
    trend = find_trend(readings[: 44 * 24], readings[44 * 24 :], 56 * DAY, DeviceSettings())
    assert (trend.signal, trend.daily_slope) == ("heat", pytest.approx(0.05, rel=0.1))


@on_sqlite
def test_accelerating_wear_is_extrapolated_at_its_latest_rate(site):
    analyse_readings(site, make_readings(lambda days: 0.03 * days + 0.4 * (days - 42).clip(0)))
    trend = run_query(site, get_trends)[1].trend
    assert (trend.window_days, trend.daily_slope) == (14, pytest.approx(0.43, rel=0.1))


@on_sqlite
def test_run_stores_trend_and_estimates_the_time_to_a_new_limit(site):
    analyse_readings(site, make_readings(lambda days: 0.05 * days))
    assert run_query(site, get_trends)[1].trend.days_to_limit is None
    change_settings(site, "pump", signals={"heat": {"limits": {"high": 70}}})
    assert run_job(site) == []
    earliest, latest = run_query(site, get_trends)[1].trend.days_to_limit
    # Healthy peaks are near 62.5 °C, and the drift has added 2.8 °C.
    assert 85 < earliest < latest < 105
