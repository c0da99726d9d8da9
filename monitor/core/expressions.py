"""The syntax of conditions and formulas: finds and replaces their signals and texts, and translates them to Python's.

A signal is a word such as flow, or any name in backticks. `monitor.pipeline.preprocessing.formulas` evaluates them.
"""

import re
from collections.abc import Callable, Iterable

_KEYWORDS = ("and", "or", "not")
_WORD = r"[^\W\d]\w*"
_TOKEN = re.compile(
    rf"""`(?P<quoted>(?:[^`]|``)+)`
    | (?P<text>"[^"]*"|'[^']*')
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<keyword>(?i:{"|".join(_KEYWORDS)})\b)
    | (?P<function>{_WORD})(?=\s*\()
    | (?P<word>{_WORD})
    | (?P<operator>\*\*|[<>=!]=|<>|[-+*/^<>=(),≤≥≠−×])
    | (?P<invalid>\S)""",
    re.VERBOSE,
)
_PYTHON_OPERATORS = {"=": "==", "<>": "!=", "^": "**", "≤": "<=", "≥": ">=", "≠": "!=", "−": "-", "×": "*"}


def quote_signal(name: str) -> str:
    """Return `name` as an expression refers to it."""
    is_word = re.fullmatch(_WORD, name) and name.lower() not in _KEYWORDS
    return name if is_word else f"`{name.replace('`', '``')}`"


def quote_spaced_signals(expression: str, signals: Iterable[str]) -> str:
    """Put backticks around those of `signals` that contain spaces, so that users need not type them.

    Other consecutive words get them too, so that a misspelled name is reported as an unknown signal.
    """
    spaced = sorted((name for name in signals if " " in name and name[0].isalpha()), key=len, reverse=True)
    if not spaced:
        return expression
    word = rf"(?!(?i:{'|'.join(_KEYWORDS)})\b){_WORD}"
    names = "|".join([*map(re.escape, spaced), f"{word}(?: {word})+"])
    pattern = rf"""`(?:[^`]|``)+`|"[^"]*"|'[^']*'|(?<!\w)(?P<name>{names})(?!\w)"""
    return re.sub(pattern, lambda match: quote_signal(match["name"]) if match["name"] else match[0], expression)


def list_signals(expression: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(_get_signal, _TOKEN.finditer(expression)))))


def list_texts(expression: str) -> list[str]:
    return [token["text"][1:-1] for token in _TOKEN.finditer(expression) if token["text"]]


def replace_signal(expression: str, old_name: str, new_name: str) -> str:
    return _TOKEN.sub(lambda token: quote_signal(new_name) if _get_signal(token) == old_name else token[0], expression)


def replace_texts(expression: str, get_code: Callable[[str], int]) -> str:
    """Replace each text, such as "AUTO", by its code."""
    return _TOKEN.sub(lambda token: f"({get_code(token['text'][1:-1])})" if token["text"] else token[0], expression)


def translate_to_python(expression: str) -> str:
    """Return `expression` in Python's syntax, with `s0`, `s1` and so on for the result of `list_signals`.

    Raises ValueError for a character that the syntax lacks, and for a text that `replace_texts` has not replaced.
    """
    signals, parts = list_signals(expression), []
    for token in _TOKEN.finditer(expression):
        if token["invalid"]:
            raise ValueError(f"{token[0]!r} is not allowed here. Put a name that contains it in backticks")
        if token["text"]:
            raise ValueError(f"the text {token[0]} needs a database. Compare with a number instead")
        if signal := _get_signal(token):
            parts.append(f"s{signals.index(signal)}")
        elif token["number"]:
            parts.append(token[0] if "." in token[0] or "e" in token[0].lower() else f"{token[0]}.0")
        else:
            parts.append(_PYTHON_OPERATORS.get(token[0], token[0].lower()))
    return " ".join(parts)


def _get_signal(token: re.Match[str]) -> str:
    return token["word"] or (token["quoted"] or "").replace("``", "`")
