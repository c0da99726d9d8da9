"""Assembles a device's model card from stored results. It fits and scores nothing."""

from dataclasses import dataclass, field

from monitor.core import names
from monitor.core.formatting import format_count
from monitor.core.local_time import TimeFormatter
from monitor.core.time import Span
from monitor.model_card.checks import CardWarning, HistoryChecks, check_delivery, check_names
from monitor.model_card.history import RecentHistory, read_recent_history
from monitor.model_card.modes import ModeSummary, summarize_modes
from monitor.model_card.signals import SignalSummary, summarize_signals
from monitor.pipeline.events.descriptions import get_signal_names
from monitor.pipeline.preprocessing.stated_modes import assign_modes
from monitor.pipeline.registry import get_detector_title
from monitor.storage.checkpoints import get_checkpoints, list_pending_changes
from monitor.storage.comparisons import list_sister_scored_ids
from monitor.storage.database import Connection
from monitor.storage.device_types import find_type_of_device
from monitor.storage.devices import Device, get_signal_units, list_devices
from monitor.storage.settings import get_device_settings, get_site_settings
from monitor.storage.state_codes import get_state_texts, ignore_state_tags, resolve_state_texts


@dataclass(frozen=True)
class ModelCard:
    """The fields are the keys of `describe --json`."""

    device: str
    summary: list[str]  # sentences on the state of the models, and on the hours that the figures cover
    warnings: list[CardWarning]
    is_outdated: bool = False  # the history is waiting to be analysed, or analysed again
    span: Span | None = None  # of the typical errors, the predictors and the modes' shares
    training_span: Span | None = None
    modes: list[ModeSummary] = field(default_factory=list)
    signals: list[SignalSummary] = field(default_factory=list)


def build_model_card(connection: Connection, device: Device) -> ModelCard:
    settings, units = get_device_settings(connection, device.id), get_signal_units(connection, device.id)
    warnings = [*check_names(device, list_devices(connection), list(units)), *check_delivery(device)]
    history = read_recent_history(connection, device, settings)
    is_pending = is_analysis_pending(connection, device)
    if history is None or is_pending:
        text = "The device is waiting for its analysis." if is_pending else "No hour of the device has been analysed."
        return ModelCard(device.name, [text], warnings, is_outdated=is_pending)

    time_formatter = TimeFormatter(get_site_settings(connection).timezone)
    signal_names = get_signal_names(settings, units)
    mode_indices = assign_modes(history.hourly, resolve_state_texts(connection, settings))
    if not device.retired_at:
        get_signal = ignore_state_tags(settings, units).get_signal
        watched_names = {name: signal_names[name] for name in units if get_signal(name).kind != "ignored"}
        warnings += HistoryChecks(device, settings, history, watched_names, mode_indices).list_warnings()
    return ModelCard(
        device.name,
        [*_summarize_history(history, time_formatter), *_describe_type(connection, device)],
        warnings,
        span=history.span,
        training_span=history.training_span,
        modes=summarize_modes(history, settings, signal_names, mode_indices),
        signals=summarize_signals(history, settings, signal_names, get_state_texts(connection)),
    )


def is_analysis_pending(connection: Connection, device: Device) -> bool:
    """Return whether the analysis of the whole history is queued or under way, so that stored results are partial."""
    if device.retired_at:
        return False
    changes = list_pending_changes(connection, device.id)
    if not device.latest_hour:
        return bool(changes)
    checkpoints = get_checkpoints(connection, device.id)
    has_events = any(checkpoint.until for name, checkpoint in checkpoints.items() if name.split()[0] == names.EVENTS)
    return not has_events or any(change.since is None for change in changes)


def _summarize_history(history: RecentHistory, time_formatter: TimeFormatter) -> list[str]:
    coverage = f"Errors, predictors and shares of time are those of {time_formatter.format_date_range(history.span)}"
    if history.profile.learning or not history.training_span:
        return ["Still learning: its own models take up to three weeks of data, with several days of running."]
    source = f", by the detector “{get_detector_title(history.detector)}”" if history.detector else ""
    return [f"Learned from {time_formatter.format_date_range(history.training_span)}.", f"{coverage}{source}."]


def _describe_type(connection: Connection, device: Device) -> list[str]:
    sentences = []
    if list_sister_scored_ids(connection, [device]):
        sentences.append(
            "Until then, it is scored with its sisters' models, in the hours in which it behaves like them."
        )
    if not (device_type := find_type_of_device(connection, device.id)):
        return sentences
    origin, sisters = "inferred" if device_type.is_inferred else "stated", len(device_type.members) - 1
    return [*sentences, f"Its {origin} type is “{device_type.name}”, with {format_count(sisters, 'sister')}."]
