"""Encodings, workbooks, Parquet, archives and limits."""

import gzip
import io
import zipfile
from datetime import datetime, time

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter

from monitor.errors import Refusal
from monitor.sources.files import FileOptions, FileReport, limits, read_file
from tests.support.files import make_csv, make_timestamps, read_path
from tests.support.workbooks import build_ods, build_xls, build_xlsb, build_zip

CSV_TEXT = make_csv("time,Füllstand [°C]", [1.5, 2.5])
TIME_0, TIME_1, TIME_2 = map(datetime.fromisoformat, make_timestamps(3))


def build_xlsx(start=(0, 0), **sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "yyyy-mm-dd hh:mm", "nan_inf_to_errors": True}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(start[0] + index, start[1], row)
    return file.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", ["Füllstand", "µ", "Naë Növä-Soçfärü ±°"])
def test_detects_encoding(read_content, encoding, name):
    assert read_content(make_csv(f"time,{name}", [1]).encode(encoding)).values == {name: [1]}


def test_detects_encoding_from_late_non_ascii_byte(read_content):
    text = "time,tag,value\n" + "2024-03-14 00:00,flow,1\n" * 50_000 + "2024-03-14 00:00,Kühler,2\n"
    assert list(read_content(text.encode("cp1252")).values) == ["flow", "Kühler"]


def test_encoding_option_overrides_detection(read_content, get_refusal):
    content = make_csv("time,Давление", [1]).encode("cp1251")
    assert read_content(content, encoding="cp1251").values == {"Давление": [1]}
    assert "--encoding" in get_refusal(content, encoding="utf-8")
    assert "not an encoding" in get_refusal(content, encoding="base64")


def test_reads_space_separated_text(read_content, get_refusal):
    assert read_content("date   time  flow\n2024-03-14 00:00   1.5\n").readings == {
        ("pump", "flow"): [(make_timestamps(1)[0], 1.5)]
    }
    assert "spaces" in get_refusal("time a b\n2024-03-14 00:00 1 2\n")


def test_reads_typed_workbook_cells(read_content):
    rows = [
        ["Report"],
        ["time", "flow", "on"],
        [TIME_0, 1.234, True],
        [TIME_1, float("nan"), False],
        [TIME_2, "2,5", None],
    ]
    result = read_content(build_xlsx((2, 1), Data=rows, Notes=[["Exported", TIME_0]], Empty=[]), "pump.xlsx")
    assert (result.values, result.times) == ({"flow": [1.234, None, 2.5], "on": [1, 0]}, make_timestamps(3))
    assert "Notes" in result.report_text


def test_combines_workbook_date_and_time_cells(read_content):
    rows = [["Date", "Time", "flow"], [TIME_0.date(), time(0), 1], [TIME_0.date(), time(1), 2]]
    assert read_content(build_xlsx(Data=rows), "pump.xlsx").times == make_timestamps(2)


def test_workbook_refusal_names_sheet_and_row(get_refusal):
    content = build_xlsx((2, 1), Data=[["time", "flow"], [TIME_0, 1], ["soon", 2], [TIME_1, 3]])
    assert "pump.xlsx, sheet 'Data', line 5:" in get_refusal(content, "pump.xlsx")


def test_sheets_with_consecutive_periods_are_one_device(read_content):
    content = build_xlsx(
        One=[["time", "flow"], [TIME_0, 1], [TIME_1, 2]], Two=[["time", "flow"], [TIME_1, 2], [TIME_2, 3]]
    )
    assert list(read_content(content, "pump.xlsx").readings) == [("pump", "flow")]


def test_sheets_with_overlapping_periods_are_separate_devices(read_content, get_refusal):
    content = build_xlsx(
        P1=[["time", "flow"], [TIME_0, 1], [TIME_1, 2]], P2=[["time", "flow"], [TIME_0, 3], [TIME_1, 4]]
    )
    assert list(read_content(content, "pumps.xlsx").readings) == [("P1", "flow"), ("P2", "flow")]
    assert "Leave out --device" in get_refusal(content, "pumps.xlsx", device="Mill")


def test_reads_parquet_column_types(read_content):
    index = pd.DatetimeIndex([TIME_1, TIME_2], name="time").tz_localize("Europe/Berlin")
    frame = pd.DataFrame({"flow": [1.234, None], "temp": [0.1, -9999], "on": [True, False], "n": [[1], [2]]}, index)
    result = read_content(frame.astype({"temp": "float32"}).to_parquet(), "pump.parquet", timezone="Asia/Tokyo")
    assert result.values == {"flow": [1.234], "temp": [0.1, None], "on": [1, 0]}
    assert result.times == make_timestamps(1)


def test_reads_long_parquet_table_in_blocks(read_content, small_blocks):
    frame = pd.DataFrame(
        {"ts": pd.to_datetime(make_timestamps(40)), "tag": pd.Categorical(["a", "b"] * 20), "value": range(40)}
    )
    assert read_content(frame.to_parquet(), "pump.parquet").values == {
        "a": list(range(0, 40, 2)),
        "b": list(range(1, 40, 2)),
    }


def test_detects_format_from_content_not_suffix(read_content):
    assert read_content(CSV_TEXT, "pump.xls").values == {"Füllstand": [1.5, 2.5]}


def test_reads_gzip(read_content):
    assert read_content(gzip.compress(CSV_TEXT.encode()), "pump.csv.gz").readings == read_content(CSV_TEXT).readings


