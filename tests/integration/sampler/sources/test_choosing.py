"""What gets timed: source files, select files, markers, and throttling."""

import codecs
import os
import subprocess
from pathlib import Path

import pytest
from support import PROGRAMS, line_of, probes, tausample, wait_until

from tausample.loaders.summary.summary import summarize
from tausample.sampler.settings.select_file import Routine

REFINES = ["mesh::refine(mesh::Cell const&, int*)", "mesh::refine(double)"]


@pytest.fixture
def chosen(build):
    return build("chosen.cpp", PROGRAMS / "other.c")


def called(recording):
    return {name for name, calls in recording.info["timer_calls"].items() if calls}


def select(**sections):
    text = "".join(
        f"BEGIN_{name.upper()}\n{chr(10).join(lines)}\nEND_{name.upper()}\n"
        for name, lines in sections.items()
    )
    Path("select.tau").write_text(text)
    return ["--select-file", "select.tau"]


def test_patterns_by_source_file(bpf, chosen):
    assert called(bpf.run(chosen, options=probes("other.c:*"))) == {"from_other_file"}
    assert called(bpf.run(chosen, options=probes("programs/*.cpp:mesh::*"))) == set(REFINES)
    refusal = tausample("run", "--probe", "other.c:solve*", chosen, status=125).stderr
    assert "None is from other.c" in refusal


def test_a_function_that_exists_only_inlined_is_explained(bpf, chosen):
    refusal = tausample("run", "--probe", "only_inlined", chosen, status=125).stderr
    assert "exists only inlined, in main" in refusal and "-finstrument-functions" in refusal


def test_an_ifunc_is_refused(bpf, chosen):
    assert "strlen is not timed in libc.so.6: it is an IFUNC" in (
        tausample("run", "--probe", "libc:strlen", chosen, status=None).stderr
    )


def test_aliases_are_probed_once(bpf, chosen, own_libc):
    recording = bpf.run(chosen, "hot", 3, options=probes("libc:*nanosleep"), prefix=own_libc)
    calls = recording.info["timer_calls"]
    assert {name: n for name, n in calls.items() if n} == {"nanosleep": 3, "clock_nanosleep": 3}


LISTS = [
    ({"include_list": ["solve_#"], "exclude_list": ["solve_f?st"]}, {"solve_slow"}),
    ({"include_list": ['"#_fast"', "void solve_slow(int) C"]}, {"solve_fast", "solve_slow"}),
    ({"include_list": ["void mesh::refine(const mesh::Cell &, int *)"]}, {REFINES[0]}),
    (
        {"include_list": ["mesh::refine", "main", "from_#"], "file_exclude_list": ["*.c"]},
        {"main", *REFINES},
    ),
    ({"file_include_list": ["oth?r.c"]}, {"from_other_file"}),
    (
        {"exclude_list": ['"#mesh::#"', "solve_slow"], "file_exclude_list": ["other.c"]},
        {"main", "solve_fast"},
    ),
]


@pytest.mark.parametrize("sections, expected", LISTS)
def test_select_files_place_uprobes(bpf, chosen, sections, expected):
    recording = bpf.run(chosen, options=select(**sections))
    assert called(recording) == expected and not recording.complaints


@pytest.mark.parametrize("sections, expected", LISTS)
def test_select_files_filter_the_compilers_timers(perf, build, sections, expected):
    program = build("chosen.cpp", PROGRAMS / "other.c", "-finstrument-functions")
    recording = perf.run(program, options=select(**sections))
    assert called(recording) - {"only_inlined()"} == expected
    if expected == {"main", "solve_fast"}:
        assert recording.calls()[("main", "solve_fast")] == 1


def test_an_excluded_timers_samples_go_to_its_parent(profiler, manual):
    recording = profiler.run(manual, "context", options=select(exclude_list=["inn#"]))
    assert recording.calls() == {("outer",): 10}
    assert recording.contexts_of("burn_inside").keys() == {"outer"}


def test_exclusions_apply_to_probe_patterns(bpf, chosen):
    options = [*select(exclude_list=["solve_fast"]), *probes("solve_*")]
    assert called(bpf.run(chosen, options=options)) == {"solve_slow"}


