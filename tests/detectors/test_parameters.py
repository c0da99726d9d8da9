import numpy as np
import pandas as pd
import pytest
from sklearn import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from monitor.detectors import MTADTCGA, ForecastBand, MovingAverage, RelationDetector, WearDetector
from tests.detectors.signals import make_cycles
from tests.detectors.test_contract import DETECTOR_FACTORIES

FRAME = pd.DataFrame(make_cycles(300, 3), columns=["flow", "speed", "current"])


@pytest.mark.parametrize("name", DETECTOR_FACTORIES)
def test_clone_has_same_parameters(name):
    detector = DETECTOR_FACTORIES[name]()
    assert clone(detector).to_bytes() == detector.to_bytes()


def test_detector_is_last_step_of_pipeline():
    scaled = StandardScaler().fit_transform(FRAME)
    scores = make_pipeline(StandardScaler(), MovingAverage()).fit(FRAME).decision_function(FRAME)
    np.testing.assert_array_equal(scores, MovingAverage().fit(scaled).decision_function(scaled))


def test_repr_shows_only_changed_parameters():
    assert repr(MTADTCGA()) == "MTADTCGA()"
    assert repr(MTADTCGA(48, given=["speed"], seed=2)) == "MTADTCGA(window_size=48, seed=2, given=['speed'])"
    assert clone(MTADTCGA.paper()).get_params()["n_epochs"] == 40


def test_set_params_validates_and_discards_fit():
    detector = MovingAverage(window_size=12).fit(FRAME)
    for parameters, message in ({"width": -1}, "width must be"), ({"size": 3}, "no parameter 'size'"):
        with pytest.raises(ValueError, match=message):
            detector.set_params(**parameters)
    assert detector.is_fitted()
    assert not clone(detector).is_fitted()
    assert repr(detector.set_params(width=4)) == "MovingAverage(window_size=12, width=4)"
    assert not detector.is_fitted()


@pytest.mark.parametrize("detector_class", [RelationDetector, ForecastBand, WearDetector, MTADTCGA])
def test_given_accepts_names_and_rejects_unknown_columns(detector_class):
    by_name, by_index = (detector_class(given=[column]).fit(FRAME).explain(FRAME) for column in ("speed", 1))
    np.testing.assert_array_equal(by_name.scores, by_index.scores)
    assert not by_name.contributions[:, 1].any()
    for given in ["sped"], [3], [1.5], [True], "speed", 1, [0, 1, 2]:
        with pytest.raises(ValueError, match="given must"):
            detector_class(given=given).fit(FRAME)
    with pytest.raises(ValueError, match="no column names"):
        detector_class(given=["speed"]).fit(FRAME.to_numpy())
