"""Statistics of a device's signals over a span."""

from collections.abc import Sequence
from typing import NamedTuple

from monitor.core.names import get_hourly_name
from monitor.core.time import Span
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.series import read_series


class SpanStatistics(NamedTuple):
    """They cover the steps that overlap the span. A value is NaN where there are no data."""

    mean: float
    previous_mean: float  # over the span of equal length before it
    lowest: float  # reading
    highest: float
    standard_deviation: float  # of the steps' means


def compute_span_statistics(
    connection: Connection, device: Device, span: Span, signals: Sequence[str]
) -> list[SpanStatistics]:
    previous_span = span[0] - (span[1] - span[0]), span[0]
    mean, previous_mean, low, high = (
        read_series(connection, device, get_hourly_name(statistic), *read_span)
        .reindex(columns=list(signals))
        .astype(float)
        for statistic, read_span in (("mean", span), ("mean", previous_span), ("low", span), ("high", span))
    )
    columns = mean.mean(), previous_mean.mean(), low.min(), high.max(), mean.std()
    return [SpanStatistics(*values) for values in zip(*columns, strict=True)]
