"""The contract that every detector must satisfy."""

import subprocess
import sys
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest

from monitor.detectors import (
    DAMP,
    MTADTCGA,
    DBSCANDetector,
    ExponentialMovingAverage,
    ForecastBand,
    MovingAverage,
    MultiLengthDAMP,
    PeakDetector,
    RelationDetector,
    ScheduleDetector,
    ShiftDetector,
    SpreadDetector,
    TCGAResidualDetector,
    WearDetector,
    detector_from_bytes,
    load_detector,
)
from tests.detectors.signals import make_cycles, make_noise


class SensitiveWearDetector(WearDetector):
    """`WearDetector` would tolerate the fault in FAULTY as extrapolation, since most signals leave their range."""

    _extrapolation_tolerance = 0.5


DETECTOR_FACTORIES = {
    "damp": DAMP,
    "exact damp": partial(DAMP, prune=False),
    "multi-length damp": partial(MultiLengthDAMP, 24, 12),
    "dbscan": DBSCANDetector,
    "ema": ExponentialMovingAverage,
    "ma": MovingAverage,
    "schedule": ScheduleDetector,
    "shift": ShiftDetector,
    "peaks": PeakDetector,
    "relation": RelationDetector,
    "forecast": ForecastBand,
    "spread": SpreadDetector,
    "wear": partial(SensitiveWearDetector, limits=[(1, 6), (7, 3)]),
    "tcga": partial(MTADTCGA, max_steps=6),
    "tcga residual": partial(TCGAResidualDetector, max_steps=6),
}
TRAIN, HEALTHY = make_cycles(), make_cycles(480, seed=1)
FAULTY = HEALTHY.copy()
FAULTY[300:303, :3] += 12


@pytest.fixture(params=DETECTOR_FACTORIES)
def create_detector(request):
    return DETECTOR_FACTORIES[request.param]


@pytest.fixture
def fitted_detector(create_detector):
    return fit_once(create_detector)


@cache
def fit_once(create_detector):
    return create_detector().fit(TRAIN)


def set_missing(values, selection):
    values = values.copy()
    values[selection] = np.nan
    return values


def assert_valid_explanation(detector, X):
    values = np.asarray(X, dtype=float).reshape(len(X), -1)
    explanation = detector.explain(X)
    assert explanation.scores.shape == (len(values),)
    assert np.isfinite(explanation.scores).all()
    assert (explanation.scores >= 0).all()
    assert not explanation.scores[np.isnan(values).all(axis=1)].any()
    assert 0 < detector.threshold_ < np.inf
    assert explanation.contributions.shape == explanation.expected.shape == values.shape
    assert np.isfinite(explanation.contributions).all()
    assert (explanation.contributions >= 0).all()


def clip_pruned_scores(detector, scores):
    """Raise the scores of a pruning detector to its threshold, since the lower ones are only upper bounds."""
    return np.maximum(scores, detector.threshold_) if getattr(detector, "prune", False) else scores


def test_detects_large_fault_with_few_false_alarms(fitted_detector):
    assert fitted_detector.predict(FAULTY)[300:303].any()
    assert fitted_detector.predict(HEALTHY).mean() < 0.02


def test_attributes_fault_to_faulty_signals_and_expects_healthy_values(fitted_detector):
    if isinstance(fitted_detector, RelationDetector | ForecastBand):
        # These attribute a fault to the signal that disagrees with the majority, so make only one signal faulty.
        explanation = fitted_detector.explain(np.column_stack([FAULTY[:, 0], HEALTHY[:, 1:]]))
        assert explanation.contributions[300].argmax() == 0
        assert abs(explanation.expected[300, 0] - HEALTHY[300, 0]) < 1
        return
    explanation = fitted_detector.explain(FAULTY)
    assert explanation.contributions[300].argmin() == 3
    assert np.abs(explanation.expected[300, :3] - HEALTHY[300, :3]).max() < 6


@pytest.mark.parametrize("step_count", [1, 2, 40, 301, 479])
def test_scores_are_causal(fitted_detector, step_count):
    X = set_missing(FAULTY, make_noise(480) > 2)
    prefix_scores = fitted_detector.decision_function(X[:step_count])
    np.testing.assert_allclose(prefix_scores, fitted_detector.decision_function(X)[:step_count], atol=1e-9)


def test_context_steps_suffice_for_accurate_scores(fitted_detector):
    X = make_cycles(fitted_detector.context + 600, seed=2)
    with_full_history, with_context_only = (
        clip_pruned_scores(fitted_detector, fitted_detector.decision_function(values)[-168:])
        for values in (X, X[-168 - fitted_detector.context :])
    )
    assert np.abs(with_full_history - with_context_only).mean() < 0.01 * fitted_detector.threshold_


def test_streamed_chunks_score_like_one_call(fitted_detector):
    X = set_missing(FAULTY, make_noise(480) > 2.5)
    X[100:130] = np.nan
    stream, batch_explanation, chunk_explanations = fitted_detector.stream(), fitted_detector.explain(X), []
    for chunk in np.split(X, [1, 2, 3, 50, 110, 120, 299, 300, 301, 302]):
        chunk_explanations.append(stream.push(chunk))
        with pytest.raises(ValueError, match="fitted on 4 signals"):
            stream.push(chunk[:, :2])
    streamed_scores = np.concatenate([explanation.scores for explanation in chunk_explanations])
    streamed_expected = np.concatenate([explanation.expected for explanation in chunk_explanations])
    np.testing.assert_allclose(
        clip_pruned_scores(fitted_detector, streamed_scores),
        clip_pruned_scores(fitted_detector, batch_explanation.scores),
        rtol=1e-4,
        atol=1e-9,
    )
    alarms = batch_explanation.scores > fitted_detector.threshold_
    assert alarms.any()
    np.testing.assert_allclose(streamed_expected[alarms], batch_explanation.expected[alarms], atol=1e-4)


