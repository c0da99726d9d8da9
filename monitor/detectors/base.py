"""The detector base classes and their input and output types.

`BaseDetector` validates the input, sanitizes the scores, sets a default threshold, and saves the detector, so that a
subclass implements only its algorithm.
"""

import enum
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from monitor.detectors.adaptive_threshold import BudgetedThreshold
from monitor.detectors.parameters import ParameterMixin
from monitor.detectors.quantiles import compute_median
from monitor.detectors.results import Detection
from monitor.detectors.results import Explanation as Explanation
from monitor.detectors.serialization import deserialize_detector, serialize_detector
from monitor.detectors.threshold import pot_threshold

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

STEPS_PER_DAY = 24  # the defaults assume hourly values
MAX_SCORE = 1e30  # finite as a float32
FILE_EXTENSION = ".dtai"
_MAX_BACKWARD_FRACTION = 0.001  # of the rows; naive local times go back once a year
_MIN_SAMPLING_STEP_ROWS = 4  # with fewer, one missing row would change the median interval
_SAMPLING_STEP_TOLERANCE = 0.2  # relative; timestamps jitter, and months differ in length


class Supervision(enum.Enum):
    """The training data that a detector requires: none, healthy data, or labelled data."""

    UNSUPERVISED = 1
    SEMI_SUPERVISED = 2
    SUPERVISED = 3


@dataclass(frozen=True)
class Series:
    """A validated, evenly spaced time series. NaN is a missing value, and a row of only NaN is a gap."""

    values: Floats  # steps × signals
    times: NDArray[np.datetime64] | None = None  # UTC

    @classmethod
    def from_array(cls, X: ArrayLike) -> Series:
        """Validate and copy an array or a DataFrame of shape (steps, signals) or (steps,). Infinity becomes NaN."""
        times = None
        try:
            if isinstance(X, pd.DataFrame | pd.Series):
                if isinstance(X.index, pd.DatetimeIndex):
                    times = X.index.to_numpy("datetime64[us]")
                X = values if (values := X.to_numpy()).dtype == np.float64 else X.astype(np.float64)
            values = np.array(X, dtype=np.float64, order="C")
        except (TypeError, ValueError) as error:
            names = X.select_dtypes(exclude=["number", "bool"]).columns.tolist() if isinstance(X, pd.DataFrame) else []
            hint = f" (see the columns {names})" if names else ""
            raise ValueError(f"X must contain numbers only, with NaN for a missing value{hint}: {error}") from error
        if values.ndim not in (1, 2) or values.size == 0:
            raise ValueError(f"X must have the shape (steps, signals) or (steps,) and not be empty: got {values.shape}")
        if times is not None and np.count_nonzero(times[1:] < times[:-1]) > 1 + _MAX_BACKWARD_FRACTION * len(times):
            raise ValueError("The index of X must be in ascending order of time: pass X.sort_index()")
        values[np.isinf(values)] = np.nan
        return cls(values.reshape(len(values), -1), times)

    @cached_property
    def gaps(self) -> Mask:
        """True at each step where every signal is missing."""
        gaps = np.isnan(self.values[:, 0])
        gaps[gaps] = np.isnan(self.values[gaps]).all(axis=1)  # scans only the rows whose first signal is missing
        return gaps

    @cached_property
    def step_seconds(self) -> float | None:
        """The median interval between consecutive times, or None if there are too few times or they do not increase."""
        if self.times is None or len(self.times) < _MIN_SAMPLING_STEP_ROWS:
            return None
        seconds = compute_median(np.diff(self.times) / np.timedelta64(1, "s"))
        return seconds if seconds > 0 else None


# A stateful function that is called with the consecutive chunks of one series, and explains each chunk.
ChunkScorer = Callable[[Series], Explanation]


@dataclass(frozen=True)
class Stream:
    """Scores a series that arrives in chunks. Create one with `BaseDetector.stream`."""

    _detector: BaseDetector
    _follow: ChunkScorer  # the result of the detector's `_follower()`
    _tracker: BudgetedThreshold | None = None

    def push(self, X: ArrayLike) -> Detection:
        """Explain the next chunk, of shape (steps, signals). A rejected chunk leaves the stream's state unchanged."""
        return self._detector._detect_alarms(self._follow, self._tracker, X)


