"""Properties of the simulated plant."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

from monitor.errors import Refusal
from monitor.simulator import simulate_plant
from monitor.simulator.faults import FAULT_CAUSES
from monitor.simulator.random_streams import RandomStreams

DAY = pd.Timedelta(days=1)
DAYS_PER_YEAR = 365


@pytest.fixture(scope="module")
def plant():
    return simulate_plant(days=DAYS_PER_YEAR)


@pytest.fixture(scope="module")
def healthy_plant():
    return simulate_plant(days=DAYS_PER_YEAR, inject_faults=False)


def select_spans(device, spans):
    return [span for span in spans if span.device == device.name]


def mask_times_in_spans(times, spans):
    mask = np.zeros(len(times), dtype=bool)
    for span in spans:
        mask[times.searchsorted(span.start) : times.searchsorted(span.end)] = True
    return mask


def get_valid_readings(device):
    return device.readings.replace(-9999, np.nan)


def test_default_plant_has_16_devices_with_7_signals_on_ten_minute_grid(plant):
    assert len(plant.devices) == 16
    grid = pd.date_range(plant.start, plant.start + DAYS_PER_YEAR * DAY, freq="10min", inclusive="left")
    for device in plant.devices:
        assert [signal.main for signal in device.signals] == [True] * 4 + [False] * 3
        assert list(device.readings) == [signal.name for signal in device.signals]
        assert device.readings.index.equals(grid[~mask_times_in_spans(grid, select_spans(device, plant.gaps))])
        assert np.isfinite(device.readings.to_numpy()).all()


@pytest.mark.parametrize("days", [1, 25, 47, 101])
def test_fewer_days_and_devices_give_prefix_of_same_plant(plant, days):
    short_plant = simulate_plant(days=days, device_count=12)
    for short_device, full_device in zip(short_plant.devices, plant.devices, strict=False):
        assert (short_device.name, short_device.area) == (full_device.name, full_device.area)
        assert short_device.signals == full_device.signals
        assert short_device.readings.equals(full_device.readings[full_device.readings.index < short_plant.end])
    names = {device.name for device in short_plant.devices}
    for short_spans, full_spans in [
        (short_plant.faults, plant.faults),
        (short_plant.gaps, plant.gaps),
        (short_plant.stops, plant.stops),
    ]:
        assert short_spans == [span for span in full_spans if span.device in names and span.start < short_plant.end]


def test_fault_in_progress_at_the_end_keeps_its_true_span(plant):
    longest_fault = max(plant.faults, key=lambda fault: fault.end - fault.start)
    short_plant = simulate_plant(days=(longest_fault.start - plant.start).days + 2)
    assert longest_fault in short_plant.faults
    assert longest_fault.end > short_plant.end
    for short_device, full_device in zip(short_plant.devices, plant.devices, strict=True):
        assert short_device.readings.equals(full_device.readings[full_device.readings.index < short_plant.end])


def test_different_seeds_give_different_readings():
    first, second = (simulate_plant(seed, days=2, device_count=1).devices[0].readings for seed in (0, 1))
    assert (first != second).to_numpy().mean() > 0.9


def test_large_plant_has_unique_devices():
    devices = simulate_plant(days=1, device_count=40).devices
    assert len({device.name for device in devices}) == 40
    assert len({device.readings.to_numpy().tobytes() for device in devices}) == 40


def test_faults_change_only_listed_signals_and_spans(plant, healthy_plant):
    assert (healthy_plant.faults, healthy_plant.gaps, healthy_plant.stops) == ([], plant.gaps, plant.stops)
    for device, healthy_device in zip(plant.devices, healthy_plant.devices, strict=True):
        changed = device.readings != healthy_device.readings
        assert not changed[~mask_times_in_spans(changed.index, select_spans(device, plant.faults))].any(axis=None)
        for fault in select_spans(device, plant.faults):
            assert tuple(changed.columns[changed[mask_times_in_spans(changed.index, [fault])].any()]) == fault.signals


def test_every_fault_exceeds_noise_level(plant, healthy_plant):
    for device, healthy_device in zip(plant.devices, healthy_plant.devices, strict=True):
        is_stopped = mask_times_in_spans(healthy_device.readings.index, select_spans(device, healthy_plant.stops))
        noise_level = healthy_device.readings[~is_stopped].diff().abs().median()
        difference = (device.readings - healthy_device.readings).abs()
        for fault in select_spans(device, plant.faults):
            effect = difference[mask_times_in_spans(difference.index, [fault])].max()
            assert (effect / noise_level).max() > (2 if fault.cause == "stuck sensor" else 8), fault


def test_faults_are_monthly_separated_and_outside_stops_and_gaps(plant):
    assert {fault.cause for fault in plant.faults} == {cause.name for cause in FAULT_CAUSES}
    assert 0.8 < len(plant.faults) / (16 * (DAYS_PER_YEAR - 24) / 30.4) < 1.2
    for device in plant.devices:
        faults = select_spans(device, plant.faults)
        assert faults[0].start >= plant.start + 24 * DAY
        assert all(later.start - earlier.end >= 4 * DAY for earlier, later in pairwise(faults))
        for span in select_spans(device, plant.stops + plant.gaps):
            assert not any(fault.start < span.end and span.start < fault.end for fault in faults)


def test_stopped_machine_reads_near_zero_and_cools(healthy_plant):
    assert 0 < sum(not select_spans(device, healthy_plant.stops) for device in healthy_plant.devices) < 8
    fan = healthy_plant.devices[2]
    readings, stopped = (
        get_valid_readings(fan),
        mask_times_in_spans(fan.readings.index, select_spans(fan, healthy_plant.stops)),
    )
    motion_signals = readings[["air_flow", "duct_pressure", "vibration", "motor_current", "speed"]]
    assert (motion_signals[stopped].max() < 0.1 * motion_signals[~stopped].median()).all()
    assert (motion_signals[stopped].std() > 0).all()
    assert readings["bearing_temperature"][stopped].median() < readings["bearing_temperature"][~stopped].median() - 15


@pytest.mark.parametrize("start", ["2024-02-29T13:20Z", "2026-10-24T00:30+02:00", "2026-01-04"])
def test_weekend_stops_follow_the_calendar(start):
    plant = simulate_plant(start=pd.Timestamp(start), days=28, device_count=3)
    assert plant.start == pd.to_datetime(start, utc=True)
    speed = get_valid_readings(plant.devices[2])["speed"]
    by_day = speed.groupby(speed.index.day_of_week).median()
    assert list(by_day > 100) == [True] * 5 + [False] * 2


def test_gaps_affect_one_device_or_all_and_placeholders_are_rare(healthy_plant):
    device_counts = pd.Series([gap.start for gap in healthy_plant.gaps]).value_counts()
    assert {1, 16} <= set(device_counts)
    for device in healthy_plant.devices:
        assert 0 < (device.readings == -9999).to_numpy().mean() < 0.001


def test_red_noise_has_unit_variance_and_requested_correlation_time():
    values = RandomStreams(seed=0, step_count=200_000).draw_red_noise("any", hours=2)
    assert values.std() == pytest.approx(1, abs=0.03)
    assert pd.Series(values).autocorr(12) == pytest.approx(np.exp(-1), abs=0.03)


@pytest.mark.parametrize("arguments", [{"days": 0}, {"device_count": 0}, {"seed": -1}])
def test_refuses_invalid_arguments(arguments):
    with pytest.raises(Refusal, match="at least one day"):
        simulate_plant(**arguments)
