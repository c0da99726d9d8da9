"""The one-sentence description of an event."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from monitor.core.enums import Problem
from monitor.core.formatting import format_duration, format_number
from monitor.pipeline.events.models import DetectorOutput, SignalAttribution
from monitor.settings.models import DeviceSettings

_MIN_MENTIONED_FRACTION = 0.15  # of the event's contribution, for a secondary signal to be named
_PROBLEM_TEXTS = {
    Problem.SILENT: "sent no data",
    Problem.PLACEHOLDER: "sent invalid values",
    Problem.FROZEN: "froze",
    Problem.DROPOUT: "dropped out to zero",
    Problem.IMPOSSIBLE: "read impossible values",
    Problem.JUMP: "jumped further than the process can",
    Problem.SPIKE: "had single readings far from all others",
    Problem.GLITCH: "had frequent single bad readings",
}


@dataclass(frozen=True)
class SignalName:
    """A signal's display name and unit."""

    label: str
    unit: str = ""
    is_calculated: bool = False


def get_signal_names(settings: DeviceSettings, units: Mapping[str, str]) -> dict[str, SignalName]:
    """Return the display name and unit of each signal, also calculated ones. `settings` override sources' `units`."""
    calculated = dict.fromkeys(settings.get_applicable_formulas(units), "")
    return {
        name: SignalName(
            settings.get_signal(name).label or name, settings.get_signal(name).unit or unit, name in calculated
        )
        for name, unit in {**units, **calculated}.items()
    }


def describe_process_event(
    signals: Sequence[SignalAttribution],
    outputs: Sequence[DetectorOutput],
    signal_names: Mapping[str, SignalName],
    duration: timedelta,
) -> str:
    if not signals:
        return f"Unusual behaviour, for {format_duration(duration)}"
    primary, name = signals[0], signal_names[signals[0].signal]
    unit = f"{name.unit} per hour".strip() if primary.is_rate else name.unit
    output = next(output for output in outputs if output.detector == primary.detector)
    if primary.size is None or primary.actual is None or primary.expected is None:
        deviation = "unusual"
    elif output.is_spread and primary.is_rate:
        deviation = f"starting {format_number(primary.actual, 2)} times an hour, against {primary.expected:.0f} usually"
    elif output.is_spread:
        actual, expected = _format_quantity(primary.actual, unit), _format_quantity(primary.expected, unit)
        deviation = f"moving by {actual} between readings, against {expected} usually"
    elif primary.direction == "around":
        deviation = f"swinging {_format_quantity(primary.size, unit)} either side of {output.baseline_text}"
    else:
        verb = "" if name.unit else "is "  # without a unit, the size would read as part of the signal's name
        deviation = f"{verb}{_format_quantity(primary.size, unit)} {primary.direction} {output.baseline_text}"
    others = [
        signal_names[other.signal].label
        for other in signals[1:]
        if other.deviates and other.share >= _MIN_MENTIONED_FRACTION
    ]
    suffix = f"; also {_join_labels(others)}" if others else ""
    return f"{name.label} {deviation}, for {format_duration(duration)}{suffix}"


def describe_broken_limit(broken: SignalAttribution, signal_names: Mapping[str, SignalName]) -> str:
    name = signal_names[broken.signal]
    if broken.expected is None or broken.direction == "around":
        return f"{name.label} outside its limits"
    return f"{name.label} {broken.direction} its limit of {_format_quantity(broken.expected, name.unit, digits=5)}"


def describe_new_inputs(signals: Sequence[str], signal_names: Mapping[str, SignalName]) -> str:
    return f"{_join_labels([signal_names[signal].label for signal in signals])} outside all that the models have seen"


def describe_data_event(
    signals: Sequence[SignalAttribution], signal_names: Mapping[str, SignalName], duration: timedelta
) -> str:
    primary = signals[0]
    problem = Problem[str(primary.problem).upper()]
    affected = [signal_names[other.signal].label for other in signals if other.problem == primary.problem]
    others = [signal_names[other.signal].label for other in signals if other.problem != primary.problem]
    measured_count = sum(not name.is_calculated for name in signal_names.values())
    subject = "All signals" if len(affected) == measured_count > 1 else _join_labels(affected)
    value = ""
    if problem is Problem.FROZEN and len(affected) == 1 and primary.actual is not None:
        value = f" at {_format_quantity(primary.actual or 0, signal_names[primary.signal].unit, digits=5)}"
    suffix = f"; also bad data from {_join_labels(others)}" if others else ""
    return f"{subject} {_PROBLEM_TEXTS[problem]}{value}, for {format_duration(duration)}{suffix}"


def describe_stop(duration: timedelta, demand: SignalAttribution | None, signal_names: Mapping[str, SignalName]) -> str:
    """`demand` is the input that called for running, if the stop is not unexpected for its length alone."""
    if demand is None or demand.expected is None:
        return f"Stopped for {format_duration(duration)}, far longer than it usually stops"
    name = signal_names[demand.signal]
    level = _format_quantity(demand.expected, name.unit)
    return f"Stopped for {format_duration(duration)} while {name.label} was {demand.direction} {level}"


def describe_new_codes(
    codes: Sequence[SignalAttribution], signal_names: Mapping[str, SignalName], duration: timedelta
) -> str:
    first, *others = (signal_names[code.signal].label for code in codes)
    suffix = f"; also new values in {_join_labels(others)}" if others else ""
    return f"{first} shows the new value {codes[0].actual:.0f}, for {format_duration(duration)}{suffix}"


def describe_silence(duration: timedelta, device_count: int = 1) -> str:
    source = "the device" if device_count == 1 else f"{device_count} devices at once, which points to their source"
    return f"No data from {source}, for {format_duration(duration)}"


def _format_quantity(value: float, unit: str, digits: int = 2) -> str:
    return f"{format_number(value, digits)} {unit}".strip()


def _join_labels(labels: Sequence[str]) -> str:
    if len(labels) > 3:
        labels = [*labels[:2], f"{len(labels) - 2} more signals"]
    return " and ".join(filter(None, [", ".join(labels[:-1]), labels[-1]]))
