import numpy as np
import pytest
from scipy import stats

from monitor.detectors import pot_threshold


@pytest.mark.parametrize("distribution", [stats.expon(), stats.norm(), stats.uniform(), stats.genpareto(0.3)])
def test_scores_exceed_threshold_with_probability_risk(distribution):
    assert distribution.sf(pot_threshold(distribution.rvs(200_000, random_state=0))) == pytest.approx(0.001, rel=0.2)


def test_agrees_with_maximum_likelihood_pareto_fit():
    scores = stats.lognorm(0.7).rvs(20_000, random_state=0)
    tail_start = np.quantile(scores, 0.98)
    excesses = scores[scores > tail_start] - tail_start
    shape, _, scale = stats.genpareto.fit(excesses, floc=0)
    expected = tail_start + scale / shape * ((0.001 * len(scores) / len(excesses)) ** -shape - 1)
    assert pot_threshold(scores) == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("count", [1, 2, 20, 300, 1400])
def test_threshold_of_few_scores_is_at_least_their_maximum(count):
    scores = stats.expon().rvs(count, random_state=count)
    assert pot_threshold(scores) >= scores.max()
    assert pot_threshold([*scores, 1e3]) >= 1e3


def test_few_scores_use_exponential_tail():
    scores = stats.expon().ppf((np.arange(100) + 0.5) / 100)
    assert pot_threshold(scores) == pytest.approx(np.log(1000), rel=0.05)


@pytest.mark.parametrize("count", [50, 5000])
def test_threshold_is_scale_equivariant(count):
    scores = stats.expon().rvs(count, random_state=0)
    assert pot_threshold(1e-9 * scores) / 1e-9 == pytest.approx(pot_threshold(scores))


def test_tied_scores_raise_no_alarm():
    assert pot_threshold([2.0] * 500) == 2
    assert pot_threshold([0.0] * 9900 + [1.0] * 100) >= 1


def test_rejects_non_finite_scores_and_invalid_risk():
    with pytest.raises(ValueError, match="no scores"):
        pot_threshold([np.nan])
    with pytest.raises(ValueError, match="risk"):
        pot_threshold([1.0], risk=0.5)
