"""Two habits that hide what a line means, and for which ruff has no rule."""

import ast
import re

import pytest
from support import ROOT

CHECKED = ("tausample/**/*.py", "benchmarks/**/*.py", "tests/**/*.py", "*.py")
# Syntax shows no types, so a variable passes as a number only if its name ends like one.
NUMBERS_NAME = re.compile(
    r"(.*_)?(n|bytes|calls|columns|count|depth|files|indent|length|level|rows|size|width)"
)


def packs_arguments(node):
    """Whether this is a call like `f(*(a, b), *(c, d))`."""
    starred = [each for each in getattr(node, "args", []) if isinstance(each, ast.Starred)]
    return any(isinstance(each.value, ast.Tuple | ast.List) for each in starred)


def is_sequence(node):
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str | bytes)
    return isinstance(node, ast.List | ast.Tuple | ast.ListComp | ast.JoinedStr)


def is_number(node):
    match node:
        case ast.Constant(value):
            return not isinstance(value, bool)
        case ast.Name(name) | ast.Attribute(attr=name):
            return name.isupper() or bool(NUMBERS_NAME.fullmatch(name))
        case ast.Call(ast.Name(name)):
            return name in ("int", "len", "max", "min", "round", "sum") or is_number(node.func)
        case ast.Call(function):
            return is_number(function)
        case ast.BoolOp(values=values):
            return all(map(is_number, values))
    return isinstance(node, ast.BinOp)


def repeats_by_a_condition(node):
    """Whether this is a product like `["-g"] * is_debug`, which stands for an `if`."""
    if not (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)):
        return False
    orders = (node.left, node.right), (node.right, node.left)
    return any(is_sequence(one) and not is_number(other) for one, other in orders)


def faults_in(source):
    """Yields the line and the remedy for each."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and packs_arguments(node):
            yield node.lineno, "pass the arguments one by one, and by keyword if they are many"
        elif repeats_by_a_condition(node):
            yield node.lineno, "write `if`; or, for a number, name it like `count` or `width`"


@pytest.mark.parametrize(
    ("source", "is_refused"),
    [
        ("f(*(a, b), c)", True),
        ("f(*[a, b])", True),
        ("f(*words, (a, b))", False),
        ("['-g'] * options.debugs", True),
        ("(size > 1) * f'{size}'", True),
        ("'s' * bool(names)", True),
        ("'-' * (width or len(title))", False),
        ("[0] * (3 - len(parts))", False),
        ("seconds * is_running", False),
    ],
)
def test_the_check_tells_the_habits_from_their_look_alikes(source, is_refused):
    assert bool(list(faults_in(source))) == is_refused


def test_arguments_are_not_packed_and_conditions_are_ifs():
    paths = sorted(path for pattern in CHECKED for path in ROOT.glob(pattern))
    assert ROOT / "tausample/errors.py" in paths
    faults = [
        f"{path.relative_to(ROOT)}:{line}: {remedy}"
        for path in paths
        for line, remedy in sorted(faults_in(path.read_text("utf-8")))
    ]
    assert not faults, "\n".join(faults)
