import subprocess
import sys

import numpy as np
import pytest
from scipy.signal import lfilter

from monitor.detectors import TCGAResidualDetector
from tests.detectors.signals import make_noise


def make_machine(step_count, seed):
    """Return four signals that follow one slowly changing load, with noise of 0.1."""
    load = lfilter([0.3], [1, -0.95], make_noise(step_count, 1, seed), axis=0)
    return load * [1, 2, -1, 1] + 0.1 * make_noise(step_count, 4, seed + 100)


@pytest.fixture(scope="module")
def fitted_detector():
    return TCGAResidualDetector().fit(make_machine(2000, 0))


def test_lasting_offset_alarms_until_it_ends_and_has_its_size_explained(fitted_detector):
    X = make_machine(400, 1)
    X[200:300, 2] += 3
    detection = fitted_detector.explain(X)
    assert detection.alarms[210:300].all()
    assert not detection.alarms[:200].any()
    assert not detection.alarms[300 + fitted_detector.context :].any()
    assert set(detection.contributions[210:300].argmax(axis=1)) == {2}
    assert np.median((X - detection.expected)[210:300, 2]) == pytest.approx(3, rel=0.25)


def test_single_spike_alarms_at_once(fitted_detector):
    X = make_machine(400, 1)
    X[200, 0] += 4
    assert np.flatnonzero(fitted_detector.predict(X))[0] == 200


def test_score_depends_on_no_step_before_context(fitted_detector):
    X = make_machine(300, 1)
    X[100:, 1] += 5
    X[np.random.default_rng(0).random(X.shape) < 0.15] = np.nan
    scores, context = fitted_detector.decision_function(X), fitted_detector.context
    for step in range(95, 300, 7):
        score = fitted_detector.decision_function(X[step - context : step + 1])[-1]
        assert score == pytest.approx(scores[step], rel=1e-12)


def test_fit_does_not_import_torch_compiler():
    code = """
import sys, numpy, monitor.detectors
monitor.detectors.TCGAResidualDetector(max_steps=2).fit(numpy.random.default_rng(0).random((100, 2)))
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_given_signal_has_no_contribution():
    X = make_machine(300, 1)
    X[200:, 0] += 9
    contributions = TCGAResidualDetector(max_steps=2, given=[0]).fit(make_machine(500, 0)).explain(X).contributions
    assert contributions.any(axis=0).tolist() == [False, True, True, True]


@pytest.mark.parametrize("options", [{"balance": False}, {"conditional": False}, {"memory": 5}])
def test_constructor_rejects_options_of_other_scoring(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
        TCGAResidualDetector(**options)
