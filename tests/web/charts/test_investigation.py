"""Overlays, residuals, axes, score lanes, the scatter chart and a span's statistics."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from monitor.core.local_time import TimeFormatter
from monitor.core.time import WEEK
from monitor.review.statistics import compute_span_statistics
from monitor.storage.database import Database
from monitor.storage.devices import list_devices
from monitor.storage.event_queries import EventFilter, list_newest_events
from monitor.web.charts.comparisons import ComparisonPanelBuilder
from monitor.web.charts.options import ChartOptions
from monitor.web.charts.scatter import build_scatter_figure
from monitor.web.charts.scores import ScorePanelBuilder
from monitor.web.charts.signals import select_device_signals, select_event_signals
from monitor.web.site import get_signal_display_names
from tests.support.pumps import (
    add_overheating,
    analyse_readings,
    enable_detectors,
    get_time,
    make_pump_readings,
    mask_period,
)

SPAN = get_time(26), get_time(36)
EVENT_SPAN = get_time(30), get_time(30, 6)


@pytest.fixture(scope="module")
def connection(tmp_path_factory):
    """Device a overheats by 12 °C on day 30, and by 36 °C on day 34. Device b has one reading of 5,000 on day 28."""
    readings = add_overheating(make_pump_readings(37), get_time(30))
    readings["heat"] += 36 * mask_period(readings, get_time(34), 6)
    other_readings = make_pump_readings(37, seed=1)
    other_readings.loc[get_time(28), "flow"] = 5_000
    with closing(enable_detectors(Database(tmp_path_factory.mktemp("charts") / "site.db"))) as database:
        analyse_readings(database, readings, "a")
        analyse_readings(database, other_readings, "b")
        with database.read() as connection:
            yield connection


@pytest.fixture
def devices(connection):
    return list_devices(connection)


@pytest.fixture
def event(connection):
    return list_newest_events(connection, EventFilter([1], overlapping=EVENT_SPAN))[0]


def get_values(panel, name):
    return next(np.array(trace["y"], float) for trace in panel.traces if trace.get("meta", {}).get("name") == name)


def test_overlays_and_residuals_show_the_fault(connection, devices):
    options = ChartOptions(["heat"], other_devices=devices[1:], earlier_offset=WEEK, shows_residuals=True)
    panel, residual_panel = ComparisonPanelBuilder(connection, devices[0], SPAN, options).build_compared_panels(
        "heat", 90, None, None
    )
    hour = 4 * 24 + 3
    assert (get_values(panel, "Mean") - get_values(panel, "b"))[hour] == pytest.approx(12, abs=0.3)
    assert get_values(residual_panel, "Residual")[hour] == pytest.approx(12, abs=0.3)
    assert get_values(panel, "7 days earlier")[7 * 24 :] == pytest.approx(get_values(panel, "Mean")[: 3 * 24], abs=1e-3)


def test_outlier_is_off_the_scale_unless_it_is_in_the_event(connection, devices):
    builder = ComparisonPanelBuilder(connection, devices[1], SPAN, ChartOptions(["flow"]))
    [panel] = builder.build_compared_panels("flow", 90, None, None)
    assert (panel.y_range[1] < 200, "off the scale: 5,000" in panel.subtitle) == (True, True)
    [panel] = builder.build_compared_panels("flow", 90, None, (get_time(28), get_time(28, 1)))
    assert (panel.y_range or (0, 5_000))[1] > get_values(panel, "Mean").max()


@pytest.mark.parametrize("is_unfolded", [False, True])
def test_highest_score_is_that_of_the_event_and_not_of_its_neighbour(connection, devices, is_unfolded):
    builder = ScorePanelBuilder(connection, devices[0], SPAN)
    event_peak, chart_peak = (
        float(builder.build_score_panels([], focus, is_unfolded)[0].subtitle.split()[2].replace(",", ""))
        for focus in (EVENT_SPAN, None)
    )
    assert chart_peak / event_peak == pytest.approx(3, rel=0.2)


def test_chart_of_a_stop_opens_on_the_input_that_its_description_names(connection, devices, event):
    stop = replace(event, signals=[{"signal": "current"}], sentence="Stopped for 9 hours while heat was above 55")
    assert select_event_signals(connection, devices[0], get_signal_display_names(connection, 1), stop)[:2] == [
        "current",
        "heat",
    ]


@pytest.mark.parametrize(
    ("coloring", "point_counts"), [("event", [234, 6]), ("period", [60] * 4), ("device", [240, 240])]
)
def test_scatter_chart_groups_every_hour(connection, devices, event, coloring, point_counts):
    signal_names = get_signal_display_names(connection, 1)
    axes = {signal: signal_names[signal] for signal in ("flow", "heat")}
    event = replace(event, start=EVENT_SPAN[0], end=EVENT_SPAN[1])
    figure = build_scatter_figure(connection, devices, SPAN, axes, coloring, event, TimeFormatter("UTC"))
    assert [len(trace["x"]) for trace in figure["traces"]] == point_counts


def test_statistics_match_the_readings(connection, devices):
    readings = make_pump_readings(37)["flow"]
    [statistics] = compute_span_statistics(connection, devices[0], (get_time(10), get_time(12)), ["flow"])
    selected, previous = (readings[mask_period(readings, get_time(day), 48)] for day in (10, 8))
    expected = selected.mean(), previous.mean(), selected.min(), selected.max(), selected.resample("h").mean().std()
    assert statistics == pytest.approx(expected, rel=0.01)


def test_smoothed_lines_are_24_hour_means_of_each_device(connection, devices):
    def build_panel(is_smoothed):
        options = ChartOptions(["heat"], other_devices=devices[1:], is_smoothed=is_smoothed)
        return ComparisonPanelBuilder(connection, devices[0], SPAN, options).build_compared_panels(
            "heat", 90, None, None
        )[0]

    hourly_panel, smoothed_panel, hour = build_panel(False), build_panel(True), 4 * 24 + 3
    for name in ("Mean", "b"):
        expected = get_values(hourly_panel, name)[hour - 12 : hour + 12].mean()
        assert get_values(smoothed_panel, name)[hour] == pytest.approx(expected, abs=0.01)


def test_device_chart_opens_on_the_signals_of_recent_events(connection, devices):
    assert select_device_signals(connection, devices[0], get_signal_display_names(connection, 1))[0] == "heat"