class BaseDetector(ParameterMixin, ABC):
    """The base class of all detectors. A subclass implements `_explain`, and `_fit` if it has fitted state.

    `save` stores the public attributes. So a subclass assigns each constructor parameter to an attribute of the same
    name, and its fitted state to attributes whose names end in `_`.
    """

    threshold_: float
    observed_mask_: Mask  # the signals that had a value in training; scoring treats the others as missing
    signal_names_: list[str] | None
    step_seconds_: float | None = None  # the sampling step of the training data; None without times
    adaptive_threshold = True  # whether the next `fit` lets the alarms' threshold rise above `threshold_`
    is_threshold_adaptive_ = False  # a detector that 0.1.0 saved has no such attribute

    def __init__(self, supervision: Supervision = Supervision.UNSUPERVISED) -> None:
        if not isinstance(supervision, Supervision):
            raise TypeError(f"supervision must be a Supervision: got {supervision!r}")
        self.supervision = supervision

    def _fit(self, series: Series) -> None:
        """Fit the model. Unless this sets `threshold_`, `fit` sets it to `pot_threshold` of the training scores.

        An override receives `y` and `warm_start` only if it declares parameters of those names.
        """

    @abstractmethod
    def _explain(self, series: Series) -> Explanation:
        """Score each step from that step and earlier ones only. A score must be 0 or more; NaN counts as 0."""

    def _follower(self) -> ChunkScorer:
        """Create the scorer of a new stream. The default calls `_explain` with `context` earlier steps prepended."""
        return _ContextScorer(self)

    @property
    def context(self) -> int:
        """The number of earlier steps to prepend to the first step that must be scored accurately."""
        return 7 * STEPS_PER_DAY

    def fit(self, X: ArrayLike, y: ArrayLike | None = None, **kwargs: Any) -> Self:
        """Fit the model and set `threshold_`. A detector that does not use `y` or `warm_start` ignores them."""
        series = self._start_fit(X, y)
        optional_arguments = {"y": y, "warm_start": kwargs.pop("warm_start", None)}
        fit_parameters = inspect.signature(self._fit).parameters
        declared_arguments = {name: value for name, value in optional_arguments.items() if name in fit_parameters}
        self._fit(series, **declared_arguments, **kwargs)
        if not self.is_fitted():
            self.threshold_ = pot_threshold(self._run_scorer(self._explain, series).scores[~series.gaps])
        return self

    def _start_fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Series:
        """Validate the training data, discard the thresholds of an earlier fit, and record the signals."""
        series = Series.from_array(X)
        if series.gaps.all():
            raise ValueError("X has no values to fit on: every step is a gap")
        if y is None and self.supervision is Supervision.SUPERVISED:
            raise ValueError(f"{type(self).__name__} is supervised: pass the labels as y")
        if y is not None and np.shape(y) != (len(series.values),):
            raise ValueError(f"y must have one label for each of the {len(series.values)} steps: got {np.shape(y)}")
        vars(self).pop("threshold_", None)  # on a refit, so that `is_fitted` shows whether `_fit` set it
        self.is_threshold_adaptive_ = self.adaptive_threshold
        self.observed_mask_ = np.asarray(~np.isnan(series.values).all(axis=0))
        self.signal_names_ = _get_signal_names(X)
        self.step_seconds_ = series.step_seconds
        return series

    def is_fitted(self) -> bool:
        return hasattr(self, "threshold_")

    def check_is_fitted(self) -> None:
        """Raise scikit-learn's `NotFittedError`, a `ValueError`, unless the detector is fitted."""
        if not self.is_fitted():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first")

    def explain(self, X: ArrayLike) -> Detection:
        """Return the scores and alarms, with each signal's contribution and expected value if they are computed."""
        self.check_is_fitted()
        return self._detect_alarms(self._explain, self._create_tracker(), X)

    def stream(self) -> Stream:
        """Create a stream, which scores chunks as `explain` scores their concatenation. A refit does not affect it."""
        self.check_is_fitted()
        snapshot = copy(self)
        return Stream(snapshot, snapshot._follower(), snapshot._create_tracker())

    def decision_function(self, X: ArrayLike) -> Floats:
        """Return one finite score per step, 0 on a gap. Higher is more anomalous."""
        return self._detect_alarms(self._explain, None, X).scores

    def predict(self, X: ArrayLike) -> Mask:
        """Return the alarms: True where the score is above the threshold."""
        return self.explain(X).alarms

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Return the scores, min-max scaled to [0, 1]. This is not causal, since the range depends on later steps."""
        scores = self.decision_function(X)
        low, high = float(scores.min()), float(scores.max())
        if low < high:
            return (scores - low) / (high - low)
        if high > 1:
            raise ValueError(f"Every score is {high}, which cannot be scaled to a probability: use decision_function")
        return scores

    def predict_confidence(
        self,
        X: ArrayLike,
        X_train: ArrayLike | None = None,
        contamination: float = 0.05,
        decision_scores_given: bool = False,
    ) -> Floats:
        """Return ExCeeD's confidence: the probability that a new reference sample gives each step the same class.

        The reference sample is `X_train`, or `X` without it. With `decision_scores_given`, both are scores already,
        and the detector need not be fitted.
        """
        from scipy.stats import binom

        if not 0 < contamination < 1:
            raise ValueError(f"contamination must be between 0 and 1: got {contamination}")
        get_scores = _validate_scores if decision_scores_given else self.decision_function
        scores = get_scores(X)
        reference_scores = np.sort(scores if X_train is None else get_scores(X_train))
        sample_size = len(reference_scores)
        outlier_probability = (np.searchsorted(reference_scores, scores, side="right") + 1) / (sample_size + 2)
        normal_count = sample_size - int(sample_size * contamination)
        anomaly_confidence = binom.sf(normal_count, sample_size, outlier_probability)
        is_anomalous = scores > np.quantile(reference_scores, 1 - contamination)
        return np.where(is_anomalous, anomaly_confidence, 1 - anomaly_confidence)

    def to_bytes(self) -> bytes:
        """Serialize the detector for `detector_from_bytes`."""
        return serialize_detector(self)

    def save(self, path: str | Path) -> None:
        """Write `to_bytes()` to `path`. Appends the extension `.dtai` and creates missing directories."""
        path, data = _ensure_extension(path), self.to_bytes()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)

    def _get_saved_attributes(self) -> dict[str, Any]:
        for name, parameter in inspect.signature(type(self)).parameters.items():
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and name not in vars(self):
                raise TypeError(f"Cannot save a {type(self).__name__}: assign its parameter {name} to self.{name}")
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _resolve_given_columns(self, given: Sequence[int | str]) -> list[int]:
        """Convert the parameter `given`, which lists column names or indices, to indices. Call it during `_fit`."""
        names, signal_count = self.signal_names_ or [], len(self.observed_mask_)
        if not np.iterable(given) or isinstance(given, str):
            raise ValueError(f"given must be a list of column names or indices, such as [0]: got {given!r}")
        columns = [names.index(signal) if signal in names else signal for signal in given]
        for column in columns:
            is_index = isinstance(column, int | np.integer) and not isinstance(column, bool)
            if not (is_index and -signal_count <= int(column) < signal_count):
                hint = f", or the names {names}" if names else " (X has no column names)"
                raise ValueError(f"given must list columns from 0 to {signal_count - 1}{hint}: got {column!r}")
        indices = [int(column) % signal_count for column in columns]
        if len(set(indices)) == signal_count:
            raise ValueError(f"given must leave at least one column to score: got {given!r}")
        return indices

    def _create_tracker(self) -> BudgetedThreshold | None:
        return BudgetedThreshold(self.threshold_) if self.is_threshold_adaptive_ else None

    def _detect_alarms(self, scorer: ChunkScorer, tracker: BudgetedThreshold | None, X: ArrayLike) -> Detection:
        series = self._to_scoring_series(X)
        explanation = self._run_scorer(scorer, series)
        thresholds = np.full(len(series.values), self.threshold_)
        if tracker:
            thresholds = tracker.compute_thresholds(explanation.scores, np.isfinite(series.values).sum(axis=1))
        step_seconds = series.step_seconds or self.step_seconds_
        return Detection(
            **vars(explanation),
            thresholds=thresholds,
            index=X.index if isinstance(X, pd.DataFrame | pd.Series) else None,
            columns=self._get_column_labels(X),
            sampling_step=pd.Timedelta(timedelta(seconds=step_seconds)) if step_seconds else None,
        )

    def _get_column_labels(self, X: ArrayLike) -> pd.Index | None:
        if isinstance(X, pd.DataFrame | pd.Series):
            return (X if isinstance(X, pd.DataFrame) else X.to_frame()).columns
        return pd.Index(self.signal_names_) if self.signal_names_ else None

    def _to_scoring_series(self, X: ArrayLike) -> Series:
        """Validate `X` against the training data, and set the signals outside `observed_mask_` to NaN."""
        self.check_is_fitted()
        series, names = Series.from_array(X), _get_signal_names(X)
        signal_count = len(self.observed_mask_)
        if names and self.signal_names_ and names != self.signal_names_:
            raise ValueError(f"The detector was fitted on the signals {self.signal_names_}, in that order: got {names}")
        if series.values.shape[1] != signal_count:
            raise ValueError(f"The detector was fitted on {signal_count} signals: got {series.values.shape[1]}")
        fitted_step, step = self.step_seconds_, series.step_seconds
        if fitted_step and step and abs(step / fitted_step - 1) > _SAMPLING_STEP_TOLERANCE:
            raise ValueError(
                f"The detector was fitted on a sampling step of {timedelta(seconds=fitted_step)}, but X has a step of "
                f"{timedelta(seconds=step)}: resample X, or fit on data with its step"
            )
        if self.observed_mask_.all():
            return series
        return replace(series, values=np.where(self.observed_mask_, series.values, np.nan))

    def _run_scorer(self, scorer: ChunkScorer, series: Series) -> Explanation:
        """Call `scorer`, then validate and sanitize its scores and contributions."""
        gaps, missing_mask = series.gaps, np.isnan(series.values)
        with np.errstate(over="ignore", invalid="ignore"):  # extreme values overflow, and are clipped below
            explanation = scorer(series)
        scores = np.asarray(explanation.scores, dtype=np.float64)
        if scores.shape != gaps.shape or ((scores < 0) & ~gaps).any():
            raise ValueError(f"{type(self).__name__}._explain must return one score of 0 or more for each step")
        contributions = explanation.contributions
        if contributions is not None:
            contributions = _sanitize_scores(contributions, missing_mask)
        return Explanation(_sanitize_scores(scores, gaps), contributions, explanation.expected)


class OnlineDetector(BaseDetector):
    """A detector that carries state from step to step. A subclass implements `_follower` instead of `_explain`."""

    @abstractmethod
    def _follower(self) -> ChunkScorer:
        """Create a scorer in its initial state, which is then called with each chunk of one series in order."""

    def _explain(self, series: Series) -> Explanation:
        return self._follower()(series)


class _ContextScorer:
    """The `ChunkScorer` of a stateless detector: it prepends the previous `context` steps to each chunk."""

    def __init__(self, detector: BaseDetector) -> None:
        self._detector = detector
        self._history: Series | None = None

    def __call__(self, chunk: Series) -> Explanation:
        segments = [chunk] if self._history is None else [self._history, chunk]
        values = np.concatenate([segment.values for segment in segments])
        segment_times = [segment.times for segment in segments if segment.times is not None]
        times = np.concatenate(segment_times) if len(segment_times) == len(segments) else None
        explanation = self._detector._explain(Series(values, times))

        history_start = max(len(values) - self._detector.context, 0)
        self._history = Series(values[history_start:], None if times is None else times[history_start:])
        chunk_rows = slice(-len(chunk.values), None)
        return Explanation(
            explanation.scores[chunk_rows],
            None if explanation.contributions is None else explanation.contributions[chunk_rows],
            None if explanation.expected is None else explanation.expected[chunk_rows],
        )


def detector_from_bytes(data: bytes) -> BaseDetector:
    """Deserialize the result of `to_bytes`. A class from outside this package must already be imported."""
    return deserialize_detector(data, BaseDetector)  # type: ignore[type-abstract]


def load_detector(path: str | Path) -> BaseDetector:
    """Load the detector that `save` wrote. `path` may omit the extension `.dtai`."""
    file_path = Path(path) if Path(path).is_file() else _ensure_extension(path)
    return detector_from_bytes(file_path.read_bytes())


def check_integer(name: str, value: object, minimum: int = 1) -> None:
    """Raise a ValueError about the parameter `name` unless `value` is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}: got {value!r}")


def _ensure_extension(path: str | Path) -> Path:
    return Path(path) if Path(path).suffix == FILE_EXTENSION else Path(f"{path}{FILE_EXTENSION}")


def _get_signal_names(X: object) -> list[str] | None:
    if not isinstance(X, pd.DataFrame):
        return None
    names = X.columns.tolist()
    return names if all(isinstance(name, str) for name in names) else None


def _validate_scores(scores: ArrayLike) -> Floats:
    values = Series.from_array(scores).values
    if values.shape[1] != 1 or np.isnan(values).any():
        raise ValueError("With decision_scores_given, X and X_train must contain one finite score per step")
    return values[:, 0]


def _sanitize_scores(scores: Floats, unscored_mask: Mask) -> Floats:
    """Return a copy clipped to [0, `MAX_SCORE`], with 0 for NaN and where `unscored_mask` is True."""
    sanitized: Floats = np.clip(scores, 0, MAX_SCORE, dtype=np.float64)
    np.copyto(sanitized, 0.0, where=unscored_mask | np.isnan(sanitized))
    return sanitized
