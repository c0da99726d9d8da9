"""Keeps the titles of signals current in stored texts: the descriptions of events, and the titles of cases."""

import re
from collections.abc import Mapping

from sqlalchemy import Connection, select

from monitor.storage import schema


def replace_signal_titles(
    connection: Connection, device_id: int, old_titles: Mapping[str, str], new_titles: Mapping[str, str]
) -> None:
    """`old_titles` has the title of each of the device's signals, and `new_titles` those that replace them."""
    replacements = {old_titles[signal]: title for signal, title in new_titles.items() if title != old_titles[signal]}
    if not replacements:
        return
    # Matching every title, longest first, keeps "flow" from being replaced inside "return flow".
    alternatives = "|".join(map(re.escape, sorted(old_titles.values(), key=len, reverse=True)))
    any_title = re.compile(rf"(?<!\w)(?:{alternatives})(?!\w)")

    def replace_in_text(text: str) -> str:
        pending = dict(replacements)  # a text names a signal once; a later match is a word such as "hours"
        return any_title.sub(lambda match: pending.pop(match[0], match[0]), text)

    for table, column in ((schema.events, "sentence"), (schema.cases, "title")):
        rows = connection.execute(select(table.c.id, table.c[column]).where(table.c.device_id == device_id)).all()
        for row_id, text in rows:
            if (new_text := replace_in_text(text)) != text:
                connection.execute(table.update().where(table.c.id == row_id), {column: new_text})
