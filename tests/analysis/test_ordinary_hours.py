"""An hourly run builds no events for ordinary hours, and still gives the events of a single load."""

from unittest.mock import Mock

import numpy as np
import pytest

from monitor.analysis import device
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    drop_period,
    get_time,
    make_pump_readings,
    mask_period,
    on_sqlite,
    read_rows,
    select_before,
)

READINGS = make_pump_readings(18)
FAULT_START = get_time(15, 2)
IS_FAULT = mask_period(READINGS, FAULT_START, 12)


@on_sqlite
@pytest.mark.parametrize(
    "readings",
    [
        add_overheating(READINGS, FAULT_START, 12),
        drop_period(READINGS, FAULT_START, 12),
        READINGS.assign(flow=np.where(IS_FAULT, np.nan, READINGS["flow"])),
    ],
    ids=["alarm", "silence", "invalid values"],
)
def test_events_are_built_only_from_a_fault_until_its_event_is_closed(new_site, monkeypatch, readings):
    at_once, incremental, has_built = new_site(), new_site(), []
    analyse_readings(at_once, readings)
    analyse_readings(incremental, select_before(readings, get_time(14, 12)))
    monkeypatch.setattr(device, "build_events", build_events := Mock(wraps=device.build_events))
    for end in (get_time(15), get_time(15, 18), get_time(16, 12), get_time(17, 6), get_time(18)):
        build_events.reset_mock()
        analyse_readings(incremental, select_before(readings, end))
        has_built.append(build_events.called)
    assert (has_built[0], has_built[1], has_built[-1]) == (False, True, False)
    assert len(read_rows(incremental, "events")) == 1
    assert_same_results(at_once, incremental)
