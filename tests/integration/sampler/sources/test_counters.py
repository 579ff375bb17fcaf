"""Counters. Software ones take the same path as the processor's, and every machine has them."""

import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TauProfile, probes, tausample, undisturbed

from tausample.bpf import counter_control, layouts
from tausample.errors import TausampleError
from tausample.linux.perf_events import TYPE_RAW
from tausample.sampler.backends import metrics
from tausample.sampler.sources.gauges.energy import Energy

PAGES = 20_000


def has_hardware_counters():
    stat = ["perf", "stat", "-x,", "-e", "instructions", "true"]
    return subprocess.run(stat, capture_output=True, text=True).stderr[:1].isdigit()


def counts(recording, metric, kind="timer"):
    rows = recording.table.query("metric == @metric and kind == @kind")
    return rows.groupby("function")[["exclusive", "inclusive"]].sum()


@pytest.fixture
def counted(bpf, kernel_work):
    options = ["--metrics", "page-faults,cpu-clock", *probes("touch")]
    return bpf.run(kernel_work, "pages", PAGES, options=options)


@pytest.mark.alone
def test_counts_go_to_timers_and_samples(counted):
    faults = counts(counted, "page-faults")
    assert faults.loc["touch", "exclusive"] == pytest.approx(PAGES, abs=5)
    assert faults.loc["outer", "inclusive"] == pytest.approx(PAGES, abs=20)
    assert faults.loc[["outer", "touching"], "exclusive"].max() < 20
    assert counted.info["metrics"]["page-faults"] == faults.loc[".TAU application", "inclusive"]
    assert counts(counted, "page-faults", "context").loc["touch", "inclusive"] == pytest.approx(
        PAGES, rel=0.05
    )
    clock = counts(counted, "cpu-clock").loc[".TAU application", "inclusive"] / 1e9
    assert clock == pytest.approx(counted.info["cpu_seconds"], rel=0.2, abs=0.03)
    assert not counted.profile.metrics["is_estimate"].any()


@pytest.mark.alone
def test_derived_columns_and_tau_folders(counted):
    rate = counted.profile.derive("rate = page-faults / TIME").join(
        counted.profile.nodes, on="node"
    )
    (touch,) = rate.query("kind == 'timer' and function == 'touch'").itertuples()
    seconds = counts(counted, "TIME").loc["touch", "exclusive"]
    assert (touch.metric, touch.exclusive) == ("rate", pytest.approx(PAGES / seconds, rel=0.01))
    report = tausample(
        "report", counted.path, "--derive", "k=page-faults/1000", "--sort", "page-faults"
    )
    assert report.stdout.partition("---\n")[2].split()[10:12] == ["20", "touch"]
    for text in ("__import__('os')", "cycles / 2", "9**9**9**9 +"):
        assert (
            "Cannot work out"
            in tausample("report", counted.path, "--derive", text, status=2).stderr
        )
    for _ in range(2):
        tausample("export", counted.path, "--format", "tau", "-o", "tau")
    assert sorted(os.listdir("tau")) == ["MULTI__TIME", "MULTI__cpu-clock", "MULTI__page-faults"]
    time, faults = (
        TauProfile(f"tau/MULTI__{name}/profile.0.0.0") for name in ("TIME", "page-faults")
    )
    assert list(time.values) == list(faults.values)
    assert faults.values["outer"][3] == pytest.approx(PAGES, abs=20)


@pytest.mark.alone
def test_each_thread_has_its_own_counts(bpf, kernel_work):
    recording = bpf.run(kernel_work, "storm", 5000, env=os.environ | {"TAU_METRICS": "TIME:cs"})
    switches = int(recording.result.stdout.splitlines()[1])
    assert counts(recording, "cs").loc["storm", "inclusive"] == pytest.approx(switches, abs=10)


@pytest.mark.alone
def test_sampling_on_a_counter(profiler, kernel_work):
    options = ["--ebs-source", "page-faults"]
    recording = undisturbed(
        lambda: profiler.run(kernel_work, "pages", PAGES, options=options, rate=None)
    )
    assert counts(recording, "page-faults", "sample").loc["touch", "exclusive"] == pytest.approx(
        PAGES, rel=0.02
    )
    assert counts(recording, "page-faults").loc["outer", "inclusive"] == pytest.approx(
        PAGES, abs=20
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("page-fault", "Did you mean page-faults"),
        ("PAPI_TOT_CYCC", "Did you mean PAPI_TOT_CYC"),
        ("PAPI_SYC_INS", "no exact form"),
    ],
)
def test_unknown_counters_are_refused_before_the_start(bpf, name, message):
    assert message in tausample("run", "--metrics", name, "touch", "ran", status=125).stderr
    assert not Path("ran").exists()


def test_hardware_counters_count_or_are_refused(bpf, kernel_work):
    options = ["--metrics", "PAPI_TOT_INS,PAPI_TOT_CYC"]
    if not has_hardware_counters():
        assert "PAPI_TOT_INS" in tausample("run", *options, "touch", "ran", status=125).stderr
        assert not Path("ran").exists() and "PAPI_TOT_INS" not in tausample("events").stdout
        return
    command = [kernel_work, "writes", "1000000"]
    recording = bpf.run(*command, options=options)
    stat = ["perf", "stat", "-x,", "-e", "instructions:u", *command]
    truth = int(subprocess.run(stat, capture_output=True, text=True).stderr.split(",")[0])
    assert recording.info["metrics"]["PAPI_TOT_INS"] == pytest.approx(truth, rel=0.1)
    assert "IPC" in tausample("report", recording.path, "--view", "flat").stdout


