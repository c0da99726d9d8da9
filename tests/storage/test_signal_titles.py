"""A signal's name on screen appears in the descriptions of earlier events."""

from monitor.lifecycle.signals import rename_signal
from monitor.review.verdicts import record_verdict
from monitor.storage.cases import find_case
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    change_settings,
    get_time,
    make_pump_readings,
    on_sqlite,
    read_export,
    run_query,
    run_statement,
)


@on_sqlite
def test_new_title_replaces_the_old_one_in_events_and_cases(site):
    def read_descriptions():
        return [*read_export(site, "events")["sentence"], run_query(site, find_case, 1).title]

    readings = add_overheating(make_pump_readings(32), get_time(30), 14)
    analyse_readings(site, readings[: get_time(30, 10)])
    run_statement(site, record_verdict, [1], "fault", "day", {})
    change_settings(site, "pump", signals={"heat": {"label": "Outlet"}})
    assert [text.split()[0] for text in read_descriptions()] == ["Outlet", "Outlet"]

    analyse_readings(site, readings[get_time(30, 10) :])  # the event grows, and is described again
    run_statement(site, rename_signal, 1, "heat", "temperature", "test")
    assert [text.split()[0] for text in read_descriptions()] == ["Outlet", "Outlet"]

    change_settings(site, "pump", signals={})
    assert [text.split()[0] for text in read_descriptions()] == ["temperature", "temperature"]
