"""Writes a simulated plant as CSV files: its readings, and the ground truth to score events against."""

from pathlib import Path

import pandas as pd

from monitor.simulator.models import SimulatedPlant

_UNSCORED_PERIOD = pd.Timedelta(days=21)  # the initial period, which a monitor needs for training
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def write_plant(plant: SimulatedPlant, output_directory: Path | str) -> None:
    """Write `readings/DEVICE.csv` and `truth.csv`, and overwrite existing files. See sample_data/README.md."""
    readings_directory = Path(output_directory, "readings")
    readings_directory.mkdir(parents=True, exist_ok=True)
    for device in plant.devices:
        headers = {signal.name: f"{signal.name} [{signal.unit}]" for signal in device.signals if signal.unit}
        _write_csv(device.readings.rename(columns=headers).reset_index(), readings_directory / f"{device.name}.csv")
    _write_csv(_build_ground_truth(plant), Path(output_directory, "truth.csv"))


def _build_ground_truth(plant: SimulatedPlant) -> pd.DataFrame:
    scored_start = min(plant.start + _UNSCORED_PERIOD, plant.end)
    rows = [(device.name, "scored", scored_start, plant.end, "", "", "") for device in plant.devices]
    rows += [(gap.device, "unscored", gap.start, gap.end, "no data", "", "") for gap in plant.gaps]
    for fault in plant.faults:
        # If the readings end before a fault's midpoint, it may not be detectable yet.
        role = "fault" if fault.start + (fault.end - fault.start) / 2 <= plant.end else "unscored"
        rows.append((fault.device, role, fault.start, fault.end, fault.cause, fault.kind, ";".join(fault.signals)))
    truth = pd.DataFrame(rows, columns=["device", "role", "start", "end", "note", "kind", "signals"])
    return truth.assign(end=truth["end"].where(truth["end"] < plant.end, plant.end)).sort_values(["device", "start"])


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    frame.to_csv(path, index=False, date_format=_TIME_FORMAT, float_format="%g", lineterminator="\n")
