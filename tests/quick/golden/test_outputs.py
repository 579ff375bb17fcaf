"""Every report, export and page of the stored recordings, against the golden files in expected/."""

import re
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
from support import RECORDINGS, tausample, text_forms

NAMES = ["mpi", "openmp", "io", "perf", "crash"]
PYTHON = ["python-bpf", "python-perf"]
# A timer of each recording. Selecting it keeps the outputs that list every stack short.
TIMERS = {"mpi": "step", "openmp": "step", "io": "restore", "perf": "solve", "crash": "solve"}
FUNCTIONS = {"mpi": "assemble", "openmp": "relax", "io": "save", "perf": "factor"}

# The golden file's name, the recordings, and the options of `report`.
REPORTS = [
    ("summary", NAMES, ""),
    ("json", ["mpi", "openmp"], "--json"),
    ("flat", NAMES, "--view flat"),
    ("calls", NAMES, "--view calls"),
    ("tree", NAMES, "--view tree --min-percent 2"),
    ("callers", ["mpi", "openmp", "perf"], "--view callers --of {function}"),
    ("source", ["openmp", "crash"], "--view source --source-dir sources -n 2"),
    ("time", NAMES, "--view time"),
    ("kernel", NAMES, "--view kernel"),
    ("mpi", ["mpi", "perf"], "--view mpi"),
    ("openmp", ["openmp"], "--view openmp"),
    ("matrix", ["mpi", "perf"], "--view matrix"),
    ("io", ["io", "perf"], "--view io"),
    ("memory", ["io", "perf"], "--view memory"),
    ("pprof", ["io", "perf"], "--style pprof --under {timer}"),
    ("pprof", ["mpi"], "--style pprof --under MPI_Send"),
    ("selected", ["mpi"], "--view flat --ranks 1-2 --from 1 --collapse libmpi --sort inclusive"),
    ("launchers", ["mpi"], "--view flat --launchers --resolution module"),
    ("loops", ["openmp"], "--view tree --loops --threads 0 --resolution function"),
    ("loop-times", ["openmp"], "--view loops -n 6"),
    ("summary", PYTHON, ""),
    ("json", ["python-perf"], "--json"),
    ("calls", PYTHON, "--view calls"),
    ("tree", ["python-bpf"], "--view tree --under spend --min-percent 2"),
    ("source", ["python-perf"], "--view source --source-dir sources -n 3"),
    ("collapsed", ["python-bpf"], "--collapse numpy --under spend -n 5"),
    ("derived", ["crash"], "--view flat --derive rate=page-faults/TIME --sort page-faults"),
]
# The format, the recordings, the options of `export`, and what makes a text of the result.
EXPORTS = [
    ("tau", ["mpi"], "--under MPI_Send", text_forms.of_tau_files),
    ("tau", ["openmp", "crash"], "--under {timer}", text_forms.of_tau_files),
    ("tau", ["io", "perf"], "", text_forms.of_tau_files),
    ("tau-merged", ["mpi"], "--under MPI_Send", text_forms.of_merged_tau_file),
    ("tau-merged", ["perf"], "", text_forms.of_merged_tau_file),
    ("folded", NAMES, "", text_forms.of_text),
    ("folded", ["python-bpf"], "--under spend", text_forms.of_text),
    ("flamegraph", ["openmp", "perf"], "", text_forms.of_flame_graph),
    ("pprof", ["mpi", "crash"], "--under {timer}", text_forms.of_pprof),
    ("csv", ["perf", "crash"], "--under {timer}", text_forms.of_csv),
    ("perfetto", ["mpi"], "", text_forms.of_perfetto),
    ("chrome", ["mpi"], "", text_forms.of_chrome),
    ("otf2", ["mpi"], "", text_forms.of_otf2),
]
COMPARISONS = {
    "two-versions": "perf crash",
    "under-a-timer": "--baseline perf --candidate crash --under solve --fail-over 5",
    "python": "python-bpf python-perf -n 6",
    "scaling": "perf openmp mpi --scaling weak -n 8",
}


@pytest.fixture(scope="module", autouse=True)
def recordings(tmp_path_factory):
    """Makes a copy of the stored recordings the working directory, in a fixed time zone."""
    folder = tmp_path_factory.mktemp("golden")
    shutil.copytree(RECORDINGS / "version1", folder, dirs_exist_ok=True)
    shutil.copytree(RECORDINGS / "python", folder, dirs_exist_ok=True)
    shutil.copytree(RECORDINGS / "sources", folder / "sources")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


def cases(table):
    """One case for each recording of each row."""
    return [
        pytest.param(name, output, *rest, id=f"{name}-{output}")
        for output, names, *rest in table
        for name in names
    ]


def words(options, name):
    return options.format(timer=TIMERS.get(name), function=FUNCTIONS.get(name)).split()


def transcript(*arguments):
    """A command with all that it prints, as a terminal would show them."""
    result = tausample(*arguments, status=None)
    text = f"$ tausample {' '.join(arguments)}\n{result.stdout}{result.stderr}"
    if result.returncode:
        text += f"[exit status {result.returncode}]\n"
    return text_forms.with_short_paths(text_forms.rounded(text))


@pytest.mark.parametrize("name", NAMES)
def test_info(golden, name):
    golden(f"{name}/info", transcript("info", name))
    golden(f"{name}/info-json", transcript("info", name, "--json"))


@pytest.mark.parametrize(("name", "output", "options"), cases(REPORTS))
def test_report(golden, name, output, options):
    golden(f"{name}/report-{output}", transcript("report", name, *words(options, name)))


@pytest.mark.parametrize(("name", "output", "options", "as_text"), cases(EXPORTS))
def test_export(golden, tmp_path, name, output, options, as_text):
    tausample("export", name, "--format", output, "-o", tmp_path / "out", *words(options, name))
    golden(f"{name}/export-{output}", as_text(tmp_path / "out"))


def test_parquet_holds_the_table_that_csv_does(tmp_path):
    for output in ("csv", "parquet"):
        tausample("export", "crash", "--format", output, "-o", tmp_path / output)
    pd.read_parquet(tmp_path / "parquet").to_csv(tmp_path / "converted", index=False)
    assert text_forms.of_csv(tmp_path / "converted") == text_forms.of_csv(tmp_path / "csv")


@pytest.mark.parametrize("name", NAMES)
def test_the_viewers_data(golden, tmp_path, name):
    selection = ["--under", TIMERS[name]] if name in ("mpi", "crash") else []
    tausample("view", name, "-o", tmp_path / "page.html", "--no-source", *selection)
    golden(f"{name}/view", text_forms.of_page(tmp_path / "page.html"))


@pytest.mark.parametrize("case", COMPARISONS)
def test_compare(golden, case):
    golden(f"compare/{case}", transcript("compare", *COMPARISONS[case].split()))


@pytest.mark.parametrize(
    ("command", "heading", "table"), [("report", "Views", REPORTS), ("export", "Formats", EXPORTS)]
)
def test_every_view_and_format_is_checked(command, heading, table):
    listing = tausample(command, "--help").stdout.partition(f"{heading}:")[2]
    offered = set(re.findall(r"(?m)^    (\S+) ", listing))
    assert offered and offered <= {row[0] for row in table} | {"parquet"}


def test_no_golden_file_names_the_checkout_or_a_temporary_folder():
    for path in (Path(__file__).parent / "expected").rglob("*.txt"):
        text = path.read_text("utf-8")
        assert str(RECORDINGS) not in text and "pytest-of-" not in text, path