def test_fortran_routines_match_in_any_case(bpf, build):
    program = build("matrices.f90", "-fno-inline", "-finline-matmul-limit=0")
    recording = bpf.run(program, options=select(include_list=["DRIVE", "ALGEBRA::SQ#"]))
    assert {path[-1] for path in recording.calls()} == {"drive", "algebra::square"}


def test_loops_times_the_routine_and_other_verbs_are_named(bpf, chosen):
    lines = ['loops file="chosen.cpp" routine="nests"', 'static phase routine="main"', "io x=1"]
    options = select(instrument_section=lines, include_list=["main", "mistyped"])
    recording = bpf.run(chosen, "all", options=options)
    assert recording.calls() == {("main",): 1, ("main", "nests"): 1}
    loops = recording.table[recording.table["group"] == "loop"]
    assert line_of("chosen.cpp", "void nests") in set(loops["line"])
    assert "unlisted_nests" not in set(loops["function"])
    assert "loop at chosen.cpp" in tausample("report", recording.path, "--view", "tree").stdout
    assert recording.warning("select.tau:3: `static phase`") and recording.warning(":4: `io`")
    assert recording.warning("matches mistyped")


CLEAN = '# solvers\nBEGIN_INCLUDE_LIST\n"#_slow"\nint main(int, char **)\nEND_INCLUDE_LIST\n'
SAVED = {
    "windows": codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
    "blanks": CLEAN.replace("\n", " \t\n\n\t ").replace("int ", "int\t").encode(),
    "no last newline": CLEAN.strip().replace("solvers", "l\xf6sare").encode(),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_select_file_as_people_save_it(bpf, chosen, form):
    Path("saved").write_bytes(SAVED[form])
    recording = bpf.run(chosen, env=os.environ | {"TAU_SELECT_FILE": "saved"})
    assert called(recording) == {"main", "solve_slow"} and not recording.complaints


@pytest.mark.parametrize(
    "text, message",
    [
        ("\nBEGIN_EXCLUDE_LIST\nf\n", "bad:2: BEGIN_EXCLUDE_LIST is never ended"),
        ("BEGIN_EXLUDE_LIST\n", "bad:1: `BEGIN_EXLUDE_LIST` is in no section. Did you mean"),
        ("BEGIN_INCLUDE_LIST\nf\nEND_EXCLUDE_LIST", "bad:3: END_EXCLUDE_LIST is inside"),
        ('BEGIN_INCLUDE_LIST\n"#f\n', "bad:2: this entry is empty or lacks its closing quote"),
        ("BEGIN_INSTRUMENT_SECTION\nloops main\n", "bad:2: cannot read this `loops` line"),
        ("\x7fELF\0\0", "not text"),
    ],
)
def test_an_error_in_a_select_file_names_its_line(folder, text, message):
    Path("bad").write_text(text)
    result = tausample("run", "--select-file", "bad", "echo", "ran", status=125)
    assert message in result.stderr and not result.stdout and os.listdir() == ["bad"]


def test_markers_become_context_events(bpf, build):
    recording = bpf.run(build("markers.c"), options=["--usdt", "app:*", *probes("markers:send")])
    events = recording.profile.events
    found = {row.name: (row.count, row.min, row.max) for row in events.itertuples()}
    assert found == {
        **{"app:size": (3, -2, 6), "app:member": (3, -300, -300), "app:ratio": (3, 0.25, 0.25)},
        **{"app:plain": (1, 1, 1), "app:constant": (1, 42, 42), "app:guarded": (1, 1, 1)},
    }
    assert (
        "app:size : send [{markers.c}"
        in tausample("report", recording.path, "--view", "flat").stdout
    )
    refusal = tausample("run", "--usdt", "app:sise", build("markers.c"), status=125).stderr
    assert "matches no marker" in refusal and "app:size" in refusal


def test_a_hot_marker_is_throttled(bpf, build):
    recording = bpf.run(build("markers.c"), "hot", options=["--usdt", "markers:app:plain"])
    assert recording.info["throttled"] == ["app:plain"]
    assert not recording.info["counters"]["markers_lost"]


def test_a_hot_uprobe_goes_and_the_others_stay_exact(bpf, chosen):
    recording = bpf.run(chosen, "hot", 8000, options=probes("tiny", "coarse", "chosen:main"))
    calls = recording.info["timer_calls"]
    assert recording.info["throttled"] == ["tiny"] and 0 < calls["tiny"] < 200 * 8000
    assert calls["coarse"] == 8000 and calls["main"] == 1
    assert "tiny [{chosen.cpp}" in (
        report := tausample("report", recording.path, "--view", "flat").stdout
    )
    assert report.count("[THROTTLED]") == 1


def test_a_throttled_probe_is_really_removed(bpf, chosen, start):
    target = start(chosen, "hot", 10**9)
    recorder = bpf.attach(start, target.pid, "-o", "out", *probes("tiny", "coarse"))
    base = int(Path(f"/proc/{target.pid}/maps").read_text().partition("-")[0], 16)
    symbols = (
        line.split() for line in subprocess.check_output(["nm", chosen], text=True).splitlines()
    )
    addresses = {words[-1]: int(words[0], 16) for words in symbols if len(words) == 3}

    def has_breakpoint(function):
        with open(f"/proc/{target.pid}/mem", "rb", buffering=0) as memory:
            return b"\xcc" in os.pread(memory.fileno(), 5, base + addresses[function])

    wait_until(lambda: not has_breakpoint("tiny"), "the probe is gone")
    assert has_breakpoint("coarse") and recorder.poll() is None


def test_without_throttling_probes_are_counted_and_their_cost_shown(bpf, chosen):
    recording = bpf.run(chosen, "hot", 500, options=[*probes("tiny"), "--no-throttle"])
    assert recording.calls() == {("tiny",): 100_000} and not recording.info["throttled"]
    overhead = recording.through("[probe overhead]")
    assert overhead.total() > 0.5 * recording.stacks.total()
    assert not any(
        "uprobe" in name for stack in recording.stacks for name in stack if "tiny" in stack
    )
    summary = summarize(recording.path)
    assert 0.25 < summary.estimated_probe_seconds / summary.job.cpu_seconds < 4


def test_two_thousand_functions_are_each_counted(bpf, build):
    names = [f"work{index}" for index in range(2000)]
    bodies = "".join(f"void {name}(void) {{ sink++; }}\n" for name in names)
    source = Path("many.c").resolve()
    source.write_text(f"int sink;\n{bodies}int main(void) {{ {'();'.join(names)}(); }}")
    recording = bpf.run(build(source, "-O0"), options=probes("many:work*"))
    assert recording.info["timer_calls"] == dict.fromkeys(names, 1)


@pytest.mark.parametrize(
    ("entry", "symbol", "other"),
    [
        ("void f(size_t, std::int32_t)", "f(unsigned long, int)", "f(double, int)"),
        (
            "double A::operator()(int) const",
            "A::operator()(int) const",
            "A::operator()(char) const",
        ),
        ("A::operator()", "A::operator()(int)", "A::operator[](int)"),
        ("initialize(#)", "void initialize<double>(double*)", "finalize(int)"),
        ("std::string name(int)", "name[abi:cxx11](int)", "name[abi:cxx11](long)"),
        (
            "void f(const std::string &, std::vector<double> &)",
            "f(std::__cxx11::basic_string<char, std::char_traits<char>, std::allocator<char>> "
            "const&, std::vector<double, std::allocator<double>>&)",
            "f(char const*, std::vector<double, std::allocator<double>>&)",
        ),
    ],
)
def test_declarations_match_as_their_source_spells_them(entry, symbol, other):
    routine = Routine(entry)
    assert routine.matches_function(symbol, False) and not routine.matches_function(other, False)


def test_lists_that_do_nothing_are_named(bpf, chosen):
    sections = {"include_list": ["#solve#"], "exclude_list": ["solve*"], "loops_list": ["main"]}
    recording = bpf.run(chosen, options=select(**sections))
    assert recording.warning("the include list is empty") and recording.warning("BEGIN_LOOPS_LIST")
    assert "wildcard is #" in recording.warning("nothing was excluded by solve*")
