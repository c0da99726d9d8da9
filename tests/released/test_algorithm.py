"""An upgrade from the latest release refits no detector, and changes no stored result.

Unlike the other tests in this directory, these may fail after a deliberate change of the algorithm. Then say in
CHANGELOG.md what users will notice, and narrow the test until the next release is recorded.
"""

import json

import pytest

from tests.released.release import (
    assert_contains,
    get_table,
    ingest_later_readings,
    list_releases,
    open_transaction,
    read_export,
    read_rows,
)
from tests.released.signatures import describe_parameters
from tests.support.commands import get_cli_output


@pytest.fixture
def release():
    return list_releases()[-1]


def test_stored_models_are_reused_for_later_readings(release, location, tmp_path):
    # A refit can produce identical bytes, but it resets this counter.
    with open_transaction(location) as connection:
        connection.execute(get_table("models").update().values(changed_hours=1))
    stored_models = read_rows(location, "models")
    stored_score_counts = read_export(location, "scores").value_counts(["device", "detector"])

    ingest_later_readings(release, location, tmp_path)

    refitted = [
        (model["name"], model["effective"]) for model in read_rows(location, "models") if model not in stored_models
    ]
    # These are refitted once: profiles have gained fields, `spread` has another input, and `wear` other limits.
    assert {name for name, _ in refitted} == {"profile", "spread", "wear"}
    score_counts = read_export(location, "scores").value_counts(["device", "detector"])
    pump = release.manifest["scored_devices"][0]
    for detector_name, stored_count in stored_score_counts[pump].items():
        assert score_counts[pump, detector_name] > stored_count, detector_name


@pytest.mark.parametrize("name", ["evaluate", "tune"])
def test_replay_of_stored_scores_gives_recorded_output(release, upgraded_location, name):
    command = release.read_json("commands.json")[name]
    assert_contains(json.loads(get_cli_output(*command["arguments"], "--db", upgraded_location)), command["json"])


def test_retrained_classifier_has_recorded_features_and_weights(release, location, tmp_path):
    """The stored weights are keyed by feature name, so a renamed feature would silently get the weight 0."""
    (stored_row,) = read_rows(location, "lessons")
    with open_transaction(location) as connection:
        connection.execute(get_table("lessons").delete())
        # 0.1.0 did not apply a past maintenance window to the event that it was made from, which it would now suppress.
        versions = get_table("device_settings")
        for version in connection.execute(versions.select()).all():
            overrides = {name: value for name, value in version.overrides.items() if name != "maintenance"}
            connection.execute(versions.update().where(versions.c.id == version.id).values(overrides=overrides))

    ingest_later_readings(release, location, tmp_path)

    (row,) = read_rows(location, "lessons")
    stored_weights = stored_row["lesson"]["classifier"]["weights"]
    # Recent events are rebuilt under the current vote rules, which changes their magnitude and so its weight.
    tolerances = {name: 0.1 if name == "strength process" else 0.01 for name in stored_weights}
    expected = {name: pytest.approx(weight, abs=tolerances[name]) for name, weight in stored_weights.items()}
    assert row["lesson"]["classifier"]["weights"] == expected


def test_detector_defaults_are_unchanged(release):
    for name, parameters in release.read_json("detectors/signatures.json").items():
        if name == "MTADTCGA":  # CHANGELOG.md announces its new training and scoring
            del parameters["cleaning"], parameters["reconstruction_weight"]
        assert_contains(describe_parameters(name), parameters, name)
