"""Training, validation and predictions of the event classifier."""

import numpy as np
import pytest

from monitor.feedback.classifier import ClassifierState, PredictionReason, train_classifier
from tests.feedback.factories import make_sample

FAULT_PROBABILITIES = {"heat": 0.9, "flow": 0.5, "speed": 0.1}


def generate_samples(count, get_probability, seed=0, first_day=0):
    """Generate one reviewed event a day. `get_probability(signal, priority)` is the probability of a fault."""
    rng, samples = np.random.default_rng(seed), []
    for day in range(first_day, first_day + count):
        signal, priority = str(rng.choice(list(FAULT_PROBABILITIES))), round(rng.uniform(1, 7), 1)
        verdict = "fault" if rng.random() < get_probability(signal, priority) else "false_alarm"
        samples.append(make_sample(day, verdict, rng.lognormal(1, 1), signal, int(rng.integers(5)), priority=priority))
    return samples


def get_signal_probability(signal, _priority):
    return FAULT_PROBABILITIES[signal]


def test_learns_calibrated_probabilities_and_reasons_from_signal():
    classifier = train_classifier(generate_samples(600, get_signal_probability)).classifier
    test_samples = generate_samples(200, get_signal_probability, seed=1)
    for signal, expected in FAULT_PROBABILITIES.items():
        predicted = [
            classifier.predict_probability(sample) for sample in test_samples if sample.primary_cause == signal
        ]
        assert np.mean(predicted) == pytest.approx(expected, abs=0.07)
    for signal, raises_probability in (("heat", True), ("speed", False)):
        top_reason = classifier.list_reasons(make_sample(0, cause=signal))[0]
        assert top_reason == PredictionReason("verdicts on this signal or problem", raises_probability)


def test_skips_validation_without_enough_samples_of_both_classes():
    assert train_classifier([]) == ClassifierState()
    assert train_classifier(generate_samples(29, get_signal_probability)).validation is None
    assert train_classifier(generate_samples(60, lambda *_: 1)) == ClassifierState(60, 60)
    only_false_alarms = generate_samples(40, lambda *_: 0)
    mixed = generate_samples(40, get_signal_probability, first_day=40)
    assert train_classifier(only_false_alarms + mixed).validation is None


def test_rejects_classifier_if_severity_ranks_perfectly():
    state = train_classifier(generate_samples(200, lambda _, priority: priority > 4))
    assert (state.validation.baseline_auc, state.classifier) == (1, None)


def test_rarely_accepts_classifier_trained_on_random_verdicts():
    states = [train_classifier(generate_samples(60, lambda *_: 0.5, seed)) for seed in range(20)]
    assert sum(state.classifier is not None for state in states) <= 1


def test_rejects_classifier_after_contradicting_verdicts():
    earlier = generate_samples(200, get_signal_probability)
    contradicting = generate_samples(100, lambda signal, _: 1 - FAULT_PROBABILITIES[signal], first_day=200)
    assert train_classifier(earlier).classifier
    assert not train_classifier(earlier + contradicting).classifier
