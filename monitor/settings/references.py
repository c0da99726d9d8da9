"""Finds and replaces the names of signals in a device's settings."""

from collections.abc import Mapping
from typing import Any

from monitor.core.expressions import list_signals, replace_signal
from monitor.settings.models import DeviceSettings


def get_referenced_signals(settings: DeviceSettings) -> set[str]:
    """Return the signals that the settings name, except calculated ones."""
    rule_signals = [name for rule in settings.rules for name in (*rule.agree, rule.signal)]
    expression_signals = [name for expression in settings.expressions for name in list_signals(expression)]
    running_signal = settings.running.signal if settings.running else None
    names = [*settings.signals, *settings.peaks, *rule_signals, *expression_signals, running_signal]
    return set(filter(None, names)) - settings.formulas.keys()


def replace_signal_references(settings: DeviceSettings, signal: str, new_name: str | None) -> dict[str, Any]:
    """Return the settings that change if `signal` becomes `new_name`, as JSON values.

    With None, the entries that use the signal are removed, and so are those that use a removed formula.
    """
    old_values = settings.model_dump(mode="json")
    values = old_values | _replace_in_values(old_values, signal, new_name)
    for formula_name in old_values["formulas"].keys() - values["formulas"].keys():
        values |= _replace_in_values(values, formula_name, None)
    return {name: value for name, value in values.items() if value != old_values[name]}


def replace_in_entry(entry: Mapping[str, Any], signal: str, new_name: str | None) -> dict[str, Any] | None:
    """Rename `signal` in a rule, a mode or the running rule. Return None if it uses a signal that is removed."""
    agree, condition = entry.get("agree", []), entry.get("when", "")
    if signal not in (entry.get("signal"), *agree, *list_signals(condition)):
        return dict(entry)
    if new_name is None:
        return None
    if condition:
        return {**entry, "when": replace_signal(condition, signal, new_name)}
    result = {**entry, "signal": new_name if entry["signal"] == signal else entry["signal"]}
    if agree:  # a merge can leave fewer signals to agree
        result["agree"] = list(dict.fromkeys(new_name if name == signal else name for name in agree))
        result["at_least"] = entry["at_least"] and min(entry["at_least"], len(result["agree"]))
    return result


def _replace_in_values(values: Mapping[str, Any], signal: str, new_name: str | None) -> dict[str, Any]:
    def replace_key(by_signal: Mapping[str, Any]) -> dict[str, Any]:
        moved = {new_name: by_signal[signal]} if new_name and signal in by_signal else {}
        return moved | {name: value for name, value in by_signal.items() if name != signal}  # in a merge, these win

    def replace_entries(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return list(filter(None, (replace_in_entry(entry, signal, new_name) for entry in entries)))

    return {
        "signals": replace_key(values["signals"]),
        "peaks": replace_key(values["peaks"]),
        "rules": replace_entries(values["rules"]),
        "modes": replace_entries(values["modes"]),
        "replacements": [
            entry | {"signals": list(signals)}
            for entry in values["replacements"]
            if (signals := replace_key(dict.fromkeys(entry["signals"])))
        ],
        "running": values["running"] and replace_in_entry(values["running"], signal, new_name),
        "formulas": {
            name: replace_signal(formula, signal, new_name or signal)
            for name, formula in values["formulas"].items()
            if new_name or (name != signal and signal not in list_signals(formula))
        },
    }
