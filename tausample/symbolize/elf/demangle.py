"""Makes C++ and Fortran symbols readable."""

import re

import pycxxfilt

# The compiler's parts and copies of a function. OpenMP's outlined regions keep their suffix.
_CLONE = re.compile(r"(\.(cold|part|isra|constprop|lto_priv|localalias|llvm|__uniq)(\.\d+)*)+$")
_FRAGMENT = re.compile(r"\.(cold|part)\b")
_FORTRAN_MODULE_PROCEDURES = (
    re.compile(r"__([a-z][a-z0-9_.]*)_MOD_(\w+)"),  # gfortran
    re.compile(r"([a-z][a-z0-9_]*)_mp_([a-z][a-z0-9_]*)_"),  # Intel
    re.compile(r"_QM([a-z0-9_]+)P([a-z0-9_]+)"),  # flang
)
_FORTRAN_SOURCE = re.compile(r"\.(f|for|ftn|fpp|f77|f90|f95|f03|f08|f18)$", re.IGNORECASE)
_FORTRAN_EXTERNAL = re.compile(r"([a-z]\w*)_|([a-z]\w*)\.\d+")


def is_fragment(symbol: str) -> bool:
    """Returns whether a symbol is a piece split off a function, in which no call begins."""
    return bool(_FRAGMENT.search(symbol))


def without_clone_suffix(symbol: str) -> str:
    return _CLONE.sub("", symbol) if "." in symbol else symbol


def readable(symbol: str, source_file: str | None = None) -> str:
    """Returns a symbol's name as the source has it.

    A trailing underscore is dropped only when `source_file` shows that the function is Fortran's.
    """
    name, dot, suffix = without_clone_suffix(symbol).partition("._omp_fn.")
    if name.startswith(("_Z", "_R")):
        try:
            return (pycxxfilt.demangle(name) or name) + dot + suffix
        except ValueError:
            return symbol
    for pattern in _FORTRAN_MODULE_PROCEDURES:
        if match := pattern.fullmatch(name):
            return f"{match[1]}::{match[2]}{dot}{suffix}"
    is_fortran = source_file and _FORTRAN_SOURCE.search(source_file)
    if is_fortran and (match := _FORTRAN_EXTERNAL.fullmatch(name)):
        name = match[1] or match[2]
    return name + dot + suffix
