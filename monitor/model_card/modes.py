"""The card's row for each operating mode, inferred or stated, with its share of the time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from monitor.core.arrays import Mask
from monitor.core.enums import State
from monitor.core.formatting import format_duration, format_number
from monitor.core.time import HOUR
from monitor.model_card.history import RecentHistory
from monitor.pipeline.events.descriptions import SignalName
from monitor.pipeline.preprocessing.inferred_modes import InferredModes
from monitor.pipeline.preprocessing.stated_modes import CHANGING, NO_MODE
from monitor.settings.models import TREATMENT_TITLES, DeviceSettings

_MAX_LISTED_LOADS = 3
_RUNNING_STATES = (State.SCORED, State.LEARNING, State.IGNORED)


@dataclass(frozen=True)
class ModeSummary:
    """The fields are keys of `describe --json`."""

    name: str
    condition: str
    treatment: str
    is_stated: bool
    hours: int
    share: float  # of the card's span; the shares add up to 1


def summarize_modes(
    history: RecentHistory,
    settings: DeviceSettings,
    signal_names: Mapping[str, SignalName],
    mode_indices: NDArray[np.int8],
) -> list[ModeSummary]:
    """`mode_indices` is the result of `assign_modes` for the history. Inferred modes without hours are left out."""
    states, is_running = history.states, np.isin(history.states, _RUNNING_STATES)

    def summarize_mode(name: str, condition: str, treatment: str, mask: Mask, is_stated: bool = False) -> ModeSummary:
        count = int(np.count_nonzero(mask))
        return ModeSummary(
            name, condition, treatment, is_stated, round(count * settings.step / HOUR), count / len(states)
        )

    limits = ", ".join(_get_name(signal_names, name).label for name in history.profile.stops.limits)
    stated = [
        summarize_mode(
            mode.name, mode.when, TREATMENT_TITLES[mode.treatment], is_running & (mode_indices == index), True
        )
        for index, mode in enumerate(settings.modes)
    ]
    inferred = [
        summarize_mode(
            "Changing", "Partly in a mode that is modelled apart", "Not scored", is_running & (mode_indices == CHANGING)
        ),
        summarize_mode(
            "Off",
            _describe_stops(history, settings, signal_names),
            "Not scored",
            states == State.OFF,
            bool(settings.running),
        ),
        summarize_mode(
            "Starting",
            f"{format_duration(settings.starting_hours * HOUR)} after a stop or a change of mode",
            "Not scored",
            states == State.STARTING,
        ),
        summarize_mode("Limited", f"Held back by {limits or 'a limit'}", "Not scored", states == State.LIMITED),
        summarize_mode("No usable data", "", "Not scored", np.isin(states, (State.NO_DATA, State.BAD_DATA))),
    ]
    is_unstated, recurring = is_running & (mode_indices == NO_MODE), []
    if modes := history.profile.inferred_modes:
        inferred_indices, _ = modes.assign_hours(history.values, is_unstated)
        for index in range(1, len(modes.centroids)):
            condition, is_member = _describe_mode(modes, index, signal_names), is_unstated & (inferred_indices == index)
            recurring.append(summarize_mode(f"Mode {index + 1}", condition, TREATMENT_TITLES["separate"], is_member))
        is_unstated &= inferred_indices == 0
    running = summarize_mode("Running", "All other hours", "Modelled", is_unstated)
    return [running, *recurring, *stated, *(mode for mode in inferred if mode.share)]


def _describe_mode(modes: InferredModes, index: int, signal_names: Mapping[str, SignalName]) -> str:
    def describe_mean(signal: str, mean: float, usual_mean: float) -> str:
        name = _get_name(signal_names, signal)
        quantity = f"{format_number(mean)} {name.unit}".strip()
        return f"{name.label} is about {quantity}, not {format_number(usual_mean)}"

    return "; ".join(describe_mean(*entry) for entry in modes.list_distinguishing_signals(index))


def _describe_stops(history: RecentHistory, settings: DeviceSettings, signal_names: Mapping[str, SignalName]) -> str:
    def describe_level(signal: str, comparison: str, level: float) -> str:
        name = _get_name(signal_names, signal)
        return f"{name.label} is {comparison} {format_number(level)} {name.unit}".strip()

    if settings.running:
        return describe_level(settings.running.signal, "at most", settings.running.above)
    pattern = history.profile.stops
    if not pattern.observed:
        return "Several signals are near zero"
    conditions = [describe_level(signal, "under", level) for signal, level in pattern.idle_levels.items()]
    remainder = [f"{len(conditions) - _MAX_LISTED_LOADS} more are idle"] if len(conditions) > _MAX_LISTED_LOADS else []
    return " and ".join(conditions[:_MAX_LISTED_LOADS] + remainder)


def _get_name(signal_names: Mapping[str, SignalName], signal: str) -> SignalName:
    return signal_names.get(signal) or SignalName(signal)
