"""The short forms of a demangled C++ name, which are what users type."""

import re

_ABI_TAG = re.compile(r"\[abi:\w+]")
_CPP_FUNCTION = re.compile(r"\S+\(|.*(::|>\()")
_TEMPLATE_ARGUMENTS = re.compile(r"(?<!operator)(?<!operator<)<[^<>]*>")


def spellings(function: str) -> list[str]:
    """From the whole name down to `ns::f`, with no parameters, tags or template arguments."""
    forms = [function, without_parameters(function)]
    forms.append(_ABI_TAG.sub("", forms[-1]))
    bare, replaced = forms[-1], 1
    while replaced:
        bare, replaced = _TEMPLATE_ARGUMENTS.subn("", bare)
    return list(dict.fromkeys([*forms, bare]))


def without_parameters(function: str) -> str:
    """`ns::f<int>` for `void ns::f<int>(int) const`."""
    end = 0 if function.endswith("operator()") else function.rfind(")")
    depth = 0
    for index in range(end, 0, -1):
        depth += (function[index] == ")") - (function[index] == "(")
        if depth == 0:
            return _without_result_type(function[:index].rstrip()) or function
    return function


def in_brief(name: str) -> str:
    """Only a C++ function is shortened: a name that a program gave may have any form."""
    return without_parameters(name) if _CPP_FUNCTION.match(name) else name


def _without_result_type(function: str) -> str:
    start = depth = 0
    for index, character in enumerate(function.partition("operator")[0]):
        depth += (character in "<({[") - (character in ">)}]")
        if character == " " and depth == 0:
            start = index + 1
    return function[start:]
