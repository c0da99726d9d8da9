"""`monitor export`, and the CSV, Excel and Parquet writers."""

import io

import numpy as np
import pandas as pd
import pytest

from monitor.errors import Refusal
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.transfer.formats import unescape_formula, write_csv, write_excel, write_table_file
from monitor.transfer.page_exports import build_events_frame
from tests.support.commands import get_cli_error, get_cli_output
from tests.support.events import add_device, add_event
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    change_settings,
    drop_period,
    enable_detectors,
    get_time,
    label_span,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
)

FIRST_COLUMNS = {
    "readings": "device,signal,timestamp,value",
    "hourly": "device,signal,timestamp,value",
    "states": "device,timestamp,state",
    "scores": "device,detector,timestamp,score,threshold,alarm",
    "findings": "device,detector,start,end",
    "events": "id,device,start,end,raised_at,kind,severity,status,detectors,signals",
    "labels": "device,start,end,verdict,author,note",
}
FORMULAS = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "{=1+1}", "'=1", "a\r=1", "http://127.0.0.1/"]


def run_export(database, table_name, *options):
    return get_cli_output("export", table_name, "--db", database.location, *options)


def read_excel(file):
    return pd.read_excel(file, engine="calamine")


@pytest.mark.slow
def test_exports_every_table_in_every_format(database, tmp_path):
    analyse_readings(
        enable_detectors(database),
        drop_period(add_overheating(make_pump_readings(17, minutes=60), get_time(15)), get_time(16), 5),
    )
    label_span(database, get_time(1), get_time(2), note="Lager heiß")
    change_settings(database, timezone="America/St_Johns")
    for table_name, columns in FIRST_COLUMNS.items():
        text, expected_frame = run_export(database, table_name), read_export(database, table_name)
        time_column = "timestamp" if "timestamp" in expected_frame else "start"
        assert text.startswith(columns)
        for suffix, read_file in {"csv": pd.read_csv, "xlsx": read_excel, "parquet": pd.read_parquet}.items():
            run_export(database, table_name, "--out", file := tmp_path / f"{table_name}.{suffix}")
            frame = read_file(file)
            assert list(frame.columns) == list(expected_frame.columns)
            assert list(pd.to_datetime(frame[time_column], utc=True)) == list(expected_frame[time_column]) != []
            assert str(frame[time_column][0])[-6:] in ("-03:30", "-02:30")
            numbers = expected_frame.select_dtypes(["number", "bool"])
            np.testing.assert_allclose(frame[numbers.columns].astype(float), numbers.astype(float), rtol=1e-6)
        assert (tmp_path / f"{table_name}.csv").read_text(encoding="utf-8") == text


@on_sqlite
def test_empty_export_has_header(database, tmp_path):
    for readings in (None, make_pump_readings(1).iloc[:1]):
        if readings is not None:
            load_readings(database, readings)
        for table_name, columns in list(FIRST_COLUMNS.items())[1:]:
            [header] = run_export(database, table_name).splitlines()
            assert header.startswith(columns)
    run_export(database, "events", "--out", tmp_path / "none.parquet")
    assert list(pd.read_parquet(tmp_path / "none.parquet").columns)[:2] == ["id", "device"]


@on_sqlite
def test_readings_export_is_lossless_and_filters_by_device(database):
    readings = make_pump_readings(200, minutes=360)[["flow"]] / 7
    load_readings(database, readings)
    load_readings(database, make_pump_readings(1), "other")
    frame = pd.read_csv(io.StringIO(run_export(database, "readings", "--device", "pump")), dtype=str)
    assert list(map(float, frame["value"])) == list(readings["flow"])


@pytest.mark.parametrize(
    ("zone", "utc", "expected"),
    [
        ("Europe/Paris", "2024-10-27 00:30", "2024-10-27T02:30:00+02:00"),
        ("Europe/Paris", "2024-10-27 01:30", "2024-10-27T02:30:00+01:00"),
        ("Asia/Kathmandu", "2024-01-01 00:00:00.25", "2024-01-01T05:45:00.250000+05:45"),
        ("America/St_Johns", "2024-01-01 00:00", "2023-12-31T20:30:00-03:30"),
        ("UTC", "2024-01-01 00:00", "2024-01-01T00:00:00+00:00"),
    ],
)
def test_csv_times_have_offset_of_zone(zone, utc, expected):
    write_csv([pd.DataFrame({"time": pd.to_datetime([utc], utc=True)})], output := io.BytesIO(), zone)
    assert output.getvalue().decode() == f"time\n{expected}\n"


