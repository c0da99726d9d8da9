"""The file format of a saved detector: a zip archive of a JSON document and the bytes of its arrays.

Nothing is pickled, and loading never imports a module that the file names.

The document contains the names of classes and of their public attributes. After renaming one, or moving a class that
the package does not export, add the former name to `_FORMER_NAMES` and increment `FORMAT_VERSION`.
"""

import dataclasses
import enum
import inspect
import io
import json
import math
import sys
import zipfile
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple, cast

import numpy as np

FORMAT_VERSION = 2
_DOCUMENT_FILE = "detector.json"
_ARRAYS_FILE = "arrays"
_COMPRESSION_LEVEL = 4
_PACKAGE = "monitor.detectors"
_get_signature = lru_cache(inspect.signature)


class _FormerNames(NamedTuple):
    path: str | None = None  # of the class itself
    attributes: Mapping[str, str] = {}  # former name -> current name; applies to subclasses too


# The names in files of format 1, by the current path of the class. Paths are relative to this package. An exported
# detector class needs no former path, because it is looked up by its name alone.
_FORMER_NAMES = {
    "base.BaseDetector": _FormerNames(attributes={"seen_": "observed_mask_"}),
    "damp.detector.DAMP": _FormerNames(attributes={"training_": "training_values_"}),
    "damp.detector._WeightedDAMP": _FormerNames("damp.lengths._Weighted"),
    "dbscan.DBSCANDetector": _FormerNames(
        attributes={"used_": "feature_mask_", "cores_": "core_points_", "short_weight_": "partial_window_weight_"}
    ),
    "neural.base.BaseNeuralDetector": _FormerNames(
        attributes={"importance_": "signal_weights_", "allowance_": "truncation_scale_"}
    ),
    "neural.calibration.TruncationScale": _FormerNames("neural.calibration.Allowance"),
    "neural.calibration.Whitening": _FormerNames("neural.whitening.Whitening"),
    "residual.error_scale.ErrorScale": _FormerNames(
        "residual.yardstick.Yardstick", {"lengths": "durations", "alarming": "error_limits"}
    ),
    "residual.prediction._RegressionDetector": _FormerNames(
        attributes={
            "uses_clock_": "uses_time_of_day_",
            "centre_": "means_",
            "deviation_": "stds_",
            "predictors_": "predictor_mask_",
            "yardstick_": "error_scale_",
            "familiar_": "feature_range_",
        }
    ),
    "residual.spread.SpreadDetector": _FormerNames(
        attributes={
            "typical_": "median_spreads_",
            "yardstick_": "error_scale_",
            "alone_yardstick_": "isolated_error_scale_",
        }
    ),
    "rolling.MovingAverage": _FormerNames(attributes={"ticks_": "median_changes_"}),
    "rolling.PeakDetector": _FormerNames(attributes={"ticks_": "median_changes_"}),
    "scaling.MinMaxScaling": _FormerNames("scaling.MinMax", {"low": "data_min", "span": "data_range"}),
    "shift.ShiftDetector": _FormerNames(attributes={"usual_": "sum_scales_"}),
}
# The values of later parameters that reproduce a detector that was saved without them. Keys are as above.
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "residual.prediction.WearDetector": {"trend_gain": 1.0},
    "neural.base.BaseNeuralDetector": {
        "adaptive_threshold": False,
        "conditional": True,
        "decay": False,
        "scaling": "minmax",
    },
    "neural.tcga.MTADTCGA": {"shared_ar": True, "decode_window": True, "level_noise": 0.0, "fill_gaps": False},
}


def serialize_detector(detector: object) -> bytes:
    """Return the archive. Equal detectors give equal bytes, since its members have no modification time."""
    array_bytes, buffer = bytearray(), io.BytesIO()
    document = json.dumps({"format": FORMAT_VERSION, "detector": _encode_value(detector, array_bytes)})
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in ((_DOCUMENT_FILE, document.encode()), (_ARRAYS_FILE, bytes(array_bytes))):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, _COMPRESSION_LEVEL)
    return buffer.getvalue()


