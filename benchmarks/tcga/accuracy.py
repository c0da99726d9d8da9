"""Reproduces the paper's tables 2 and 3. Labels are only used for the metrics; thresholds come from training data."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.detectors.datasets import Dataset, read_dataset
from benchmarks.result_cache import Rows
from benchmarks.scoring import score_points
from monitor import detectors as library
from monitor.detectors import MTADTCGA
from monitor.detectors.base import Mask

POT_LEVEL = 0.9  # as in the published evaluation protocol
HELD_OUT_SERIES = slice(1, None, 2)  # the default scoring and threshold were chosen on the others
METRIC_TITLES = {"adjusted_f1": "adjusted F1", "random_adjusted_f1": "at random", "f1": "F1", "auc_pr": "AUC-PR"}

OTHER_DETECTOR_NAMES = (
    "DBSCANDetector",
    "PeakDetector",
    "MovingAverage",
    "ExponentialMovingAverage",
    "ShiftDetector",
    "RelationDetector",
    "ForecastBand",
    "WearDetector",
)

# Table 3 has a frozen threshold, since an adaptive one would hide differences in the scores' levels.
VARIANT_PARAMETERS = MTADTCGA.paper().get_params() | {
    "window_size": 24,
    "hidden_size": 16,
    "batch_size": 128,
    "learning_rate": 0.003,
    "n_epochs": 20,
    "max_steps": 48,
    "patience": 2,
    "balance": True,
    "conditional": True,
    "reconstruction_weight": 0.03,
    "memory": 48,
    "robust": True,
    "adaptive_threshold": False,
}
MTAD_GAT_PARAMETERS = {"tcn": False, "attention": False, "ar": False}
ABLATIONS = {
    "MTAD-GAT": MTAD_GAT_PARAMETERS,
    "+TCN": MTAD_GAT_PARAMETERS | {"tcn": True},
    "+Attention": MTAD_GAT_PARAMETERS | {"attention": True},
    "+AR": MTAD_GAT_PARAMETERS | {"ar": True},
    "MTAD-TCGA": {},
}
VARIANT_SERIES = {"msl": slice(None), "smd": slice(1, 3)}  # of SMD, the two servers that the paper plots


def measure_compact_size(directory: Path, **parameters: Any) -> Rows:
    """Fit one model per series, and score all columns."""
    dataset = read_dataset(directory)
    detectors = [MTADTCGA(**parameters).fit(train) for train in dataset.trains]
    return compare_thresholds(directory.name, dataset, repr(detectors[0]), detectors)


def measure_paper_size(directory: Path, epoch_count: int, batch_size: int) -> Rows:
    """As published, fit one model per server, or one for all channels of a spacecraft with its commands unscored."""
    dataset = read_dataset(directory)
    parameters = {"n_epochs": epoch_count, "batch_size": batch_size, "level": POT_LEVEL}
    if directory.name == "smd":
        detectors = [MTADTCGA.paper(**parameters).fit(train) for train in dataset.trains]
    else:
        column_count = dataset.trains[0].shape[1]
        gap = np.full((1, column_count), np.nan)  # keeps a window from spanning two channels
        all_channels = np.vstack([segment for train in dataset.trains for segment in (train, gap)])
        detector = MTADTCGA.paper(**parameters, given=[*range(1, column_count)])
        detectors = [detector.fit(all_channels)] * len(dataset.trains)
    return compare_thresholds(directory.name, dataset, f"paper, n_epochs={epoch_count}", detectors)


def compare_thresholds(dataset_name: str, dataset: Dataset, size_title: str, detectors: Sequence[MTADTCGA]) -> Rows:
    """Return a row for each threshold, on all series and on the held-out half. `detectors` has one per series."""
    detections = [detector.explain(test) for detector, test in zip(detectors, dataset.tests, strict=True)]
    scores = [detection.scores for detection in detections]
    alarms_by_rule = {
        "adaptive": [detection.alarms for detection in detections],
        "frozen": [values > detector.threshold_ for values, detector in zip(scores, detectors, strict=True)],
    }
    rows: Rows = []
    for rule, alarms in alarms_by_rule.items():
        for series_title, selection in ("all", slice(None)), ("held out", HELD_OUT_SERIES):
            labels = dataset.labels[selection]
            metrics = score_points(labels, scores[selection], alarms[selection])
            row = {"set": dataset_name, "series": series_title, "size": size_title, "threshold": rule}
            metric_cells = {title: metrics[key] for key, title in METRIC_TITLES.items()}
            rows.append({**row, **metric_cells, "healthy steps alarmed": format_alarm_rate(labels, alarms[selection])})
    return rows


def measure_alarm_rates(directories: Sequence[Path], class_name: str) -> Rows:
    """Return one row with the percentage of healthy steps that alarm, with the frozen and the adaptive threshold."""
    row: dict[str, object] = {"detector": class_name}
    for directory in directories:
        dataset, frozen_alarms, adaptive_alarms = read_dataset(directory), [], []
        for train, test in zip(dataset.trains, dataset.tests, strict=True):
            detector = getattr(library, class_name)().fit(train)
            detection = detector.explain(test)
            frozen_alarms.append(detection.scores > detector.threshold_)
            adaptive_alarms.append(detection.alarms)
        rates = (format_alarm_rate(dataset.labels, alarms) for alarms in (frozen_alarms, adaptive_alarms))
        row[directory.name.upper()] = " / ".join(rates)
    return [row]


def format_alarm_rate(labels: Sequence[Mask], alarms: Sequence[Mask]) -> str:
    return f"{np.concatenate(alarms)[~np.concatenate(labels)].mean():.1%}"


def measure_variant(data_directory: Path, title: str, parameters: dict[str, Any], seeds: Sequence[int]) -> Rows:
    """Return one row with each metric's mean over `seeds`, and its standard deviation if there are several."""
    row: dict[str, object] = {"model": title}
    start = time.process_time()
    for dataset_name, selection in VARIANT_SERIES.items():
        trains, tests, labels = (arrays[selection] for arrays in read_dataset(data_directory / dataset_name))
        metrics_by_seed = []
        for seed in seeds:
            scores, alarms = [], []
            for train, test in zip(trains, tests, strict=True):
                detector = MTADTCGA(**VARIANT_PARAMETERS | parameters | {"seed": seed}).fit(train)
                detection = detector.explain(test)
                scores.append(detection.scores)
                alarms.append(detection.alarms)
            metrics_by_seed.append(score_points(labels, scores, alarms))
        for key in "auc_pr", "adjusted_f1":
            values = [metrics[key] for metrics in metrics_by_seed]
            std_suffix = f" ± {np.std(values, ddof=1):.3f}" if len(seeds) > 1 else ""
            row[f"{dataset_name.upper()} {METRIC_TITLES[key]}"] = f"{np.mean(values):.3f}{std_suffix}"
    return [row | {"s": (time.process_time() - start) / len(seeds)}]
