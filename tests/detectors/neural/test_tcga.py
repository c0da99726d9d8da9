import subprocess
import sys

import numpy as np
import pytest
import torch
from scipy.signal import lfilter

from monitor.detectors import MTADTCGA, DBSCANDetector, detector_from_bytes
from monitor.detectors.neural.batches import WindowDataset
from monitor.detectors.neural.calibration import remove_extreme_outliers
from monitor.detectors.neural.devices import CPU_BACKEND
from monitor.detectors.neural.tcga import interpolate_salient_values, interpolate_short_gaps
from tests.detectors.signals import make_cycles, make_noise


@pytest.fixture(scope="module")
def fitted_detector():
    return MTADTCGA().fit(make_cycles(2000))


def test_paper_score_matches_equation_12():
    X = make_cycles(200, 3)
    detector = MTADTCGA.paper(window_size=10, hidden_size=8, n_epochs=1, reconstruction_weight=0.5, device="cpu").fit(X)
    scaled = torch.tensor((X - X.min(0)) / np.ptp(X, axis=0), dtype=torch.float32)
    with torch.no_grad():
        forecast, reconstruction = detector.neural_network_(scaled[None, 40:50])
    expected = (((forecast - scaled[50]) ** 2).sum() + 0.5 * ((reconstruction - scaled[40:50]) ** 2).sum() / 10) / 1.5
    assert detector.decision_function(X)[50] == pytest.approx(float(expected), rel=1e-4)


def test_saved_compact_model_scores_without_importing_torch(fitted_detector, tmp_path):
    fitted_detector.save(tmp_path / "model")
    np.save(tmp_path / "X.npy", X := make_cycles(100, seed=1))
    code = f"""
import sys, numpy, monitor.detectors
detector = monitor.detectors.load_detector({str(tmp_path / "model")!r})
print(detector.decision_function(numpy.load({str(tmp_path / "X.npy")!r})).sum(), detector, "torch" in sys.modules)
"""
    score_sum, description, has_torch = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert float(score_sum) == pytest.approx(fitted_detector.decision_function(X).sum(), rel=1e-5)
    assert (description, has_torch) == ("MTADTCGA()", "False")


def test_paper_parameters_survive_serialization():
    paper = detector_from_bytes(MTADTCGA.paper(seed=3).to_bytes())
    assert (paper.window_size, paper.hidden_size, paper.n_epochs, paper.learning_rate) == (100, 200, 40, 0.001)
    assert (paper.risk, paper.max_steps, paper.patience, paper.seed) == (0.001, None, None, 3)


@pytest.mark.parametrize("block", ["tcn", "attention", "ar", "cleaning"])
def test_disabling_block_changes_scores(block):
    X = make_cycles(300)
    X[::37, 0] += 20
    enabled, disabled = (MTADTCGA(max_steps=2, patience=None, **{block: value}).fit(X) for value in (True, False))
    assert not np.allclose(enabled.decision_function(X), disabled.decision_function(X))


@pytest.mark.slow
def test_forecasts_at_noise_level_and_detects_contextual_anomaly(fitted_detector):
    X = make_cycles(500, seed=1)
    errors = (fitted_detector.explain(X).expected - X)[24:]
    assert np.std(errors) < 0.13  # the noise is 0.1, and a naive forecast gives 0.32
    X[294, 1] = -X[294, 1]
    alarms = fitted_detector.predict(X)
    assert alarms[294]
    assert (fitted_detector.decision_function(X)[294:310] > fitted_detector.threshold_).all()
    assert alarms[:294].mean() < 0.02
    assert fitted_detector.explain(X).contributions[294].argmax() == 1


def test_small_sustained_anomaly_outscores_single_spike(fitted_detector):
    X = make_cycles(700, seed=1)
    X[200, 0] += 0.6
    X[500:560, 0] += 0.35 * (-1) ** np.arange(60)
    scores = fitted_detector.decision_function(X)
    assert scores[520:560].min() > scores[:500].max()


@pytest.mark.parametrize(("signal_count", "expected"), [(1, 96), (2, 48), (20, 12)])
def test_auto_memory_ignores_given_binary_and_constant_signals(signal_count, expected):
    X = np.column_stack([make_cycles(60, signal_count + 1), np.arange(60) % 2, np.zeros(60)])
    assert MTADTCGA(max_steps=1, given=[0]).fit(X).memory_ == expected


def test_lasting_offset_within_range_stays_above_threshold(fitted_detector):
    X = make_cycles(400, seed=1)
    X[200:, 1] += 0.8  # the signal's standard deviation is 0.95
    assert (fitted_detector.decision_function(X)[300:] > fitted_detector.threshold_).all()


def test_values_before_gap_do_not_affect_scores_after_it(fitted_detector):
    X = make_cycles(200, seed=1)
    X[100] = np.nan
    modified = np.vstack([X[:100] + 5, X[100:]])
    np.testing.assert_array_equal(
        fitted_detector.decision_function(X)[100:], fitted_detector.decision_function(modified)[100:]
    )


def test_given_and_binary_signals_are_muted_and_changed_constant_alarms():
    def make_signals(step_count, seed):
        return np.column_stack(
            [make_cycles(step_count, 3, seed), make_noise(step_count, 1, seed + 9) > 2, np.zeros(step_count)]
        )

    detector, X = MTADTCGA(max_steps=6, given=[0]).fit(make_signals(1500, 0)), make_signals(400, 1)
    X[300:, 4] = 0.001
    contributions = detector.explain(X).contributions
    assert not contributions[:, 0].any()
    assert contributions[:, 3].max() < 0.01 * detector.threshold_
    assert (detector.decision_function(X)[340:] > detector.threshold_).all()
    with pytest.raises(ValueError, match="columns from 0 to 4"):
        MTADTCGA(given=[5]).fit(X)


