"""The time of the feedback step on a large site, and the calibration of its probabilities, on synthetic events."""

import argparse
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
from sqlalchemy import select

from benchmarks.databases import add_postgres_option, create_empty_database
from monitor.core.arrays import Mask
from monitor.core.time import DAY, HOUR
from monitor.feedback.service import get_feedback_status, update_predictions
from monitor.feedback.similarity import find_similar_events
from monitor.review.verdicts import record_verdict
from monitor.storage import schema
from monitor.storage.database import Database
from monitor.storage.device_registration import register_readings

_START = datetime(2024, 1, 1, tzinfo=UTC)
_HISTORY_DURATION = 730 * DAY
_SIGNALS = ["flow", "pressure", "vibration", "bearing", "current", "speed", "liquid"]
_SIGNAL_FRACTIONS = (0.8, 0.1, 0.1)
_ATTRIBUTION_FIELDS = {"actual": 1.5, "expected": 1.0, "size": 0.5, "detector": "relation", "direction": "above"}
_events = schema.events.c


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    for option, default in {"--devices": 1_000, "--events": 50_000, "--reviewed": 5_000}.items():
        parser.add_argument(option, type=int, default=default, metavar="COUNT", help="default: %(default)s")
    add_postgres_option(parser)
    options = parser.parse_args(argv)
    with (
        tempfile.TemporaryDirectory() as directory,
        create_empty_database(Path(directory), options.postgres_url) as database,
    ):
        is_real = _insert_events(database, options.devices, options.events, options.reviewed)
        _print_timings(database, options.events)
        _print_calibration(database, is_real, options.reviewed)


def _insert_events(database: Database, device_count: int, event_count: int, reviewed_count: int) -> Mask:
    """Insert events, the oldest with their true verdict. Return whether each is real.

    The log odds of being real are linear in the log magnitude, with an offset for the top signal and for the device.
    """
    rng = np.random.default_rng(0)
    device_indices = rng.integers(device_count, size=event_count)
    signal_indices = rng.integers(len(_SIGNALS), size=event_count)
    magnitudes = rng.lognormal(1.5, 1.5, event_count)
    device_offsets = rng.normal(0, 0.7, device_count)
    log_odds = np.log(magnitudes) - 1.5 + 0.8 * (signal_indices - 3) + device_offsets[device_indices]
    is_real = rng.logistic(size=event_count) < log_odds

    with database.write() as connection:
        units = dict.fromkeys(_SIGNALS, "")
        device_ids = [
            register_readings(connection, f"d{index}", units, _START, _START, live=False)
            for index in range(device_count)
        ]
        rows = []
        for index in range(event_count):
            start = _START + _HISTORY_DURATION * (index / event_count)
            end = start + int(rng.integers(1, 30)) * HOUR
            signals = np.roll(_SIGNALS, -signal_indices[index]).tolist()
            is_reviewed = index < reviewed_count
            true_verdict = "fault" if is_real[index] else "false_alarm"
            row = {
                "device_id": device_ids[device_indices[index]],
                "kind": "process",
                "start": start,
                "end": end,
                "raised_at": start + HOUR,
                "created_at": start,
                "ongoing": False,
                "severity": "low",
                "sentence": "",
                "detectors": ["relation"],
                "subject": signals[0],
                "strength": magnitudes[index],
                "priority": round(np.log2(1 + magnitudes[index]), 1),
                "signals": [
                    {"signal": signal, "share": fraction, **_ATTRIBUTION_FIELDS}
                    for signal, fraction in zip(signals, _SIGNAL_FRACTIONS, strict=False)
                ],
                "status": "reviewed" if is_reviewed else "candidate",
                "verdict": true_verdict if is_reviewed else None,
                "confirmed": is_reviewed and bool(is_real[index]),
                "verdict_from": end if is_reviewed else None,
            }
            rows.append(row)
        connection.execute(schema.events.insert(), rows)
    return is_real


def _print_timings(database: Database, event_count: int) -> None:
    _print_duration("first pass", lambda: update_predictions(database))
    _print_duration("nothing new", lambda: update_predictions(database))
    with database.write() as connection:
        connection.execute(
            schema.events.update().where(_events.id > event_count - 20).values(schema.MARK_EVENT_CHANGED)
        )
    _print_duration("20 new events", lambda: update_predictions(database))
    with database.write() as connection:
        record_verdict(connection, [event_count], "fault", "benchmark", {})
    _print_duration("a new verdict", lambda: update_predictions(database))
    with database.read() as connection:
        _print_duration("similar events", lambda: find_similar_events(connection, event_count - 1))


def _print_duration(title: str, function: Callable[[], object]) -> None:
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    function()
    cpu_seconds, wall_seconds = time.process_time() - cpu_start, time.perf_counter() - wall_start
    print(f"{title:32}{cpu_seconds:7.3f} s of CPU{wall_seconds:8.3f} s", flush=True)


def _print_calibration(database: Database, is_real: Mask, reviewed_count: int) -> None:
    """For the unreviewed events in five bins of probability, print the mean probability and the real fraction."""
    with database.read() as connection:
        probabilities = np.array(connection.scalars(select(_events.chance).order_by(_events.id)).all(), float)
        suppressed_ids = np.array(
            connection.scalars(select(_events.id).where(_events.status == "set_aside")).all(), int
        )
        print(*get_feedback_status(connection).sentences, sep="\n")
    print(f"Real, yet set aside: {is_real[suppressed_ids - 1].sum()}.")
    unreviewed = pd.DataFrame({"probability": probabilities, "real": is_real}).iloc[reviewed_count:]
    print(unreviewed.groupby(pd.cut(unreviewed["probability"], np.linspace(0, 1, 6))).mean().round(2))
