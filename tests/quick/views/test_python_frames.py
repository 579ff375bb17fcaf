"""Python frames in every output, against scripted recordings."""

import json
import os
import re
from pathlib import Path

import pytest
from support import tausample, text_forms
from support.scripted_recording import ScriptedRecording

from tausample import load
from tausample.analysis import user_code
from tausample.loaders.recording import loading, resymbolize
from tausample.recording.schema import Cause

PYTHON = "/env/bin/python3.12"
STANDARD = "/env/lib/python3.12"
PACKAGES = f"{STANDARD}/site-packages"
IMPORT = (
    "<frozen+importlib._bootstrap>!_find_and_load:1360 "
    "<frozen+importlib._bootstrap>!_call_with_frames_removed:488"
)
IMPORT_OF_NUMPY = f"app.py!<module>:1 {IMPORT} {PACKAGES}/numpy/__init__.py!<module>:9"
UMATH = f"{PACKAGES}/numpy/_core/_multiarray_umath.cpython-312-x86_64-linux-gnu.so"
BLAS = f"{PACKAGES}/numpy.libs/libscipy_openblas64_-8fb3d286.so"
SOLVE = f"{PACKAGES}/numpy/linalg/_linalg.py!solve:410 {BLAS}!dgesv_"
RUNPY = "<frozen+runpy>!_run_module_as_main:198 <frozen+runpy>!_run_code:88"


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def recorded(samples, waits=()):
    """Returns a recording of one thread, given pairs of a stack and its milliseconds."""
    recording = ScriptedRecording("run", executable=PYTHON)
    for stack, time in samples:
        recording.sample(stack, time)
    for stack, time in waits:
        recording.wait(stack, time)
    recording.end_slice(sum(time for _, time in (*samples, *waits)))
    recording.end()
    return "run"


@pytest.fixture
def script():
    """One second of a script. Its names are those that C++ names' tidying could damage."""
    return recorded(
        samples=[
            (IMPORT_OF_NUMPY, 60),
            (f"app.py!<module>:2 {IMPORT} mesh/__init__.py!<module>:5", 50),
            (f"app.py!<module>:2 {IMPORT} grid/__init__.py!<module>:5", 20),
            ("app.py!<module>:30 app.py!Mesh.part:11", 200),
            ("~app.py!<module>:30 ~app.py!Mesh.part:11", 100),
            ("app.py!<module>:31 app.py!run.<locals>.<genexpr>:15", 80),
            ("app.py!<module>:32 app.py!free:19 <string>!__init__:3", 70),
            (f"app.py!<module>:33 app.py!solve:23 {SOLVE}", 170),
            (f"app.py!<module>:34 {UMATH}!array_sort", 90),
            (f"app.py!<module>:35 {UMATH}!array_sum", 30),
            (f"{PYTHON}!Py_FinalizeEx", 30),
        ],
        waits=[
            (
                f"{IMPORT_OF_NUMPY} libc.so.6!read",
                100,
            )
        ],
    )


def report(source, *options):
    return tausample("report", source, *options).stdout


def exported(source, form):
    tausample("export", source, "--format", form, "-o", form)
    return Path(form)


def folded(source, *options):
    text = tausample("export", source, "--format", "folded", "-o", "-", *options).stdout
    lines = (line.rpartition(" ") for line in text.splitlines())
    return {stack.rpartition("call_main;")[2]: int(count) for stack, _, count in lines}


def test_the_summary_charges_libraries_to_the_users_lines_and_leaves_imports_out(script):
    found = json.loads(report(script, "--json"))["hot_functions"]
    assert [(h["function"], h["line"], round(h["seconds"] * 1e3), h["callee"]) for h in found] == [
        ("Mesh.part", 11, 300, None),
        ("solve", 23, 170, "numpy's solve"),
        ("<module>", 34, 90, "numpy's array_sort"),
        ("run.<locals>.<genexpr>", 15, 80, None),
        ("free", 19, 70, "__init__"),
        ("<module>", 5, 50, None),
        ("<module>", 35, 30, "numpy's array_sum"),
        ("Python's exit", None, 30, None),
        ("<module>", 5, 20, None),
    ]
    text = report(script)
    for place in ("run.<locals>.<genexpr> (app.py:15)", "<module> (mesh/__init__.py:5)"):
        assert place in text


