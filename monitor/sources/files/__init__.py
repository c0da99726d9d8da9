"""Reads a file into batches of readings. docs/reference/files.md gives the rules.

`reader.read_file` opens each sheet with `formats`, infers its `structure`, and reads its rows with `streaming`.
The rules for single cells are in `monitor.sources.parsing`.
"""

from monitor.sources.files.device_names import get_default_device
from monitor.sources.files.options import FileOptions
from monitor.sources.files.reader import read_file, validate_file_options
from monitor.sources.files.report import FileReport
from monitor.sources.files.sheet import EmptyTableError

__all__ = ["EmptyTableError", "FileOptions", "FileReport", "get_default_device", "read_file", "validate_file_options"]
