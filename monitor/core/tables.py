"""The form in which storage and the pipeline's cache exchange series. It needs no pandas."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatTable = NDArray[np.floating[Any]]
NamedTable = tuple[list[str], FloatTable]  # column names, and values of the shape (rows, columns)