def deserialize_detector[Detector](data: bytes, base_class: type[Detector]) -> Detector:
    """Return the saved instance of a subclass of `base_class`. Raises a ValueError if `data` cannot be loaded."""
    try:
        if not data.startswith(b"PK"):
            raise ValueError("it is not a saved detector")
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            document = json.loads(archive.read(_DOCUMENT_FILE))
            if document["format"] > FORMAT_VERSION:
                raise ValueError(
                    f"it has the newer format {document['format']}, and this version reads up to {FORMAT_VERSION}"
                )
            detector = _decode_value(document["detector"], archive.read(_ARRAYS_FILE), base_class)
        if not isinstance(detector, base_class):
            raise ValueError("it contains no detector")
    except ValueError as error:
        raise ValueError(f"Cannot load the detector: {error}") from error
    except ImportError, MemoryError:
        raise
    except Exception as error:  # corrupt data can raise any error of zipfile, zlib, NumPy or a constructor
        raise ValueError(f"Cannot load the detector: the data is damaged ({error!r}). Fit it again") from error
    return detector


def _encode_value(value: Any, array_bytes: bytearray) -> Any:
    """Convert `value` to JSON data, and append the contents of its arrays to `array_bytes`.

    JSON scalars and lists are stored as they are. Any other value becomes a JSON object with a `kind`.
    """

    def encode_attributes(attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: _encode_value(attribute, array_bytes) for name, attribute in attributes.items()}

    class_reference = {"module": type(value).__module__, "class": type(value).__qualname__}
    if isinstance(value, enum.Enum):
        return {"kind": "enum", **class_reference, "name": value.name}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic) and not (value.dtype.hasobject or value.dtype.names):
        # The memory order is preserved, because the rounding of sums depends on it.
        order: Literal["C", "F"] = "F" if value.flags.f_contiguous and value.ndim > 1 else "C"
        layout = [value.dtype.str, len(array_bytes), order, *value.shape]
        # Byte shuffling (every element's first byte, then every second byte, and so on) compresses better.
        array_bytes += np.frombuffer(value.tobytes(order), np.uint8).reshape(value.size, value.itemsize).tobytes("F")
        return {"kind": "array" if isinstance(value, np.ndarray) else "scalar", "layout": layout}
    if isinstance(value, list):
        return [_encode_value(item, array_bytes) for item in value]
    if isinstance(value, tuple):
        return {"kind": "tuple", "items": _encode_value(list(value), array_bytes)}
    if isinstance(value, dict):
        return {"kind": "dict", "items": _encode_value([list(pair) for pair in value.items()], array_bytes)}
    if hasattr(value, "_get_saved_attributes"):
        return {"kind": "detector", **class_reference, "attributes": encode_attributes(value._get_saved_attributes())}
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"kind": "dataclass", **class_reference, "attributes": encode_attributes(fields)}
    raise TypeError(
        f"Cannot save a {type(value).__qualname__}: a detector's public attributes must be numbers, strings, "
        "NumPy arrays, or lists, tuples, dicts and dataclasses of these"
    )


def _decode_value(value: Any, array_bytes: bytes, base_class: type) -> Any:
    """The inverse of `_encode_value`."""

    def decode_attributes(cls: type) -> dict[str, Any]:
        current_names = _get_attribute_renames(cls)
        return _get_former_defaults(cls) | {
            current_names.get(name, name): _decode_value(attribute, array_bytes, base_class)
            for name, attribute in value["attributes"].items()
        }

    match value:
        case None | int() | float() | str():
            return value
        case list():
            return [_decode_value(item, array_bytes, base_class) for item in value]
        case {"kind": "array" | "scalar", "layout": [dtype, offset, order, *shape]}:
            item_size = np.dtype(dtype).itemsize
            shuffled = np.frombuffer(array_bytes, np.uint8, item_size * math.prod(shape), offset).reshape(item_size, -1)
            elements = np.frombuffer(shuffled.tobytes("F"), dtype)  # raises on a dtype that contains objects
            array = elements.copy().reshape(shape, order=order)
            return array if value["kind"] == "array" else array[()]
        case {"kind": "tuple", "items": items}:
            return tuple(_decode_value(items, array_bytes, base_class))
        case {"kind": "dict", "items": items}:
            return dict(_decode_value(items, array_bytes, base_class))
        case {"kind": "enum", "name": name} if issubclass(cls := _find_imported_class(value), enum.Enum):
            return cls[name]
        case {"kind": "dataclass"} if dataclasses.is_dataclass(cls := _find_imported_class(value)):
            cls = cast(type, cls)
            return _set_attributes(object.__new__(cls), decode_attributes(cls))
        case {"kind": "detector"}:
            cls = _find_detector_class(value, base_class)  # this also imports the classes of its attributes
            attributes, parameters = decode_attributes(cls), _get_signature(cls).parameters
            detector = cls(**{name: attribute for name, attribute in attributes.items() if name in parameters})
            return _set_attributes(detector, attributes)
    raise ValueError(f"it contains a value of the unknown kind {value.get('kind')!r}")