def test_own_and_native_time_add_up_to_compute_and_imports_have_their_waits(script):
    summary = json.loads(report(script, "--json"))
    python = summary["python"]
    assert python["own"]["seconds"] == pytest.approx(0.61)
    assert python["own"]["share"] + python["native"]["share"] == pytest.approx(
        summary["time"]["compute"]
    )
    libraries = {each["name"]: each["seconds"] for each in python["native"]["libraries"]}
    assert libraries == pytest.approx({"libscipy_openblas": 0.17, "numpy": 0.12})
    lines = [(i["name"], i["line"], round(i["seconds"] * 1e3)) for i in python["imports"]["lines"]]
    assert lines == [("numpy", 1, 160), ("mesh", 2, 70)]
    assert load(script).python["imports"]["seconds"] == pytest.approx(0.23)
    assert "23.0%  0.23 s  imports  0.16 s numpy (app.py:1), 0.07 s mesh (line 2)" in report(script)
    assert python["unknown"]["seconds"] == 0 and "lower bound" not in report(script)


def test_what_the_interpreter_imports_as_it_starts_is_no_line_of_the_users():
    first = "<frozen+importlib._bootstrap>!<module>:9"
    site = f"{IMPORT} <frozen+site>!<module>:7"
    run = recorded([(first, 10), (site, 90), ("app.py!<module>:30", 900)])
    assert "0.10 s site (before the program)" in report(run)


def test_imports_are_a_lower_bound_where_much_has_unknown_frames():
    unknown = "app.py![unknown+Python+frames]:0"
    samples = [(unknown, 150), (f"{IMPORT_OF_NUMPY} {unknown}", 50), ("app.py!<module>:30", 700)]
    run = recorded(samples, waits=[(f"{unknown} libc.so.6!read", 100)])
    assert "0.05 s  imports  a lower bound (0.25 s unknown), 0.05 s numpy" in report(run)


def test_a_program_without_python_has_no_word_of_it():
    recording = ScriptedRecording("run")
    recording.sample("main:3 solve:9", 100)
    recording.end_slice(100)
    recording.end()
    for text in (report("run"), report("run", "--json"), tausample("info", "run").stdout):
        assert "solve" in text and "python" not in text.lower()
    assert load("run").python is None


def test_estimates_share_their_lines_row_and_are_called_estimates(script):
    nodes = load(script).nodes.query("group == 'python'")
    assert not nodes["guessed"].any()
    assert nodes[nodes["estimated"]][["function", "file", "line"]].values.tolist() == [
        ["<module>", "/home/u/app.py", 30],
        ["Mesh.part", "/home/u/app.py", 11],
    ]
    for view in ("tree", "flat", "summary"):
        text = report(script, "--view", view)
        assert text.count("Mesh.part") == text.count("estimates") == 1 and "guessed" not in text
    samples = json.loads(tausample("info", script, "--json").stdout)["samples"]
    assert (samples["with_python_frames"], samples["with_estimated_python_frames"]) == (870, 100)


def test_imports_leave_out_preemption_and_are_named_though_they_are_small():
    recording = ScriptedRecording("run", executable=PYTHON)
    recording.sample(IMPORT_OF_NUMPY, 20)
    recording.sample(f"app.py!<module>:2 {IMPORT} mesh/__init__.py!<module>:5", 30)
    recording.sample("app.py!<module>:30", 9000)
    recording.wait(IMPORT_OF_NUMPY, 20)
    recording.wait(IMPORT_OF_NUMPY, 900, cause=Cause.PREEMPTED)
    recording.end_slice(9970)
    recording.end()
    assert "0.07 s  imports  0.04 s numpy (app.py:1), 0.03 s mesh (line 2)" in report("run")


def test_the_interpreters_time_outside_python_is_named_by_its_stage():
    stages = {
        f"{PYTHON}!Py_InitializeFromConfig {PYTHON}!init_interp_main": "Python's start",
        f"{PYTHON}!PyErr_PrintEx {PYTHON}!Py_Exit {PYTHON}!PyGC_Collect": "Python's exit",
        f"{PYTHON}!Py_RunMain {PYTHON}!_PyAST_Compile": "the interpreter, outside any Python line",
    }
    run = recorded([(stack, 100 - n) for n, stack in enumerate([*stages, "app.py!<module>:3"])])
    assert load(run).hot_functions["function"].tolist() == [*stages.values(), "<module>"]


