"""`tausample config`: prints the flags for building a program that calls TAU's API."""

import shlex

import click

from tausample import runtime


@click.command("config")
@click.option("--cflags", is_flag=True, help="Compiler flags that find TAU.h.")
@click.option("--libs", is_flag=True, help="Linker flags for libtausample.")
@click.option(
    "--defaults", is_flag=True, help="An object with weak, empty definitions, in place of --libs."
)
@click.option("--library", is_flag=True, help="The path of libtausample.so.")
@click.option("--pythonpath", is_flag=True, help="The folder of the modules pytau and tau.")
def command(cflags: bool, libs: bool, defaults: bool, library: bool, pythonpath: bool) -> None:
    """Print the flags for building a program that calls TAU's API.

    \b
      mpicc app.c $(tausample config --cflags --libs)
      gfortran app.f90 $(tausample config --libs)
      PYTHONPATH=$(tausample config --pythonpath) python3 app.py
    """
    folder = runtime.FOLDER
    words = []
    if cflags:
        words += [f"-I{runtime.INCLUDE_DIRECTORY}", "-DPROFILING_ON"]
    if libs:
        words += [f"-L{folder}", f"-Wl,-rpath,{folder}"]
        # TAU.h refers to the library weakly, which is not enough to keep it under --as-needed.
        libraries = ["-ltausample", "-ltausample_tau"]
        words += ["-Wl,--push-state,--no-as-needed", *libraries, "-Wl,--pop-state"]
    if defaults:
        words.append(str(runtime.EMPTY_DEFAULTS))
    if library:
        words.append(str(runtime.LIBRARY))
    if pythonpath:
        if words:
            raise click.UsageError("Give --pythonpath alone.")
        print(runtime.TAU_PYTHON_DIRECTORY)  # an assignment would keep any quotes
        return
    if not words:
        raise click.UsageError("Give --cflags, --libs or both.")
    print(shlex.join(words))
