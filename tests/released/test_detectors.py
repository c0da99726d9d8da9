"""Detectors that a release saved give the same output, and calls written against its signatures still work."""

import io

import numpy as np
import pandas as pd
import pytest

from monitor import detectors
from tests.released.release import list_releases
from tests.released.signatures import describe_parameters

SAVED_DETECTORS = [
    pytest.param(release, path, id=f"{release}-{path.stem}")
    for release in list_releases()
    for path in sorted(release.directory.glob("detectors/*.dtai"))
]
TOLERANCE = 1e-3  # float32 kernels round differently on each CPU


@pytest.mark.parametrize(("release", "path"), SAVED_DETECTORS)
def test_saved_detector_gives_recorded_output(release, path):
    data = pd.read_csv(io.BytesIO(release.read_bytes("detectors/input.csv")), index_col=0, parse_dates=True)
    detector = detectors.load_detector(path)
    assert type(detector) is getattr(detectors, path.stem)

    with np.load(path.with_suffix(".npz")) as recorded:
        assert detector.threshold_ == recorded["threshold"]
        for candidate in (detector, detectors.detector_from_bytes(detector.to_bytes())):
            explanation = candidate.explain(data)
            for field in ("scores", "contributions", "expected"):
                absolute_tolerance = 0 if field == "expected" else TOLERANCE * detector.threshold_
                actual = getattr(explanation, field)
                np.testing.assert_allclose(actual, recorded[field], TOLERANCE, absolute_tolerance, err_msg=field)
            np.testing.assert_array_equal(explanation.alarms, explanation.scores > recorded["threshold"])


def test_public_signatures_accept_released_calls(release):
    for name, released_parameters in release.read_json("detectors/signatures.json").items():
        assert name in detectors.__all__
        parameters = describe_parameters(name)
        released_positional = list_positional_names(released_parameters)
        assert list_positional_names(parameters)[: len(released_positional)] == released_positional, name
        assert list_named_parameters(released_parameters) <= list_named_parameters(parameters), name
        assert list_required_names(parameters) <= list_required_names(released_parameters), name


def list_positional_names(parameters):
    return [name for name, parameter in parameters.items() if parameter["kind"].startswith("POSITIONAL")]


def list_named_parameters(parameters):
    return {name for name, parameter in parameters.items() if not parameter["kind"].startswith("VAR_")}


def list_required_names(parameters):
    return {name for name in list_named_parameters(parameters) if parameters[name]["default"] is None}
