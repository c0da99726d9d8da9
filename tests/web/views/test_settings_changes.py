import pytest

from monitor.configuration import configure_device
from monitor.core.local_time import TimeFormatter
from monitor.errors import Refusal
from monitor.pipeline.registry import DETECTOR_SPECS
from monitor.settings.models import DeviceSettings
from monitor.storage.device_registration import register_readings
from monitor.storage.devices import get_signal_units
from monitor.storage.settings import get_device_settings, list_settings_versions
from monitor.web.views.settings.changes import (
    DetectorRow,
    build_signal_rows,
    detector_rows_to_settings,
    diff_signal_rows,
    drop_unchanged_values,
)
from monitor.web.views.settings.history import SettingChange, describe_setting_changes, describe_settings_history
from tests.support.events import EVENTS_START, add_device, at_hour


def test_edited_row_changes_only_its_signal(database):
    with database.write() as connection:
        pump_id = add_device(connection)
        register_readings(connection, "pump", {"flow.main": "", "heat": "°C"}, EVENTS_START, EVENTS_START, live=False)
        units = get_signal_units(connection, pump_id)
        before = build_signal_rows(get_device_settings(connection, pump_id), units)
        assert diff_signal_rows(before, before.copy(), units) == {}
        after = before.copy()
        after.loc[1, ["label", "main", "kind", "limits_high"]] = None, False, "counter", "0"
        configure_device(connection, pump_id, {"signals.heat.label": "Someone else's"}, "night")
        configure_device(connection, pump_id, diff_signal_rows(before, after, units), "day")
        version, changes = describe_settings_history(list_settings_versions(connection, pump_id), TimeFormatter("UTC"))[
            0
        ]
    assert version.settings.get_signal("heat").label == "Someone else's"
    assert changes == [
        SettingChange("flow.main, main", "yes", "no"),
        SettingChange("flow.main, kind", "automatic", "counter"),
        SettingChange("flow.main, limits", "none", "up to 0"),
    ]


def test_unit_equal_to_source_unit_is_not_an_override():
    units = {"flow": "m³/h", "heat": "°C"}
    before = build_signal_rows(DeviceSettings(), units)
    changes = diff_signal_rows(before, before.assign(main=False, unit=["m³/h", "K"]), units)
    assert [change["unit"] for change in changes.values()] == ["", "K"]


def test_unchanged_detector_form_overrides_nothing():
    settings = DeviceSettings()
    rows = {name: DetectorRow(name in settings.detectors, name in settings.voters, 1.0) for name in DETECTOR_SPECS}
    assert drop_unchanged_values(settings, detector_rows_to_settings(settings, rows)) == {}
    rows[settings.voters[0]] = DetectorRow(is_enabled=True, is_voter=False, threshold_factor=1.5)
    changes = drop_unchanged_values(settings, detector_rows_to_settings(settings, rows))
    assert (set(changes["voters"]), changes["threshold_factors"]) == (
        set(settings.voters[1:]),
        {settings.voters[0]: 1.5},
    )


def test_change_of_every_setting_is_described_without_field_names():
    period = {"start": at_hour(0), "end": at_hour(5)}
    non_default_values = {
        **dict.fromkeys(["label", "area", "type"], "Feed"),
        "compare_with_sisters": False,
        **dict.fromkeys(["step_minutes", "dbscan_radius", "starting_hours", "silence_hours"], 10),
        **dict.fromkeys(["quarantine_days", "relearn_days"], 20),
        **dict.fromkeys(["detectors", "voters"], ("relation",)),
        "criticality": "high",
        "sensitivity": "fewer",
        "threshold_factors": {"tcga": 2},
        "peaks": {"flow": {}},
        "running": {"signal": "flow", "above": 1},
        "healthy_period": period,
        "maintenance": [period],
        "replacements": [{"time": at_hour(0), "signals": ["flow"]}],
        "rules": [{"name": "Long", "min_hours": 3}],
        "signals": {"flow": {"hold_hours": 2}},
        "modes": [{"name": "Slow", "when": "flow < 5"}],
        "formulas": {"rise": "heat - 20"},
    }
    assert non_default_values.keys() == DeviceSettings.model_fields.keys()
    for name, value in non_default_values.items():
        changes = describe_setting_changes(DeviceSettings(), DeviceSettings(**{name: value}), TimeFormatter("UTC"))
        assert changes, name
        assert not any("_" in text for change in changes for text in vars(change).values())


def test_limit_cell_accepts_decimal_comma_and_rejects_other_text():
    units = {"flow": "m³/h"}
    before = build_signal_rows(DeviceSettings(), units)
    assert diff_signal_rows(before, before.assign(limits_high="4,5"), units)["signals.flow"]["limits"]["high"] == 4.5
    for text in ("1,234", "high", "nan", "4 kW"):
        with pytest.raises(Refusal, match=f"'{text}', the high limit of 'flow'"):
            diff_signal_rows(before, before.assign(limits_high=text), units)
