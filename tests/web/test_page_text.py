"""Messages that the commands also print name a page's labels there."""

import ast
import re

import pytest

from monitor.core.paths import PROJECT_ROOT
from monitor.web.page_text import list_named_settings, rewrite_for_page


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Name the zone with --timezone.", "Name the zone with “Time zone”."),
        (
            "Pass --date-order dmy or --date-order mdy.",
            "Set “Date order” to Day first or “Date order” to Month first.",
        ),
        ("If names are garbled, pass its --encoding.", "If names are garbled, set “Encoding”."),
        ("a user needs a password_variable", "a user needs a “Password variable”"),
        ("They were deleted (`keep_readings_days`).", "They were deleted (“Days to keep readings”)."),
        ("On pump. signals.oil flow.limits: low is high", "On pump. Signals, oil flow, Limits: low is high"),
        ("There is no account 'x'. `monitor users` lists them.", "There is no account 'x'."),
        ("Remove it on the Device page or with `monitor devices remove-alias`.", "Remove it on the Device page."),
    ],
)
def test_rewrites_options_and_settings_as_labels(message, expected):
    assert rewrite_for_page(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "The pump's column 'time_column --device' is empty.",
        "Cannot read /data/time_column.csv or oil_pressure.",
        "signals.csv: it is empty.",
    ],
)
def test_keeps_quoted_text_paths_and_unknown_names(message):
    assert rewrite_for_page(message) == message
    assert list_named_settings(message) == []


def test_no_option_remains_in_any_message_about_reading_a_file():
    paths = [*(PROJECT_ROOT / "monitor/sources/files").rglob("*.py"), PROJECT_ROOT / "monitor/ingest/files.py"]
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and re.search(" --[a-z]", str(node.value))]
    assert len(texts) > 10
    assert [text for text in map(rewrite_for_page, texts) if re.search("--[a-z]", text)] == []
