"""Evaluates the queue and each detector against the labels, from the stored events and findings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from monitor.core import names
from monitor.core.enums import Kind, Status
from monitor.core.time import Span
from monitor.pipeline.registry import CHECK_TITLES, DETECTOR_SPECS, get_detector_title
from monitor.storage.database import Connection
from monitor.storage.devices import Device
from monitor.storage.events import list_findings
from monitor.tuning.metrics import DetectorMetrics, accumulate_device_metrics
from monitor.tuning.replay import DeviceHistory, NotScoredError, read_device_history

QUEUE_ROW = "queue"  # in place of a detector's name: the row of the events that were not suppressed


@dataclass
class Evaluation:
    rows: dict[str, DetectorMetrics] = field(default_factory=dict)  # by detector, with QUEUE_ROW first
    voting_device_counts: Counter[str] = field(default_factory=Counter)  # by detector: devices where it raises events
    device_weeks: float = 0
    exclusion_reasons: list[str] = field(default_factory=list)  # one for each device or detector that is left out


def evaluate_detectors(connection: Connection, devices: Sequence[Device]) -> Evaluation:
    """Sum the metrics over `devices`. A detector counts only on the devices whose whole history it has scored."""
    evaluation = Evaluation()
    incomplete_counts: Counter[str] = Counter()
    for device in devices:
        try:
            history = read_device_history(connection, device.id)
            ground_truth = history.ground_truth
        except NotScoredError as error:
            evaluation.exclusion_reasons.append(str(error))
            continue
        alarms = {
            name: ground_truth.to_index_ranges(filter(ground_truth.overlaps_span, spans))
            for name, spans in _read_alarm_spans(history).items()
        }
        accumulate_device_metrics(evaluation.rows, ground_truth, alarms, alarms.keys() - {QUEUE_ROW})
        evaluation.voting_device_counts.update(alarms.keys() & {*history.settings.voters, *CHECK_TITLES})
        evaluation.device_weeks += ground_truth.duration_weeks
        incomplete_counts.update(
            name for name in history.settings.detectors if name in DETECTOR_SPECS and name not in alarms
        )

    evaluation.exclusion_reasons += [
        f"{get_row_title(name)} has not scored the whole history of {count} of the devices. "
        "It may be catching up; if it was switched on later, analyse the past again."
        for name, count in incomplete_counts.items()
    ]
    row_order = [QUEUE_ROW, *DETECTOR_SPECS, *CHECK_TITLES]
    evaluation.rows = {name: evaluation.rows[name] for name in row_order if name in evaluation.rows}
    return evaluation


def get_row_title(name: str) -> str:
    return "The queue" if name == QUEUE_ROW else get_detector_title(name)


def _read_alarm_spans(history: DeviceHistory) -> dict[str, list[Span]]:
    """Return the spans of each row: events for the queue and the data checks, and findings for all others."""
    # An outage counts once, as its primary event.
    events = [event for event in history.stored_events if event.verdict or not event.outage_id]
    spans = {
        QUEUE_ROW: [(event.start, event.end) for event in events if event.status != Status.SET_ASIDE],
        names.HEALTH: [(event.start, event.end) for event in events if event.kind == Kind.DATA],
        **{name: [] for name in history.settings.detectors if history.has_complete_scores(name)},
    }
    for finding in list_findings(history.connection, history.device.id, *history.span):
        # The fixed limits get a row only if one was ever exceeded.
        if finding.detector in spans or finding.detector == names.LIMITS:
            spans.setdefault(finding.detector, []).append((finding.start, finding.end))
    return spans