def test_the_estimate_of_a_short_process_counts_under_its_program():
    recording = ScriptedRecording("run", executable=PYTHON)
    recording.sample("app.py!<module>:3", 100)
    recording.estimate("main thread of python3.12", 50)
    recording.estimate("main thread of gzip", 30)
    recording.estimate("threads of unknown start", 20)
    recording.end_slice(200)
    recording.end()
    python = load("run").python
    libraries = {each["name"]: each["seconds"] for each in python["native"]["libraries"]}
    assert python["own"]["seconds"] == pytest.approx(0.15)
    assert libraries == pytest.approx({"gzip": 0.03, "other": 0.02})


def test_the_io_view_has_one_row_for_the_files_of_imports():
    sizes = {
        f"{STANDARD}/__pycache__/ast.cpython-312.pyc": 400,
        "/home/u/__pycache__/mesh.cpython-312.pyc": 300,
        f"{PACKAGES}/numpy/version.py": 200,
        "/home/u/settings.py": 50,
        f"{PACKAGES}/md/table.dat": 10,
    }
    events = {f"Bytes Read <file={file}>": size for file, size in sizes.items()}
    rows = [f'"{name}" 1 {size} {size} {size} {size**2}' for name, size in events.items()]
    rows.append(f'"Bytes Read" 5 400 10 192 {sum(size**2 for size in sizes.values())}')
    Path("profile.0.0.0").write_text(
        "1 templated_functions_MULTI_TIME\n# Name Calls Subrs Excl Incl ProfileCalls\n"
        '".TAU application" 1 0 9 9 0 GROUP="TAU_DEFAULT"\n0 aggregates\n6 userevents\n'
        "# eventname numevents max min mean sumsqr\n" + "".join(f"{row}\n" for row in rows)
    )
    assert re.findall(r"(?m)^ +(\d+) +(\d+) +(.+)$", report(".", "--view", "io")) == [
        ("960", "5", "all (5 files)"),
        ("900", "3", "Python's imports (3 files)"),
        ("50", "1", "/home/u/settings.py"),
        ("10", "1", f"{PACKAGES}/md/table.dat"),
    ]
    whole = report(".", "--view", "io", "--limit", "0")
    assert all(file in whole for file in sizes) and "imports" not in whole


def test_exact_frames_are_not_called_estimates():
    assert "estimates" not in report(recorded([("app.py!<module>:3", 100)]))


def test_functions_of_one_name_stay_apart_and_the_scripts_keeps_its_plain_name(script):
    stacks = folded(script)
    assert stacks["<module>_[p];Mesh.part_[p]"] == 300
    assert stacks["<module>_[p];solve_[p];solve (numpy/linalg/_linalg.py)_[p];dgesv_"] == 170
    bodies = ["<module> (mesh/__init__.py)", "<module> (grid/__init__.py)"]
    assert {stack.split(";")[-1] for stack in stacks} > {f"{name}_[p]" for name in bodies}
    for text in (
        text_forms.of_pprof(exported(script, "pprof")),
        text_forms.of_flame_graph(exported(script, "flamegraph")),
        report(script, "--view", "calls"),
        tausample("compare", script, script, "-n", "0").stdout,
    ):
        assert all(name in text for name in (*bodies, "Mesh.part", "run.<locals>.<genexpr>"))


def test_the_calls_view_folds_the_import_system_and_libraries(script):
    names = re.findall(r"(?m) - (.+)$", report(script, "--view", "calls"))
    assert names[:2] == ["<module> (app.py)", "| Mesh.part"]
    assert {"| [import]", "| | solve [numpy/linalg/_linalg.py]"} < set(names)
    assert not any("dgesv_" in name or "_find_and_load" in name for name in names)


def test_a_library_is_entered_under_the_name_that_the_line_calls():
    wrapper = f"{PACKAGES}/scipy/_lib/_util.py!batched.<locals>.wrapper:9"
    binding = f"{PACKAGES}/mpi4py/MPI.openmpi.cpython-312-x86_64-linux-gnu.so"
    sort = f"{PACKAGES}/numpy/_core/fromnumeric.py!sort:7"
    calls = {
        f"{wrapper} {PACKAGES}/scipy/linalg/_decomp.py!eigh:5": "scipy's eigh",
        f"{UMATH}!dispatcher_vectorcall {sort}": "numpy's sort",
        f"{binding}!__pyx_pw_6mpi4py_3MPI_4Comm_19Get_rank": "mpi4py's Get_rank",
    }
    run = recorded([(f"app.py!<module>:{n} {call}", 100 - n) for n, call in enumerate(calls, 1)])
    assert load(run).hot_functions["callee"].tolist() == list(calls.values())
    assert re.findall(r"(?m) - \| (.+)$", report(run, "--view", "calls")) == [
        "eigh [scipy/linalg/_decomp.py]",
        "sort [numpy/_core/fromnumeric.py]",
        "Get_rank [mpi4py.MPI]",
    ]


