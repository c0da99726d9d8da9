"""The speed of a preview, and how well previews and searches predict the result of applying them.

  speed      The time of all that the Tuning page computes when a slider moves.
  agreement  Previewed events against those after applying, and the original events against those after the rollback.
  search     Searches on the first half of each device's history, and their effect on the second half.

A plant set is a directory with readings/, each file sorted by time, and a truth.csv whose faults become labels. Without
one, `speed` simulates one device for a year, and the others eight devices for 150 days.
"""

import argparse
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.result_cache import print_tables
from monitor.configuration import configure_site
from monitor.ingest.files import load_file
from monitor.settings.models import DeviceSettings
from monitor.simulator import simulate_plant, write_plant
from monitor.storage.database import Database
from monitor.storage.devices import get_signal_units, list_devices
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.transfer.imports import import_label_file
from monitor.tuning.changes import apply_tuning, roll_back_tuning
from monitor.tuning.evaluation import QUEUE_ROW, evaluate_detectors
from monitor.tuning.preview import preview_settings
from monitor.tuning.replay import read_device_history
from monitor.tuning.repository import StoredSearch, find_search
from monitor.tuning.runner import apply_search_point, parse_search_result, request_search, run_pending_searches
from monitor.tuning.search_spaces import SEARCH_SPACES
from monitor.worker.run import run_job

Row = dict[str, object]
EventKey = tuple[int, str, datetime, datetime]  # device id, kind, start, end

_AUTHOR = "benchmark"
_SEED = 104
_VOTERS = ["relation", "forecast", "spread", "wear"]  # each table adds the detectors that it is about
_CHANGES_BY_TITLE = {
    "sensitivity fewest": {"sensitivity": "fewest"},
    "sensitivity most": {"sensitivity": "most"},
    "relation × 0.5, dbscan votes": {"threshold_factors": {"relation": 0.5}, "voters": [*_VOTERS, "dbscan"]},
    "a rule of 6 hours": {"rules": [{"name": "Long enough", "min_hours": 6}]},
}


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    measurements = {"speed": measure_speed, "agreement": measure_agreement, "search": measure_search}
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("plant_sets", nargs="*", type=Path, metavar="PLANT_SET", help="default: a simulated plant")
    options = parser.parse_args(argv)
    for plant_set in options.plant_sets:
        if not (plant_set / "readings").is_dir():
            parser.error(f"{plant_set} contains no directory readings/")

    rows = []
    for plant_set in options.plant_sets or [None]:
        with tempfile.TemporaryDirectory() as directory:
            if plant_set is None:
                plant_set = Path(directory) / "simulated"
                days, device_count = (365, 1) if options.measurement == "speed" else (150, 8)
                write_plant(simulate_plant(_SEED, days=days, device_count=device_count), plant_set)
            measure = measurements[options.measurement]
            rows += [{"set": plant_set.name} | row for row in measure(plant_set, Path(directory))]
    print_tables({options.measurement: rows})


def measure_speed(plant_set: Path, work_directory: Path) -> Iterator[Row]:
    """Time each change five times on the first device, and report the largest median."""
    # A preview only reads stored scores, so a fast detector can replace the slow one.
    detectors = ["ema" if name == "tcga" else name for name in DeviceSettings().detectors]
    with _create_site(work_directory, detectors) as database:
        _load_and_analyse(database, _list_reading_files(plant_set)[:1])

        def time_preview(changes: dict) -> tuple[float, float]:
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            with database.read() as connection:
                preview_settings(read_device_history(connection, 1), changes)
            return time.perf_counter() - wall_start, time.process_time() - cpu_start

        timings = [[time_preview(changes) for _ in range(5)] for changes in _CHANGES_BY_TITLE.values()]
        wall_seconds, cpu_seconds = np.median(timings, axis=1).max(axis=0)
        with database.read() as connection:
            start, end = read_device_history(connection, 1).span
            signal_count = len(get_signal_units(connection, 1))
    yield {
        "days": (end - start).days,
        "signals": signal_count,
        "seconds": round(wall_seconds, 2),
        "CPU seconds": round(cpu_seconds, 2),
    }


def measure_agreement(plant_set: Path, work_directory: Path) -> Iterator[Row]:
    """Preview, apply and roll back each change on all devices, and count the events with equal keys."""
    with _create_site(work_directory, [*_VOTERS, "dbscan"]) as database:
        _load_and_analyse(database, _list_reading_files(plant_set))
        original_keys = _read_queue_keys(database)
        for title, changes in _CHANGES_BY_TITLE.items():
            with database.read() as connection:
                device_ids = [device.id for device in list_devices(connection)]
                previewed_keys = {
                    (device_id, event.kind, event.start, event.end)
                    for device_id in device_ids
                    for event in preview_settings(read_device_history(connection, device_id), changes).after.events
                }
            with database.write() as connection:
                tuning_id = apply_tuning(connection, dict.fromkeys(device_ids, changes), "Preview", _AUTHOR)
            _load_and_analyse(database)
            applied_keys = _read_queue_keys(database)
            with database.write() as connection:
                roll_back_tuning(connection, tuning_id, _AUTHOR)
            _load_and_analyse(database)
            yield {
                "change": title,
                "applied": _format_agreement(previewed_keys, applied_keys),
                "rolled back": _format_agreement(original_keys, _read_queue_keys(database)),
            }


