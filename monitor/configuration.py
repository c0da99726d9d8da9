"""Changes the settings of the site, a type or a device, with role checks and validation against the database.

A change maps a dotted name to a value, as in `{"signals.flow.main": False}`. None restores the inherited value. Some
checks run after the settings are written, and rely on a `Refusal` to roll back the caller's transaction.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from pydantic_core import to_jsonable_python

from monitor.core.enums import Role
from monitor.core.expressions import list_texts
from monitor.core.formatting import suggest_name
from monitor.errors import Refusal
from monitor.pipeline.preprocessing.formulas import validate_expressions
from monitor.pipeline.registry import validate_detector_settings
from monitor.settings.inheritance import KEYED_SETTINGS, Layer, subtract_inherited
from monitor.settings.models import DeviceSettings, SiteSettings, validate_settings
from monitor.settings.references import get_referenced_signals
from monitor.storage.database import Connection, require_role
from monitor.storage.devices import get_signal_units, list_devices, lock_device
from monitor.storage.settings import (
    get_all_device_settings,
    get_site_settings,
    list_settings_versions,
    lock_site,
    save_device_settings,
    save_site_settings,
)
from monitor.storage.state_codes import find_state_code, get_state_texts, resolve_state_texts

_SettingPath = tuple[str, ...]

_SETTINGS_KEYED_BY_SIGNAL = ("signals", "peaks")
_DEDICATED_COMMAND_HINTS = {
    "sources": "Change a source with `monitor sources`.",
    "alerts": "Change alerts with `monitor alerts`.",
    "types": "Change a device type with `monitor settings --type`.",
}


def configure_device(
    connection: Connection,
    device_id: int,
    changes: Mapping[str, Any],
    author: str,
    rescore: bool = False,
    tuning_id: int | None = None,
) -> None:
    """Apply `changes` from the device's latest hour on, or with `rescore` to its entire history."""
    require_role(connection, Role.EXPERT)
    lock_device(connection, device_id)
    signals = list(get_signal_units(connection, device_id))
    changes_by_path = {_parse_setting_path(name, signals): value for name, value in changes.items()}
    version = list_settings_versions(connection, device_id)[-1]
    layer = _change_layer(version.defaults, version.overrides, changes_by_path)
    changed_values = {path[0]: layer.get(path[0]) for path in changes_by_path}
    new_settings = save_device_settings(connection, device_id, changed_values, author, rescore, tuning_id)
    _validate_layer(connection, new_settings)
    inherited = list_settings_versions(connection, device_id)[-1].defaults
    _validate_added_signals(new_settings, [version.settings, _parse_layer(inherited)], signals, "device")


def validate_device_settings(connection: Connection, device_id: int, settings: DeviceSettings) -> None:
    """Refuse `settings` if `configure_device` would. It stores nothing, so that a preview can call it."""
    version, signals = list_settings_versions(connection, device_id)[-1], list(get_signal_units(connection, device_id))
    _validate_layer(connection, settings)
    _validate_added_signals(settings, [version.settings, _parse_layer(version.defaults)], signals, "device")


def configure_type(
    connection: Connection, type_name: str, changes: Mapping[str, Any], author: str, rescore: bool = False
) -> None:
    """Apply `changes` to the devices whose setting `type` is `type_name`, except where they have their own value."""
    require_role(connection, Role.EXPERT)
    lock_site(connection)
    device_ids = [key for key, settings in get_all_device_settings(connection).items() if settings.type == type_name]
    signals = _list_signals(connection, device_ids)
    changes_by_path = {_parse_setting_path(name, signals): value for name, value in changes.items()}
    if names := {path[0] for path in changes_by_path} & {"type", "label", *SiteSettings.model_fields}:
        raise Refusal(f"{min(names)} is not a setting of a device type.")
    site = get_site_settings(connection)
    layer = _change_layer(site.get_inherited_settings(""), site.types.get(type_name, {}), changes_by_path)
    types = {name: values for name, values in (site.types | {type_name: layer}).items() if values}
    new_site = save_site_settings(connection, {"types": types}, author)
    old_settings, new_settings = (_parse_layer(entry.get_inherited_settings(type_name)) for entry in (site, new_site))
    _validate_layer(connection, new_settings)
    if device_ids:
        _validate_added_signals(new_settings, [old_settings], signals, "type")
    _update_inheriting_devices(connection, device_ids, author, rescore)


def configure_site(connection: Connection, changes: Mapping[str, Any], author: str, rescore: bool = False) -> None:
    """Apply `changes` to the site. A device setting among them becomes the default for every device."""
    require_role(connection, Role.ADMIN)
    for name in changes:
        if hint := _DEDICATED_COMMAND_HINTS.get(name.partition(".")[0]):
            raise Refusal(hint)
    lock_site(connection)
    device_ids = list(get_all_device_settings(connection))
    has_signal_names = any(name.startswith(_SETTINGS_KEYED_BY_SIGNAL) for name in changes)
    signals = _list_signals(connection, device_ids) if has_signal_names else []
    changes_by_path = {_parse_site_setting_path(name, signals): value for name, value in changes.items()}
    old_values = get_site_settings(connection).model_dump(mode="json")
    all_values = SiteSettings().model_dump() | _apply_changes(old_values, changes_by_path)
    site = save_site_settings(connection, {path[0]: all_values[path[0]] for path in changes_by_path}, author)
    _validate_layer(connection, _parse_layer(site.get_inherited_settings("")))
    _update_inheriting_devices(connection, device_ids, author, rescore)


