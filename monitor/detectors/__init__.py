"""Anomaly detectors for time series. The package imports nothing else of `monitor`. See docs/reference/detectors.md."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monitor.detectors.base import (
    BaseDetector,
    Explanation,
    OnlineDetector,
    Series,
    Stream,
    Supervision,
    detector_from_bytes,
    load_detector,
)
from monitor.detectors.residual.prediction import ForecastBand, RelationDetector, WearDetector
from monitor.detectors.residual.spread import SpreadDetector
from monitor.detectors.results import Detection
from monitor.detectors.schedule import ScheduleDetector
from monitor.detectors.shift import ShiftDetector
from monitor.detectors.threshold import pot_threshold
from monitor.detectors.windows import (
    check_is_valid_window_size,
    compute_window_size,
    reverse_sliding_window,
    sliding_window,
)

if TYPE_CHECKING:
    from monitor.detectors.damp.detector import DAMP, MultiLengthDAMP
    from monitor.detectors.dbscan import DBSCANDetector
    from monitor.detectors.neural.base import BaseNeuralDetector
    from monitor.detectors.neural.fleet import fit_together
    from monitor.detectors.neural.tcga import MTADTCGA
    from monitor.detectors.neural.tcga_residual import TCGAResidualDetector
    from monitor.detectors.rolling import ExponentialMovingAverage, MovingAverage, PeakDetector

# The module of each name that is imported on first use, because torch and numba take seconds to load.
_LAZY_MODULES = {
    "BaseNeuralDetector": "neural.base",
    "DAMP": "damp.detector",
    "DBSCANDetector": "dbscan",
    "ExponentialMovingAverage": "rolling",
    "MTADTCGA": "neural.tcga",
    "MovingAverage": "rolling",
    "MultiLengthDAMP": "damp.detector",
    "PeakDetector": "rolling",
    "TCGAResidualDetector": "neural.tcga_residual",
    "fit_together": "neural.fleet",
}

__all__ = [
    "DAMP",
    "MTADTCGA",
    "BaseDetector",
    "BaseNeuralDetector",
    "DBSCANDetector",
    "Detection",
    "Explanation",
    "ExponentialMovingAverage",
    "ForecastBand",
    "MovingAverage",
    "MultiLengthDAMP",
    "OnlineDetector",
    "PeakDetector",
    "RelationDetector",
    "ScheduleDetector",
    "Series",
    "ShiftDetector",
    "SpreadDetector",
    "Stream",
    "Supervision",
    "TCGAResidualDetector",
    "WearDetector",
    "check_is_valid_window_size",
    "compute_window_size",
    "detector_from_bytes",
    "fit_together",
    "load_detector",
    "pot_threshold",
    "reverse_sliding_window",
    "sliding_window",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
