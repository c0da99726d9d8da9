"""Plant Monitor finds faults in industrial sensor data, explains them, and keeps people's verdicts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from monitor.notebook.figure import plot_detection
    from monitor.notebook.tables import read_table
    from monitor.pipeline.registry import DetectorSpec
    from monitor.pipeline.run import detect_events

__all__ = ["DetectorSpec", "detect_events", "plot_detection", "read_table"]

# Imported on first use, so that `import monitor` and `monitor --help` do not wait for pandas.
_LAZY_MODULES = {
    "DetectorSpec": "pipeline.registry",
    "detect_events": "pipeline.run",
    "plot_detection": "notebook.figure",
    "read_table": "notebook.tables",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})  # for tab completion


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
