"""The unit of work that a run submits to an executor, and its result. `monitor --help` imports this module."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto

from monitor.core.enums import Stage

DEFAULT_TIME_LIMIT = 300  # seconds for one detector call, which is at most one fit and a week of scores
SLOW_TIME_LIMIT_FACTOR = 6  # for the detectors of the slow stage

TaskProgressCallback = Callable[[float], None]  # receives the completed fraction


@dataclass(frozen=True)
class Task:
    """One stage of one device's analysis."""

    run_id: int
    worker: str
    device_id: int
    stage: Stage
    detector_override: tuple[str, ...]
    time_slice_seconds: float  # after this, the task pauses at its next commit
    disabled_detectors: Mapping[str, str] = field(default_factory=dict)  # name -> the error to store without a call


class TaskStatus(Enum):
    DONE = auto()
    PAUSED = auto()  # its time slice ended
    LEASE_UNAVAILABLE = auto()  # another worker has the device's lease, or the device was deleted
    CANCELLED = auto()  # by the executor or the cluster
    CRASHED = auto()  # its process exited
    TIMED_OUT = auto()


@dataclass(frozen=True)
class TaskResult:
    status: TaskStatus
    events_changed_since: datetime | None = None
    has_failure: bool = False  # the device, or a detector of this stage, has a stored error
    attempted_detectors: frozenset[str] = frozenset()  # includes the disabled ones that had work
    uses_gpu: bool = False
    failed_detector: str | None = None  # with CRASHED or TIMED_OUT, the detector that was running
    reason: str = ""  # with CRASHED or TIMED_OUT
