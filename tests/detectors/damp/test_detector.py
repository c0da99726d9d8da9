import numpy as np
import pytest

from monitor.detectors import DAMP
from monitor.detectors.damp import window_buffer
from tests.detectors.damp.reference import compute_left_profile, select_discords
from tests.detectors.signals import make_cycles, make_noise


def make_random_case(seed):
    """Return train, test, window_size and history. Seeds 0-3 give four kinds of series, and 4-7 add missing values."""
    rng = np.random.default_rng(seed)
    window_size, signal_count, train_length = rng.integers(3, 40), rng.integers(1, 3), rng.integers(20, 900)
    X = make_noise(train_length + 350, signal_count, seed)
    X = [X, X.cumsum(axis=0), make_cycles(*X.shape, seed), X.cumsum(axis=0) // 4][seed % 4]
    if seed % 8 >= 4:
        X[1:][rng.random(X[1:].shape) < 0.02] = np.nan
        X[train_length + 100 : train_length + 130] = np.nan
    return X[:train_length], X[train_length:], int(window_size), [None, None, int(rng.integers(160, 700))][seed % 3]


@pytest.mark.parametrize("seed", range(16))
def test_matches_reference_profile_in_batch_and_stream(seed):
    train, test, window_size, history = make_random_case(seed)
    reference = compute_left_profile(train, test, window_size, history or np.inf)[0]
    exact_detector = DAMP(window_size, prune=False, history=history).fit(train)
    np.testing.assert_allclose(exact_detector.decision_function(test), reference, atol=1e-5)

    chunk_boundaries = np.unique(np.random.default_rng(seed).integers(1, len(test), 30))
    for lookahead in 0, None, 1000:
        detector = DAMP(window_size, history=history, lookahead=lookahead).fit(train)
        detector.threshold_ = np.quantile(reference, 0.9) + 1e-4
        stream, alarms = detector.stream(), reference > detector.threshold_
        streamed = np.concatenate([stream.push(chunk).scores for chunk in np.split(test, chunk_boundaries)])
        for scores in detector.decision_function(test), streamed:
            assert (scores >= reference - 1e-5).all()
            assert scores.max() == pytest.approx(reference.max(), abs=1e-5)
            np.testing.assert_array_equal(scores > detector.threshold_, alarms)
            np.testing.assert_allclose(scores[alarms], reference[alarms], atol=1e-5)


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 6, 9])
def test_top_discords_are_exact_and_do_not_overlap(seed):
    train, test, window_size, history = make_random_case(seed)
    reference = compute_left_profile(train, test, window_size, history or np.inf)[0]
    last_steps = select_discords(reference, window_size, 100)
    discords = DAMP(window_size, history=history).fit(train).discords(test, 100)
    expected_spans = [(last_step + 1 - window_size, last_step + 1) for last_step in last_steps]
    assert [(discord.start, discord.stop) for discord in discords] == expected_spans
    assert [discord.score for discord in discords] == pytest.approx(reference[last_steps])


def test_pruning_skips_most_searches_and_lookahead_changes_matches():
    def search_windows(lookahead):
        buffer = window_buffer.WindowBuffer(signal_count=1, window_size=32, history=None, lookahead=lookahead)
        buffer.find_matches(buffer.append_steps(make_cycles(5000, 1)), exact_above=np.inf)
        return buffer.windows

    assert 0 < search_windows(0).is_exact.sum() < 100
    assert (search_windows(512).lags != search_windows(0).lags).any()


def test_history_bounds_buffer_capacity_of_stream(monkeypatch):
    capacities, allocate_arrays = [], window_buffer._allocate_window_arrays

    def record_capacity(signal_count, capacity):
        capacities.append(capacity)
        return allocate_arrays(signal_count, capacity)

    monkeypatch.setattr(window_buffer, "_allocate_window_arrays", record_capacity)
    X, detector = make_noise(12_000, 1).cumsum(), DAMP(16, prune=False, history=200).fit(make_noise(300, 1, seed=1))
    stream = detector.stream()
    streamed = np.concatenate([stream.push(chunk).scores for chunk in np.split(X, 120)])
    assert max(capacities) < 2000
    np.testing.assert_allclose(streamed, detector.decision_function(X), atol=1e-9)


