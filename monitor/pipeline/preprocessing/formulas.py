"""Evaluates conditions and formulas on arrays of hours, and adds the calculated signals to the hourly values.

simpleeval walks the syntax tree, and is given only arithmetic, comparisons and `FUNCTIONS`. A truth value is 1, 0, or
NaN if it depends on a missing value.
"""

import ast
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from simpleeval import FunctionNotDefined, InvalidExpression, SimpleEval

from monitor.core.arrays import Floats, Mask, select_columns, to_frame
from monitor.core.enums import Problem
from monitor.core.expressions import list_signals, translate_to_python
from monitor.core.names import HOURLY_STATISTICS
from monitor.core.time import count_steps
from monitor.errors import Refusal
from monitor.pipeline.preprocessing.data_checks import mask_all_zero
from monitor.pipeline.preprocessing.resampling import Hourly
from monitor.pipeline.preprocessing.signal_types import SignalType, compute_model_input
from monitor.settings.models import DeviceSettings

# Lambdas fix the argument counts, since NumPy would write its result into a further argument.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": lambda value: np.abs(value),
    "sqrt": lambda value: np.sqrt(value),
    "exp": lambda value: np.exp(value),
    "ln": lambda value: np.log(value),
    "log10": lambda value: np.log10(value),
    "min": lambda first, *others: reduce(np.minimum, others, first),
    "max": lambda first, *others: reduce(np.maximum, others, first),
    "mean": lambda first, *others: sum(others, first) / (len(others) + 1),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: lambda value: 1 - _to_truth(value),
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_SYNTAX_HINT = (
    "Write numbers such as 2450.5, without a unit, and put a signal's name in backticks unless it is one word"
)


def evaluate_expression(expression: str, table: Floats) -> Floats:
    """Return a value for each row of `table`, whose columns are the expression's signals. It is NaN unless finite."""
    evaluator = _ArrayEvaluator(_OPERATORS, FUNCTIONS, {f"s{index}": column for index, column in enumerate(table.T)})
    try:
        with np.errstate(all="ignore"):
            result = evaluator.eval(expression, _parse_expression(expression))
    except FunctionNotDefined as error:
        name = "with a signal's name" if error.func_name in evaluator.names else repr(error.func_name)
        cause = f"there is no function {name}. The functions are: {', '.join(FUNCTIONS)}"
    except TypeError:
        cause = "a function has the wrong number of arguments"
    except InvalidExpression, SyntaxError, RecursionError:
        cause = f"its syntax is wrong. {_SYNTAX_HINT}"
    except ValueError as error:
        cause = str(error)
    else:
        return np.where(np.isfinite(result), result, np.full(len(table), np.nan))
    raise Refusal(f"Cannot evaluate {expression!r}: {cause}.")


def validate_expressions(settings: DeviceSettings) -> None:
    for mode in settings.modes:
        _validate_expression(mode.when, is_condition=True)
    for formula in settings.formulas.values():
        _validate_expression(formula, is_condition=False)


def _validate_expression(expression: str, is_condition: bool) -> None:
    signal_count = len(list_signals(expression))
    evaluate_expression(expression, np.empty((0, signal_count)))
    if not signal_count:
        raise Refusal(f"{expression!r} uses no signal.")
    root = _parse_expression(expression)
    is_negation = isinstance(root, ast.UnaryOp) and isinstance(root.op, ast.Not)
    if is_condition and not (is_negation or isinstance(root, ast.Compare | ast.BoolOp)):
        raise Refusal(f"{expression!r} is not a condition. Compare it with a value, as in `flow < 20`.")


def add_calculated_signals(
    hourly: Hourly, settings: DeviceSettings, earlier_last: pd.DataFrame | None = None
) -> Hourly:
    """Return `hourly` with each of `settings.formulas` whose inputs it has, computed from their hourly means.

    An input with a hold keeps its last reading. `earlier_last` has those of the MAX_HOLD before `hourly`.
    """
    formulas = settings.get_applicable_formulas(hourly.mean.columns.tolist())
    if not formulas:
        return hourly
    earlier_last = pd.DataFrame() if earlier_last is None else earlier_last
    values = np.column_stack(
        [_compute_formula(formula, hourly, earlier_last, settings) for formula in formulas.values()]
    )
    values[mask_all_zero(hourly.low.to_numpy(), hourly.high.to_numpy())] = np.nan  # or a dropout would not be all zero
    tables = dict.fromkeys(HOURLY_STATISTICS, values) | dict.fromkeys(("trimmed", "starts"), np.nan * values)
    tables["placeholders"] = 0 * values
    hours, signals = hourly.mean.index, [*hourly.mean.columns, *formulas]
    return Hourly(
        *(to_frame(np.hstack([getattr(hourly, name), table]), hours, signals) for name, table in tables.items())
    )


def _compute_formula(formula: str, hourly: Hourly, earlier_last: pd.DataFrame, settings: DeviceSettings) -> Floats:
    inputs = list_signals(formula)
    earlier, means, last = (select_columns(frame, inputs) for frame in (earlier_last, hourly.mean, hourly.last))
    table, last = np.vstack([earlier, means]), np.vstack([earlier, last])
    for column, signal in enumerate(inputs):
        hold = settings.get_signal(signal).stated_hold
        table[:, column] = hold_values(table[:, column], last[:, column], hold, settings.step)
    # If no input has a reading, held values must not give a result, which would hide a silent device.
    return np.where(np.isnan(means).all(axis=1), np.nan, evaluate_expression(formula, table[len(earlier) :]))


def mask_bad_inputs(formula: str, problems: pd.DataFrame) -> Mask:
    """Mark the hours in which an input of `formula` has bad data, so that its result cannot be trusted."""
    return np.asarray((select_columns(problems, list_signals(formula)) > Problem.SILENT).any(axis=1))


def hold_values(values: Floats, last: Floats, hold: timedelta, step: timedelta) -> Floats:
    """Fill the gaps in `values` with the preceding entry of `last`, for at most `hold`."""
    return compute_model_input(values, last, SignalType("slow", count_steps(hold, step)), step)


@lru_cache(1024)
def _parse_expression(expression: str) -> ast.expr:
    return ast.parse(translate_to_python(expression), mode="eval").body


class _ArrayEvaluator(SimpleEval):  # type: ignore[misc]
    """Applies `and`, `or` and comparisons to each element, which Python's operators do not."""

    def _eval_boolop(self, node: ast.BoolOp) -> Floats:
        return _combine_truths([self._eval(value) for value in node.values], is_and=isinstance(node.op, ast.And))

    def _eval_compare(self, node: ast.Compare) -> Floats:
        operand_pairs = pairwise(map(self._eval, [node.left, *node.comparators]))
        results = [
            np.where(np.isnan(left) | np.isnan(right), np.nan, self.operators[type(operator)](left, right))
            for operator, (left, right) in zip(node.ops, operand_pairs, strict=True)
        ]
        return _combine_truths(results, is_and=True)


def _to_truth(values: Floats) -> Floats:
    return np.where(np.isnan(values), np.nan, values != 0)


def _combine_truths(operands: list[Floats], is_and: bool) -> Floats:
    """One false operand decides `and`, and one true operand decides `or`, even if another is unknown."""
    truths, deciding_value = np.array(np.broadcast_arrays(*map(_to_truth, operands))), float(not is_and)
    undecided_value = np.where(np.isnan(truths).any(axis=0), np.nan, float(is_and))
    return np.where((truths == deciding_value).any(axis=0), deciding_value, undecided_value)
