import json

import numpy as np
import pytest

from monitor.core.local_time import TimeFormatter
from monitor.ingest.preview import preview_file
from monitor.settings.sources import FileSourceSettings
from monitor.storage.devices import get_device_by_name
from monitor.web.charts.options import ChartOptions
from monitor.web.charts.panels import PanelBuilder
from monitor.web.charts.spans import clamp_span
from monitor.web.charts.views import build_device_chart, build_preview_chart
from tests.support.pumps import (
    analyse_readings,
    change_settings,
    drop_period,
    enable_detectors,
    get_time,
    make_pump_readings,
    on_sqlite,
)


def get_named_traces(panel):
    return {trace["meta"]["name"]: trace for trace in panel.traces if "meta" in trace}


@on_sqlite
def test_chart_shows_spikes_gaps_rates_and_raw_readings(database):
    readings = drop_period(make_pump_readings(30), get_time(26), 6)
    readings.loc[get_time(27), "heat"] = 99
    readings["volume"] = readings["flow"].cumsum()
    analyse_readings(enable_detectors(database), readings)
    with database.read() as connection:
        device = get_device_by_name(connection, "pump")
        month_builder, day_builder = (
            PanelBuilder(connection, device, span)
            for span in ((get_time(0), get_time(30)), (get_time(27), get_time(28)))
        )
        heat = month_builder.build_signal_panel("heat", 100)
        assert max(y for trace in heat.traces if trace.get("fill") for y in trace["y"] if y) == 99
        assert (set(get_named_traces(heat)), get_named_traces(heat)["Mean"]["y"].count(None)) == (
            {"Mean", "Predicted"},
            1,
        )
        assert (
            get_named_traces(day_builder.build_signal_panel("heat", 100))["Reading"]["y"]
            == readings.loc[get_time(27) : get_time(27, 23.9), "heat"].tolist()
        )
        assert 250 < np.median(get_named_traces(day_builder.build_signal_panel("volume", 100))["Rise"]["y"]) < 350
        assert {"learning", "no data"} <= {bar.text for bar in month_builder.build_timeline_panel([]).bars}

        assert clamp_span(device, (get_time(-900), get_time(900))) == (get_time(0), get_time(30))
        chart = build_device_chart(
            connection, device, (get_time(0), get_time(30)), TimeFormatter("UTC"), ChartOptions(list(readings))
        )
        assert json.dumps(chart.figure, allow_nan=False)


@on_sqlite
def test_counter_limit_is_not_drawn_on_rate_axis(database):
    readings = make_pump_readings(30)
    analyse_readings(enable_detectors(database), readings.assign(volume=readings["flow"].cumsum()))
    signal_settings = {"unit": "m³", "limits": {"low": 0, "high": 900_000}}
    change_settings(database, "pump", signals={"volume": signal_settings, "flow": signal_settings})
    with database.read() as connection:
        builder = PanelBuilder(connection, get_device_by_name(connection, "pump"), (get_time(27), get_time(28)))
        volume, flow = builder.build_signal_panel("volume", 100), builder.build_signal_panel("flow", 100)
    assert (volume.unit, volume.subtitle.endswith("limit 0 m³, limit 900,000 m³")) == ("m³/h", True)
    assert [[900_000] * 2 in [trace["y"] for trace in panel.traces] for panel in (volume, flow)] == [False, True]


@pytest.mark.parametrize("days", [3, 90])
def test_preview_shows_only_real_gaps(days, tmp_path):
    readings = drop_period(make_pump_readings(days), get_time(1), days * 3)
    readings.assign(volume=readings["flow"].cumsum(), empty="Bad").to_csv(tmp_path / "pump.csv", index_label="time")
    figure = build_preview_chart(
        preview_file(tmp_path / "pump.csv", FileSourceSettings(), "UTC").signals, TimeFormatter("UTC")
    ).figure
    assert [trace["y"].count(None) for trace in figure["traces"] if "mode" in trace][:5] == [1] * 5


@pytest.mark.slow
@on_sqlite
def test_chart_shows_neural_forecast_and_signal_contributions(database):
    readings = make_pump_readings(30)
    readings.loc[get_time(27) : get_time(27, 1.9), "heat"] += 25
    analyse_readings(enable_detectors(database, "tcga"), readings)
    with database.read() as connection:
        device = get_device_by_name(connection, "pump")
        builder = PanelBuilder(connection, device, (get_time(26), get_time(29)))
        heat, contributions = builder.build_signal_panel("heat", 100, "tcga"), builder.build_contribution_panel("tcga")
        assert heat.subtitle == "against the neural forecast"
        forecast, mean = (np.array(get_named_traces(heat)[name]["y"]) for name in ("Predicted", "Mean"))
        assert np.abs(forecast - mean)[:24].max() < 5 < 20 < (mean - forecast)[24]
        assert contributions.lanes[0].startswith("heat: ")
        onset_percentages = [trace["meta"]["values"][24] for trace in get_named_traces(contributions).values()]
        assert onset_percentages[0] > 50
        assert sum(onset_percentages) == pytest.approx(100, abs=2)
        assert (
            "gave no scores"
            in PanelBuilder(connection, device, (get_time(0), get_time(2))).build_contribution_panel("tcga").subtitle
        )
        chart = build_device_chart(
            connection, device, (get_time(0), get_time(30)), TimeFormatter("UTC"), ChartOptions(list(readings), "tcga")
        )
        assert json.dumps(chart.figure, allow_nan=False)
