"""Tells support code by its names: runtimes, common libraries, their headers, installed files."""

import functools
import os
import re

from tausample.analysis.rules import mpi_names
from tausample.text.cpp_names import in_brief

_OPENMP_LIBRARY = re.compile(r"lib(gomp|omp|iomp5|omptarget|nvomp|craymp)[.-]")
_OPENMP_FUNCTION = re.compile(r"(GOMP|gomp|__kmpc?)_")
# Each is the start of a file's name, after "lib".
_LIBRARIES = (
    # Languages' runtimes, allocators and tools.
    r"(c|m|mvec|dl|rt|util|pthread|gcc_s|atomic|quadmath|stdc\+\+|c\+\+(abi)?|unwind|tbb\w*)[.-]",
    r"(gfortran|flang\w*|ifcore\w*|ifport|imf|svml|irc|intlc|nvf|nvc|ffi|[almtu]b?san)[.-]",
    r"(jemalloc|tcmalloc\w*|mimalloc|numa|boost_\w+|kokkos\w*|papi)[.-]|TAU|tausample",
    # What MPI stands on.
    r"(pmix?|pmi2|prrte|hwloc|event\w*|uc[pstmc]\w*|fabric|psm\w*|ibverbs|rdmacm|mlx\d|xpmem)[.-]",
    # Mathematics.
    r"(c?blas\w*|\w*openblas\w*|flexiblas\w*|blis\w*|atlas|mkl_\w+|sci_\w+|armpl\w*|essl)[.-]",
    r"(lapack\w*|scalapack\w*|fftw3\w*|gsl\w*|arpack|petsc\w*|slepc\w*|HYPRE|(par)?metis)[.-]",
    # Files and devices.
    r"(hdf5\w*|p?netcdf\w*|adios\w*|z|lzma|bz2|zstd|lz4|cuda\w*|cublas\w*|amdhip64|OpenCL)[.-]",
)
_LIBRARY = re.compile(rf"ld-|lib(?:{'|'.join(_LIBRARIES)})")
# For runtimes that are linked statically, and the C++ library's templates.
_FUNCTION = re.compile(
    r"(_start|_init|_fini|_*clone3?|start_thread|malloc|calloc|realloc|free)$"
    r"|(__libc|__GI|_dl|_IO|_int|_gfortran|__cxa|_Unwind|ompi|opal|MPIR|MPIDI?)_"
    r"|__(mem|str)[a-z]+_(sse|ssse|avx|evex|erms)|(std|__gnu_cxx)::|operator (new|delete)|.*@plt$"
)
_SOURCE = re.compile(r"/include/c\+\+/|/lib(64)?/(gcc|clang)/|(^|/)sysdeps/|/glibc-|/libgomp/")
# The system's folders, and those of Nix, Guix, pip, Spack, EasyBuild and conda, wherever they lie.
_INSTALLED = re.compile(
    r"^/(usr|bin|sbin|lib|lib64|opt|snap|cvmfs|sw|soft|apps|nix/store|gnu/store)/"
    r"|/(site|dist)-packages/|-[a-z2-7]{32}/|/software/[^/]+/[^/]+/(bin|lib|lib64|include)/"
    r"|/\.?((ana|mini)?conda|miniforge|mambaforge|micromamba|pixi)\d*/|/envs/[^/]+/"
)


@functools.cache
def is_openmp_library(module: str) -> bool:
    return bool(_OPENMP_LIBRARY.match(os.path.basename(module)))


def is_openmp_function(function: str) -> bool:
    return bool(_OPENMP_FUNCTION.match(function))


def is_library(module: str) -> bool:
    """Whether the binary at this path is a runtime or a common library, wherever it lies."""
    is_parallel = mpi_names.is_library(module) or is_openmp_library(module)
    return is_parallel or bool(_LIBRARY.match(os.path.basename(module)))


@functools.cache
def is_function(function: str) -> bool:
    """Whether a function belongs to a runtime, even if it lies in the program's own binary."""
    return is_openmp_function(function) or bool(_FUNCTION.match(in_brief(function)))


@functools.cache
def is_source(file: str) -> bool:
    """Whether a source file is a runtime's, or an installed library's header."""
    path = os.path.normpath(file)
    return bool(_SOURCE.search(path)) or ("/include/" in path and is_installed(path))


def is_installed(path: str) -> bool:
    """Whether a file lies where a package manager or a site puts software."""
    return bool(_INSTALLED.search(path))