def measure_search(plant_set: Path, work_directory: Path) -> Iterator[Row]:
    """Search on each device's first half and apply a point. Then evaluate the second half, with and without it.

    The point is the recommended one, or else the one of highest recall. Cells are "detected faults, candidates".
    """
    files = _list_reading_files(plant_set)
    first_half_files = [work_directory / path.name for path in files]
    for path, first_half_path in zip(files, first_half_files, strict=True):
        lines = path.read_bytes().splitlines(keepends=True)
        first_half_path.write_bytes(b"".join(lines[: len(lines) // 2]))

    with _create_site(work_directory, [*_VOTERS, "dbscan", "peaks"]) as tuned:
        _load_and_analyse(tuned, first_half_files)
        _import_fault_labels(tuned, plant_set)
        with tuned.read() as connection:
            split_times = {device.id: device.latest_hour for device in list_devices(connection)}
        with _copy_database(tuned, work_directory) as untuned:
            # The thresholds come last, since they select the hours on which DBSCAN is trained.
            rows = {name: _search_and_apply(tuned, name) for name in ("dbscan", "peaks", "thresholds")}
            for column, database in ("later, untuned", untuned), ("later, tuned", tuned):
                _load_and_analyse(database, files)
                _import_fault_labels(database, plant_set)
                for space_name, row in rows.items():
                    row[column] = _evaluate_second_half(database, space_name, split_times)
    yield from rows.values()


def _search_and_apply(database: Database, space_name: str) -> Row:
    with database.write() as connection:
        search_id = request_search(connection, space_name, [], _AUTHOR)
    cpu_start = time.process_time()
    while not (search := _read_search(database, search_id)).finished_at:
        run_pending_searches(database, _AUTHOR, lambda activity, fraction: None)
    cpu_seconds = time.process_time() - cpu_start

    front = parse_search_result(search).front
    point = front.baseline  # if no feasible trial detects a fault
    if front.points:
        point = front.recommended_point or front.points[-1]
        with database.write() as connection:
            apply_search_point(connection, search, front.get_point_number(point), _AUTHOR)
        _load_and_analyse(database)
    with database.read() as connection:
        evaluation = evaluate_detectors(connection, list_devices(connection))
    metrics = evaluation.rows[SEARCH_SPACES[space_name].detector or QUEUE_ROW]
    return {
        "search": space_name,
        "CPU seconds": round(cpu_seconds),
        "before": f"{front.baseline.detected_count} of {front.fault_count}, {front.baseline.candidate_count}",
        "point": f"{point.detected_count}, {point.candidate_count}",
        "held out": point.held_out_count,
        "advised": point is front.recommended_point,
        "applied": f"{metrics.detected_count}, {metrics.candidate_count}",
    }


def _evaluate_second_half(database: Database, space_name: str, split_times: dict[int, datetime]) -> str:
    device_matches = []
    with database.read() as connection:
        for device_id, split_time in split_times.items():
            history = read_device_history(connection, device_id)
            history = replace(history, span=(split_time, history.span[1]))
            compute_alarms = SEARCH_SPACES[space_name].create_alarm_function(history)
            device_matches.append(history.ground_truth.match_alarms(compute_alarms(None)))
    is_detected = np.concatenate([matches.is_detected for matches in device_matches])
    candidate_count = sum(matches.is_candidate.sum() for matches in device_matches)
    return f"{is_detected.sum()} of {len(is_detected)}, {candidate_count}"


@contextmanager
def _create_site(directory: Path, detectors: list[str]) -> Iterator[Database]:
    with closing(Database(directory / "site.db")) as database:
        with database.write() as connection:
            configure_site(connection, {"timezone": "UTC", "detectors": detectors, "voters": _VOTERS}, _AUTHOR)
        yield database


@contextmanager
def _copy_database(database: Database, directory: Path) -> Iterator[Database]:
    path = directory / "copy.db"
    with closing(sqlite3.connect(database.url.database)) as source, closing(sqlite3.connect(path)) as target:
        source.backup(target)
    with closing(Database(path)) as copy:
        yield copy


def _list_reading_files(plant_set: Path) -> list[Path]:
    return sorted((plant_set / "readings").iterdir())


def _load_and_analyse(database: Database, files: Iterable[Path] = ()) -> None:
    for path in files:
        load_file(database, path, {})
    if failures := run_job(database):
        raise RuntimeError(f"The job failed: {failures}")


def _import_fault_labels(database: Database, plant_set: Path) -> None:
    """Import the faults of truth.csv that have ended by their device's latest hour."""
    faults = pd.read_csv(plant_set / "truth.csv").query("role == 'fault'")[["device", "start", "end"]]
    with database.write() as connection:
        latest_hours = {device.name: device.latest_hour for device in list_devices(connection)}
        ended_faults = faults[pd.to_datetime(faults["end"], utc=True) <= faults["device"].map(latest_hours)]
        label_csv = ended_faults.assign(verdict="fault").to_csv(index=False).encode()
        import_label_file(connection, "truth.csv", label_csv, "truth")


def _read_search(database: Database, search_id: int) -> StoredSearch:
    with database.read() as connection:
        return find_search(connection, search_id)


def _read_queue_keys(database: Database) -> set[EventKey]:
    """Select the stored events as a preview does: those that are not suppressed, from the first scored hour on."""
    with database.read() as connection:
        ground_truths = {
            device.id: read_device_history(connection, device.id).ground_truth for device in list_devices(connection)
        }
        events = list_newest_events(connection, EventFilter())
    return {
        (event.device_id, event.kind, event.start, event.end)
        for event in events
        if not (event.set_aside or event.outage_id)
        and ground_truths[event.device_id].overlaps_span((event.start, event.end))
    }


def _format_agreement(expected: set[EventKey], actual: set[EventKey]) -> str:
    return f"{len(expected & actual)} of {max(len(expected), len(actual))}"
