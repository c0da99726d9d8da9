"""The simulator's CSV files and its command."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from click.testing import CliRunner

from monitor.simulator import SimulatedFault, simulate_plant, write_plant
from monitor.simulator.__main__ import main

SAMPLE_DIRECTORY = Path(__file__).parents[2] / "sample_data"
SAMPLE_OPTIONS = "--seed 0 --days 60 --devices 3"
DAY = pd.Timedelta(days=1)


def run_simulator(directory, options):
    return CliRunner().invoke(main, [str(directory), *options.split()])


def read_truth(directory):
    return pd.read_csv(directory / "truth.csv", parse_dates=["start", "end"])


def read_csv_files(directory):
    return {path.relative_to(directory): path.read_text("utf-8").splitlines() for path in directory.rglob("*.csv")}


def test_readme_command_reproduces_sample_data(tmp_path):
    assert SAMPLE_OPTIONS in (SAMPLE_DIRECTORY / "README.md").read_text("utf-8")
    assert run_simulator(tmp_path, SAMPLE_OPTIONS).exit_code == 0
    # Compare outside the assert, where pytest would take minutes to diff a mismatch.
    is_equal = read_csv_files(tmp_path) == read_csv_files(SAMPLE_DIRECTORY)
    assert is_equal, "Regenerate sample_data/ with the command in its README."


def test_files_contain_all_readings_and_ground_truth(tmp_path):
    plant = simulate_plant(seed=1, days=60, device_count=3)
    write_plant(plant, tmp_path)
    for device in plant.devices:
        written = pd.read_csv(tmp_path / "readings" / f"{device.name}.csv", index_col="timestamp", parse_dates=True)
        assert list(written) == [f"{signal.name} [{signal.unit}]" for signal in device.signals]
        assert written.index.equals(device.readings.index)
        assert (written.to_numpy() == device.readings.to_numpy()).all()
    rows = {role: group.to_numpy().tolist() for role, group in read_truth(tmp_path).fillna("").groupby("role")}
    assert rows["scored"] == sorted(
        [device.name, "scored", plant.start + 21 * DAY, plant.end, "", "", ""] for device in plant.devices
    )
    assert rows["unscored"] == sorted(
        [gap.device, "unscored", gap.start, gap.end, "no data", "", ""] for gap in plant.gaps
    )
    assert rows["fault"] == sorted(
        [
            fault.device,
            "fault",
            fault.start,
            min(fault.end, plant.end),
            fault.cause,
            fault.kind,
            ";".join(fault.signals),
        ]
        for fault in plant.faults
    )


def test_fault_whose_midpoint_is_after_the_end_is_unscored(tmp_path):
    plant = simulate_plant(days=30, device_count=1, inject_faults=False)
    faults = [
        SimulatedFault(
            plant.devices[0].name,
            plant.end - elapsed_days * DAY,
            plant.end + 2 * DAY,
            "collective",
            "fouling",
            ("speed",),
        )
        for elapsed_days in (3, 1)
    ]
    write_plant(replace(plant, faults=faults), tmp_path)
    written = read_truth(tmp_path).query("note == 'fouling'")
    assert list(written["role"]) == ["fault", "unscored"]
    assert (written["end"] == plant.end).all()


def test_healthy_option_injects_no_faults(tmp_path):
    assert run_simulator(tmp_path, "--days 60 --devices 1 --healthy").exit_code == 0
    assert "fault" not in set(read_truth(tmp_path)["role"])


def test_command_refuses_to_overwrite_readings(tmp_path):
    existing_file = tmp_path / "readings" / "cooling-pump-01.csv"
    existing_file.parent.mkdir()
    existing_file.write_text("mine")
    result = run_simulator(tmp_path, "--days 1")
    assert result.exit_code == 1
    assert "name a new directory" in result.output
    assert existing_file.read_text() == "mine"


def test_command_reports_unwritable_directory(tmp_path):
    (tmp_path / "file").touch()
    result = run_simulator(tmp_path / "file" / "plant", "--days 1 --devices 1")
    assert result.exit_code == 1
    assert "Cannot write to" in result.output
