"""Reads a quality column, with which a file marks its values as good or bad."""

from collections.abc import Sequence

import numpy as np

from monitor.core.arrays import Mask
from monitor.sources.files.report import quote_text
from monitor.sources.files.sheet import RowBlock, Sheet, factorize_cells
from monitor.sources.parsing.quality import normalize_code
from monitor.sources.parsing.quality_columns import QualityKind, interpret_codes

_MAX_LISTED_CODES = 8


class QualityReader:
    """Reads one quality column, block by block. Refuses a code that is ambiguous, or that later codes contradict."""

    def __init__(self, sheet: Sheet, column: int, kind: QualityKind, good_codes: Sequence[str]) -> None:
        self._sheet, self._column, self._kind, self._good_codes = sheet, column, kind, good_codes
        self._verdicts: dict[str, bool | None] = {}  # for each normalized code so far

    def find_bad_rows(self, block: RowBlock) -> Mask:
        texts, code_indices = factorize_cells(block.get_text_column(self._column))
        codes = list(map(normalize_code, texts))
        verdicts = interpret_codes(self._kind, {*self._verdicts, *codes}, self._good_codes)
        new_codes = [code for code in codes if code not in self._verdicts]
        if None in verdicts.values() or not verdicts.items() >= self._verdicts.items():
            code = next((code for code in reversed(new_codes) if verdicts[code] is None), new_codes[-1])
            other_codes = ", ".join(map(quote_text, sorted(verdicts.keys() - {"", code})[:_MAX_LISTED_CODES]))
            raise self._sheet.make_refusal(
                int(block.lines[np.argmax(code_indices == codes.index(code))]),
                f"the quality is {quote_text(code)} here and {other_codes} elsewhere. "
                "List the codes that mean good with --good-quality.",
            )
        self._verdicts = verdicts
        return np.array([not verdicts[code] for code in codes], bool)[code_indices]
