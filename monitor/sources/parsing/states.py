"""Recognizes the texts of state tags, such as AUTO and MANUAL."""

import re
from collections.abc import Collection

from monitor.sources.parsing.dates import has_date
from monitor.sources.parsing.numbers import BOOLEAN_WORDS, PLACEHOLDER_TEXT, parse_number_cell

# The name of a column that holds a machine's state.
STATE_NAME = re.compile(
    r"(?i)(?<![a-z])mode(?!l)|(?-i:Mode(?!l))|state|status|modus|betriebsart|zustand|état|estado|stato|recipe|rezept|product|grade"
)
_STATE_WORD = re.compile(
    r"(?i)auto(?:mati[ck])?|man(?:ual|uell)?|hand|cas(?:cade)?|local|remote|stand-?by|idle|run(?:ning)?|stop(?:ped)?"
    r"|heat(?:ing)?|cool(?:ing)?|defrost|loaded|unloaded|betrieb"
)
MAX_STATE_COUNT = 30  # a signal with more distinct texts holds messages or identifiers
_MAX_STATE_LENGTH = 40


def is_state_text(text: str) -> bool:
    """Whether `text` can name a state: it is short, has a letter, and is no number, date or placeholder."""
    has_letter = 0 < len(text) <= _MAX_STATE_LENGTH and re.search(r"[^\W\d_]", text)
    return bool(has_letter) and not (PLACEHOLDER_TEXT.fullmatch(text) or parse_number_cell(text) or has_date(text))


def is_state_set(texts: Collection[str]) -> bool:
    """Whether the distinct state `texts` of a signal without numbers make it a state tag. On and off alone do not."""
    return len(texts) <= MAX_STATE_COUNT and any(text.lower() not in BOOLEAN_WORDS for text in texts)


def is_state_column(name: str, texts: Collection[str]) -> bool:
    """Whether the name or the distinct `texts` of a column show that it holds states, and not remarks or names."""
    return (
        bool(STATE_NAME.search(name)) or 2 * sum(bool(_STATE_WORD.fullmatch(text)) for text in texts) >= len(texts) > 0
    )
