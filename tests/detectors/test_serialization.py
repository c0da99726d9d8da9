import io
import sys
import zipfile
from dataclasses import dataclass

import numpy as np
import pytest

from monitor.detectors import BaseDetector, Explanation, detector_from_bytes, load_detector
from monitor.detectors.serialization import FORMAT_VERSION


@dataclass(frozen=True)
class CustomState:
    limits: tuple


class CustomDetector(BaseDetector):
    def __init__(self, width=1.0):
        super().__init__()
        self.width = width

    def _fit(self, series):
        self.state_ = {1: [CustomState((np.float32(2), np.inf))], "kind": None}

    def _explain(self, series):
        return Explanation(np.abs(series.values[:, 0]) / self.width)


def replace_in_document(data, old, new):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer, "w") as target:
        assert old.encode() in source.read("detector.json")
        target.writestr("detector.json", source.read("detector.json").replace(old.encode(), new.encode()))
        target.writestr("arrays", source.read("arrays"))
    return buffer.getvalue()


def test_round_trips_subclass_without_serialization_code(tmp_path):
    detector = CustomDetector(3).fit([1, 2])
    detector.save(tmp_path / "pump.1")
    assert (tmp_path / "pump.1.dtai").exists()
    assert vars(load_detector(tmp_path / "pump.1")) == vars(detector)
    assert not detector_from_bytes(CustomDetector().to_bytes()).is_fitted()


def test_rejects_unsupported_attribute_and_missing_parameter():
    detector = CustomDetector()
    detector.model_ = object()
    with pytest.raises(TypeError, match="Cannot save"):
        detector.to_bytes()
    del detector.model_, detector.width
    with pytest.raises(TypeError, match=r"self\.width"):
        detector.to_bytes()


def test_corrupt_data_raises_value_error():
    data = CustomDetector().fit([1, 2]).to_bytes()
    for corrupt_data in (
        b"",
        b"\x80\x04N.",
        data[:-30],
        data[:100] + bytes(20) + data[120:],
        replace_in_document(data, "<f4", "|O"),
    ):
        with pytest.raises(ValueError, match="Cannot load"):
            detector_from_bytes(corrupt_data)


def test_rejects_newer_format_version():
    data = replace_in_document(
        CustomDetector().to_bytes(), f'"format": {FORMAT_VERSION}', f'"format": {FORMAT_VERSION + 1}'
    )
    with pytest.raises(ValueError, match=f"newer format {FORMAT_VERSION + 1}"):
        detector_from_bytes(data)


@pytest.mark.parametrize("class_name", ["CustomDetector", "CustomState"])
def test_loading_does_not_import_module_named_in_file(class_name):
    data = replace_in_document(
        CustomDetector().fit([1]).to_bytes(),
        f'"{__name__}", "class": "{class_name}"',
        f'"tabnanny", "class": "{class_name}"',
    )
    with pytest.raises(ValueError, match="Import it first"):
        detector_from_bytes(data)
    assert "tabnanny" not in sys.modules


def test_renames_only_former_attributes_of_base_classes():
    detector = CustomDetector().fit([1, 2])
    detector.usual_ = 5  # a former attribute name of ShiftDetector, which is not a base class
    data = replace_in_document(detector.to_bytes(), '"observed_mask_"', '"seen_"')
    assert vars(detector_from_bytes(data)) == vars(detector)
