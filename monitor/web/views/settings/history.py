"""Describes the differences between two versions of a device's settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from monitor.core.formatting import format_number
from monitor.core.local_time import TimeFormatter
from monitor.pipeline.registry import get_detector_title
from monitor.settings.models import TREATMENT_TITLES, DeviceSettings, Period, Range, Rule, SignalSettings
from monitor.storage.settings import SettingsVersion
from monitor.web.page_text import get_setting_title
from monitor.web.site import get_signal_title
from monitor.web.views.settings.changes import AUTOMATIC_KIND


@dataclass(frozen=True)
class SettingChange:
    title: str
    old: str
    new: str


def describe_settings_history(
    versions: list[SettingsVersion], time_formatter: TimeFormatter
) -> list[tuple[SettingsVersion, list[SettingChange]]]:
    """Return each version with its changes, newest first. The first version is compared with the built-in defaults."""
    settings_pairs = pairwise([DeviceSettings(), *(version.settings for version in versions)])
    history = [
        (version, describe_setting_changes(old, new, time_formatter))
        for version, (old, new) in zip(versions, settings_pairs, strict=True)
    ]
    return history[::-1]


def describe_setting_changes(
    old: DeviceSettings, new: DeviceSettings, time_formatter: TimeFormatter
) -> list[SettingChange]:
    old_texts, new_texts = (_format_settings(settings, old, new, time_formatter) for settings in (old, new))
    return [
        SettingChange(title, old_text, new_text)
        for (title, old_text), (_, new_text) in zip(old_texts, new_texts, strict=True)
        if old_text != new_text
    ]


def describe_rule_conditions(rule: Rule, settings: DeviceSettings) -> str:
    """Return what the rule requires of an event, as a sentence without its full stop."""
    conditions = []
    if rule.agree:
        signal_titles = ", ".join(get_signal_title(settings, signal) for signal in rule.agree)
        conditions.append(f"show in {rule.at_least or 'all'} of {signal_titles}")
    if rule.min_hours:
        conditions.append(f"last {_format_exact(rule.min_hours)} h")
    if rule.direction:
        conditions.append(f"lie {rule.direction} the predicted value")
    if rule.min_size:
        conditions.append(f"be off by {_format_exact(rule.min_size)} or more")
    scope = f" led by {get_signal_title(settings, rule.signal)}" if rule.signal else ""
    return f"An event{scope} must {' and '.join(conditions)}"


def _format_settings(
    settings: DeviceSettings, old: DeviceSettings, new: DeviceSettings, time_formatter: TimeFormatter
) -> Iterator[tuple[str, str]]:
    """Yield (title, value as text) for `settings`, which is either `old` or `new`.

    The titles cover the detectors, signals, windows and rules of both, so the two results can be compared in pairs.
    """
    running, healthy_period = settings.running, settings.healthy_period
    scalar_texts = {
        "label": settings.label or "none",
        "area": settings.area or "none",
        "type": settings.type or "inferred",
        "compare_with_sisters": _format_bool(settings.compare_with_sisters),
        "criticality": settings.criticality,
        "step_minutes": str(settings.step_minutes),
        "sensitivity": settings.sensitivity,
        "running": (
            f"{get_signal_title(new, running.signal)} is above {_format_exact(running.above)}"
            if running
            else "inferred"
        ),
        "starting_hours": _format_exact(settings.starting_hours),
        "silence_hours": _format_exact(settings.silence_hours),
        "quarantine_days": str(settings.quarantine_days),
        "relearn_days": str(settings.relearn_days),
        "healthy_period": _format_period(healthy_period, time_formatter) if healthy_period else "none",
        "dbscan_radius": _format_exact(settings.dbscan_radius) if settings.dbscan_radius else "automatic",
    }
    for name, text in scalar_texts.items():
        yield get_setting_title(name), text
    for detector in dict.fromkeys([*_list_named_detectors(old), *_list_named_detectors(new)]):
        for name, text in _format_detector_settings(settings, detector).items():
            yield f"{get_detector_title(detector)}, {get_setting_title(name).lower()}", text
    for signal in old.peaks | new.peaks:
        parameters = ", ".join(f"{name} {_format_exact(value)}" for name, value in settings.peaks.get(signal, ()))
        yield f"{get_setting_title('peaks')} of {get_signal_title(new, signal)}", parameters or "automatic"
    for signal in old.signals | new.signals:
        for name, text in _format_signal_settings(settings.get_signal(signal)).items():
            yield f"{get_signal_title(new, signal)}, {get_setting_title(name, SignalSettings).lower()}", text
    for window in dict.fromkeys([*old.maintenance, *new.maintenance]):
        text = _format_period(window, time_formatter) if window in settings.maintenance else "none"
        yield get_setting_title("maintenance"), text
    for name in old.formulas | new.formulas:
        yield f"Formula of {name}", settings.formulas.get(name, "none")
    modes = {mode.name: f"{TREATMENT_TITLES[mode.treatment].lower()} when {mode.when}" for mode in settings.modes}
    for name in dict.fromkeys(mode.name for mode in (*old.modes, *new.modes)):
        yield f"Mode “{name}”", modes.get(name, "none")
    for entry in dict.fromkeys([*old.replacements, *new.replacements]):
        text = f"{', '.join(entry.signals)}, {time_formatter.format_time(entry.time)}"
        yield get_setting_title("replacements"), text if entry in settings.replacements else "none"
    for rule_name in dict.fromkeys(rule.name for rule in (*old.rules, *new.rules)):
        descriptions = [describe_rule_conditions(rule, new) for rule in settings.rules if rule.name == rule_name]
        yield f"Rule “{rule_name}”", "; ".join(descriptions) or "none"


def _list_named_detectors(settings: DeviceSettings) -> list[str]:
    return [*settings.detectors, *settings.voters, *settings.threshold_factors]


def _format_detector_settings(settings: DeviceSettings, detector: str) -> dict[str, str]:
    return {
        "detectors": _format_bool(detector in settings.detectors),
        "voters": _format_bool(detector in settings.voters),
        "threshold_factors": f"× {_format_exact(settings.threshold_factors.get(detector, 1))}",
    }


def _format_signal_settings(settings: SignalSettings) -> dict[str, str]:
    return {
        "label": settings.label or "none",
        "unit": settings.unit or "the source's",
        "main": _format_bool(settings.main),
        "kind": settings.kind or AUTOMATIC_KIND,
        "hold_hours": _format_exact(settings.hold_hours) if settings.hold_hours else "automatic",
        "limits": _format_range(settings.limits),
        "possible": _format_range(settings.possible),
    }


def _format_range(value_range: Range) -> str:
    bounds = (("from", value_range.low), ("up to", value_range.high))
    return " ".join(f"{prefix} {_format_exact(bound)}" for prefix, bound in bounds if bound is not None) or "none"


def _format_period(period: Period, time_formatter: TimeFormatter) -> str:
    return time_formatter.format_span(period.start, period.end) + (f" ({period.reason})" if period.reason else "")


def _format_exact(value: float) -> str:
    """Use 12 significant digits, so that a small change is visible."""
    return format_number(value, 12)


def _format_bool(value: bool) -> str:
    return "yes" if value else "no"