def test_training_series_does_not_match_itself():
    X = make_cycles(900, 1)
    reference, detector = compute_left_profile(X[:0], X, 24)[0], DAMP(24, prune=False).fit(X[:500])
    for step_count in 300, 500, 900:
        np.testing.assert_allclose(detector.decision_function(X[:step_count]), reference[:step_count], atol=1e-6)
    assert [discord.stop - 1 for discord in detector.discords(X, 5)] == select_discords(reference, 24, 5)
    assert DAMP(24).fit(X[:500]).decision_function(X)[500:].argmax() == reference[500:].argmax()


def test_series_that_repeats_only_a_prefix_is_compared_with_training_data():
    clean = np.tile(np.sin(np.arange(20) * np.pi / 10), 20)
    faulty = clean.copy()
    faulty[30] += 1
    assert np.flatnonzero(DAMP(20).fit(clean).predict(faulty)).tolist() == list(range(30, 50))


def test_constant_window_is_far_from_varying_and_near_constant_windows():
    X = make_cycles(300, 1, seed=1)
    X[100:200] = 0.3
    scores = DAMP(16, prune=False).fit(make_cycles(300, 1)).decision_function(X)
    assert scores[115] == pytest.approx(4)
    assert not scores[131:200].any()
    assert DAMP(16).fit(np.ones(300)).predict(X)[15:100].any()


def test_extreme_value_leaves_no_rounding_error_in_later_scores():
    train, test = make_cycles(600, 1), make_cycles(600, 1, seed=1)
    test[[100, 300]] = 1e6
    scores = DAMP(24, prune=False).fit(train).decision_function(test)
    np.testing.assert_allclose(scores, compute_left_profile(train, test, 24)[0], atol=1e-6)


def test_expected_value_is_last_value_of_match_shifted_to_window_mean():
    train, test = make_cycles(300, 1), make_cycles(100, 1, seed=1) + 5
    X, match = np.concatenate([train, test])[:, 0], compute_left_profile(train, test, 24)[1][-1]
    expected = X[match] + X[-24:].mean() - X[match - 23 : match + 1].mean()
    assert DAMP(24, prune=False).fit(train).explain(test).expected[-1, 0] == pytest.approx(expected)


@pytest.mark.parametrize("unit", [0.1, 5])
def test_sharpen_matches_formula_of_paper(unit):
    train, test = unit * make_cycles(400, 1), unit * make_cycles(200, 1, seed=1)
    sharpened = [(1 + max(1, train.std()) * (X - train.min()) / np.ptp(train)) ** 10 for X in (train, test)]
    explanation = DAMP(24, prune=False, sharpen=True).fit(train).explain(test)
    np.testing.assert_allclose(explanation.scores, compute_left_profile(*sharpened, 24)[0], atol=1e-6)
    peak_steps = np.arange(30, 200, 24)
    assert np.abs(explanation.expected - test)[peak_steps].max() < unit / 2


def test_automatic_window_size_is_period_or_upper_bound():
    assert DAMP().fit(make_cycles(500)).window_size_ == 24
    assert DAMP().fit(np.arange(400.0)).window_size_ == 100
    assert DAMP().fit(np.arange(5000.0)).window_size_ == 1000
    assert DAMP(history=200).fit(np.arange(5000.0)).window_size_ == 50


def test_one_training_fault_does_not_mask_next_fault():
    train, test = make_cycles(6000, 1), make_cycles(300, 1, seed=1)
    train[5000:5005] += 20
    test[200:203] -= 2
    assert DAMP().fit(train).predict(test)[200:210].any()


@pytest.mark.parametrize("options", [{"window_size": 2}, {"window_size": 50, "history": 100}, {"lookahead": -1}])
def test_error_names_invalid_parameter(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        DAMP(**options)
