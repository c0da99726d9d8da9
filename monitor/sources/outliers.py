"""Finds timestamps that are implausibly far from a device's other readings. Applies to every kind of source."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from monitor.core.time import DAY, Span

MIN_READING_TIME = datetime(1981, 1, 1, tzinfo=UTC)  # a clock that was reset starts in 1970 or 1980
MAX_CLOCK_SKEW = timedelta(minutes=5)  # how far a source's clock may be ahead
CLUSTER_GAP = 365 * DAY  # a longer gap separates two clusters
_MAX_HISTORY_DISTANCE = 10 * CLUSTER_GAP
_MIN_HISTORY_READINGS = 24
_MIN_HISTORY_DURATION = DAY / 2


@dataclass(frozen=True)
class ReadingCluster:
    """Readings with no gap longer than `CLUSTER_GAP` between them."""

    first: datetime
    last: datetime
    count: int


def find_outlier_spans(
    incoming: Sequence[ReadingCluster], stored_span: Span | None, now: datetime, live: bool
) -> list[Span]:
    """Return the first and last time of each cluster of `incoming` readings that must be rejected.

    The reference cluster is the one that contains `stored_span`, or the largest for a new device. Another cluster is
    accepted if it is recent (and `live`, or the largest), or if it is plausible history within ten years of the
    reference.
    """
    stored_clusters = [ReadingCluster(*stored_span, 0)] if stored_span else []
    clusters = _merge_clusters([*incoming, *stored_clusters])
    largest = max(clusters, key=lambda cluster: (cluster.count, cluster.last))
    if stored_span:
        reference = next(cluster for cluster in clusters if cluster.last >= stored_span[0])
    elif live and now - largest.last > _MAX_HISTORY_DISTANCE and not _is_history(largest):
        reference = ReadingCluster(now, now, 0)  # a new device whose clock has not been set
    else:
        reference = largest

    def is_accepted(cluster: ReadingCluster) -> bool:
        is_recent = now - cluster.last < CLUSTER_GAP and (live or cluster is largest)
        distance = max(cluster.first - reference.last, reference.first - cluster.last)
        return cluster is reference or is_recent or (_is_history(cluster) and distance < _MAX_HISTORY_DISTANCE)

    return [(cluster.first, cluster.last) for cluster in clusters if not is_accepted(cluster)]


def _is_history(cluster: ReadingCluster) -> bool:
    return cluster.count >= _MIN_HISTORY_READINGS and cluster.last - cluster.first >= _MIN_HISTORY_DURATION


def _merge_clusters(clusters: list[ReadingCluster]) -> list[ReadingCluster]:
    merged: list[ReadingCluster] = []
    for cluster in sorted(clusters, key=lambda cluster: cluster.first):
        if merged and cluster.first - merged[-1].last <= CLUSTER_GAP:
            previous = merged[-1]
            last = max(previous.last, cluster.last)
            merged[-1] = ReadingCluster(previous.first, last, previous.count + cluster.count)
        else:
            merged.append(cluster)
    return merged
