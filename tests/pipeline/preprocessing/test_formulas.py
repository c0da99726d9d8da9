"""The expression language of conditions and formulas."""

import numpy as np
import pytest

from monitor.core.expressions import list_signals, quote_signal, quote_spaced_signals, replace_signal
from monitor.errors import Refusal
from monitor.pipeline.preprocessing.formulas import evaluate_expression, validate_expressions
from monitor.settings.models import DeviceSettings, validate_settings

NAN = np.nan
VALUES = {"a": [1, 4, NAN, 9], "b": [2, 0, 1, NAN], "Power limit": [2500, 2000, 2000, 2500]}


def evaluate(expression):
    return evaluate_expression(expression, np.array([VALUES[name] for name in list_signals(expression)], float).T)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("a - 2 * b", [-3, 4, NAN, NAN]),
        ("a / b", [0.5, NAN, NAN, NAN]),
        ("-a ^ 2 + 007", [6, -9, NAN, -74]),
        ("SQRT(a) + abs(-1e1)", [11, 12, NAN, 13]),
        ("max(a, b, 3) + mean(a, b)", [4.5, 6, NAN, NAN]),
        ("a + 9 ** 9 ** 9 ** 9", [NAN] * 4),
        ("`Power limit` < 2450", [0, 1, 1, 0]),
        ("1 < a <= 4", [0, 1, NAN, 0]),
        ("a = 4 OR b <> 0", [1, 1, 1, NAN]),
        ("a > 2 and b > 1", [0, 0, 0, NAN]),
        ("not (a > 2)", [1, 0, NAN, 0]),
        ("(a > 2) * 10", [0, 10, NAN, 10]),
    ],
)
def test_evaluates_each_row_and_propagates_missing_values(expression, expected):
    np.testing.assert_array_equal(evaluate(expression), expected)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("a.real", "'.' is not allowed"),
        ("a[0]", "'\\[' is not allowed"),
        ("a # b", "'#' is not allowed"),
        ("open(a)", "no function 'open'"),
        ("(a)(b)", "no function with a signal's name"),
        ("sqrt(a, b)", "wrong number of arguments"),
        ("a < 2,450", "numbers such as 2450.5"),
        ("a if b else a", "syntax is wrong"),
        ("Power limit - 1", "backticks"),
        ("a -", "syntax is wrong"),
        ("-" * 499 + "a", "syntax is wrong"),
        ("1 + 1", "uses no signal"),
        ("a == 'AUTO'", "needs a database"),
        ("a" * 501, "at most 500 characters"),
        ("result + 1", "uses the calculated signal"),
    ],
    ids=lambda value: value[:20],
)
def test_refuses_invalid_formula(formula, message):
    with pytest.raises(Refusal, match=message):
        validate_expressions(validate_settings(DeviceSettings, {"formulas": {"result": formula}}))


def test_refuses_mode_without_comparison():
    with pytest.raises(Refusal, match="not a condition"):
        validate_expressions(DeviceSettings(modes=[{"name": "Low", "when": "a - 1"}]))


@pytest.mark.parametrize("name", ["flow", "and", "Temp °C", "a`b", "T1.PV", "1", 'say "x"', "流量", "ﬂow"])
def test_any_signal_name_survives_quoting_and_renaming(name):
    expression = replace_signal('old + older > 1 and `old` != "old"', "old", name)
    assert expression == f'{quote_signal(name)} + older > 1 and {quote_signal(name)} != "old"'
    assert list_signals(expression) == [name, "older"]


def test_quotes_known_names_with_spaces_outside_texts():
    expression = 'Gen bearing DE - Gen bearing > 1 and `Gen bearing` != "Gen bearing"'
    expected = '`Gen bearing DE` - `Gen bearing` > 1 and `Gen bearing` != "Gen bearing"'
    assert quote_spaced_signals(expression, ["Gen bearing", "Gen bearing DE", "1"]) == expected
