"""The Fleet page's list of the devices that are getting worse."""

from collections.abc import Sequence
from dataclasses import dataclass

from monitor.core.time import DAY, Span
from monitor.pipeline.events.descriptions import SignalName
from monitor.pipeline.trend import Trend
from monitor.reports.trends import DeviceTrend, get_trends
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.web.site import get_signal_display_names
from monitor.web.templating import render_macro
from monitor.web.url_state import build_url

_MAX_LISTED_TRENDS = 8


@dataclass(frozen=True)
class _TrendRow:
    device: Device
    trend: Trend
    signal_name: SignalName
    limit_span: Span | None  # when the signal is estimated to reach its limit
    url: str


def render_trends(connection: Connection, devices: Sequence[Device]) -> None:
    """List first the trends that reach a limit soonest, and then the clearest."""
    trends = get_trends(connection)

    def get_rank(device: Device) -> tuple[float, float]:
        trend = trends[device.id].trend
        return trend.days_to_limit[0] if trend.days_to_limit else float("inf"), -trend.score

    drifting = sorted((device for device in devices if device.id in trends and not device.retired_at), key=get_rank)
    rows = [_build_row(connection, device, trends[device.id]) for device in drifting[:_MAX_LISTED_TRENDS]]
    render_macro("fleet", "trend_table", rows=rows, total_count=len(drifting))


def _build_row(connection: Connection, device: Device, stored: DeviceTrend) -> _TrendRow:
    trend, until = stored.trend, stored.until
    signal_name = get_signal_display_names(connection, device.id).get(trend.signal, SignalName(trend.signal, ""))
    limit_span = trend.days_to_limit and (until + trend.days_to_limit[0] * DAY, until + trend.days_to_limit[1] * DAY)
    url = build_url(
        "device", id=device.id, show=trend.signal, to=until, **{"from": until - 2 * trend.window_days * DAY}
    )
    return _TrendRow(device, trend, signal_name, limit_span, url)
