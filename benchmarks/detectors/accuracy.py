"""Accuracy on labelled datasets. A method maps a series' training and test values to scores and alarms."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.detectors.datasets import read_dataset
from benchmarks.result_cache import Rows
from benchmarks.scoring import score_points
from monitor import detectors
from monitor.detectors.base import Floats, Mask

type Method = Callable[[Floats, Floats], tuple[Floats, Mask]]


def run_detector(
    class_name: str, train: Floats, test: Floats, center_scores: bool = False, **options: Any
) -> tuple[Floats, Mask]:
    detector = getattr(detectors, class_name)(**options).fit(train)
    detection = detector.explain(test)
    scores, alarms = detection.scores, detection.alarms
    if center_scores:  # UCR evaluates an anomaly's position, and a score is assigned to its window's last step
        shift = detector.window_size_ // 2
        scores, alarms = (np.pad(values[shift:], (0, shift)) for values in (scores, alarms))
    return scores, alarms


def alarm_on_every_step(train: Floats, test: Floats) -> tuple[Floats, Mask]:
    return np.ones(len(test)), np.ones(len(test), bool)


def run_matrix_profile(train: Floats, test: Floats) -> tuple[Floats, Mask]:
    from dtaianomaly.anomaly_detection import MatrixProfileDetector

    window_size = detectors.DAMP().fit(train).window_size_
    scores = MatrixProfileDetector(window_size, novelty=True).fit(train).decision_function(test)
    return scores, np.zeros(len(test), bool)


def run_isolation_forest(train: Floats, test: Floats) -> tuple[Floats, Mask]:
    from dtaianomaly.anomaly_detection import IsolationForest

    detector = IsolationForest(16, random_state=0).fit(train)
    scores = detector.decision_function(test)
    return scores, scores > detectors.pot_threshold(detector.decision_function(train))


DETECTOR_CLASS_NAMES = (
    "ShiftDetector",
    "RelationDetector",
    "ForecastBand",
    "DBSCANDetector",
    "PeakDetector",
    "MovingAverage",
    "ExponentialMovingAverage",
    "DAMP",
    "MultiLengthDAMP",
    "MTADTCGA",
)
DEFAULT_METHODS: dict[str, Method] = {
    **{class_name: partial(run_detector, class_name) for class_name in DETECTOR_CLASS_NAMES},
    "dtaianomaly's IsolationForest": run_isolation_forest,
    "always alarming": alarm_on_every_step,
}
METHODS_BY_DATASET: dict[str, dict[str, Method]] = {
    "ucr": {
        "DAMP": partial(run_detector, "DAMP", center_scores=True),
        "DAMP(sharpen=True)": partial(run_detector, "DAMP", center_scores=True, sharpen=True),
        "MultiLengthDAMP": partial(run_detector, "MultiLengthDAMP", center_scores=True),
        "dtaianomaly's MatrixProfileDetector": run_matrix_profile,
    },
    "skab": DEFAULT_METHODS,
    "nab": DEFAULT_METHODS,
}


def measure_accuracy(title: str, method: Method, directory: Path) -> Rows:
    trains, tests, labels = read_dataset(directory)
    method(trains[0], tests[0])  # a warm-up, so that imports and compilation are not timed
    start = time.process_time()
    scores, alarms = zip(*map(method, trains, tests, strict=True), strict=True)
    seconds = time.process_time() - start
    metrics = score_points(labels, scores, alarms)
    if directory.name == "ucr":
        return [{"detector": title, "top hit": metrics["top_hit"], "s": seconds}]
    false_alarm_rate = np.concatenate(alarms)[~np.concatenate(labels)].mean()
    return [
        {
            "detector": title,
            "F1": metrics["f1"],
            "AUC-PR": metrics["auc_pr"],
            "healthy steps alarmed": f"{false_alarm_rate:.1%}",
            "s": seconds,
        }
    ]
