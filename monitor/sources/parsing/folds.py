"""Resolves local times in a fold: the hour that occurs twice when daylight saving time ends."""

from dataclasses import dataclass, field
from datetime import datetime, tzinfo


def is_in_fold(local_time: datetime, zone: tzinfo) -> bool:
    first, second = (local_time.replace(tzinfo=zone, fold=fold).utcoffset() for fold in (0, 1))
    return first is not None and second is not None and first > second


@dataclass
class FoldState:
    """Tracks the rows of one series in one fold, in the order in which they were written."""

    observed_times: set[int] = field(default_factory=set)
    previous_time: int | None = None
    backward_step_count: int = 0

    @property
    def is_out_of_order(self) -> bool:
        return self.backward_step_count > 1

    def record_time(self, time: int) -> bool:
        """Return whether `time` is in the second occurrence: it is a duplicate, or time has stepped back."""
        self.backward_step_count += self.previous_time is not None and time < self.previous_time
        is_duplicate = time in self.observed_times
        self.previous_time = time
        self.observed_times.add(time)
        return is_duplicate or self.backward_step_count > 0
