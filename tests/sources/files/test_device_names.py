"""The device of a file that has no device column."""

from pathlib import Path

import pytest

from tests.support.files import make_csv
from tests.support.workbooks import build_zip

CSV_TEXT = make_csv("time,flow", [1, 2])  # of 2024-03-14


@pytest.mark.parametrize(
    ("path", "device"),
    [
        ("in/pump_2024-03-14.csv", "pump"),
        ("in/pump 2 (14.03.2024).csv.gz", "pump 2"),
        ("in/20240315_060000_pump-01.csv", "pump-01"),
        ("in/pump_01_24-03-14.csv", "pump_01"),
        ("in/pump240314.csv", "pump"),
        ("in/pump_14032024.csv", "pump"),
        ("in/pump_2024-03-14_02.csv", "pump_02"),
        ("in/pump_2024-03-14_to_2024-03-15.csv", "pump"),
        ("in/pump_2024-03.csv", "pump"),
        ("mill/2024-03-14.csv", "mill"),
        ("mill/archive/2024/03/log_2024-03-14T00.csv", "mill"),
        ("2024-03-14.csv", "readings"),
        ("in/logger_20151203.csv", "logger_20151203"),
        ("in/data.csv", "data"),
    ],
)
def test_device_is_stem_without_date_of_readings(read_content, path, device):
    assert list(read_content(CSV_TEXT, original_path=Path(path)).readings) == [(device, "flow")]


def test_daily_files_in_archive_are_one_device(read_content):
    content = build_zip({"2024-03-14.csv": CSV_TEXT, "2024-03-15.csv": CSV_TEXT.replace("03-14", "03-15")})
    assert list(read_content(content, "mill.zip").readings) == [("mill", "flow")]
