"""Files that real instruments and historians exported."""

import json

import numpy as np
import pandas as pd

from tests.support.files import read_path


def test_vendor_exports_give_expected_readings(shared_data):
    directory = shared_data / "exports"
    expected_by_file = json.loads((directory / "expected.json").read_text(encoding="utf-8"))
    assert expected_by_file
    for name, expected in expected_by_file.items():
        result = read_path(directory / name, date_order="dmy" if name.startswith("wastewater") else None)
        times = {time for pairs in result.readings.values() for time, _ in pairs}
        assert expected["rows"] in (len(times), result.report.row_count), name
        expected_bounds = [pd.Timestamp(expected[bound]).tz_localize(None) for bound in ("first", "last")]
        assert [pd.Timestamp(min(times)), pd.Timestamp(max(times))] == expected_bounds, name
        for check in expected["checks"]:
            prefix = check["column"].split(" [")[0]
            signal = min((signal for signal in result.values if signal.startswith(prefix)), key=len)
            values = [value for value in result.values[signal] if value is not None]
            assert len(values) == check["count"], (name, signal)
            assert np.isclose(np.mean(values), check["mean"], rtol=1e-5), (name, signal)