def test_a_package_is_collapsed_by_its_name(script):
    text = report(script, "--collapse", "numpy")
    assert re.search(r"170\.0 .*\[SAMPLE\] solve \[\{app.py\} \{23\}\]", text)
    assert "dgesv_" not in text and "array_sort" not in text


def test_under_takes_pythons_names_whole(script):
    assert folded(script, "--under", "run.<locals>.<genexpr>") == {
        "<module>_[p];run.<locals>.<genexpr>_[p]": 80
    }
    assert (
        "Did you mean Mesh.part?"
        in tausample("report", script, "--under", "part", status=None).stderr
    )


def test_taus_files_are_read_back_with_the_same_python_frames(script):
    def frames(source):
        nodes = load(source).nodes.query("group == 'python'")
        return sorted(nodes[["kind", "function", "file", "line", "module"]].values.tolist())

    for form in ("tau", "tau-merged"):
        assert frames(exported(script, form)) == frames(script)
        again = load(form).python
        assert again["is_estimate"] and again["imports"]["seconds"] == pytest.approx(0.23)


def test_symbolize_leaves_python_alone():
    path = recorded([("app.py!<module>:3 app.py!f:1", 10)])
    outcome = resymbolize.symbolize_again(path, [], lambda *_: None)
    assert (outcome.total, outcome.problems, outcome.nameless) == (3, {}, {})  # the C library's


def test_source_is_shown_for_the_line_that_calls_a_library_and_never_for_a_made_up_file(tmp_path):
    (tmp_path / "app.py").write_text("def solve():\n    return numpy.linalg.solve(a, b)\n")
    (tmp_path / "<string>").write_text("unrelated text\n")
    rare = tmp_path / "site-packages/rare.py"
    rare.parent.mkdir()
    rare.write_text("seldom = run\n")
    stacks = [
        (f"{tmp_path}/app.py!solve:2 {SOLVE}", 900),
        ("<string>!<module>:1", 99),
        (f"{rare}!f:1", 1),
    ]
    text = report(recorded(stacks), "--view", "source")
    assert re.search(r"90\.0 +900\.0 +2 +return numpy", text) and "newer than the run" in text
    assert "with -g" not in text and "unrelated" not in text
    tausample("view", "run", "-o", "page.html")
    files = text_forms.page_data(tmp_path / "page.html")["files"]
    assert [os.path.basename(each["path"]) for each in files if each["lines"]] == ["app.py"]


@pytest.mark.parametrize(
    ("stacks", "users"),
    [
        pytest.param(
            [f"/opt/job/run.py!<module>:3 {STANDARD}/json/decoder.py!decode:3", "lib/a.py!f:1"],
            {"run.py", "a.py"},
            id="script",
        ),
        pytest.param([f"<string>!<module>:1 {SOLVE}"], {"<string>"}, id="python -c"),
        pytest.param(
            [f"{RUNPY} {PACKAGES}/md/__main__.py!<module>:3 {PACKAGES}/md/force.py!f:9 {SOLVE}"],
            {"__main__.py", "force.py"},
            id="python -m",
        ),
        pytest.param(
            [
                f"{RUNPY} {PACKAGES}/mpi4py/__main__.py!<module>:7 <frozen+runpy>!_run_code:88 "
                f"app.py!<module>:3 {SOLVE}"
            ],
            {"app.py"},
            id="python -m mpi4py",
        ),
        pytest.param(
            [
                f"/env/bin/md!<module>:8 {PACKAGES}/click/core.py!Command.main:9 "
                f"{PACKAGES}/md/cli.py!main:4 {SOLVE}"
            ],
            {"md", "cli.py"},
            id="console script",
        ),
        pytest.param([f"/home/u/bin/plot!<module>:8 {SOLVE}"], {"plot"}, id="script in ~/bin"),
        pytest.param(
            [f"clone3 {STANDARD}/threading.py!Thread.run:9 {PACKAGES}/tqdm/_monitor.py!run:60"],
            set(),
            id="library's thread",
        ),
    ],
)
def test_whose_python_files_are_the_users(stacks, users):
    data = loading.read_measurements(recorded([(stack, 10) for stack in stacks]))
    assert set(map(os.path.basename, user_code.binaries(data))) == users