def test_refit_is_deterministic_and_does_not_modify_input(create_detector, fitted_detector):
    train, test = TRAIN.copy(), FAULTY.copy()
    refitted = create_detector().fit(make_noise(100, 2)).fit(train)
    np.testing.assert_array_equal(refitted.decision_function(test), fitted_detector.decision_function(FAULTY))
    assert refitted.threshold_ == fitted_detector.threshold_
    assert np.array_equal(train, TRAIN)
    assert np.array_equal(test, FAULTY)


def test_scores_are_invariant_to_units_and_offsets(create_detector):
    train, test = np.column_stack([TRAIN, np.full(len(TRAIN), 7.0)]), np.column_stack([FAULTY, np.full(480, 7.0)])
    test[400:, 4] = 8  # the first change of a constant signal
    units, offsets = np.array([1e-6, 1e6, 1.8, 1, 1e-3]), np.array([0, -3e7, 32, 1e4, 5])
    offsets = offsets * (create_detector is not SpreadDetector)  # a spread is a difference, so it has no offset
    original, converted = create_detector().fit(train), create_detector().fit(train * units + offsets)
    np.testing.assert_allclose(
        converted.decision_function(test * units + offsets) / converted.threshold_,
        original.decision_function(test) / original.threshold_,
        rtol=0.01,
        atol=0.01,
    )


def test_loaded_detector_gives_identical_scores(fitted_detector, tmp_path):
    fitted_detector.save(tmp_path / "new" / "model")
    for loaded in load_detector(tmp_path / "new" / "model.dtai"), detector_from_bytes(fitted_detector.to_bytes()):
        assert type(loaded) is type(fitted_detector)
        assert (loaded.threshold_, loaded.context) == (fitted_detector.threshold_, fitted_detector.context)
        np.testing.assert_array_equal(loaded.decision_function(FAULTY), fitted_detector.decision_function(FAULTY))


EDGE_CASES = {
    "constant": np.full((300, 3), 4.2),
    "one step": make_cycles(1),
    "three steps": make_cycles(3),
    "one signal": make_cycles(300)[:, 0],
    "quantized": np.round(0.4 * make_noise(600)),
    "binary": (np.arange(600)[:, None] // [7, 50, 100] % 2).astype(float),
    "random missing values": set_missing(make_cycles(600), make_noise(600) > 0.5),
    "every other step missing": set_missing(make_cycles(300), np.s_[::2]),
    "a signal with no values": set_missing(make_cycles(300), np.s_[:, 1]),
    "300 signals": make_cycles(120, 300),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", EDGE_CASES)
def test_explanation_is_valid_on_edge_cases(create_detector, case):
    X = EDGE_CASES[case]
    detector = create_detector().fit(X)
    assert_valid_explanation(detector, X)
    assert detector.predict(X).mean() < 0.05
    assert_valid_explanation(detector, np.nan_to_num(X) + 1)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("selection", [np.s_[:], np.s_[100], np.s_[:, 0]], ids=["all", "step", "signal"])
def test_scores_stay_finite_on_extreme_values(fitted_detector, value, selection):
    X = HEALTHY.copy()
    X[selection] = value
    assert_valid_explanation(fitted_detector, X)


@pytest.mark.parametrize("signals", [np.s_[:], np.s_[0], np.s_[1:]], ids=["gap", "one signal", "all but one"])
@pytest.mark.parametrize("length", [1, 6, 12, 60])
def test_start_and_end_of_missing_data_raise_no_alarm(fitted_detector, signals, length):
    X, starts = make_cycles(1500, seed=3), np.arange(100, 1400, 101)
    baseline_alarms = fitted_detector.predict(X)
    for start in starts:
        X[start : start + length, signals] = np.nan
    boundary_steps = np.concatenate([starts, starts + length, starts + length + 1, starts + length + 2])
    assert not (fitted_detector.predict(X) & ~baseline_alarms)[boundary_steps].any()


def test_detects_fault_on_device_that_stops_every_night(create_detector):
    detector = create_detector().fit(set_missing(TRAIN, np.arange(len(TRAIN)) % 24 >= 16))
    alarms = detector.predict(set_missing(FAULTY, np.arange(len(FAULTY)) % 24 >= 16))
    assert alarms[300:303].any()
    assert alarms[:300].mean() < 0.02


def test_accepts_dataframes_and_rejects_reordered_columns(create_detector):
    def to_frame(values):
        return pd.DataFrame(values, pd.date_range("2024", periods=len(values), freq="h", tz="UTC"), list("abcd"))

    detector = create_detector().fit(to_frame(TRAIN))
    assert detector.predict(to_frame(FAULTY))[300:303].any()
    with pytest.raises(ValueError, match="in that order"):
        detector.predict(to_frame(FAULTY)[list("bacd")])


def test_error_messages_name_the_cause(create_detector, fitted_detector):
    assert not create_detector().is_fitted()
    with pytest.raises(ValueError, match="not fitted"):
        create_detector().decision_function(HEALTHY)
    with pytest.raises(ValueError, match="fitted on 4 signals"):
        fitted_detector.decision_function(HEALTHY[:, :3])
    for X, cause in [([], "empty"), (np.ones((5, 2, 2)), "shape"), (["a"], "numbers"), ([np.nan], "no values")]:
        with pytest.raises(ValueError, match=cause):
            create_detector().fit(X)


def test_package_import_does_not_load_torch_numba_or_sklearn():
    code = "import sys, monitor.detectors; print({'torch', 'numba', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
