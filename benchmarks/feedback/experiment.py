"""Runs a plant set through the command line in two halves, with simulated verdicts on the first half's events."""

import argparse
import io
import math
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scoring import DETECTION_GRACE_HOURS, FALSE_ALARM_MARGIN_HOURS, count_false_alarms, read_spans
from monitor.core.enums import Stage
from monitor.core.time import HOUR
from monitor.pipeline.registry import get_detector_stage
from monitor.settings.models import DeviceSettings
from monitor.simulator import simulate_plant, write_plant

_SIMULATED_DAYS = 180

# Takes labels with the true verdicts, and returns those that a reviewer gives. A verdict may be missing in both.
VerdictScenario = Callable[[pd.DataFrame], pd.DataFrame]


def reverse_tenth_of_verdicts(labels: pd.DataFrame, seed: int) -> pd.DataFrame:
    labels = labels.dropna(subset="verdict")
    selected = labels.sample(math.ceil(len(labels) / 10), random_state=seed)["verdict"]
    return labels.assign(verdict=selected.map({"fault": "false_alarm", "false_alarm": "fault"})).fillna(labels)


def round_labels_to_days(labels: pd.DataFrame) -> pd.DataFrame:
    """Give the labels the precision of a shift log."""
    return labels.assign(start=labels["start"].dt.floor("D"), end=labels["end"].dt.ceil("D"))


VERDICT_SCENARIOS: dict[str, VerdictScenario] = {
    "none": lambda labels: labels.iloc[:0],
    "true": lambda labels: labels,
    **{f"wrong-{seed}": partial(reverse_tenth_of_verdicts, seed=seed) for seed in (1, 2, 3)},
    "unscored-as-false": lambda labels: labels.fillna({"verdict": "false_alarm"}),
    "dozen": lambda labels: labels.dropna(subset="verdict").nlargest(12, "start"),
    "false-alarms-only": lambda labels: labels[labels["verdict"] == "false_alarm"],
    "faults-only": lambda labels: labels[labels["verdict"] == "fault"],
    "whole-days": round_labels_to_days,
}


