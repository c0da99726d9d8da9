"""`monitor ingest`, from a file to stored readings and hourly values."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from monitor.ingest import staging
from monitor.storage.imports import list_latest_imports
from monitor.storage.readings import count_duplicate_timestamps, read_readings
from tests.support.files import make_csv, make_csv_with_times, make_timestamps
from tests.support.loading import (
    add_source,
    get_time_ago,
    read_stored_readings,
    read_stored_values,
    run_monitor,
    write_old_file,
)
from tests.support.pumps import dump_tables, read_export


@pytest.fixture
def ingest_text(database, tmp_path):
    """A function that writes `text` to a file, runs `monitor ingest` on it, and returns the output."""

    def ingest_text(text, *options, name="pump.csv", code=0):
        return run_monitor(database, "ingest", write_old_file(tmp_path / name, text), *options, code=code)

    return ingest_text


def parse_utc_times(*texts):
    return [datetime.fromisoformat(text).replace(tzinfo=UTC) for text in texts]


def list_stored_times(database):
    return list(read_stored_readings(database)["pump", "flow"])


def compute_hourly_means(database):
    """Run the job, and return the hourly means by "day hour" in UTC."""
    run_monitor(database, "run", "--processes", "0", "--detector", "peaks", "--detector", "health")
    frame = read_export(database, "hourly").dropna(subset="value")
    return dict(zip(frame["timestamp"].dt.tz_convert("UTC").dt.strftime("%d %H"), frame["value"], strict=True))


def test_file_loads_atomically(database, ingest_text, monkeypatch):
    monkeypatch.setattr(staging, "_MAX_BUFFERED_READINGS", 5)
    monkeypatch.setattr("monitor.sources.files.limits.BLOCK_CHARACTERS", 100)
    before = dump_tables(database)
    assert "line 62" in ingest_text(make_csv("time,flow", [*range(60), "1.2.3"]), code=1)
    assert dump_tables(database) == before
    assert "61 new readings" in ingest_text(make_csv("time,flow", range(61)))
    assert read_stored_values(database) == list(range(61))


def test_reloading_overlapping_files_changes_nothing(database, tmp_path):
    write_old_file(tmp_path / "in" / "a.csv", make_csv("time,flow", [1, 2, -9999]))
    write_old_file(tmp_path / "in" / "b.csv", make_csv("time,flow", [1, 2, 3, 4]))
    run_monitor(database, "ingest", tmp_path / "in", "--device", "pump")
    before = dump_tables(database)
    assert "0 new readings, 4 already stored" in run_monitor(database, "ingest", tmp_path / "in", "--device", "pump")
    assert dump_tables(database) == before


def test_invalid_file_does_not_block_other_files(database, tmp_path):
    write_old_file(tmp_path / "in" / "a.csv", "time,flow\n")
    write_old_file(tmp_path / "in" / "pump.csv", make_csv("time,flow", [1, 2]))
    assert "a.csv has no rows" in run_monitor(database, "ingest", tmp_path / "in", code=1)
    assert read_stored_values(database) == [1, 2]


@pytest.mark.slow
def test_loads_real_exports(database, shared_data):
    directory = shared_data / "exports"
    for name, expected in json.loads((directory / "expected.json").read_text(encoding="utf-8")).items():
        options = ["--date-order", "dmy"] if name.startswith("wastewater") else []
        assert "set aside" not in run_monitor(database, "ingest", directory / name, *options)
        with database.read() as connection:
            [(device, units)] = list_latest_imports(connection, 1)[0].units.items()
            series_by_signal = {signal: read_readings(connection, device, signal) for signal in units}
        assert min(series.index[0] for series in series_by_signal.values()) == parse_utc_times(expected["first"])[0], (
            name
        )
        assert max(series.index[-1] for series in series_by_signal.values()) == parse_utc_times(expected["last"])[0], (
            name
        )
        for check in expected["checks"] if not name.startswith("grafana") else []:  # its times repeat
            signal = min(
                (signal for signal in series_by_signal if signal.startswith(check["column"].split(" [")[0])), key=len
            )
            values = series_by_signal[signal].dropna()
            assert (len(values), np.mean(values)) == (check["count"], pytest.approx(check["mean"], rel=1e-5)), name


def test_accepts_all_options_that_error_messages_suggest(database, ingest_text):
    text = "at,line,tag,value,quality\n1710374400,7,flow,9999,0\n1710378000,7,flow,2,1\n1710381600,7,flow,3,2\n"
    columns = ["--time-column", "at", "--device-column", "line", "--signal-column", "tag"]
    ingest_text(text, *columns, "--good-quality", "0,1", "--placeholders", "9999")
    assert read_stored_values(database, device="7") == [None, 2, None]


def test_maps_tags_and_saves_the_mapping_in_the_source(database, ingest_text, tmp_path):
    header = "time,L1.P1.flow,L1.P2.flow,TT17,spare"
    tags = write_old_file(tmp_path / "tags.csv", "Tag;Device;Signal\nTT17;P1;heat\nspare;;\n")
    ingest_text(
        make_csv(header, [1], [2], [3], [4]), "--pattern", "*.{device}.{signal}", "--tags", tags, "--source", "scada"
    )
    ingest_text(make_csv(header, [1, 5], [2, 6], [3, 7], [4, 8]), "--source", "scada", name="next.csv")
    values_by_signal = {name: list(series.values()) for name, series in read_stored_readings(database).items()}
    assert values_by_signal == {("P1", "flow"): [1, 5], ("P1", "heat"): [3, 7], ("P2", "flow"): [2, 6]}
    assert "would both become" in ingest_text(make_csv(header, [1], [2], [3], [4]), "--pattern", "*.{signal}", code=1)


def test_repeated_dst_hour_becomes_two_utc_hours(database, ingest_text):
    ingest_text(
        make_csv_with_times([f"2024-10-27 {hour:02}:00" for hour in (1, 2, 2, 3, 4)]), "--timezone", "Europe/Berlin"
    )
    assert compute_hourly_means(database) == {"26 23": 0, "27 00": 1, "27 01": 2, "27 02": 3}


def test_skipped_dst_hour_is_refused_and_leaves_no_gap(database, ingest_text):
    timezone_option = "--timezone", "Europe/Berlin"
    assert "does not exist" in ingest_text(
        make_csv_with_times(make_timestamps(4, "2024-03-31 01:00")), *timezone_option, code=1
    )
    ingest_text(make_csv_with_times([f"2024-03-31 {hour:02}:00" for hour in (1, 3, 4)]), *timezone_option)
    assert list_stored_times(database) == parse_utc_times("2024-03-31 00:00", "2024-03-31 01:00", "2024-03-31 02:00")


def test_sorts_rows_with_mixed_offsets(database, ingest_text):
    ingest_text(make_csv_with_times(["2024-03-14T03:00+01:00", "2024-03-14T00:00Z", "2024-03-13T20:00-05:00"]))
    assert read_stored_readings(database)["pump", "flow"] == dict(
        zip(parse_utc_times(*make_timestamps(3)), [1, 2, 0], strict=True)
    )


@pytest.mark.parametrize("outlier", ["1970-01-01 00:00", "2099-01-01 00:00", "2022-01-01 00:00", get_time_ago(days=-1)])
def test_rejects_and_reports_outlier_timestamp(database, ingest_text, outlier):
    assert "et aside 1 r" in ingest_text(
        make_csv_with_times([*make_timestamps(2), str(outlier)[:16], *make_timestamps(2, "2024-03-14 02:00")])
    )
    assert compute_hourly_means(database) == {"14 00": 0, "14 01": 1, "14 02": 3}
    assert len(read_export(database, "states")) == 3


def test_file_far_from_stored_readings_loads_only_as_history(database, ingest_text):
    ingest_text(make_csv_with_times(make_timestamps(3)))
    assert "no usable time" in ingest_text(make_csv_with_times(make_timestamps(2, "2021-01-01 00:00")), code=1)
    assert "no usable time" in ingest_text(make_csv_with_times(make_timestamps(48, "2000-01-01 00:00")), code=1)
    ingest_text(make_csv_with_times(make_timestamps(48, "2021-01-01 00:00")))
    assert len(list_stored_times(database)) == 51


def test_future_readings_do_not_complete_an_hour(database, ingest_text, monkeypatch):
    now = get_time_ago(hours=1).replace(minute=58, second=0)
    for module in ("ingest.staging", "analysis.resampling"):
        monkeypatch.setattr(f"monitor.{module}.get_current_time", lambda: now)
    output = ingest_text(make_csv_with_times([now + timedelta(minutes=minutes) for minutes in (-118, -58, 3, 70)]))
    assert "set aside 1 reading" in output
    assert list(compute_hourly_means(database).values()) == [0]


def test_last_value_of_a_duplicate_timestamp_wins(database, ingest_text):
    assert "1 given twice (the last counts)" in ingest_text(
        make_csv_with_times([*make_timestamps(2), *make_timestamps(1)])
    )
    assert read_stored_values(database) == [2, 1]
    ingest_text(make_csv_with_times([*make_timestamps(2), *make_timestamps(1), make_timestamps(3)[2]]))
    with database.read() as connection:
        assert count_duplicate_timestamps(connection, "pump", *parse_utc_times("2024-03-01", "2024-04-01")) == {
            "flow": 1
        }


def test_reports_unit_change(database, ingest_text):
    ingest_text(make_csv("time,flow [l/s]", [1]))
    ingest_text(make_csv("time,flow [m³/h]", [3.6, 9]))
    assert "flow was converted from m³/h to its stored unit, l/s" in run_monitor(database, "imports", "--reports")
    assert read_stored_values(database) == [1, 2.5]


def test_later_file_corrects_a_value(database, ingest_text):
    ingest_text(make_csv("time,flow", [1, 2, 3]))
    assert compute_hourly_means(database) == {"14 00": 1, "14 01": 2}
    assert "1 corrected" in ingest_text(make_csv("time,flow", [9, "Bad"]), "--device", "pump", name="later.csv")
    assert compute_hourly_means(database) == {"14 00": 9, "14 01": 2}


def test_late_day_removes_its_silence_event(database, ingest_text):
    days = [make_csv_with_times(make_timestamps(24, f"2024-03-{day} 00:00")) for day in range(14, 23)]
    for day in [days[0], *days[2:]]:
        ingest_text(day)
    assert "15 07" not in compute_hourly_means(database)
    assert len(read_export(database, "events")) == 1
    ingest_text(days[1])
    assert compute_hourly_means(database)["15 07"] == 7
    assert read_export(database, "events").empty


def test_hourly_mean_is_time_weighted_across_a_rate_change(database, ingest_text):
    rows = [(time, 10) for time in make_timestamps(3, step_minutes=10)] + [
        (time, 20) for time in make_timestamps(31, "2024-03-14 00:30", 1)
    ]
    ingest_text("time,flow\n" + "".join(f"{time},{value}\n" for time, value in rows))
    assert compute_hourly_means(database) == {"14 00": 15}


@pytest.mark.parametrize(
    ("site_timezone", "suffix", "local_hours", "options", "expects_warning"),
    [
        ("UTC", "", [1, 2, 2, 3], [], True),
        ("UTC", "", [1, 2, 3, 4], [], False),
        ("UTC", "+01:00", [1, 2, 2, 3], [], False),
        ("UTC", "", [1, 2, 2, 3], ["--timezone", "Europe/Berlin"], False),
        ("Europe/Berlin", "", [4, 5, 5, 6], [], False),
    ],
)
def test_warns_of_repeated_hour_in_a_zone_without_dst(
    database, ingest_text, site_timezone, suffix, local_hours, options, expects_warning
):
    run_monitor(database, "settings", f"timezone={site_timezone}")
    rows = (f"2024-10-27 {hour:02}:00{suffix},{index}\n" for index, hour in enumerate(local_hours))
    assert ("when summer time ends" in ingest_text("time,flow\n" + "".join(rows), *options)) == expects_warning


def test_sources_test_prints_times_in_the_site_timezone(database, tmp_path):
    write_old_file(tmp_path / "in" / "pump.csv", "time,flow\n2024-07-01 06:00,1\n2024-07-01 07:00,2\n")
    run_monitor(database, "settings", "timezone=Europe/Berlin")
    add_source(database, "files", folder=str(tmp_path / "in"))
    assert "2024-07-01 06:00 to 2024-07-01 07:00 Europe/Berlin" in run_monitor(database, "sources", "test", "plant")
