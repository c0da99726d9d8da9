import pytest

from monitor.pipeline.events.models import Finding
from monitor.storage.events import find_merge_restart_time, replace_findings
from tests.support.pumps import get_time, load_readings, make_pump_readings, on_sqlite, run_query, run_statement


@pytest.mark.slow
@on_sqlite
def test_merge_restart_time_precedes_a_long_chain_of_overlapping_findings(database):
    load_readings(database, make_pump_readings(1))
    chain = [
        Finding("peaks", get_time(day), get_time(day, 1), get_time(day + 1, 1), 2.0) for day in (0, *range(5, 1200))
    ]
    run_statement(database, replace_findings, 1, get_time(0), chain)
    assert run_query(database, find_merge_restart_time, 1, get_time(1199, 5)) == get_time(5)
    assert run_query(database, find_merge_restart_time, 1, get_time(3)) == get_time(3)
