"""Reads signals whose values are texts, such as AUTO and MANUAL."""

import numpy as np
import pyarrow as pa

from monitor.core.arrays import Floats
from monitor.sources.batch import normalize_name
from monitor.sources.files.sheet import factorize_cells
from monitor.sources.files.streaming.signals import SignalState
from monitor.sources.files.streaming.values import ParsedValues
from monitor.sources.files.structure.column_names import REMARK_NAME, extract_words
from monitor.sources.files.structure.layout import ValueColumn
from monitor.sources.parsing.states import MAX_STATE_COUNT, is_state_column, is_state_set, is_state_text


def read_states(signal: SignalState, column: ValueColumn, cells: pa.Array, values: ParsedValues) -> Floats | None:
    """Return each value's index in `signal.states`, or NaN. Returns None if `signal` is not a state tag.

    The first block with text decides. In a wide table most text columns are remarks or names, so more evidence is
    required there than for a tag in a long table.
    """
    if not signal.states and (signal.has_numbers or not signal.has_text):
        return None
    texts, text_indices = factorize_cells(cells.take(values.rows).cast(pa.string()).fill_null(""))
    states = {text: normalize_name(text) for text in texts if is_state_text(text)}
    if not signal.states:
        is_tag = not column.name and len(states) > 1
        is_remark = REMARK_NAME.search(extract_words(signal.name))
        if is_remark or not is_state_set(states) or not (is_tag or is_state_column(signal.name, states)):
            return None
    signal.states = list(dict.fromkeys([*signal.states, *states.values()]))[:MAX_STATE_COUNT]
    index_by_state = {state: index for index, state in enumerate(signal.states)}
    indices = [index_by_state.get(states.get(text, ""), np.nan) for text in texts]
    return np.array(indices, np.float64)[text_indices]
