"""Event quality of four simple methods on hourly means, as a reference for the product's.

  dbscan  Noise points and small clusters of one DBSCAN fit on the whole series, so it is not causal.
  peaks   A smoothed z-score per signal; an alarm needs peaks in three signals within a day.
  pca     Mahalanobis distance, refitted every 30 days on all earlier hours.
  forest  Isolation forest, refitted likewise.

Every alarm hour is one event. `python -m benchmarks score --help` defines the metrics.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.cluster import DBSCAN
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors

from benchmarks.result_cache import print_tables
from benchmarks.scoring import HOUR, Mask, read_spans, score_events
from monitor.simulator import simulate_plant, write_plant

type Floats = NDArray[np.float64]
type ScoreFunction = Callable[[Floats], Floats]

PLACEHOLDER = -9999
EPSILON = 1e-9
DBSCAN_SMOOTHING_HOURS = 4
DBSCAN_MIN_SAMPLES = 5
DBSCAN_RADIUS_QUANTILE = 0.98
DBSCAN_MIN_CLUSTER_FRACTION = 0.05
PEAK_AGREEMENT_HOURS = 24
PEAK_MIN_SIGNALS = 3
REFIT_HOURS = 30 * 24
THRESHOLD_QUANTILE = 0.999


def detect_with_dbscan(hourly: pd.DataFrame) -> Mask:
    """Flag the rows that scikit-learn's DBSCAN labels as noise or puts in a small cluster."""
    minimum, value_range = hourly.min(), hourly.max() - hourly.min()
    normalized = (hourly - minimum) / value_range.mask(value_range == 0, 1)
    imputed = normalized.fillna(normalized.mean())
    points = imputed.rolling(DBSCAN_SMOOTHING_HOURS, min_periods=1).mean().to_numpy()

    neighbor_distances, _ = NearestNeighbors(n_neighbors=DBSCAN_MIN_SAMPLES).fit(points).kneighbors()
    radius = np.quantile(neighbor_distances.max(axis=1), DBSCAN_RADIUS_QUANTILE)
    cluster_ids = DBSCAN(radius, min_samples=DBSCAN_MIN_SAMPLES).fit(points).labels_
    ids, sizes = np.unique(cluster_ids, return_counts=True)
    normal_ids = ids[(ids >= 0) & (sizes >= DBSCAN_MIN_CLUSTER_FRACTION * len(points))]
    return ~np.isin(cluster_ids, normal_ids)


def find_signal_peaks(values: Floats, window: int = 35, threshold: float = 3, influence: float = 0.8) -> Mask:
    """Flag values more than `threshold` standard deviations from the mean of the previous `window` values.

    A peak enters later windows blended with its predecessor, with the weight `influence`. This is a plain Python loop
    on purpose: it is also the speed baseline of `PeakDetector`.
    """
    history, is_peak = np.array(values, float), np.zeros(len(values), bool)
    for index, value in enumerate(values[window:], window):
        previous = history[index - window : index]
        is_peak[index] = abs(value - previous.mean()) > threshold * previous.std() + EPSILON
        if is_peak[index]:
            history[index] = influence * value + (1 - influence) * previous[-1]
    return is_peak


def detect_with_peaks(hourly: pd.DataFrame) -> Mask:
    is_peak = np.apply_along_axis(find_signal_peaks, 0, _fill_gaps(hourly))
    has_recent_peak = pd.DataFrame(is_peak).rolling(PEAK_AGREEMENT_HOURS, min_periods=1).sum().to_numpy() > 0
    return is_peak.any(axis=1) & (has_recent_peak.sum(axis=1) >= PEAK_MIN_SIGNALS)


def detect_with_refits(fit_model: Callable[[Floats], ScoreFunction], hourly: pd.DataFrame) -> Mask:
    """Score each block of `REFIT_HOURS` with a model of all earlier hours. A short series trains on its first 60%."""
    values = _fill_gaps(hourly)
    training_count = min(REFIT_HOURS, 3 * len(values) // 5)
    blocks = [np.zeros(training_count, bool)]
    while training_count < len(values):
        history = values[:training_count]
        standardized = (values - history.mean(axis=0)) / (history.std(axis=0) + EPSILON)
        training, block = standardized[:training_count], standardized[training_count:][:REFIT_HOURS]
        compute_scores = fit_model(training)
        blocks.append(compute_scores(block) > np.quantile(compute_scores(training), THRESHOLD_QUANTILE))
        training_count += REFIT_HOURS
    return np.concatenate(blocks)


def fit_mahalanobis(training: Floats) -> ScoreFunction:
    pca = PCA().fit(training)
    variances = pca.explained_variance_ + 1e-3  # regularized, since collinear signals give a variance of 0
    return lambda values: np.sum(np.square(pca.transform(values)) / variances, axis=1)


def fit_isolation_forest(training: Floats) -> ScoreFunction:
    forest = IsolationForest(random_state=0).fit(training)
    return lambda values: np.negative(forest.score_samples(values))


def _fill_gaps(hourly: pd.DataFrame) -> Floats:
    return hourly.ffill().bfill().to_numpy(float)


BASELINES: dict[str, Callable[[pd.DataFrame], Mask]] = {
    "dbscan": detect_with_dbscan,
    "peaks": detect_with_peaks,
    "pca": partial(detect_with_refits, fit_mahalanobis),
    "forest": partial(detect_with_refits, fit_isolation_forest),
}


def detect_baseline_events(plant_set: Path, name: str) -> pd.DataFrame:
    """Run `BASELINES[name]` on each file in `plant_set`/readings, and return its events for `score_events`."""
    frames = []
    for path in sorted((plant_set / "readings").iterdir()):
        hourly = _read_hourly_means(path)
        starts = hourly.index[BASELINES[name](hourly)]
        frames.append(pd.DataFrame({"device": path.stem, "start": starts, "end": starts + HOUR}))
    return pd.concat(frames, ignore_index=True)


def _read_hourly_means(path: Path) -> pd.DataFrame:
    """Read a CSV or Parquet file with timestamps in its first column and one column per signal."""
    table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path, na_values=[PLACEHOLDER])
    table.index = pd.to_datetime(table.pop(table.columns[0]), utc=True)
    return table.resample(HOUR).mean().dropna(axis="columns", how="all")


def main(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "plant_sets",
        metavar="PLANT_SET",
        nargs="*",
        type=Path,
        help="a directory with readings/ and truth.csv (default: the simulated plant)",
    )
    parser.add_argument("--only", nargs="+", choices=BASELINES, default=list(BASELINES), help="the methods to run")
    options = parser.parse_args(argv)
    for plant_set in options.plant_sets:
        if not ((plant_set / "truth.csv").is_file() and (plant_set / "readings").is_dir()):
            parser.error(f"{plant_set} must contain readings/ and truth.csv")

    with tempfile.TemporaryDirectory() as temporary_directory:
        if not options.plant_sets:
            options.plant_sets = [Path(temporary_directory, "simulated")]
            write_plant(simulate_plant(), options.plant_sets[0])
        rows = []
        for plant_set in options.plant_sets:
            truth = read_spans(plant_set / "truth.csv")
            for name in options.only:
                metrics = score_events(truth, detect_baseline_events(plant_set, name))
                rows.append({"set": plant_set.resolve().name, "method": name, **metrics})
    print_tables({"baselines": rows})
