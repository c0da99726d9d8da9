"""The job's feedback step, `update_predictions`, and the status that the Labels page and `monitor learning` show."""

from dataclasses import dataclass
from hashlib import sha256

from monitor.feedback.classifier import (
    MIN_TRAINING_VERDICTS,
    MIN_VALIDATION_VERDICTS_PER_CLASS,
    ClassifierState,
    train_classifier,
)
from monitor.feedback.repeats import predict_events
from monitor.feedback.repository import (
    count_label_versions,
    get_classifier_state,
    get_classifier_version,
    has_outdated_predictions,
    list_missed_faults,
    list_reviewed_samples,
    list_samples_to_predict,
    replace_classifier_state,
    save_predictions,
)
from monitor.review.suppressions import remove_undone_suppressions
from monitor.storage.database import Connection, Database
from monitor.storage.event_counts import RepeatCounts, count_repeats
from monitor.storage.settings import get_site_settings, lock_site

_MAX_UPDATE_ATTEMPTS = 3
_DISABLED_BASIS = "off"  # stored in place of the digest while the site setting `learn_from_verdicts` is false


def update_predictions(database: Database) -> None:
    """Retrain the classifier if the verdicts have changed, and update the outdated predictions of events.

    Each run of the job calls this after the analysis and before alerts. Any number of workers may call it at once.
    If every attempt conflicts with another worker, the remaining predictions stay outdated until the next run.
    """
    remove_undone_suppressions(database)
    for _ in range(_MAX_UPDATE_ATTEMPTS):
        if _try_update_predictions(database):
            return


def _try_update_predictions(database: Database) -> bool:
    """Compute outside of any transaction. Return False, and store nothing, if another worker has stored meanwhile."""
    with database.read() as connection:
        version = get_classifier_version(connection)
        is_enabled = get_site_settings(connection).learn_from_verdicts
        was_enabled = version.basis != _DISABLED_BASIS
        label_count = count_label_versions(connection)
        has_same_inputs = is_enabled == was_enabled and label_count == version.label_count
        if has_same_inputs and not has_outdated_predictions(connection):
            return True

        reviewed_samples = list_reviewed_samples(connection) if is_enabled else []
        missed_faults = list_missed_faults(connection)
        basis = _compute_digest(reviewed_samples, sorted(missed_faults)) if is_enabled else _DISABLED_BASIS
        reusable_state = get_classifier_state(connection) if basis == version.basis else None
        stored_samples = list_samples_to_predict(connection, all_devices=reusable_state is None)

    state = reusable_state or train_classifier(reviewed_samples)
    samples = [stored.sample for stored in stored_samples]
    predictions = predict_events(samples, reviewed_samples, state.classifier, missed_faults)

    with database.write() as connection:
        lock_site(connection)
        if get_classifier_version(connection) != version:
            return False
        save_predictions(connection, stored_samples, predictions)
        # An unchanged state is replaced too: its new id is how a concurrent worker detects the conflict.
        replace_classifier_state(connection, basis, label_count, state, version.learned_at if reusable_state else None)
    return True


def _compute_digest(*training_data: object) -> str:
    return sha256(repr(training_data).encode()).hexdigest()


@dataclass(frozen=True)
class FeedbackStatus:
    is_enabled: bool
    classifier_state: ClassifierState
    repeats: RepeatCounts
    staleness_warning: str  # empty unless labels have changed since the last update

    @property
    def sentences(self) -> list[str]:
        if not self.is_enabled:
            return ["Verdicts shape training only, since the site setting learn_from_verdicts is off."]
        state, repeats = self.classifier_state, self.repeats
        return [
            f"Verdicts to learn from: {state.sample_count:,}, of which {state.real_count:,} confirm a fault.",
            self._describe_ranking(),
            f"Set aside as repeats of false alarms: {repeats.set_aside:,}.",
            f"Repeats sent back as spot checks and waiting: {repeats.spot_checks:,}.",
            f"Repeats that someone has reviewed: {repeats.reviewed:,}, of which {repeats.faults:,} were faults.",
        ]

    def _describe_ranking(self) -> str:
        validation = self.classifier_state.validation
        if validation is None:
            return (
                f"The queue is ranked by severity. A classifier is tried from {MIN_TRAINING_VERDICTS} verdicts on, "
                f"once their newer half has {MIN_VALIDATION_VERDICTS_PER_CLASS} faults and as many dismissals, "
                "and the older has both."
            )
        if validation.beats_baseline:
            ranking = "by the classifier"
        else:
            ranking = "by severity, which the classifier does not clearly beat"
        return (
            f"The queue is ranked {ranking}. On {validation.sample_count:,} later verdicts that it had not seen, "
            f"it put a real event above a false one {validation.auc:.0%} of the time, "
            f"and severity did {validation.baseline_auc:.0%}."
        )


def get_feedback_status(connection: Connection) -> FeedbackStatus:
    is_stale = count_label_versions(connection) != get_classifier_version(connection).label_count
    warning = "The latest verdicts are not counted yet. The next run learns from them." if is_stale else ""
    return FeedbackStatus(
        is_enabled=get_site_settings(connection).learn_from_verdicts,
        classifier_state=get_classifier_state(connection) or ClassifierState(),
        repeats=count_repeats(connection),
        staleness_warning=warning,
    )
