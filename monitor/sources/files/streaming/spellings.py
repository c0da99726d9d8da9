"""Unifies names in key columns that differ only in letter case, such as FLOW and flow."""

from collections import Counter, defaultdict

from monitor.core.formatting import fold_name
from monitor.sources.batch import normalize_name
from monitor.sources.files.structure.layout import ColumnLayout
from monitor.sources.files.structure.table import SheetTable

_MIN_FOLDED_LENGTH = 3  # symbols such as p and P are different quantities


class SpellingNormalizer:
    """Chooses the most frequent spelling in the table's head, else the first one. Unit columns are left as they are."""

    def __init__(self, table: SheetTable, layout: ColumnLayout) -> None:
        key_columns = [*layout.device_columns, *layout.signal_columns]
        self._spellings: dict[int, dict[str, str]] = {column: {} for column in key_columns}  # by case-folded name
        self._distinct_names: set[str] = set()  # case-folded; two spellings have readings at one time
        for column in key_columns:
            other_columns = [other for other in (*table.time_columns.all, *key_columns) if other != column]
            names = [normalize_name(row[column]) for row in table.sample_rows]
            names_by_key = defaultdict(set)
            for name, row in zip(names, table.sample_rows, strict=True):
                names_by_key[fold_name(name), *(row[other] for other in other_columns)].add(name)
            self._distinct_names |= {key[0] for key, spellings in names_by_key.items() if len(spellings) > 1}
            for name, _ in Counter(names).most_common():
                self._spellings[column].setdefault(fold_name(name), name)

    def normalize_spelling(self, column: int, text: str) -> str:
        name = normalize_name(text)
        if column not in self._spellings or len(name) < _MIN_FOLDED_LENGTH or fold_name(name) in self._distinct_names:
            return name
        return self._spellings[column].setdefault(fold_name(name), name)
