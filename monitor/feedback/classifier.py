"""The probability that an event is real: a logistic regression on the verdicts of all devices.

The classifier is used only if it beats the ranking by severity in a forward-chaining validation. `ClassifierState` is
stored as JSON in `lessons.lesson`; the aliases of the fields are the stored keys.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import sqrt, tanh
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from monitor.core.arrays import Floats, Mask
from monitor.feedback.samples import FEATURE_GROUP_TITLES, EventSample, extract_features, get_feature_group

MIN_TRAINING_VERDICTS = 30
MIN_VALIDATION_VERDICTS_PER_CLASS = 5
_MAX_TRAINING_VERDICTS = 10_000  # the newest are used
_MAX_VALIDATION_VERDICTS = 1_000
_VALIDATION_BLOCK_COUNT = 4
_MIN_AUC_GAIN = 0.02  # over the ranking by severity
_ONE_SIDED_Z_95 = 1.645
# With this many validation samples of the minority class, half of the calibration's correction is applied.
_CALIBRATION_PRIOR_COUNT = 20
# Probabilities are rounded to 5%, which is about their accuracy. Severity ranks the events of equal probability.
_PROBABILITY_STEPS = 20
_MIN_REASON_LOG_ODDS = 0.2


@dataclass(frozen=True)
class ValidationMetrics:
    """Metrics of predictions for events that are newer than all training samples of the predicting model."""

    sample_count: Annotated[int, Field(alias="verdicts")]
    real_count: Annotated[int, Field(alias="real")]
    auc: float
    baseline_auc: Annotated[float, Field(alias="plain_auc")]  # of the ranking by severity
    brier: float
    baseline_brier: Annotated[float, Field(alias="plain_brier")]  # of predicting the training samples' base rate

    @property
    def beats_baseline(self) -> bool:
        """Whether both metrics beat their baselines, and the AUC is above chance level at 95% confidence."""
        false_count = self.sample_count - self.real_count
        null_deviation = sqrt((self.sample_count + 1) / (12 * self.real_count * false_count))  # Mann-Whitney U test
        min_auc = max(self.baseline_auc + _MIN_AUC_GAIN, 0.5 + _ONE_SIDED_Z_95 * null_deviation)
        return self.auc >= min_auc and self.brier < self.baseline_brier


@dataclass(frozen=True)
class PredictionReason:
    """A feature group that moves an event's probability away from that of the average event."""

    group_title: str
    raises_probability: bool


@dataclass(frozen=True)
class EventClassifier:
    """A calibrated logistic regression. Predicting does not need scikit-learn."""

    weights: dict[str, float]  # by feature name
    intercept: float
    # By feature group: its mean contribution to the log odds of the training samples.
    mean_contributions: Annotated[dict[str, float], Field(alias="usual")]

    def predict_probability(self, sample: EventSample) -> float:
        features = extract_features(sample)
        weighted_sum = sum(self.weights.get(name, 0) * value for name, value in features.items())
        return _convert_to_probability(self.intercept + weighted_sum)

    def list_reasons(self, sample: EventSample, limit: int = 3) -> list[PredictionReason]:
        """List the feature groups whose contribution differs most from its mean, the largest difference first."""
        contributions: dict[str, float] = defaultdict(float)
        for name, value in extract_features(sample).items():
            contributions[get_feature_group(name)] += self.weights.get(name, 0) * value
        deviations = {
            group: contributions[group] - self.mean_contributions.get(group, 0) for group in FEATURE_GROUP_TITLES
        }
        top_groups = sorted(deviations, key=lambda group: -abs(deviations[group]))[:limit]
        return [
            PredictionReason(FEATURE_GROUP_TITLES[group], deviations[group] > 0)
            for group in top_groups
            if abs(deviations[group]) >= _MIN_REASON_LOG_ODDS
        ]


@dataclass(frozen=True)
class ClassifierState:
    """The result of training. `validation` is None with too few samples, and `classifier` unless validation passed."""

    sample_count: Annotated[int, Field(alias="verdicts")] = 0  # samples whose `is_real` is not None
    real_count: Annotated[int, Field(alias="real")] = 0
    validation: Annotated[ValidationMetrics | None, Field(alias="trial")] = None
    classifier: EventClassifier | None = None


