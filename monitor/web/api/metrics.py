"""/metrics, for Prometheus. The gauges are read from the database, so they cover all workers."""

from collections import Counter
from collections.abc import Iterator, Mapping

from fastapi import APIRouter
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.responses import PlainTextResponse, Response

from monitor.alerts.targets import list_target_statuses
from monitor.auth.credentials import count_recent_login_attempts
from monitor.core.enums import State
from monitor.status import RETIRED_STATE, WAITING_STATE, get_site_status, list_source_statuses
from monitor.storage.database import Connection
from monitor.storage.runs import list_recent_runs
from monitor.web.site import get_database

router = APIRouter(tags=["server"])
_RECENT_RUN_COUNT = 50


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
def get_metrics() -> Response:
    """Returns the metrics in Prometheus's text format."""
    return Response(generate_latest(_SiteCollector()) + generate_latest(REGISTRY), media_type=CONTENT_TYPE_LATEST)


class _SiteCollector(Collector):
    def collect(self) -> list[Metric]:
        with get_database().read() as connection:
            return [
                *_iterate_status_gauges(connection),
                *_iterate_source_gauges(connection),
                *_iterate_run_gauges(connection),
                *_iterate_alert_gauges(connection),
                _build_gauge(
                    "wrong_passwords",
                    "Failed sign-ins that currently count towards throttling.",
                    count_recent_login_attempts(connection),
                ),
            ]


def _iterate_status_gauges(connection: Connection) -> Iterator[Metric]:
    status = get_site_status(connection)
    devices = [device for device in status.devices if device.state != RETIRED_STATE]
    yield _build_gauge("worker_running", "1 while a worker is alive.", status.worker_running)
    yield _build_gauge("failures", "Devices, detectors, sources and files that are failing.", len(status.failures))

    all_states = [WAITING_STATE, *(state.label for state in State)]
    state_counts = dict.fromkeys(all_states, 0) | Counter(device.state for device in devices)
    yield _build_labelled_gauge("devices", "state", "Devices by the state of their latest hour.", state_counts)
    pending_count = sum(not device.up_to_date for device in devices)
    yield _build_gauge("devices_behind", "Devices with readings that are not analysed yet.", pending_count)
    candidate_counts = {device.name: device.candidates for device in devices}
    yield _build_labelled_gauge("events_to_review", "device", "Events that wait for a verdict.", candidate_counts)
    timestamps = {device.name: device.last_data.timestamp() for device in devices}
    yield _build_labelled_gauge("last_reading_timestamp_seconds", "device", "Time of the newest reading.", timestamps)


def _iterate_source_gauges(connection: Connection) -> Iterator[Metric]:
    sources = list_source_statuses(connection)
    failure_flags = {source.name: bool(source.failures) for source in sources}
    yield _build_labelled_gauge("source_failing", "source", "1 while it or one of its files fails.", failure_flags)
    rejected_counts = {source.name: source.rejected_count for source in sources}
    yield _build_labelled_gauge("source_set_aside", "source", "Values that were not stored.", rejected_counts)
    timestamps = {source.name: source.pulled_at.timestamp() for source in sources if source.pulled_at}
    yield _build_labelled_gauge("source_pulled_timestamp_seconds", "source", "Time of the last pull.", timestamps)


def _iterate_run_gauges(connection: Connection) -> Iterator[Metric]:
    finished_runs = [
        (run.finished_at, run.finished_at - run.started_at)
        for run in list_recent_runs(connection, _RECENT_RUN_COUNT)
        if run.finished_at and run.started_at
    ]
    if finished_runs:
        end, duration = max(finished_runs)
        yield _build_gauge("last_pass_timestamp_seconds", "End time of the latest run.", end.timestamp())
        yield _build_gauge("last_pass_duration_seconds", "Duration of the latest run.", duration.total_seconds())


def _iterate_alert_gauges(connection: Connection) -> Iterator[Metric]:
    targets = list_target_statuses(connection)
    failure_flags = {target.name: bool(target.error) for target in targets}
    yield _build_labelled_gauge("target_failing", "target", "1 while deliveries to it fail.", failure_flags)
    backlog_sizes = {target.name: target.backlog.alerts if target.backlog else 0 for target in targets}
    yield _build_labelled_gauge("alerts_waiting", "target", "Alerts in the outbox.", backlog_sizes)


def _build_gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"monitor_{name}", help_text, value)


def _build_labelled_gauge(name: str, label_name: str, help_text: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(f"monitor_{name}", help_text, labels=[label_name])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
