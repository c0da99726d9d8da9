"""Which signals and devices are compared."""

import numpy as np

from monitor.core.arrays import make_hour_index
from monitor.pipeline.preprocessing.inputs import prepare_inputs
from monitor.pipeline.preprocessing.profile import fit_profile
from monitor.pipeline.preprocessing.resampling import resample_readings
from monitor.pipeline.sisters.grouping import Behaviours
from monitor.pipeline.sisters.samples import take_sample
from monitor.settings.models import DeviceSettings
from tests.support.pumps import HOUR, START, get_time, make_pump_readings, mask_period


def test_sample_omits_signal_that_is_constant_in_its_hours():
    readings, settings = make_pump_readings(28), DeviceSettings()
    readings["status"] = 12.0 * mask_period(readings, get_time(2), 6)
    hourly = resample_readings([readings[name] for name in readings], make_hour_index(START, get_time(28), HOUR), HOUR)
    profile = fit_profile(hourly, settings)
    assert "status" in profile.list_varying_signals()
    sample = take_sample(prepare_inputs(hourly, profile, settings), profile, get_time(28), settings)
    assert sample.signals == ("current", "flow", "heat", "pressure")


def test_shared_signals_do_not_make_different_machines_similar():
    tables = np.tile(np.random.default_rng(0).normal(size=(960, 40)), (3, 1, 1))
    tables[2, :, :7] += 2.8
    is_first = np.array([True, False, False])
    assert Behaviours.measure(tables).find_similar(is_first, np.ones(3, bool)).tolist() == [True, True, False]
