"""CPU time and memory on generated series."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.baselines import detect_with_dbscan, find_signal_peaks
from benchmarks.result_cache import Rows
from monitor.detectors import (
    DAMP,
    BaseDetector,
    DBSCANDetector,
    ExponentialMovingAverage,
    MovingAverage,
    PeakDetector,
    ShiftDetector,
    Stream,
)
from monitor.detectors.base import Floats, Indices, Mask

WINDOW_SIZE = 128
TRAINING_STEPS = 8192
STUMPY_STEPS = 65_536  # the longest series that stumpy is run on
LONG_SERIES_STEPS = 1_000_000
TIMED_STREAM_STEPS = 500


def make_noise(step_count: int, signal_count: int = 1) -> Floats:
    return np.random.default_rng(0).standard_normal((step_count, signal_count))


def make_random_walk(step_count: int, signal_count: int = 1) -> Floats:
    return make_noise(step_count, signal_count).cumsum(axis=0)


def make_cycle(step_count: int, signal_count: int = 1, period: int = 24) -> Floats:
    return np.sin(2 * np.pi * np.arange(step_count) / period)[:, None] + 0.1 * make_noise(step_count, signal_count)


def time_call[Result](function: Callable[[], Result], repeat_count: int = 1) -> tuple[float, Result]:
    """Return the minimum CPU time and the result. With repeats, that time excludes the loading of compiled code."""
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        result = function()
        times.append(time.process_time() - start)
    return min(times), result


def measure_top_discord() -> Rows:
    import stumpy

    def run_damp(X: Floats, **options: Any) -> Floats:
        return DAMP(WINDOW_SIZE, **options).fit(X[:TRAINING_STEPS]).decision_function(X)[TRAINING_STEPS:]

    def run_stumpy(X: Floats) -> Indices:
        return stumpy.stump(X[:, 0], WINDOW_SIZE).left_I_

    def add_row(title: str, step_count: int, seconds: float, stumpy_seconds: float, agreement: str) -> None:
        rows.append(
            {
                "series": title,
                "steps": f"{step_count:,}",
                "DAMP, s": seconds,
                "stumpy.stump, s": stumpy_seconds,
                "times faster": stumpy_seconds / seconds,
                "same top discord": agreement,
            }
        )

    # As in DAMP, a match may be adjacent to the window but must not overlap it.
    stumpy.config.STUMPY_EXCL_ZONE_DENOM = WINDOW_SIZE / (WINDOW_SIZE - 1.5)
    run_stumpy(make_random_walk(1000))  # compiles stumpy's kernels
    generators = {
        "random walk": make_random_walk,
        "noisy cycle": partial(make_cycle, period=WINDOW_SIZE),
        "noise": make_noise,
    }
    rows: Rows = []
    for name, make_series in generators.items():
        X = make_series(STUMPY_STEPS)
        stumpy_seconds, matches = time_call(partial(run_stumpy, X))
        profile = compute_match_distances(X[:, 0], matches)[TRAINING_STEPS - WINDOW_SIZE + 1 :]
        variants = [(name, {}, 3)]
        if make_series is make_random_walk:
            variants.append((f"{name}, `prune=False`", {"prune": False}, 1))
        for title, options, repeat_count in variants:
            seconds, scores = time_call(partial(run_damp, X, **options), repeat_count)
            is_same = scores.argmax() == profile.argmax() and np.isclose(scores.max(), profile.max())
            add_row(title, STUMPY_STEPS, seconds, stumpy_seconds, "yes" if is_same else "NO")
        seconds, _ = time_call(partial(run_damp, make_series(LONG_SERIES_STEPS)))
        extrapolated_seconds = stumpy_seconds * (LONG_SERIES_STEPS / STUMPY_STEPS) ** 2
        add_row(name, LONG_SERIES_STEPS, seconds, extrapolated_seconds, "stumpy extrapolated")

    X = make_random_walk(STUMPY_STEPS // 2)  # shows that stumpy's time is quadratic
    add_row("random walk", len(X), time_call(partial(run_damp, X), 3)[0], time_call(partial(run_stumpy, X))[0], "")
    return rows


def compute_match_distances(values: Floats, matches: Indices) -> Floats:
    windows = np.lib.stride_tricks.sliding_window_view(values, WINDOW_SIZE)
    normalized = (windows - windows.mean(axis=1, keepdims=True)) / windows.std(axis=1, keepdims=True)
    return np.linalg.norm(normalized - normalized[matches], axis=1)


def measure_first_call() -> Rows:
    def time_new_process(code: str) -> float:
        program = (
            f"import time, numpy; X = numpy.random.default_rng(0).random(4096); {code}; print(time.process_time())"
        )
        return min(float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(2))

    calls = {
        f"`{name}`": f"from monitor.detectors import {name}; {name}().fit(X[:2048]).predict(X[2048:])"
        for name in ("DAMP", "DBSCANDetector", "PeakDetector", "MovingAverage")
    }
    calls["`stumpy.stump`"] = f"import stumpy; stumpy.stump(X, {WINDOW_SIZE})"
    return [{"first call": title, "s": time_new_process(code)} for title, code in calls.items()]


def measure_peaks() -> Rows:
    values = make_noise(50_000)[:, 0]
    seconds, _ = time_call(partial(find_signal_peaks, values), 3)
    return [compare_throughput(PeakDetector, "a Python loop", len(values) / seconds)]


def measure_moving_averages() -> Rows:
    rolling = pd.Series(make_noise(LONG_SERIES_STEPS)[:, 0]).rolling(MovingAverage().window_size)
    seconds, _ = time_call(lambda: (rolling.mean(), rolling.std()), 5)
    return [
        compare_throughput(detector_class, "pandas' rolling mean and deviation", LONG_SERIES_STEPS / seconds)
        for detector_class in (MovingAverage, ExponentialMovingAverage)
    ]


def compare_throughput(detector_class: type[BaseDetector], baseline: str, baseline_rate: float) -> dict[str, object]:
    X = make_noise(LONG_SERIES_STEPS)
    seconds, _ = time_call(lambda: detector_class().fit(X[:TRAINING_STEPS]).predict(X), 5)
    rate = LONG_SERIES_STEPS / seconds
    return {
        "detector": f"`{detector_class.__name__}`",
        "steps/s": rate,
        "baseline": baseline,
        "its steps/s": baseline_rate,
        "times faster": rate / baseline_rate,
    }


def measure_dbscan(step_count: int) -> Rows:
    def run_default(X: Floats) -> Mask:
        return DBSCANDetector().fit(X).predict(X)

    def cluster_all_steps(X: Floats) -> Indices:
        return DBSCANDetector(max_points=None, follow_drift=False).fit(X).clusters(X)

    rows: Rows = []
    for name, X in {"daily cycle": make_cycle(step_count, 7), "random walk": make_random_walk(step_count, 7)}.items():
        run_baseline = partial(detect_with_dbscan, pd.DataFrame(X))
        baseline_seconds, _ = time_call(run_baseline)
        baseline_megabytes = measure_peak_megabytes(run_baseline)
        for mode, run_mode in {"default": run_default, "every step": cluster_all_steps}.items():
            seconds, _ = time_call(partial(run_mode, X), 2)
            rows.append(
                {
                    "series": name,
                    "hours": f"{step_count:,}",
                    "mode": mode,
                    "s": seconds,
                    "scikit-learn, s": baseline_seconds,
                    "times faster": baseline_seconds / seconds,
                    "MB": measure_peak_megabytes(partial(run_mode, X)),
                    "scikit-learn, MB": baseline_megabytes,
                }
            )
    return rows


def measure_peak_megabytes(function: Callable[[], object]) -> float:
    tracemalloc.start()
    function()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / 1e6


def measure_streaming() -> Rows:
    train, test = np.split(make_cycle(TRAINING_STEPS + 101_000, 4), [TRAINING_STEPS])
    detectors = PeakDetector(), MovingAverage(), ShiftDetector(), DBSCANDetector(), DAMP(24, history=TRAINING_STEPS)
    rows: Rows = []
    for detector in detectors:
        stream, position = detector.fit(train).stream(), 0
        row: dict[str, object] = {"detector": f"`{type(detector).__name__}`"}
        for timed_start in 1000, 100_000:
            stream.push(test[position:timed_start])
            position = timed_start + TIMED_STREAM_STEPS
            seconds, _ = time_call(partial(push_single_steps, stream, test[timed_start:position]))
            row[f"µs a step after {timed_start:,}"] = seconds / TIMED_STREAM_STEPS * 1e6
        rows.append(row)
    return rows


def push_single_steps(stream: Stream, values: Floats) -> None:
    for row in values:
        stream.push(row[None])
