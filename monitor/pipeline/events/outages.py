"""Groups simultaneous silences of several devices into one outage of their source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypedDict

from monitor.core.time import HOUR
from monitor.pipeline.events.descriptions import describe_silence

OUTAGE_TOLERANCE = 2 * HOUR  # between the starts, and between the ends, of the silences of one outage


@dataclass(frozen=True)
class Silence:
    id: int  # of its event
    start: datetime
    end: datetime
    ongoing: bool


class OutageColumns(TypedDict):
    """The columns of `events` that depend on the outage."""

    outage_id: int | None  # the event that represents the outage, for every other event in it
    outage_devices: int  # the size of the outage, for the event that represents it
    sentence: str


def group_silences(silences: Sequence[Silence]) -> list[list[Silence]]:
    """Group the silences that start and end together. One that outlasts the others forms its own group."""
    groups: list[list[Silence]] = []
    open_groups: list[list[Silence]] = []
    for silence in sorted(silences, key=lambda silence: silence.start):
        open_groups = [group for group in open_groups if silence.start - group[0].start <= OUTAGE_TOLERANCE]
        for group in open_groups:
            if (group[0].ongoing and silence.ongoing) or abs(group[0].end - silence.end) <= OUTAGE_TOLERANCE:
                group.append(silence)
                break
        else:
            open_groups.append([silence])
            groups.append(open_groups[-1])
    return groups


def assign_outage(group: Sequence[Silence], get_rank: Callable[[Silence], Any]) -> dict[int, OutageColumns]:
    """Make the silence with the lowest rank represent `group`. Return the columns of each event, by id."""
    primary = min(group, key=get_rank)
    columns = {}
    for silence in group:
        device_count = len(group) if silence is primary else 1
        columns[silence.id] = OutageColumns(
            outage_id=None if silence is primary else primary.id,
            outage_devices=device_count if device_count > 1 else 0,
            sentence=describe_silence(silence.end - silence.start, device_count),
        )
    return columns
