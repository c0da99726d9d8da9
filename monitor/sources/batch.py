"""`Batch`, the unit in which every source delivers readings, and the normal form of its names."""

import re
import unicodedata
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

# ANSI colour codes, control characters, zero-width spaces, byte-order marks and lone surrogates.
_CONTROL_CHARACTERS = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1f\x7f-\x9f\u200b\ufeff\ud800-\udfff]")
_FULL_WIDTH_BRACKETS = str.maketrans("（）［］", "()[]")


@dataclass(frozen=True)
class Batch:
    """Readings of one signal, in source order. Of two readings with the same time, the later one takes precedence."""

    device: str
    signal: str
    times: NDArray[np.datetime64]  # UTC, in microseconds
    values: NDArray[np.float64]  # NaN where the source wrote a placeholder
    unit: str = ""
    states: tuple[str, ...] = ()  # the texts of a state tag, such as AUTO; `values` are then indices into them
    named_after: PurePath | None = None  # the file whose path gave `device`, if neither its contents nor the user did


def normalize_name(text: str) -> str:
    """Normalize Unicode, brackets and whitespace, so that names that look identical compare equal."""
    composed = unicodedata.normalize("NFC", _CONTROL_CHARACTERS.sub("", text))
    return " ".join(composed.translate(_FULL_WIDTH_BRACKETS).split())
