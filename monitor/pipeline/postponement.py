"""When a refit that is due can wait, because the model still describes the latest hours."""

from dataclasses import dataclass
from datetime import timedelta

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.time import WEEK

_MIN_TRAINING_DURATION = 4 * WEEK


@dataclass(frozen=True)
class RefitPostponement:
    """Most of the time of a backfill goes to refits, and one more week changes little in a model of many."""

    max_weeks: int = 4  # the limit on a model's age
    max_growth: float = 0.25  # the same, as a fraction of the length of its training span
    max_level: float = 0.8  # of score / threshold in the latest week
    tolerated_fraction: float = 0.0  # of that week's scored hours may exceed `max_level`

    def covers_age(self, age: timedelta, training_duration: timedelta) -> bool:
        is_mature = training_duration >= _MIN_TRAINING_DURATION
        return is_mature and age < min(self.max_weeks * WEEK, self.max_growth * training_duration)

    def tolerates_levels(self, levels: Floats) -> bool:
        """`levels` are NaN in the hours that were not scored."""
        return bool(np.sum(levels > self.max_level) <= self.tolerated_fraction * np.sum(~np.isnan(levels)))