def _set_attributes(instance: object, attributes: Mapping[str, Any]) -> object:
    for name, value in attributes.items():
        object.__setattr__(instance, name, value)  # unlike setattr, this works on a frozen dataclass
    return instance


@lru_cache
def _get_attribute_renames(cls: type) -> dict[str, str]:
    """Map the former attribute names of `cls` and of its base classes to the current names."""
    renames: dict[str, str] = {}
    for former_names in _select_inherited(_FORMER_NAMES, cls):
        renames.update(former_names.attributes)
    return renames


@lru_cache
def _get_former_defaults(cls: type) -> dict[str, Any]:
    return {name: value for defaults in _select_inherited(_FORMER_DEFAULTS, cls) for name, value in defaults.items()}


def _select_inherited[Entry](entries_by_path: Mapping[str, Entry], cls: type) -> list[Entry]:
    """Return the entries of `cls` and of its base classes."""
    class_paths = {f"{base.__module__}.{base.__qualname__}" for base in cls.__mro__}
    return [entry for path, entry in entries_by_path.items() if f"{_PACKAGE}.{path}" in class_paths]


def _resolve_class_reference(reference: Mapping[str, str]) -> tuple[str, str]:
    """Return the current module name and class name of a saved class."""
    module_name, class_name = reference["module"], reference["class"]
    for path, former_names in _FORMER_NAMES.items():
        if former_names.path and f"{module_name}.{class_name}" == f"{_PACKAGE}.{former_names.path}":
            current_module_name, _, current_class_name = f"{_PACKAGE}.{path}".rpartition(".")
            return current_module_name, current_class_name
    return module_name, class_name


def _find_imported_class(reference: Mapping[str, str]) -> Any:
    module_name, class_name = _resolve_class_reference(reference)
    try:
        target = sys.modules[module_name]
        for name in class_name.split("."):
            target = vars(target)[name]  # getattr could trigger a module's lazy imports
    except KeyError:
        raise _make_undefined_class_error(module_name, class_name) from None
    return target


def _find_detector_class(reference: Mapping[str, str], base_class: type) -> Any:
    module_name, class_name = _resolve_class_reference(reference)
    package = sys.modules[_PACKAGE]
    if module_name.startswith(f"{_PACKAGE}.") and class_name in package.__all__:
        cls = getattr(package, class_name)  # ignores the module, so that the class can move within the package
        if isinstance(cls, type) and issubclass(cls, base_class):
            return cls
    for cls in _iterate_subclasses(base_class):
        if (cls.__module__, cls.__qualname__) == (module_name, class_name):
            return cls
    raise _make_undefined_class_error(module_name, class_name)


def _iterate_subclasses(base_class: type) -> Iterator[type]:
    """Yield the newest definition first, because a notebook redefines a class each time that its cell runs."""
    subclass: type
    for subclass in reversed(base_class.__subclasses__()):
        yield subclass
        yield from _iterate_subclasses(subclass)


def _make_undefined_class_error(module_name: str, class_name: str) -> ValueError:
    return ValueError(f"the class {module_name}.{class_name} is not defined. Import it first")