def test_zip_members_are_separate_devices(read_content):
    workbook = build_xlsx(Data=[["time", "flow"], [TIME_0, 1]])
    files = {
        "a/one.csv": CSV_TEXT,
        "two.xlsx": workbook,
        "readme.txt": "Hello",
        "logo.png": "",
        "__MACOSX/._one.csv": "x",
    }
    result = read_content(build_zip(files), "plant.zip")
    assert [device for device, _ in result.readings] == ["one", "two"]
    assert "readme.txt" in result.report_text


def test_refuses_zip_with_one_invalid_member(get_refusal):
    assert "plant.zip/two.csv, line 4:" in get_refusal(
        build_zip({"one.csv": CSV_TEXT, "two.csv": CSV_TEXT + "2024-99,1\n"}), "plant.zip"
    )


@pytest.mark.parametrize(
    "content",
    [
        build_zip({"a.csv": CSV_TEXT}),
        gzip.compress(CSV_TEXT.encode()),
        build_xlsx(Data=[]),
        pd.DataFrame({"a": [1]}).to_parquet(),
    ],
    ids=["zip", "gzip", "xlsx", "parquet"],
)
def test_refuses_truncated_binary_file(get_refusal, content):
    assert "again" in get_refusal(content[: len(content) // 2])


def test_refuses_missing_file(tmp_path):
    with pytest.raises(Refusal, match=r"gone\.csv"):
        read_path(tmp_path / "gone.csv")


def test_refuses_files_over_size_limits(get_refusal, monkeypatch):
    assert "line 4: the line is over the limit" in get_refusal(CSV_TEXT + "x" * (limits.MAX_LINE_LENGTH + 1))
    assert "columns" in get_refusal(make_csv("time" + ",a" * limits.MAX_COLUMNS, ["1," * limits.MAX_COLUMNS]))
    assert "need names" in get_refusal(make_csv("time," + "a" * 201, [1]))
    assert "cells per sheet" in get_refusal(build_xlsx(Data=[["a"] * 100, *[[]] * 400_000, ["b"]]), "pump.xlsx")
    assert "deep" in get_refusal(build_zip({"a.zip": build_zip({"b.zip": build_zip({"c.csv": CSV_TEXT})})}))
    monkeypatch.setattr(limits, "MAX_SIGNALS", 1)
    assert "signals" in get_refusal(make_csv("time,a,b", [1], [2]))
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    assert "over the limit" in get_refusal(CSV_TEXT * 100)
    assert "unpacks to" in get_refusal(gzip.compress(CSV_TEXT.encode() * 100))


def test_streams_batches_and_updates_progress(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "BLOCK_CHARACTERS", 20_000)
    (tmp_path / "pump.csv").write_text(make_csv("time,flow", range(5_000)))
    report = FileReport()
    progress = [(report.row_count, report.progress) for _ in read_file(tmp_path / "pump.csv", FileOptions(), report)]
    assert progress == sorted(progress)
    assert progress[0] < (1_500, 0.5)
    assert (report.row_count, report.progress) == (5_000, 1)


def test_reads_zstandard_zip_and_refuses_damaged_one(read_content, get_refusal):
    content = build_zip({"a.csv": CSV_TEXT}, zipfile.ZIP_ZSTANDARD)
    assert read_content(content, "all.zip").values == {"Füllstand": [1.5, 2.5]}
    assert "damaged" in get_refusal(content.replace(b"\x28\xb5\x2f\xfd", b"oops"), "all.zip")


@pytest.mark.parametrize(("build_workbook", "suffix"), [(build_xls, "xls"), (build_xlsb, "xlsb"), (build_ods, "ods")])
def test_reads_xls_xlsb_and_ods(read_content, get_refusal, build_workbook, suffix):
    content = build_workbook([["time", "Füllstand [°C]"], [TIME_0, 1.234], [TIME_1, "Bad"], [TIME_2, -7.0]])
    result = read_content(content, f"pump.{suffix}")
    assert (result.values, result.times) == ({"Füllstand": [1.234, None, -7]}, make_timestamps(3))
    assert result.units == {"Füllstand": "°C"}
    assert "again" in get_refusal(content[: len(content) // 8], f"pump.{suffix}")


def test_report_names_assumed_encoding(read_content):
    content = make_csv("time,温度", [1]).encode("gbk")
    assert "Windows-1252" in read_content(content).report_text
    assert "Windows-1252" not in read_content(content, encoding="gbk").report_text


def test_reads_workbook_whose_zip_headers_disagree_on_time(read_content):
    content = bytearray(build_xlsx(Data=[["time", "flow"], [TIME_0, 1]]))
    for entry in zipfile.ZipFile(io.BytesIO(content)).infolist():
        content[entry.header_offset + 10 : entry.header_offset + 14] = b"\x34\x12\x21\x50"
    assert read_content(bytes(content), "pump.xlsx").values == {"flow": [1]}


def test_reads_parquet_with_int96_uuid_and_binary_columns(read_content):
    columns = {"time": pa.array([TIME_0], pa.timestamp("us", "UTC")), "device": [b"P1"], "flow": [1.5]}
    columns |= {"uuid": pa.array([b"\xfe" * 16], pa.uuid()), "hash": [b"\xff\x00"]}
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file, use_deprecated_int96_timestamps=True, store_schema=False)
    result = read_content(file.getvalue(), "pump.parquet", timezone="Asia/Tokyo")
    assert result.readings == {("P1", "flow"): [(make_timestamps(1)[0], 1.5)]}