def test_escapes_formulas_in_text_but_not_negative_numbers():
    frame = pd.DataFrame({"text": FORMULAS, "number": -1.5})
    write_csv([frame], output := io.BytesIO(), "UTC")
    parsed = pd.read_csv(io.BytesIO(output.getvalue()))
    assert not parsed["text"].str.match(r"[=+\-@\t\r]").any()
    assert list(map(unescape_formula, parsed["text"])) == FORMULAS
    assert set(parsed["number"]) == {-1.5}

    write_excel([frame], output := io.BytesIO(), "UTC")
    pd.testing.assert_frame_equal(read_excel(io.BytesIO(output.getvalue())), frame)


@pytest.mark.parametrize("column", [np.zeros(2**20), ["x" * 40_000]], ids=["rows", "text"])
def test_refuses_data_over_excel_limits_and_preserves_existing_file(tmp_path, column):
    (file := tmp_path / "table.xlsx").write_text("old")
    with pytest.raises(Refusal, match="CSV or Parquet"):
        write_table_file([pd.DataFrame({"column": column})], file, "UTC")
    assert (list(tmp_path.iterdir()), file.read_text()) == ([file], "old")


@pytest.mark.parametrize(
    ("name", "cause"), [("a.txt", "End the name in"), ("gone/a.csv", "Cannot write"), ("file/a.csv", "Cannot write")]
)
def test_refuses_unknown_suffix_and_unwritable_path(tmp_path, name, cause):
    (tmp_path / "file").touch()
    assert cause in get_cli_error("export", "events", "--out", tmp_path / name)


@on_sqlite
def test_labelled_export_joins_hours_with_labels_by_precedence(database, tmp_path):
    analyse_readings(enable_detectors(database), drop_period(make_pump_readings(2), get_time(1, 2), 4))
    fault_label_id = label_span(database, get_time(0, 2.5), get_time(0, 4), cause="Seal", signals=["heat"])
    label_span(database, get_time(0, 3), get_time(0, 6), "normal", author="another")
    label_span(database, get_time(0, 5), get_time(0, 7), "unsure")
    label_span(database, get_time(1, 4), get_time(1, 5), "sensor_fault")
    get_cli_output("--db", database.location, "export", "labelled", "--out", tmp_path / "set.parquet")
    frame = pd.read_parquet(tmp_path / "set.parquet").set_index(["signal", "timestamp"])
    heat = frame.loc["heat"].loc[get_time(0, 1) : get_time(0, 7)]
    assert heat["verdict"].fillna("").tolist() == ["", "fault", "fault", "normal", "normal", "unsure", ""]
    assert heat["fault"].tolist() == [pd.NA, True, True, False, False, pd.NA, pd.NA]
    assert heat.index[heat["disputed"]].tolist() == [get_time(0, 3)]
    assert frame.index[frame["named"]].tolist() == [("heat", get_time(0, 2)), ("heat", get_time(0, 3))]
    assert heat.loc[get_time(0, 2), ["cause", "label"]].tolist() == ["Seal", fault_label_id]
    assert (
        frame.loc[frame["value"].isna(), ["state", "verdict"]].to_numpy().tolist() == [["no data", "sensor_fault"]] * 4
    )
    assert frame["value"].dropna().tolist() == read_export(database, "hourly")["value"].tolist()


@on_sqlite
def test_page_and_cli_exports_give_outage_as_suppression_reason(database):
    with database.write() as connection:
        primary_event_id = add_event(connection, add_device(connection), get_time(1), 5, kind="data")
        add_event(
            connection,
            add_device(connection, "fan"),
            get_time(1),
            5,
            kind="data",
            status="set_aside",
            silence=True,
            outage_id=primary_event_id,
        )
        page_frame = build_events_frame(connection, list_newest_events(connection, EventFilter(statuses=["set_aside"])))
    reasons = [frame["set_aside"].tolist() for frame in (page_frame, read_export(database, "events", device="fan"))]
    assert reasons == [[f"Same outage as event {primary_event_id}"]] * 2
