"""The step across devices: from each week's samples to each device's `Comparison`.

Its results depend on the samples alone, not on the devices' names, ids or order of arrival.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import compress
from typing import Self

import numpy as np

from monitor.core.time import WEEK, Span, floor_time
from monitor.pipeline.sisters.distances import TypeDistances
from monitor.pipeline.sisters.grouping import Behaviours, infer_types
from monitor.pipeline.sisters.references import REFERENCES_ADAPTER, Comparison, DeviceHistory, Reference
from monitor.pipeline.sisters.samples import Layout, Sample
from monitor.settings.models import DeviceSettings

_SAMPLE_WEEKS = 4  # for how long a sample stands for a device that is stopped, silent or behind
_NEW_DEVICE_WEEKS = 4  # a device normally has its own models within three weeks


@dataclass(frozen=True)
class FleetDevice:
    """A device that may be compared."""

    type_name: str  # empty if its type is inferred
    step: timedelta
    signals: tuple[str, ...]
    first_weeks: tuple[datetime, ...]  # those in which it may be a new device

    @classmethod
    def create(cls, settings: DeviceSettings, signals: Iterable[str], span: Span) -> Self:
        """`span` is the device's finished hours."""
        weeks = (floor_time(span[0], WEEK) + index * WEEK for index in range(_NEW_DEVICE_WEEKS))
        return cls(
            settings.type, settings.step, tuple(sorted(signals)), tuple(week for week in weeks if week < span[1])
        )


class Fleet[Key: Hashable]:
    """Compares `devices` week by week. `read_samples(week)` returns the serialized samples of that week by device.

    To resume at a later week, pass each device's latest earlier comparison as `latest_comparisons`.
    """

    def __init__(
        self,
        devices: Mapping[Key, FleetDevice],
        read_samples: Callable[[datetime], Mapping[Key, bytes]],
        latest_comparisons: Mapping[Key, Comparison] | None = None,
    ) -> None:
        self._devices, self._read_samples = devices, read_samples
        self._latest = dict(latest_comparisons or {})
        self._samples: dict[datetime, dict[Key, Sample]] = {}

    def compare_week(self, week: datetime) -> dict[Key, Comparison]:
        """Return the comparisons of the devices that have sisters. Call it for the weeks in ascending order."""
        samples = self._collect_samples(week)
        new_keys = [
            key
            for key, device in self._devices.items()
            if key not in self._samples[week] and key not in samples and week in device.first_weeks
        ]
        comparisons: dict[Key, Comparison] = {}
        references: dict[Key, list[Reference]] = defaultdict(list)
        for type_index, (type_name, members) in enumerate(self._find_types(week, samples)):
            distances = TypeDistances.measure([samples[key] for key in members])
            for index, key in enumerate(members):
                history = self._latest[key].history if key in self._latest else DeviceHistory()
                if distances:
                    history = distances.update_history(index, history, week)
                    references[key] += [distances.build_reference(history.deviations)] if history.deviations else []
                comparisons[key] = Comparison(week, type_index, type_name, history)
            if distances and (keys := [key for key in new_keys if self._may_join(key, type_name, samples[members[0]])]):
                reference = distances.build_new_device_reference()
                for key in keys:
                    references[key].append(replace(reference, is_stated=bool(self._devices[key].type_name)))
                    comparisons[key] = Comparison(week, None, self._devices[key].type_name)
        self._latest |= comparisons
        return comparisons | {
            key: replace(comparisons[key], references=REFERENCES_ADAPTER.dump_json(device_references))
            for key, device_references in references.items()
            if device_references
        }

    def _collect_samples(self, week: datetime) -> dict[Key, Sample]:
        """Return each device's latest sample that is not empty, ordered by content."""
        self._samples = {
            start: self._samples[start] if start in self._samples else self._parse_samples(start)
            for start in (week - age * WEEK for age in reversed(range(_SAMPLE_WEEKS)))
        }
        latest = {
            key: sample for samples in self._samples.values() for key, sample in samples.items() if sample.signals
        }
        return dict(sorted(latest.items(), key=lambda item: item[1].rows.tobytes()))

    def _parse_samples(self, week: datetime) -> dict[Key, Sample]:
        return {key: Sample.from_bytes(data) for key, data in self._read_samples(week).items() if key in self._devices}

    def _find_types(self, week: datetime, samples: Mapping[Key, Sample]) -> Iterator[tuple[str, list[Key]]]:
        """Yield the name and the members of each type of at least two devices."""
        for keys in self._group_by_signals(samples):
            signals = sorted({signal for key in keys for signal in samples[key].signals})
            behaviours = Behaviours.measure(np.array([samples[key].select_signals(signals) for key in keys]))
            stated_names = np.array([self._devices[key].type_name for key in keys], object)
            former = [self._get_former_type(key, week) for key in keys]
            former_names = np.array([comparison and comparison.type_name for comparison in former], object)
            former_indices = np.array([comparison and comparison.type_index for comparison in former], object)
            is_free, types = stated_names == "", []
            for name in sorted(set(stated_names) - {""}):
                joining = behaviours.find_similar(stated_names == name, is_free, former_names == name)
                types.append((name, joining | (stated_names == name)))
                is_free = is_free & ~joining
            former_types = [former_indices == index for index in sorted(set(former_indices) - {None})]
            types += [("", members) for members in infer_types(behaviours, is_free, former_types)]
            yield from ((name, list(compress(keys, members))) for name, members in types if members.sum() > 1)

    def _group_by_signals(self, samples: Mapping[Key, Sample]) -> Iterable[list[Key]]:
        """A device joins the most common layout that is close to its own. A stated type follows most of its devices."""
        layouts = {key: sample.layout for key, sample in samples.items()}
        common_layouts: dict[Layout, Layout] = {}
        distinct_layouts: list[Layout] = []
        for layout, _ in Counter(layouts.values()).most_common():
            common_layouts[layout] = next(filter(layout.is_close_to, distinct_layouts), layout)
            if common_layouts[layout] == layout:
                distinct_layouts.append(layout)
        stated_layouts: dict[str, Counter[Layout]] = defaultdict(Counter)
        for key, layout in layouts.items():
            stated_layouts[self._devices[key].type_name][common_layouts[layout]] += 1
        groups: dict[Layout, list[Key]] = defaultdict(list)
        for key, layout in layouts.items():
            type_name = self._devices[key].type_name
            groups[stated_layouts[type_name].most_common(1)[0][0] if type_name else common_layouts[layout]].append(key)
        return (keys for keys in groups.values() if len(keys) > 1)

    def _get_former_type(self, key: Key, week: datetime) -> Comparison | None:
        latest = self._latest.get(key)
        return latest if latest and latest.week == week - WEEK else None

    def _may_join(self, key: Key, type_name: str, member: Sample) -> bool:
        device = self._devices[key]
        if device.step.total_seconds() != member.step_seconds:
            return False
        if device.type_name:
            return device.type_name == type_name
        return Layout(member.layout.signals.intersection(device.signals), member.step_seconds).is_close_to(
            member.layout
        )


def list_weeks(devices: Iterable[FleetDevice], sample_weeks: Collection[datetime]) -> list[datetime]:
    """List the weeks in which a device may have a comparison: those with samples, and the first of each device."""
    return sorted({*sample_weeks, *(week for device in devices for week in device.first_weeks)})
