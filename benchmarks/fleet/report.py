"""How well sisters reveal faults that are there from the first reading, and faults in a new device's first week.

A fault is found if a queued event overlaps it or the 3 hours after it, is raised within 30 days of its start, and
comes from `sisters` or names one of the fault's signals. False alarms are counted as by `score`: for the whole queue,
and for the events in which `sisters` took part. --known-fault adds the false alarms apart from a real fault that the
labels omit. Without a plant set, only simulated fleets are used.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from itertools import chain
from pathlib import Path

import joblib
import pandas as pd

from benchmarks.events.detection import read_devices
from benchmarks.fleet.trials import RealFleet, Trial, simulate_day_one_trial, simulate_new_device_trial
from benchmarks.result_cache import print_tables
from benchmarks.scoring import count_false_alarms, read_spans
from monitor.core import names
from monitor.core.enums import State
from monitor.core.time import DAY, HOUR
from monitor.pipeline.arguments import parse_readings
from monitor.pipeline.outputs import read_states
from monitor.pipeline.result import DetectionResult
from monitor.pipeline.run import DevicePipeline, compare_sisters
from monitor.settings.models import DeviceSettings
from monitor.sources.files import FileOptions, FileReport, read_file

_MONTH = 730 * HOUR


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("plant_set", nargs="?", type=Path, help="real sisters, with signals in °C or bar")
    parser.add_argument("--seed", type=int, default=5000, help="of the first fleet. Default: %(default)s")
    parser.add_argument("--fleets", type=int, default=16, help="how many to simulate. Default: %(default)s")
    parser.add_argument("--detectors", nargs="+", default=[names.SISTERS], help="default: %(default)s")
    parser.add_argument("--placements", type=int, default=3, help="repeats of the real trials. Default: %(default)s")
    parser.add_argument("--known-fault", nargs=2, metavar=("DEVICE", "SIGNAL"), default=["", ""])
    options = parser.parse_args(argv)
    seeds = range(options.seed, options.seed + options.fleets)
    experiments = (
        {
            "simulated, from day one": map(simulate_day_one_trial, seeds),
            "simulated, new device": map(simulate_new_device_trial, seeds),
        }
        if seeds
        else {}
    )
    if options.plant_set:
        fleet, name = read_real_fleet(options.plant_set), options.plant_set.name
        seeds = range(options.seed, options.seed + options.placements)
        experiments[f"{name}, from day one"] = chain.from_iterable(map(fleet.iterate_day_one_trials, seeds))
        experiments[f"{name}, new device"] = chain.from_iterable(map(fleet.iterate_new_device_trials, seeds))
    rows = []
    for title, trials in experiments.items():
        rows.append({"trials": title, **measure_trials(trials, options.detectors, options.known_fault)})
        print(rows[-1], file=sys.stderr, flush=True)  # each takes minutes
    print_tables({"fleet": rows})


def read_real_fleet(directory: Path) -> RealFleet:
    readings, is_running, units = {}, {}, {}
    for path in sorted((directory / "readings").iterdir()):
        units |= {batch.signal: batch.unit for batch in read_file(path, FileOptions(), FileReport())}
        for pipeline in read_devices(path):
            pipeline.score([])
            means = readings[pipeline.device] = pipeline.series.read_hourly(*pipeline.span).mean
            is_running[pipeline.device] = pd.Series(
                read_states(pipeline.series, pipeline.span) == State.SCORED, means.index
            )
    return RealFleet(readings, units, is_running, read_spans(directory / "truth.csv"))


def measure_trials(
    trials: Iterable[Trial], detectors: Sequence[str], known_fault: Sequence[str] = ("", "")
) -> dict[str, float]:
    totals: Counter[str] = Counter()
    detector = _CachingDetector(DeviceSettings(detectors=detectors, voters=detectors))
    for trial in trials:
        truth = trial.build_truth()
        events = detector.detect_events(trial.readings)
        queue = events[events["status"] != "set_aside"]
        totals["months"] += sum(
            (span.end - span.start) / _MONTH for span in truth.query("role == 'scored'").itertuples()
        )
        totals["false"] += count_false_alarms(truth, queue)
        totals["false by sisters"] += count_false_alarms(truth, queue[queue["detectors"].str.contains(names.SISTERS)])
        is_known = (queue["device"] == known_fault[0]) & (queue["signals"].str.split(";").str[0] == known_fault[1])
        totals["false unknown"] += count_false_alarms(truth, queue[~is_known])
        for fault in truth.query("role == 'fault'").itertuples():
            is_timely = (queue["start"] < fault.end + 3 * HOUR) & (queue["raised_at"] <= fault.start + 30 * DAY)
            matches = queue[(queue["device"] == fault.device) & is_timely & (queue["end"] > fault.start)]
            signal_lists = [signals.split(";") for signals in matches["signals"]]
            totals["faults"] += 1
            is_named = any(set(signals) & set(fault.signals) for signals in signal_lists)
            totals["found"] += is_named or bool(matches["detectors"].str.contains(names.SISTERS).any())
            totals["first"] += any(signals[0] in fault.signals for signals in signal_lists)
    return {
        "faults": totals["faults"],
        "found": round(totals["found"] / totals["faults"], 2),
        "named first": round(totals["first"] / totals["faults"], 2),
        "device-months": round(totals["months"]),
        "false alarms": round(totals["false"] / totals["months"], 2),
        "with sisters": round(totals["false by sisters"] / totals["months"], 2),
        "without the known fault": round(totals["false unknown"] / totals["months"], 2),
    }


class _CachingDetector:
    """Does what `monitor.detect_events` does, but scores a device only once if several trials have its readings."""

    def __init__(self, settings: DeviceSettings) -> None:
        self._settings, self._pipelines = settings, dict[str, DevicePipeline]()

    def detect_events(self, readings: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        pipelines = [deepcopy(self._score_device(device, frame)) for device, frame in readings.items()]
        compare_sisters(pipelines)
        return DetectionResult([pipeline.build_result({}) for pipeline in pipelines]).events

    def _score_device(self, device: str, readings: pd.DataFrame) -> DevicePipeline:
        key = joblib.hash((device, readings.index[0], readings.to_numpy().tobytes()))
        if key not in self._pipelines:
            pipeline = DevicePipeline.resample(device, parse_readings({device: readings})[device], self._settings)
            if failures := pipeline.score(pipeline.plan.list_all_detectors()):
                raise RuntimeError(f"Detectors failed on {device}: {failures}")
            self._pipelines[key] = pipeline
        return self._pipelines[key]
