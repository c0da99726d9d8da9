"""Merges the layers of device settings: the site's, the device type's and the device's own.

A layer is a JSON dict with the settings that it gives. The settings in KEYED_SETTINGS are merged key by key at every
depth, and a nested None removes the inherited value. Any other setting replaces the inherited one whole.
"""

from collections.abc import Mapping
from typing import Any

KEYED_SETTINGS = ("signals", "peaks", "threshold_factors", "formulas")

Layer = dict[str, Any]


def merge_layers(inherited: Mapping[str, Any], layer: Mapping[str, Any]) -> Layer:
    """Return the settings of `inherited` with `layer` applied."""
    keyed = {
        name: _merge_keys(inherited.get(name), layer[name])
        for name in KEYED_SETTINGS
        if isinstance(layer.get(name), Mapping)
    }
    return {**inherited, **layer, **keyed}


def subtract_inherited(value: Mapping[str, Any], inherited: Mapping[str, Any]) -> Layer:
    """Return the smallest part of a keyed setting that gives `value` when it is merged into `inherited`."""
    difference: Layer = {key: None for key in inherited if key not in value}
    for key, item in value.items():
        if key not in inherited:
            difference[key] = item
        elif item != inherited[key]:
            difference[key] = subtract_inherited(item, inherited[key]) if isinstance(item, Mapping) else item
    return difference


def _merge_keys(inherited: object, layer: Mapping[str, Any]) -> Layer:
    merged = dict(inherited) if isinstance(inherited, Mapping) else {}
    for key, value in layer.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge_keys(merged.get(key), value) if isinstance(value, Mapping) else value
    return merged
