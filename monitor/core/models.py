"""Records that both the pipeline and the storage layer use. Their fields are column names."""

from dataclasses import dataclass, field
from datetime import datetime

from monitor.core.time import get_current_time


@dataclass(frozen=True)
class StoredModel:
    """A serialized detector or profile. It applies from `effective` until the next model of the same name."""

    name: str
    effective: datetime
    trained_from: datetime
    trained_until: datetime
    signature: str  # hash of the signals and settings that it was fitted with
    data: bytes  # empty if its stored checksum did not match


@dataclass(frozen=True)
class Checkpoint:
    """One step of the analysis is complete up to `until`. With an `error`, it cannot advance."""

    until: datetime | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class NewLabel:
    """A verdict on a device and a span, before it is stored."""

    device_id: int
    start: datetime
    end: datetime
    verdict: str | None  # None withdraws the label that this one replaces
    author: str
    note: str = ""
    cause: str = ""
    fix: str = ""
    work_order: str = ""
    tag: str = ""
    signals: list[str] = field(default_factory=list)
    created_at: datetime = field(default_factory=get_current_time)
    event_id: int | None = None
    replaces_id: int | None = None
    changed_by: str = ""  # who made this version, if not its author


@dataclass(frozen=True, kw_only=True)
class Label(NewLabel):
    id: int
    effective: datetime | None  # the device's latest hour when the label was given; None if it had none