def train_classifier(reviewed_samples: Sequence[EventSample]) -> ClassifierState:
    """Validate on the newer half of the samples. If that passes, fit the classifier on all of them."""
    samples = [sample for sample in reviewed_samples if sample.is_real is not None]
    # Sort by the event's time. By the verdict's time, labels that were imported together would be ordered by device.
    samples.sort(key=lambda sample: (sample.start, sample.device_id, sample.kind))
    sample_count, real_count = len(samples), sum(bool(sample.is_real) for sample in samples)

    samples = samples[-_MAX_TRAINING_VERDICTS:]
    targets = np.array([sample.is_real for sample in samples], bool)
    validation_start = max(len(samples) // 2, len(samples) - _MAX_VALIDATION_VERDICTS)
    if (
        len(samples) < MIN_TRAINING_VERDICTS
        or _count_minority_class(targets[:validation_start]) == 0
        or _count_minority_class(targets[validation_start:]) < MIN_VALIDATION_VERDICTS_PER_CLASS
    ):
        return ClassifierState(sample_count, real_count)

    from sklearn.feature_extraction import DictVectorizer  # slow to import, and most runs train nothing

    vectorizer = DictVectorizer()
    features = vectorizer.fit_transform(map(extract_features, samples))
    priorities = np.array([sample.priority for sample in samples])
    validation, validation_log_odds = _validate_forward(features, targets, priorities, validation_start)
    if not validation.beats_baseline:
        return ClassifierState(sample_count, real_count, validation)

    slope, offset = _fit_calibration(validation_log_odds, targets[validation_start:])
    classifier = _fit_calibrated_classifier(features, vectorizer.feature_names_, targets, slope, offset)
    return ClassifierState(sample_count, real_count, validation, classifier)


def _validate_forward(
    features: Any, targets: Mask, priorities: Floats, validation_start: int
) -> tuple[ValidationMetrics, Floats]:
    """Predict the rows from `validation_start` on in blocks, each by a model that is fitted on all rows before it.

    Returns the metrics and the predicted log odds.
    """
    from sklearn.metrics import roc_auc_score

    block_log_odds, block_base_rates = [], []
    boundaries = np.linspace(validation_start, len(targets), _VALIDATION_BLOCK_COUNT + 1).astype(int)
    for start, stop in pairwise(boundaries):
        model = _fit_logistic_regression(features[:start], targets[:start])
        block_log_odds.append(model.decision_function(features[start:stop]))
        block_base_rates.append(np.full(stop - start, targets[:start].mean()))
    log_odds, base_rates = np.concatenate(block_log_odds), np.concatenate(block_base_rates)

    targets, priorities = targets[validation_start:], priorities[validation_start:]
    probabilities = np.array(list(map(_convert_to_probability, log_odds)))
    queue_rank = 1_000 * probabilities + priorities  # the queue sorts by probability, then by priority
    metrics = ValidationMetrics(
        sample_count=len(targets),
        real_count=int(targets.sum()),
        auc=float(roc_auc_score(targets, queue_rank)),
        baseline_auc=float(roc_auc_score(targets, priorities)),
        brier=float(np.mean((probabilities - targets) ** 2)),
        baseline_brier=float(np.mean((base_rates - targets) ** 2)),
    )
    return metrics, log_odds


def _fit_calibration(log_odds: Floats, targets: Mask) -> tuple[float, float]:
    """Return the slope and offset of Platt scaling, shrunk towards (1, 0) while there are few samples."""
    model = _fit_logistic_regression(log_odds[:, None], targets)
    minority_count = _count_minority_class(targets)
    weight = minority_count / (minority_count + _CALIBRATION_PRIOR_COUNT)
    return 1 + weight * (float(model.coef_[0, 0]) - 1), weight * float(model.intercept_[0])


def _fit_calibrated_classifier(
    features: Any, feature_names: Sequence[str], targets: Mask, slope: float, offset: float
) -> EventClassifier:
    """Fit on all rows, and fold the calibration's `slope` and `offset` into the weights and the intercept."""
    model = _fit_logistic_regression(features, targets)
    weights = dict(zip(feature_names, (slope * model.coef_[0]).tolist(), strict=True))
    feature_means = np.ravel(features.mean(axis=0)).tolist()
    mean_contributions: dict[str, float] = defaultdict(float)
    for (name, weight), mean in zip(weights.items(), feature_means, strict=True):
        mean_contributions[get_feature_group(name)] += weight * mean
    return EventClassifier(weights, slope * float(model.intercept_[0]) + offset, dict(mean_contributions))


def _fit_logistic_regression(features: Any, targets: Mask) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=1_000).fit(features, targets)


def _count_minority_class(targets: Mask) -> int:
    return int(min(targets.sum(), (~targets).sum()))


def _convert_to_probability(log_odds: float) -> float:
    """Apply the logistic function, round to a multiple of 0.05, and clip to [0.05, 0.95]."""
    step_count = round(_PROBABILITY_STEPS * (1 + tanh(log_odds / 2)) / 2)  # unlike exp, tanh cannot overflow
    return min(max(step_count, 1), _PROBABILITY_STEPS - 1) / _PROBABILITY_STEPS
