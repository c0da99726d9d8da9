"""Compares the results of the window functions and of the base class with those of dtaianomaly, on real series."""

from pathlib import Path

import numpy as np

from benchmarks.detectors.datasets import read_dataset
from benchmarks.result_cache import Rows
from monitor import detectors


def measure_agreement(directory: Path) -> Rows:
    from dtaianomaly import anomaly_detection, windowing

    class ReferenceDetector(anomaly_detection.BaseDetector):
        def _fit(self, X, y=None, **kwargs): ...

        def _decision_function(self, X):
            return np.abs(X)

    class AbsoluteValueDetector(detectors.BaseDetector):
        def _explain(self, series):
            return detectors.Explanation(np.abs(series.values[:, 0]))

    # Each call takes one of these pairs, a module with the window functions and a detector, and then a series.
    implementations = [
        (detectors, AbsoluteValueDetector().fit([1.0])),
        (windowing, ReferenceDetector(anomaly_detection.Supervision.UNSUPERVISED)),
    ]
    calls = {
        "`sliding_window`": lambda module, _, x: module.sliding_window(np.column_stack([x, -x]), 50, 7),
        "`reverse_sliding_window`": lambda module, _, x: module.reverse_sliding_window(x[:137], 50, 7, 1000),
        "`predict_proba`": lambda _, detector, x: detector.predict_proba(x),
        "`predict_confidence`, no ties": lambda _, detector, x: detector.predict_confidence(x[:1000].argsort() / 1),
        "`predict_confidence`": lambda _, detector, x: detector.predict_confidence(x),
        "`predict_confidence` with `X_train`": lambda _, detector, x: detector.predict_confidence(x[:500], x[-500:]),
    }
    for method in "fft", "acf", "mwf", "suss":
        calls[f"`compute_window_size`, {method}"] = lambda module, _, x, method=method: module.compute_window_size(
            x, method, relative_upper_bound=0.5, default_window_size=1
        )

    signals = [train[:, 0] for train in read_dataset(directory).trains]
    rows: Rows = []
    for title, call in calls.items():
        differences = []
        for signal in signals:
            actual, expected = (call(module, detector, signal) for module, detector in implementations)
            differences.append(np.abs(np.subtract(actual, expected)).max())
        equal_count = np.less(differences, 1e-9).sum()
        rows.append(
            {
                "function": title,
                "equal on": f"{equal_count} of {len(signals)}",
                "largest difference": float(max(differences)),
            }
        )
    return rows
