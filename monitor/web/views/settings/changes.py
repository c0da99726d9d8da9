"""Converts an edited table or form to the changes to save."""

from collections.abc import Mapping
from contextlib import suppress
from math import isfinite
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel

from monitor.errors import Refusal
from monitor.pipeline.registry import DETECTOR_SPECS
from monitor.settings.models import DeviceSettings
from monitor.sources.parsing import InvalidReadingError, parse_value

AUTOMATIC_KIND = "automatic"  # the table's text for `SignalSettings.kind = None`
# The signal table has a column for each bound of each range: column -> (field of SignalSettings, field of Range).
_RANGE_COLUMNS = {f"{name}_{bound}": (name, bound) for name in ("limits", "possible") for bound in ("low", "high")}
NUMBER_COLUMN_TITLES = {
    "limits_low": "Low limit",
    "limits_high": "High limit",
    "possible_low": "Lowest possible",
    "possible_high": "Highest possible",
    "hold_hours": "Hold, hours",
}


class DetectorRow(NamedTuple):
    """One detector's values in the Detectors form."""

    is_enabled: bool
    is_voter: bool
    threshold_factor: float


def build_signal_rows(settings: DeviceSettings, units: Mapping[str, str]) -> pd.DataFrame:
    """Return the editable table of signal settings, with a row for each signal in `units`."""

    def build_row(signal: str) -> dict[str, Any]:
        values = settings.get_signal(signal).model_dump()
        bounds = {column: values[name][bound] for column, (name, bound) in _RANGE_COLUMNS.items()}
        unit, kind = values["unit"] or units[signal], values["kind"] or AUTOMATIC_KIND
        numbers = bounds | {"hold_hours": values["hold_hours"]}
        texts = {column: "" if number is None else f"{number:.15g}" for column, number in numbers.items()}
        return values | texts | {"signal": signal, "unit": unit, "kind": kind}

    columns = ["signal", "label", "unit", "main", "kind", *NUMBER_COLUMN_TITLES]
    return pd.DataFrame(map(build_row, units), columns=columns)


def diff_signal_rows(before: pd.DataFrame, after: pd.DataFrame, units: Mapping[str, str]) -> dict[str, Any]:
    """Return changes for the edited rows only, so that a concurrent change to another signal is not overwritten."""
    changes = {}
    for old_row, new_row in zip(_to_records(before), _to_records(after), strict=True):
        if old_row == new_row:
            continue
        ranges: dict[str, dict[str, Any]] = {}
        for column, (name, bound) in _RANGE_COLUMNS.items():
            ranges.setdefault(name, {})[bound] = _parse_number_cell(new_row, column)
        signal, unit = old_row["signal"], (new_row["unit"] or "").strip()
        changes[f"signals.{signal}"] = ranges | {
            "label": (new_row["label"] or "").strip(),
            "unit": "" if unit == units[signal] else unit,  # the source's unit is not an override
            "main": bool(new_row["main"]),
            "kind": None if new_row["kind"] == AUTOMATIC_KIND else new_row["kind"],
            "hold_hours": _parse_number_cell(new_row, "hold_hours"),
        }
    return changes


def _parse_number_cell(row: Mapping[str, Any], column: str) -> float | None:
    """Return None for an empty cell. A decimal comma is accepted, unless it could be a thousands separator."""
    if not (text := (row[column] or "").strip()):
        return None
    with suppress(InvalidReadingError):
        number, unit = parse_value(text)
        if isfinite(number) and unit in ("", row["unit"]):
            return number
    raise Refusal(
        f"Write {text!r}, the {NUMBER_COLUMN_TITLES[column].lower()} of {row['signal']!r}, as a number such as 1234.5.",
        field="signals",
    )


def _to_records(rows: pd.DataFrame) -> list[dict[Any, Any]]:
    """Convert NaN to None, so that two empty cells compare equal."""
    return rows.astype(object).where(rows.notna(), None).to_dict("records")


def detector_rows_to_settings(settings: DeviceSettings, rows: Mapping[str, DetectorRow]) -> dict[str, Any]:
    """Convert the Detectors form to settings. An unchanged set of detectors keeps the order that `settings` has."""
    detectors = [name for name in DETECTOR_SPECS if rows[name].is_enabled]
    voters = [name for name in DETECTOR_SPECS if rows[name].is_voter]
    return {
        "detectors": settings.detectors if set(detectors) == set(settings.detectors) else detectors,
        "voters": settings.voters if set(voters) == set(settings.voters) else voters,
        "threshold_factors": {name: row.threshold_factor for name, row in rows.items() if row.threshold_factor != 1},
    }


def drop_unchanged_values(settings: BaseModel, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `values` that differ from `settings`. Saving the others would override the site's defaults."""
    current_values = settings.model_dump()
    return {name: value for name, value in values.items() if current_values[name] != value}