def _update_inheriting_devices(connection: Connection, device_ids: Collection[int], author: str, rescore: bool) -> None:
    """Refuse if one of the devices is left without a voter. With `rescore`, have their history analysed again."""
    settings_by_device, selected_ids = get_all_device_settings(connection), set(device_ids)
    for device in list_devices(connection):
        if device.id in selected_ids:
            validate_detector_settings(settings_by_device[device.id], f" on {device.name}")
            if rescore:
                save_device_settings(connection, device.id, {}, author, rescore=True)


def _validate_layer(connection: Connection, settings: DeviceSettings) -> None:
    validate_detector_settings(settings)
    for text in (text for expression in settings.expressions for text in list_texts(expression)):
        if find_state_code(connection, text) is None:
            hint = suggest_name(text, get_state_texts(connection).values())
            raise Refusal(
                f"No state tag has had the text {text!r}.{hint} Put a signal's name in backticks, not quotes."
            )
    validate_expressions(resolve_state_texts(connection, settings))


def _parse_layer(layer: Layer) -> DeviceSettings:
    return validate_settings(DeviceSettings, layer)


def _list_signals(connection: Connection, device_ids: Iterable[int]) -> list[str]:
    return list(dict.fromkeys(name for key in device_ids for name in get_signal_units(connection, key)))


def _validate_added_signals(
    settings: DeviceSettings, baselines: Sequence[DeviceSettings], signals: Sequence[str], owner: str
) -> None:
    """Skip the signals that `baselines` refer to: inherited settings may name signals that only other devices have."""
    if unknown := get_referenced_signals(settings).difference(signals, *map(get_referenced_signals, baselines)):
        raise Refusal(f"The {owner} has no signal {min(unknown)!r}. Its signals are: {', '.join(signals)}.")
    if taken := set(signals).intersection(settings.formulas).difference(*(other.formulas for other in baselines)):
        raise Refusal(f"The {owner} already has a signal {min(taken)!r}. Give the calculated one another name.")


def _parse_site_setting_path(name: str, signals: Sequence[str]) -> _SettingPath:
    path = _parse_setting_path(name, signals)
    return path if path[0] in SiteSettings.model_fields else ("defaults", *path)


def _parse_setting_path(name: str, signals: Sequence[str]) -> _SettingPath:
    """Split `name` at its dots, except for dots inside the name of one of `signals`."""
    root = name.split(".")[0]
    valid_roots = [*DeviceSettings.model_fields, *SiteSettings.model_fields]
    if root not in valid_roots:
        hint = suggest_name(root, valid_roots)
        raise Refusal(f"There is no setting {root!r}.{hint} The settings are: {', '.join(valid_roots)}.")
    if root in _SETTINGS_KEYED_BY_SIGNAL:
        for signal in sorted(signals, key=len, reverse=True):  # the longest match wins
            prefix = f"{root}.{signal}"
            if f"{name}.".startswith(f"{prefix}."):
                return root, signal, *filter(None, name.removeprefix(prefix).split("."))
    return tuple(name.split("."))


def _change_layer(inherited: Layer, layer: Layer, changes: Mapping[_SettingPath, Any]) -> Layer:
    """Return `layer` with `changes`. A dict is the whole value of its path, whichever keys `inherited` has there."""
    layer, own_changes = deepcopy(layer), to_jsonable_python(list(changes.values()))
    for index, (path, value) in enumerate(changes.items()):
        if path[0] in KEYED_SETTINGS:
            _expand_removed_parents(layer, inherited, path)
            if isinstance(value, Mapping):
                given = _get_non_default(_apply_changes({}, {path: value}), path)
                own_changes[index] = subtract_inherited(given, _get_non_default(inherited, path))
        elif len(path) > 1 and path[0] in inherited:  # a change to one part keeps the other, inherited parts
            layer.setdefault(path[0], inherited[path[0]])
    return _apply_changes(layer, dict(zip(changes, own_changes, strict=True)))


def _expand_removed_parents(layer: Layer, inherited: Layer, path: _SettingPath) -> None:
    """Where `layer` removes a parent of `path`, make it remove each child, so that the others stay removed."""
    for key in path[:-1]:
        if not (isinstance(layer, dict) and isinstance(inherited, dict) and key in layer):
            return
        inherited = inherited.get(key) or {}
        if layer[key] is None:
            layer[key] = dict.fromkeys(inherited)
        layer = layer[key]


def _get_non_default(layer: Layer, path: _SettingPath) -> Layer:
    """Return the values under `path` that differ from the built-in defaults."""
    values = _parse_layer({path[0]: layer.get(path[0], {})}).model_dump(mode="json", exclude_defaults=True)
    for key in path:
        values = values.get(key, {})
    return values


def _apply_changes(values: dict[str, Any], changes: Mapping[_SettingPath, Any]) -> dict[str, Any]:
    """Return a copy of the nested dict `values` with each path set to its value, or deleted if that is None."""
    result = deepcopy(values)
    for (*parent_keys, key), value in changes.items():
        node = result
        for parent_key in parent_keys:
            if node.get(parent_key) is None:
                node[parent_key] = {}
            node = node[parent_key]
            if not isinstance(node, dict):
                raise Refusal(f"The setting {parent_key!r} has no nested settings. Give its whole value.")
        if value is None:
            node.pop(key, None)
        else:
            node[key] = value
    return result
