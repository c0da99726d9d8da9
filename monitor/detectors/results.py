"""`Explanation`, which a detector computes, and `Detection`, which adds the alarms and the labels of the input."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True)
class Explanation:
    """A detector's scores and, if it computes them, each signal's contribution and expected value."""

    scores: NDArray[np.float64]  # steps
    contributions: NDArray[np.float64] | None = None  # steps × signals
    expected: NDArray[np.float64] | None = None  # steps × signals, in the signals' units, NaN where unknown


@dataclass(frozen=True, kw_only=True)
class Detection(Explanation):
    """The result of `BaseDetector.explain` and `Stream.push`."""

    thresholds: NDArray[np.float64]  # steps
    index: pd.Index | None  # of the input; None for an array
    columns: pd.Index | None  # of the input, else those of the training data; None if both were arrays
    sampling_step: pd.Timedelta | None  # of the input, else that of the training data; None if neither had times

    @property
    def alarms(self) -> NDArray[np.bool_]:
        return self.scores > self.thresholds

    def to_frame(self, field: Literal["scores", "contributions", "expected"] = "scores") -> pd.DataFrame:
        """Return a field with the input's index. "scores" has the columns `score`, `threshold` and `alarm`."""
        if field == "scores":
            return pd.DataFrame({"score": self.scores, "threshold": self.thresholds, "alarm": self.alarms}, self.index)
        if field not in ("contributions", "expected"):
            raise ValueError(f"field must be 'scores', 'contributions' or 'expected': got {field!r}")
        if getattr(self, field) is None:
            raise ValueError(f"This detector does not compute the field {field!r}")
        return pd.DataFrame(getattr(self, field), self.index, self.columns)

    def to_intervals(self, max_gap: int = 0) -> pd.DataFrame:
        """Return one row for each run of alarms. Runs with at most `max_gap` steps between them are merged.

        `start` and `end` are half-open: times if the input had a `DatetimeIndex`, else row positions. `signal` has
        the largest sum of contributions, and is None if the detector computes none.
        """
        if not max_gap >= 0:
            raise ValueError(f"max_gap must be 0 or more steps: got {max_gap!r}")
        alarm_rows = np.flatnonzero(self.alarms)
        first_rows = alarm_rows[np.diff(alarm_rows, prepend=-np.inf) > max_gap + 1]
        last_rows = alarm_rows[np.diff(alarm_rows, append=np.inf) > max_gap + 1]
        runs = [slice(first, last + 1) for first, last in zip(first_rows, last_rows, strict=True)]
        intervals = pd.DataFrame({"start": first_rows, "end": last_rows + 1, "step_count": last_rows + 1 - first_rows})
        if isinstance(self.index, pd.DatetimeIndex):
            intervals["start"] = self.index[first_rows]
            intervals["end"] = self.index[last_rows] + (self.sampling_step or pd.Timedelta(0))
        return intervals.assign(
            max_score=np.array([self.scores[run].max() for run in runs]),
            signal=[self._get_top_signal(run) for run in runs],
        )

    def _get_top_signal(self, rows: slice) -> Any:
        if self.contributions is None:
            return None
        column = int(self.contributions[rows].sum(axis=0).argmax())
        return column if self.columns is None else self.columns[column]
