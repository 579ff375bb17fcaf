"""Columns that are worked out from metrics: the usual ratios, and a user's expressions."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tausample.columns.tables import Array
from tausample.errors import TausampleError

TIME = "TIME"
_LONGEST = 500
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.USub: operator.neg,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
# A ratio's name, the metrics that may be its numerator, and those that may be its denominator.
_USUAL = (
    ("IPC", "PAPI_TOT_INS instructions", "PAPI_TOT_CYC cycles cpu-cycles"),
    ("branch miss ratio", "PAPI_BR_MSP branch-misses", "PAPI_BR_INS branches branch-instructions"),
    ("cache miss ratio", "cache-misses", "cache-references"),
    ("L1 miss ratio", "PAPI_L1_DCM", "PAPI_L1_DCA"),
    ("L1 load miss ratio", "L1-dcache-load-misses", "L1-dcache-loads"),
    ("L2 miss ratio", "PAPI_L2_TCM", "PAPI_L1_TCM"),
    ("L3 miss ratio", "PAPI_L3_TCM", "PAPI_L3_TCA"),
    ("dTLB miss ratio", "dTLB-load-misses", "dTLB-loads"),
    ("FLOP/s", "PAPI_FP_OPS PAPI_DP_OPS", TIME),
)


class Derived:
    """A derived metric: an expression over recorded metrics and TIME, which is in seconds.

    The expression is parsed, and never run as code.
    """

    def __init__(self, name: str, text: str, metrics: Sequence[str]) -> None:
        self.name, self._names = name, [TIME, *metrics]
        # Names such as page-faults and msr/tsc/ contain operators, so they are replaced by
        # identifiers before the text is parsed.
        longest_first = sorted(self._names, key=len, reverse=True)
        known = "|".join(
            rf"(?<![\w.]){re.escape(each)}" + (r"(?!\w)" if each[-1].isalnum() else "")
            for each in longest_first
        )
        plain = re.sub(known, lambda match: f" _{self._names.index(match[0])} ", text).strip()
        try:
            self._tree = ast.parse(plain, mode="eval").body
            self.of(dict.fromkeys(self._names, np.ones(1)))
        except (SyntaxError, ValueError, LookupError, OverflowError, RecursionError):
            raise TausampleError(
                f"Cannot work out '{text[:80]}'.",
                f"Use numbers, + - * / ** ( ) and the recorded metrics: {', '.join(self._names)}.",
            ) from None

    def _value(self, node: ast.expr, values: Mapping[str, Array]) -> Any:
        match node:
            case ast.Constant(value=int() | float() as number):
                return np.float64(number)
            case ast.Name(id=name) if name.startswith("_"):
                return np.asarray(values[self._names[int(name[1:])]], np.float64)
            case ast.BinOp(left=left, op=sign, right=right):
                return _OPERATORS[type(sign)](self._value(left, values), self._value(right, values))
            case ast.UnaryOp(op=sign, operand=operand):
                return _OPERATORS[type(sign)](self._value(operand, values))
        raise ValueError

    def of(self, values: Mapping[str, Array]) -> Array:
        """Evaluates the expression on columns of values. A division by zero gives NaN."""
        with np.errstate(all="ignore"):
            result = self._value(self._tree, values) + np.zeros_like(values[TIME], np.float64)
        return np.where(np.isfinite(result), result, np.nan)


def usual(metrics: Sequence[str]) -> Iterator[Derived]:
    """Yields the usual ratios, such as IPC, that can be derived from these metrics."""
    for name, *sides in _USUAL:
        found = [next((m for m in side.split() if m in (TIME, *metrics)), None) for side in sides]
        if all(found):
            yield Derived(name, f"{found[0]} / {found[1]}", metrics)


def parse(text: str, metrics: Sequence[str]) -> Derived:
    """Returns the metric that `text` gives: a usual ratio's name, an expression, or
    NAME=EXPRESSION.
    """
    if len(text) > _LONGEST:
        raise TausampleError(f"This expression has over {_LONGEST} characters.", "Shorten it.")
    if known := next((each for each in usual(metrics) if each.name == text), None):
        return known
    if named := re.fullmatch(r"\s*+([\w %-]+?)\s*=(.*)", text):
        return Derived(name=named[1], text=named[2], metrics=metrics)
    return Derived(name=text, text=text, metrics=metrics)
