"""The results of a week's comparison for one device. They are stored as JSON."""

from dataclasses import dataclass, field
from datetime import datetime

from pydantic import TypeAdapter

from monitor.pipeline.sisters.model import JsonFloats, TypeModel


@dataclass(frozen=True)
class Deviation:
    """A signal's lasting distance from the sisters. Distances are in the signal's unit."""

    since: datetime  # the week in which it was found
    origin: float  # the distance that was usual for the device
    threshold: float  # it lasts while the distance is this far from `origin`; negative for a signal that is too low


@dataclass(frozen=True)
class DeviceHistory:
    """What one week's comparison of a device passes on to the next."""

    usual_distances: dict[str, float] = field(default_factory=dict)
    deviations: dict[str, Deviation] = field(default_factory=dict)


@dataclass(frozen=True)
class NewDeviceLimits:
    """What a device without models of its own borrows from a type. The arrays have a value for each signal."""

    profile: str  # a sister's, as JSON
    # These two have a row for distances below and one for those above, with NaN for a signal that is not judged.
    hour_limits: JsonFloats  # of one hour's distance
    lasting_limits: JsonFloats  # of a distance that lasts for several hours
    excursion_limits: JsonFloats  # of the movement within an hour; see `compute_spreads`
    spreads: JsonFloats  # the constant distance that a sound sister may have
    usual_leverages: JsonFloats
    lows: JsonFloats  # the range of values in which a device is like the type
    highs: JsonFloats


@dataclass(frozen=True)
class Reference:
    """What a device needs to score one week's hours against one type. It has `deviations` or `limits`."""

    signals: list[str]
    model: TypeModel
    centres: JsonFloats  # the median sister's residuals
    deviations: dict[str, Deviation] = field(default_factory=dict)
    limits: NewDeviceLimits | None = None
    is_stated: bool = False  # a user has given the new device this type


@dataclass(frozen=True)
class Comparison:
    week: datetime
    type_index: int | None  # equal for the week's sisters; None for a new device
    type_name: str  # empty for an inferred type
    history: DeviceHistory = field(default_factory=DeviceHistory)
    references: bytes | None = None  # a list of `Reference`; None if there is nothing to score


HISTORY_ADAPTER = TypeAdapter(DeviceHistory)
REFERENCES_ADAPTER = TypeAdapter(list[Reference])
