import re

import pytest

from monitor.core.paths import PROJECT_ROOT
from monitor.errors import Refusal
from monitor.settings.models import DeviceSettings, Rule, SignalSettings, SiteSettings, validate_settings

NOON, NIGHT = "2025-01-01T12:00Z", "2025-01-01T23:00Z"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"step_minutes": 7}, "step_minutes: the step must divide a day"),
        ({"step_minutes": 0}, "step_minutes: "),
        ({"colour": "red"}, "colour: no such setting"),
        ({"label": "a\0b"}, "label: text cannot hold a NUL"),
        ({"silence_hours": 1e300}, "silence_hours: "),
        ({"threshold_factors": {"peaks": float("nan")}}, "threshold_factors.peaks: "),
        ({"signals": {"flow": {"limits": {"low": 5, "high": 5}}}}, "signals.flow.limits: low must be under high"),
        ({"maintenance": [{"start": NIGHT, "end": NOON}]}, "maintenance.0: the start must be before the end"),
        ({"maintenance": [{"start": NOON, "end": "9999-12-31T23:59Z"}]}, "years 1970 to 2199"),
        ({"healthy_period": {"start": "2025-01-01T00:00", "end": NOON}}, "healthy_period.start: .*timezone"),
        ({"rules": [{"name": "empty"}]}, "rules.0: a rule needs"),
        ({"rules": [{"name": "long", "min_hours": 1e300}]}, "rules.0.min_hours: "),
        ({"rules": [{"name": "big", "min_size": 2}]}, "name the signal"),
        ({"rules": [{"name": "many", "agree": ["a"], "at_least": 2}]}, "more signals to agree"),
        ({"criticality": "vital", "sensitivity": "all"}, "criticality: .*; sensitivity: "),
    ],
)
def test_invalid_value_is_named_for_device_and_site_default(values, message):
    with pytest.raises(Refusal, match=message):
        validate_settings(DeviceSettings, values)
    with pytest.raises(Refusal, match=message):
        validate_settings(SiteSettings, {"defaults": values})


@pytest.mark.parametrize("zone", ["Mars/Olympus", "Europe", "", "../zone", "+02:00"])
def test_refuses_unknown_timezone(zone):
    with pytest.raises(Refusal, match="not a time zone"):
        validate_settings(SiteSettings, {"timezone": zone})


def test_settings_round_trip_through_json():
    values = {"maintenance": [{"start": NOON, "end": NIGHT}], "signals": {"flow": {"possible": {"low": 0}}}}
    chosen = validate_settings(DeviceSettings, values)
    assert validate_settings(DeviceSettings, chosen.model_dump(mode="json")) == chosen
    assert (chosen.get_signal("flow").possible.low, chosen.get_signal("other").main) == (0, True)


@pytest.mark.parametrize("kind", [SiteSettings, DeviceSettings, SignalSettings, Rule])
def test_every_setting_is_documented(kind):
    documented = re.findall(r"`(\w+)`", (PROJECT_ROOT / "docs/reference/settings.md").read_text(encoding="utf-8"))
    assert set(kind.model_fields) <= set(documented)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"relearn_days": 3}, (("relearn_days",), "3 should be greater than or equal to 14")),
        (
            {"signals": {"flow": {"limits": {"low": 2, "high": 1}}}},
            (("signals", "flow", "limits"), "low must be under high, and 2 is not under 1"),
        ),
        ({"rules": [{"name": "", "min_hours": 1}]}, (("rules", "name"), "this is required")),
        (
            {"rules": [{"name": "Large", "min_size": 1}]},
            (("rules", "signal"), "a size is in one signal's unit, so name the signal"),
        ),
    ],
)
def test_field_error_has_the_path_and_the_cause(values, expected):
    with pytest.raises(Refusal) as refusal:
        validate_settings(DeviceSettings, values)
    assert refusal.value.field_errors == [expected]