@dataclass
class Experiment:
    """One plant set. Each finished database stays in `cache_directory`, marked by a file NAME.done."""

    plant_set: Path
    cache_directory: Path
    skip_slow: bool

    @cached_property
    def truth(self) -> pd.DataFrame:
        return read_spans(self.plant_set / "truth.csv")

    @cached_property
    def split_times(self) -> dict[str, pd.Timestamp]:
        """The midnight between each device's halves. The first access writes the halves to first/ and second/."""
        split_times = {}
        for path in sorted((self.plant_set / "readings").iterdir()):
            is_parquet = path.suffix == ".parquet"
            rows = pd.read_parquet(path) if is_parquet else pd.read_csv(path, dtype=str, keep_default_na=False)
            times = pd.to_datetime(rows.iloc[:, 0], utc=True, format="ISO8601")
            split_times[path.stem] = split_time = (times.min() + (times.max() - times.min()) / 2).floor("D")
            for half, half_rows in (("first", rows[times < split_time]), ("second", rows[times >= split_time])):
                (self.cache_directory / half).mkdir(parents=True, exist_ok=True)
                half_rows.to_csv(self.cache_directory / half / f"{path.stem}.csv", index=False)
        return split_times

    @cached_property
    def second_half_truth(self) -> pd.DataFrame:
        """`truth` with each scored period starting at the split time, and the earlier faults unscored."""
        truth = self.truth.copy()
        split_times = truth["device"].map(self.split_times)
        starts_early = truth["start"] < split_times
        truth.loc[(truth["role"] == "fault") & starts_early, "role"] = "unscored"
        truth["start"] = truth["start"].mask((truth["role"] == "scored") & starts_early, split_times)
        return truth

    def get_database_path(self, name: str) -> Path:
        return self.cache_directory / f"{name}.db"

    def run_scenario(self, name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Import the scenario's labels, then analyse the second half. Return the labels and the final queue."""
        database_path, done_marker = self.get_database_path(name), self.cache_directory / f"{name}.done"
        labels = VERDICT_SCENARIOS[name](self._first_half_labels).dropna(subset="verdict")
        if not done_marker.exists():
            for path in self.cache_directory.glob(f"{name}.db-*"):  # the write-ahead log of an interrupted run
                path.unlink()
            shutil.copy(self._first_half_database, database_path)
            if len(labels):
                labels_path = self.cache_directory / f"{name}.csv"
                labels.to_csv(labels_path, index=False)
                _run_monitor(database_path, "import-labels", labels_path)
            _run_monitor(database_path, "ingest", self.cache_directory / "second")
            _run_monitor(database_path, "run")
            done_marker.touch()
        return labels, _export_queue(database_path)

    def label_events(self, events: pd.DataFrame) -> pd.DataFrame:
        """Return a label with the true verdict for each event.

        An event that detects a fault is a `fault`. One that is near an unscored span, and that the scorer does not
        count as a false alarm, has no verdict. Any other is a `false_alarm`.
        """
        unscored_spans = self.truth[self.truth["role"] == "unscored"]

        def get_true_verdict(event: pd.DataFrame) -> str | None:
            if find_detected_faults(self.truth, event):
                return "fault"
            is_near_unscored = len(_select_overlapping(unscored_spans, event, FALSE_ALARM_MARGIN_HOURS)) > 0
            return None if is_near_unscored and not count_false_alarms(self.truth, event) else "false_alarm"

        verdicts = [get_true_verdict(events.iloc[[index]]) for index in range(len(events))]
        return events[["device", "start", "end"]].assign(verdict=verdicts, author="truth", note="")

    @cached_property
    def _first_half_database(self) -> Path:
        database_path, done_marker = self.get_database_path("first"), self.cache_directory / "first.done"
        if self.split_times and not done_marker.exists():
            if self.skip_slow:
                names = [name for name in DeviceSettings().detectors if get_detector_stage(name) is Stage.FAST]
                _run_monitor(database_path, "settings", f"detectors={','.join(names)}")
            _run_monitor(database_path, "ingest", self.cache_directory / "first")
            _run_monitor(database_path, "run")
            done_marker.touch()
        return database_path

    @cached_property
    def _first_half_labels(self) -> pd.DataFrame:
        return self.label_events(_export_queue(self._first_half_database))


def find_detected_faults(truth: pd.DataFrame, events: pd.DataFrame) -> set[int]:
    """Return the index in `truth` of each fault that one of `events` detects."""
    faults = truth[truth["role"] == "fault"]
    return set(_select_overlapping(faults.assign(end=faults["end"] + DETECTION_GRACE_HOURS * HOUR), events).index)


def add_experiment_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "plant_sets",
        nargs="*",
        type=Path,
        metavar="PLANT_SET",
        help="a directory with readings/ and truth.csv (default: a simulated plant)",
    )
    parser.add_argument("--seed", type=int, default=104, help="of the simulated plant (default: %(default)s)")
    parser.add_argument(
        "--cache",
        type=Path,
        default=Path(".cache/feedback"),
        metavar="DIRECTORY",
        help="keeps the finished databases; delete it after changing the code (default: %(default)s)",
    )
    parser.add_argument("--skip-slow", action="store_true", help="run without MTAD-TCGA")


def create_experiments(parser: argparse.ArgumentParser, options: argparse.Namespace) -> list[Experiment]:
    plant_sets = [path.resolve() for path in options.plant_sets]
    for plant_set in plant_sets:
        if not (plant_set / "truth.csv").exists():
            parser.error(f"{plant_set} contains no truth.csv")
    if not plant_sets:
        plant_sets = [options.cache / "plants" / f"simulated-{options.seed}"]
        if not (plant_sets[0] / "truth.csv").exists():
            write_plant(simulate_plant(options.seed, days=_SIMULATED_DAYS), plant_sets[0])
    suffix = "-fast" if options.skip_slow else ""
    return [Experiment(path, options.cache / f"{path.name}{suffix}", options.skip_slow) for path in plant_sets]


def _run_monitor(database_path: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "monitor", "--db", database_path, *arguments]
    return subprocess.check_output(list(map(str, command)), text=True, env=os.environ | {"TZ": "UTC"})


def _export_queue(database_path: Path) -> pd.DataFrame:
    events = read_spans(io.StringIO(_run_monitor(database_path, "export", "events")))
    return events[events["status"] != "set_aside"]


def _select_overlapping(spans: pd.DataFrame, events: pd.DataFrame, margin_hours: int = 0) -> pd.DataFrame:
    """Select the spans that are within `margin_hours` of an event on their device."""
    margin = margin_hours * HOUR
    pairs = spans.reset_index().merge(events[["device", "start", "end"]], on="device", suffixes=("", "_event"))
    overlaps = (pairs["start"] - margin < pairs["end_event"]) & (pairs["start_event"] < pairs["end"] + margin)
    return spans.loc[np.unique(pairs.loc[overlaps, "index"])]
