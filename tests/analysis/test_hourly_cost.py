"""An hourly run reads no history that it does not need."""

from monitor.core.time import WEEK, floor_time
from monitor.pipeline.preprocessing.inputs import INPUT_CONTEXT
from monitor.storage.series import SeriesChunks
from tests.support.pumps import analyse_readings, get_time, make_pump_readings, on_sqlite, select_before


@on_sqlite
def test_ordinary_hour_reads_only_the_context_of_hourly_values(new_site, monkeypatch):
    """In this week, the profile and the detector are both due for a check of the hours since their fit."""
    site, readings, new_hour = new_site(), make_pump_readings(70, minutes=60), get_time(66)
    analyse_readings(site, select_before(readings, get_time(66, 1)))
    starts, read_table = {}, SeriesChunks.read_table

    def record_read(chunks, name, start, end):
        starts[name] = min(start, starts.get(name, start))
        return read_table(chunks, name, start, end)

    monkeypatch.setattr(SeriesChunks, "read_table", record_read)
    analyse_readings(site, select_before(readings, get_time(66, 2)))
    assert {start for name, start in starts.items() if not name.startswith("hourly/")} == {new_hour}
    assert starts["hourly/mean"] == floor_time(new_hour, WEEK) - INPUT_CONTEXT
