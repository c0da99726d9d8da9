"""docs/reference/notebooks.md: its example, `read_table` and `plot_detection`."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import monitor
from monitor.detectors import ShiftDetector
from monitor.errors import Refusal
from monitor.transfer.exports import EXPORTS
from tests.detectors.signals import make_cycles
from tests.support.commands import get_cli_output
from tests.support.pumps import load_readings, make_pump_readings, on_sqlite

PROJECT_ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_documented_example_finds_both_faults(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(PROJECT_ROOT / "sample_data")
    commands, code = re.findall(
        r"```\w+\n(.*?)```", (PROJECT_ROOT / "docs/reference/notebooks.md").read_text("utf-8"), re.DOTALL
    )
    for command in commands.splitlines():
        get_cli_output(*shlex.split(command)[1:])
    variables = {}
    exec(code, variables)

    alarm_days = set(variables["intervals"]["start"].dt.strftime("%m-%d"))
    assert alarm_days == {"04-13", "04-29"}
    assert not variables["contributions"]["speed"].any()
    assert variables["scores"].index.equals(variables["test"].index)


@on_sqlite
def test_read_table_has_columns_of_export_and_selects_devices(database):
    readings = make_pump_readings(1)
    for name in "a", "b":
        load_readings(database, readings, name)
    for table, spec in EXPORTS.items():
        assert list(monitor.read_table(table, database.location)) == spec.columns.split()
    table = monitor.read_table("readings", database.location, device="b")
    assert set(table["device"]) == {"b"}
    assert str(table["timestamp"].dt.tz) == "UTC"
    np.testing.assert_allclose(np.sort(table["value"]), np.sort(readings.to_numpy().ravel()), rtol=1e-6)
    for device in None, ["a", "b", "a"]:
        assert len(monitor.read_table("readings", database.location, device)) == 2 * len(table)


@on_sqlite
def test_read_table_rejects_unknown_table_device_and_file(database, tmp_path):
    with pytest.raises(Refusal, match="The tables are: readings"):
        monitor.read_table("hourli", database.location)
    with pytest.raises(Refusal, match="pump"):
        monitor.read_table("hourly", database.location, device="pump")
    with pytest.raises(Refusal, match="no database file"):
        monitor.read_table("hourly", tmp_path / "typo.db")
    assert not (tmp_path / "typo.db").exists()


def test_figure_of_long_wide_series_keeps_fault_gap_and_literal_names():
    frame = pd.DataFrame(make_cycles(30_000, 10), columns=[*"abcdefghi", "<b>j"])
    detector = ShiftDetector().fit(frame[:2000])
    frame.iloc[20_000, -1], frame.iloc[25_000:25_100] = 90, np.nan
    detection = detector.explain(frame)
    figure = monitor.plot_detection(frame, detection)
    assert [annotation.text for annotation in figure.layout.annotations][7:] == ["&lt;b&gt;j", "Score"]
    values, _, thresholds, alarms = figure.data[-4:]
    assert len(values.y) < 10_010
    assert (np.nanmax(values.y), np.isnan(values.y).sum()) == (90, 1)
    assert set(thresholds.y) == {detector.threshold_}
    np.testing.assert_array_equal(alarms.x, np.flatnonzero(detection.alarms))

    assert len(monitor.plot_detection(frame, detection, ["a"]).layout.annotations) == 2
    with pytest.raises(ValueError, match="columns of X"):
        monitor.plot_detection(frame, detection, ["z"])
    with pytest.raises(ValueError, match="30000 steps"):
        monitor.plot_detection(frame[:5], detection)


def test_figure_accepts_periods_and_any_form_of_signals():
    frame = pd.DataFrame(make_cycles(200, 2), pd.period_range("2025", periods=200, freq="h"), ["flow", "speed"])
    detection = ShiftDetector().fit(frame).explain(frame)
    for signals in "speed", frame.columns[1:]:
        figure = monitor.plot_detection(frame, detection, signals)
        assert [annotation.text for annotation in figure.layout.annotations] == ["speed", "Score"]
        assert "2025-01-01T01:00" in figure.to_json()


def test_figure_rejects_detection_of_other_columns():
    frame = pd.DataFrame(make_cycles(200, 2), columns=["flow", "speed"])
    detector = ShiftDetector().fit(frame)
    for X in frame[["speed", "flow"]], frame["flow"].to_numpy():
        with pytest.raises(ValueError, match="must have the columns"):
            monitor.plot_detection(X, detector.explain(frame))
    with pytest.raises(TypeError, match="got a ShiftDetector"):
        monitor.plot_detection(frame, detector)


def test_package_lists_its_lazy_exports():
    assert {"read_table", "plot_detection"} <= set(dir(monitor))