def test_every_listed_counter_opens(bpf):
    names = [line.split()[1] for line in tausample("events").stdout.splitlines()]
    assert "page-faults" in names
    assert bpf.run("true", options=["--metrics", ",".join(names[-3:])]).info[
        "metrics"
    ].keys() == set(names[-3:])


def test_floating_point_presets_follow_the_processor():
    # Event 0xc7 of Intel's manual, whose masks are scalar, 128, 256 and 512 bits of doubles.
    show = "from tausample.sampler.backends.metrics import resolve\n"
    show += "print(sorted((n, c.config & 0xffff) for n, c in resolve('PAPI_DP_OPS')))"
    skylake = os.environ | {"LIBPFM_FORCE_PMU": "skx", "LIBPFM_ENCODE_INACTIVE": "1"}
    terms = subprocess.check_output([sys.executable, "-c", show], env=skylake, text=True)
    assert terms.strip() == str([(1, 0x01C7), (2, 0x04C7), (4, 0x10C7), (8, 0x40C7)])


def test_raw_codes_are_refused_on_hybrid_processors(tmp_path):
    ((_, counter),) = metrics.resolve("r01c7", tmp_path)
    assert (counter.type, counter.config) == (TYPE_RAW, 0x1C7)
    for name, number, cpus in (("cpu_core", 4, "0"), ("cpu_atom", 10, "1")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "type").write_text(f"{number}\n")
        (tmp_path / name / "cpus").write_text(f"{cpus}\n")
    with pytest.raises(TausampleError, match="hybrid"):
        metrics.resolve("r01c7", tmp_path)


def test_a_multiplexed_counter_is_scaled_by_its_latest_stretch():
    readable, writable = os.pipe()
    missed = np.zeros((2, 8), np.uint32)
    multiplexing = counter_control.Multiplexing(missed)
    multiplexing.watch(readable, cpu=1, index=3)
    for enabled, running, scale, scaled in ((1000, 1000, 1, set()), (5000, 2000, 4, {3})):
        os.write(writable, struct.pack("QQQ", 0, enabled, running))
        multiplexing.update()
        assert (1 + missed[1, 3] / 2**layouts.SCALE_BITS, multiplexing.scaled) == (scale, scaled)


def test_energy_survives_the_wrap_of_its_counter(tmp_path):
    zone = tmp_path / "intel-rapl:0"
    zone.mkdir()
    for name, text in (("name", "package-0"), ("max_energy_range_uj", 9e6), ("energy_uj", 8e6)):
        (zone / name).write_text(f"{text}\n".replace(".0", ""))
    energy = Energy(tmp_path)
    (zone / "energy_uj").write_text("2000000\n")
    assert [reading.value for reading in energy.of_node()] == [pytest.approx(3)]


@pytest.mark.alone
def test_one_gauge_alone_by_its_flag_or_taus_variable(perf):
    def names(recording):
        return set(recording.profile.events["name"])

    assert names(perf.run("sleep", 0.3, options=["--gauge", "load"])) == {"System load"}
    by_tau = perf.run("sleep", 0.3, env=os.environ | {"TAU_TRACK_LOAD": "1"})
    assert names(by_tau) == {"System load"}


@pytest.mark.alone
def test_gauges(profiler, kernel_work):
    recording = profiler.run(kernel_work, "pages", PAGES, options=["--gauges"])
    most = recording.profile.events.groupby("name")["max"].max()
    truth = int(recording.result.stdout)
    assert PAGES * 4 < truth < PAGES * 4 + 10_000
    for name in (
        "Memory Footprint (VmRSS) (KB)",
        "Peak Memory Usage Resident Set Size (VmHWM) (KB)",
    ):
        assert most[name] == pytest.approx(truth, rel=0.02)
    assert "System load" in most


PEAK = "Peak Memory Usage Resident Set Size (VmHWM) (KB)"


def gauge_of(recording, program, name):
    profile = recording.profile
    events = profile.events.join(profile.threads["name"].rename("program"), on="thread")
    return events[(events["program"] == program) & (events["name"] == name)]


@pytest.mark.alone
def test_the_peak_has_growth_after_the_last_reading(profiler, build):
    recording = profiler.run(build("growing.c"), 100, 0.3, 0, options=["--gauge", "memory"])
    truth = int(recording.result.stdout.split()[0])
    assert gauge_of(recording, "growing", PEAK)["max"].max() == pytest.approx(truth, rel=0.02)


@pytest.mark.alone
def test_a_childs_peak_is_not_its_parents(profiler, build):
    script = f"{build('growing.c')} 100 0.3 0; true"
    recording = profiler.run("sh", "-c", script, options=["--gauge", "memory"])
    assert gauge_of(recording, "sh", PEAK)["max"].max() < 10_000
    if profiler.backend == "bpf":
        truth = int(recording.result.stdout.split()[0])
        assert gauge_of(recording, "growing", PEAK)["max"].max() == pytest.approx(truth, rel=0.02)


@pytest.mark.alone
def test_the_peak_of_tausample_before_the_exec_is_not_the_programs(profiler):
    recording = profiler.run("sleep", 0.3, options=["--gauge", "memory"])
    assert 0 < gauge_of(recording, "sleep", PEAK)["max"].max() < 5_000


@pytest.mark.alone
def test_a_gauges_mean_is_over_time(perf, build):
    """Unweighted readings would give three fifths of it, since the later slices are longer."""
    recording = perf.run(build("growing.c"), 50, 3, 3, options=["--gauge", "memory"])
    _, mean, seconds = map(float, recording.result.stdout.split())
    (row,) = gauge_of(recording, "growing", "Memory Footprint (VmRSS) (KB)").to_dict("records")
    assert row["mean"] == pytest.approx(mean, rel=0.12)
    assert seconds - 0.7 < row["count"] / 10 < seconds + 0.3