def test_paper_loss_matches_equation_11():
    detector = MTADTCGA.paper(window_size=10, hidden_size=8, n_epochs=1, device="cpu").fit(make_cycles(100, 3))
    batch = WindowDataset(detector.scaling_.transform(make_cycles(100, 3)), 10, CPU_BACKEND).get_batch([20, 30])
    forecast, reconstruction = detector.neural_network_(batch.inputs)
    expected = (forecast - batch.targets).square().mean().sqrt() + (
        reconstruction - batch.inputs
    ).square().mean().sqrt()
    torch.testing.assert_close(detector._compute_loss(detector.neural_network_, torch.ones(3), batch), expected)


@pytest.mark.slow
def test_unlabelled_training_fault_does_not_mask_next_fault():
    train, test = make_cycles(6000), make_cycles(200, seed=1)
    train[[500, 1700], 0] += 30  # both steps are in validation blocks
    test[100, 0] += 4
    options = {"max_steps": 8, "risk": 0.001, "adaptive_threshold": False}
    assert MTADTCGA(**options).fit(train).predict(test)[100]
    assert not MTADTCGA(**options, robust=False).fit(train).predict(test)[100]


def test_warm_start_reuses_weights_and_halves_training_steps(fitted_detector):
    X = make_cycles(2000)
    assert fitted_detector.steps_trained_ == 96
    warm_started = MTADTCGA(max_steps=8, patience=None, learning_rate=1e-12).fit(X, warm_start=fitted_detector)
    assert warm_started.steps_trained_ == 4
    np.testing.assert_allclose(warm_started.decision_function(X), fitted_detector.decision_function(X), rtol=1e-3)


@pytest.mark.slow
def test_incompatible_warm_start_is_ignored(fitted_detector):
    X = make_cycles(200, 3)
    for warm_start in fitted_detector, MTADTCGA(), DBSCANDetector():
        assert MTADTCGA(max_steps=2).fit(X, warm_start=warm_start).threshold_ == MTADTCGA(max_steps=2).fit(X).threshold_


@pytest.mark.parametrize("options", [{"decode_window": True}, {"scaling": "minmax"}])
def test_warm_start_ignores_weights_with_another_meaning(options):
    X = make_cycles(100)
    assert not MTADTCGA(max_steps=1).fit(X, warm_start=MTADTCGA(max_steps=1, **options).fit(X)).warm_started_


@pytest.mark.slow
def test_level_noise_keeps_reconstruction_from_following_lasting_offset():
    def compute_level_gain(level_noise):
        network = MTADTCGA(8, level_noise=level_noise, max_steps=48, device="cpu").fit(walks).neural_network_
        low, high = network(torch.tensor([-1.0, 1.0])[:, None, None].expand(2, 8, 2))[1][:, -1].detach()
        return float((high - low).mean()) / 2

    walks = lfilter([1], [1, -0.98], make_noise(2000, 2), axis=0)
    assert compute_level_gain(0) > 0.8
    assert compute_level_gain(2) < 0.4


def test_cleaning_interpolates_spikes_and_preserves_other_values():
    healthy = make_cycles(1000, 1)
    X = healthy.copy()
    X[[200, 700], 0], X[400:410] = 9, np.nan
    cleaned = interpolate_salient_values(X)
    assert np.nanmax(np.abs(cleaned - healthy)) < 0.6
    assert np.isnan(cleaned[400:410]).all()
    assert (cleaned == X).mean() > 0.97


STEPS = np.arange(1500)
MISSING_DATA = {
    "nightly stop": np.s_[STEPS % 24 >= 20],
    "intermittent sensor": np.s_[::12, 0],
    "failed sensor": np.s_[60:, 0],
    "new sensor": np.s_[:-20, 0],
}


@pytest.mark.parametrize("memory", [1, 48])
@pytest.mark.parametrize("missing_data", MISSING_DATA)
def test_complete_data_after_incomplete_training_raises_no_alarm(missing_data, memory):
    train = make_cycles()
    train[MISSING_DATA[missing_data]] = np.nan
    assert MTADTCGA(max_steps=6, memory=memory).fit(train).predict(make_cycles(500, seed=1)).mean() < 0.02


def test_only_short_interior_gaps_are_interpolated():
    nan = np.nan
    X = np.column_stack([[nan, 1, nan, nan, 4, nan, nan, nan, 8, nan], np.full(10, nan), [*[nan] * 9, 1]])
    filled = interpolate_short_gaps(X, 2)
    np.testing.assert_array_equal(filled[:, 0], [nan, 1, 2, 3, 4, nan, nan, nan, 8, nan])
    np.testing.assert_array_equal(filled[:, 1:], X[:, 1:])


def test_level_that_drifts_in_training_may_keep_drifting():
    X = make_noise(1200, 3) * 0.1
    X[:, 0] += np.arange(1200) / 400
    detector = MTADTCGA(max_steps=24).fit(X[:600])
    assert detector.drift_weights_[0] < 0.1 < 0.5 < detector.drift_weights_[1:].min()
    assert detector.predict(X[600:]).mean() < 0.02
    X[800:, 1] += 0.6
    assert detector.predict(X[600:])[215:300].all()


def test_placeholder_in_training_does_not_mask_faults_of_its_signal():
    train, test = make_cycles(), make_cycles(200, seed=1)
    train[700, 0] = -9999
    test[100, 0] += 2
    assert MTADTCGA(max_steps=6).fit(train).predict(test)[100]


def test_recurring_off_state_is_not_removed_as_outlier():
    flow = np.where(STEPS % 100 < 5, 0, 100 + make_noise(1500, 1)[:, 0])[:, None]
    np.testing.assert_array_equal(remove_extreme_outliers(flow), flow)
