"""The short forms of a demangled C++ name, which are what users type."""

import re

_ABI_TAG = re.compile(r"\[abi:\w+]")
_CPP_FUNCTION = re.compile(r"\S+\(|.*(::|>\()")
_TEMPLATE_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator<)<[^<>]*>")
# Debug information names inlined code without parameters, so its last ) may be a part of the name,
# as in `wait<main()::<lambda()> >`.
_MORE_OF_A_NAME = re.compile(r"[^\[]*(>|::|\})")
# An OpenMP construct's timer and its body are named after a function, but are not that function.
_WITH_OPENMP = re.compile(r"(OpenMP_\w+ |)(.*?)(\._omp_fn(?:\.\d+)?|)", re.DOTALL)
# Python's names, such as `<module>` and `f.<locals>.g`, have brackets that are no template's.
_PYTHON_NAME = re.compile(r"(\w+|<[\w ]+>)(\.(\w+|<[\w ]+>))*")


def _with_openmp_apart(name: str) -> tuple[str, ...]:
    match = _WITH_OPENMP.fullmatch(name)
    assert match
    return match.groups()


def spellings(function: str) -> list[str]:
    """From the whole name down to `ns::f`, with no parameters, tags or template arguments."""
    if _PYTHON_NAME.fullmatch(function):
        return [function]
    construct, function, body = _with_openmp_apart(function)
    forms = [function, without_parameters(function)]
    forms.append(_ABI_TAG.sub("", forms[-1]))
    bare, replaced = forms[-1], 1
    while replaced:
        bare, replaced = _TEMPLATE_ARGUMENTS.subn("", bare)
    return [construct + form + body for form in dict.fromkeys([*forms, bare])]


def without_parameters(function: str) -> str:
    """`ns::f<int>` for `void ns::f<int>(int) const`."""
    end = 0 if function.endswith("operator()") else function.rfind(")")
    if _MORE_OF_A_NAME.match(function, end + 1) and end > 0:
        return function
    depth = 0
    for index in range(end, 0, -1):
        depth += (function[index] == ")") - (function[index] == "(")
        if depth == 0:
            return _without_result_type(function[:index].rstrip()) or function
    return function


def in_brief(name: str) -> str:
    """Only a C++ function is shortened: a name that a program gave may have any form."""
    construct, function, body = _with_openmp_apart(name)
    is_cpp = _CPP_FUNCTION.match(function)
    return construct + without_parameters(function) + body if is_cpp else name


def _without_result_type(function: str) -> str:
    start = depth = 0
    for index, character in enumerate(function.partition("operator")[0]):
        depth += (character in "<({[") - (character in ">)}]")
        if character == " " and depth == 0:
            start = index + 1
    return function[start:]
