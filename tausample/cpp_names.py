"""The short form of a demangled C++ name, which is what users type."""


def without_parameters(function: str) -> str:
    """`ns::f<int>` for `void ns::f<int>(int) const`."""
    end = function.rfind(")")
    depth = 0
    for index in range(end, 0, -1):
        depth += (function[index] == ")") - (function[index] == "(")
        if depth == 0:
            return _without_result_type(function[:index])
    return function


def _without_result_type(function: str) -> str:
    start = depth = 0
    for index, character in enumerate(function.partition("operator")[0]):
        depth += (character in "<({[") - (character in ">)}]")
        if character == " " and depth == 0:
            start = index + 1
    return function[start:]
