"""Optional detectors and plug-ins."""

import re
import sys
from pathlib import Path

import pytest

from monitor.errors import Refusal
from monitor.pipeline.registry import DETECTOR_SPECS, get_detector_title, register_plugins
from monitor.worker.run import run_job
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    assert_same_results,
    change_settings,
    get_time,
    list_events_at,
    load_readings,
    make_pump_readings,
    on_sqlite,
    read_export,
    read_rows,
    select_before,
)

pytestmark = on_sqlite

FAULTY = add_overheating(make_pump_readings(18), get_time(16))
DOCS = (Path(__file__).parents[2] / "docs/reference/detectors.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(# my_detectors\.py\n.*?)```", DOCS, re.DOTALL)[1]


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that writes a distribution as an installer does, and registers its plug-ins."""
    built_in = dict(DETECTOR_SPECS)

    def unregister_plugins():
        DETECTOR_SPECS.clear()
        DETECTOR_SPECS.update(built_in)
        sys.modules.pop("my_detectors", None)

    def write_distribution(
        code, points="median = my_detectors:FarFromMedian", version="1.0", group="monitor.detectors"
    ):
        unregister_plugins()
        metadata = tmp_path / version / f"my_detectors-{version}.dist-info"
        metadata.mkdir(parents=True, exist_ok=True)
        (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: my-detectors\nVersion: {version}\n")
        (metadata / "entry_points.txt").write_text(f"[{group}]\n{points}\n")
        (metadata.parent / "my_detectors.py").write_text(code, encoding="utf-8")
        monkeypatch.syspath_prepend(metadata.parent)
        register_plugins()

    yield write_distribution
    unregister_plugins()


@pytest.mark.slow
def test_optional_detectors_can_be_enabled_for_one_device(new_site):
    optional, at_once, incremental = ["damp", "ma", "ema", "shift"], new_site(), new_site()
    for site, first in (at_once, FAULTY), (incremental, select_before(FAULTY, get_time(16, 2))):
        load_readings(site, first)
        change_settings(site, "pump", detectors=optional, voters=optional)
        assert run_job(site) == []
        analyse_readings(site, FAULTY)
    assert_same_results(at_once, incremental)
    [event] = list_events_at(at_once, get_time(16))
    assert all(name in re.split(r"\W+", event.detectors) for name in optional)
    assert event.signals.startswith("heat")

    analyse_readings(at_once, FAULTY, "other")
    assert set(read_export(at_once, "scores", device="other")["detector"]) == {"relation"}


def test_documented_plugin_runs_in_job(site, install_plugin):
    install_plugin(EXAMPLE)
    assert "my_detectors" not in sys.modules
    change_settings(site, detectors=["median"], voters=["median"])
    analyse_readings(site, select_before(FAULTY, get_time(15)))
    fitted = read_rows(site, "models")

    install_plugin(EXAMPLE)
    analyse_readings(site, FAULTY)
    [event] = list_events_at(site, get_time(16))
    assert (event.detectors, event.signals) == ("median", "heat")
    assert read_rows(site, "models") == fitted


def test_new_plugin_version_refits_models(site, install_plugin):
    install_plugin(EXAMPLE)
    change_settings(site, detectors=["median"], voters=["median"])
    analyse_readings(site, select_before(FAULTY, get_time(15)))
    install_plugin(EXAMPLE.replace("median_", "middle_"), version="2.0")
    analyse_readings(site, FAULTY)
    assert list_events_at(site, get_time(16))


def test_plugin_may_return_scores_only(site, install_plugin):
    install_plugin(EXAMPLE.replace(", distances, expected)", ")"))
    change_settings(site, detectors=["median"], voters=["median"])
    analyse_readings(site, FAULTY)
    assert list_events_at(site, get_time(16))


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import no_such_package", "no_such_package"),
        ("raise SystemExit(3)", "SystemExit"),
        ("class FarFromMedian: ...", "not a BaseDetector"),
        (EXAMPLE.replace("np.abs(", "1 / 0 * np.abs("), "ZeroDivisionError"),
    ],
    ids=["import", "exit", "class", "scoring"],
)
def test_broken_plugin_fails_alone(site, install_plugin, code, cause):
    install_plugin(code)
    change_settings(site, detectors=["median", "relation"])
    load_readings(site, FAULTY)
    [failure] = run_job(site)
    assert "median" in failure
    assert cause in failure
    assert list_events_at(site, get_time(16))


def test_uninstalled_plugin_fails_alone(site, install_plugin):
    install_plugin(EXAMPLE)
    change_settings(site, detectors=["median", "relation"])
    install_plugin(EXAMPLE, points="")
    load_readings(site, FAULTY)
    [failure] = run_job(site)
    assert "'median' is not installed" in failure
    assert list_events_at(site, get_time(16))


@pytest.mark.parametrize("points", ["peaks = m:C", "states = m:C", "a/blame = m:C", "no equals sign"])
def test_reserved_name_or_damaged_metadata_registers_nothing(site, install_plugin, caplog, points):
    built_in = dict(DETECTOR_SPECS)
    install_plugin(EXAMPLE, points)
    assert built_in == DETECTOR_SPECS
    assert "plug-in" in caplog.text
    with pytest.raises(Refusal, match="no detector 'median'"):
        change_settings(site, detectors=["median", "relation"])


SPEC_POINT = {"points": "median = my_detectors:MEDIAN", "group": "monitor.detector_specs"}


def test_documented_spec_sets_title_and_description(site, install_plugin):
    spec = re.search(r"^MEDIAN = .*", DOCS, re.MULTILINE)[0]
    install_plugin(f"from monitor import DetectorSpec\n{EXAMPLE}\n{spec}", **SPEC_POINT)
    assert get_detector_title("median") == "Far from the median"
    change_settings(site, detectors=["median"], voters=["median"])
    analyse_readings(site, FAULTY)
    [event] = list_events_at(site, get_time(16))
    assert "above its median" in event.sentence


@pytest.mark.parametrize(
    ("code", "cause"), [("import no_such_package", "no_such_package"), ("MEDIAN = 1", "DetectorSpec")]
)
def test_broken_spec_fails_alone(site, install_plugin, code, cause):
    install_plugin(code, **SPEC_POINT)
    change_settings(site, detectors=["median", "relation"])
    load_readings(site, FAULTY)
    [failure] = run_job(site)
    assert cause in failure
    assert list_events_at(site, get_time(16))
