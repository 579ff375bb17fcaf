"""PAPI's presets, against libpfm4's encodings and the sums that PAPI's own table has."""

import json
import os
import subprocess
import sys

import pytest

from tausample.errors import TausampleError
from tausample.linux.perf_events import TYPE_CACHE, TYPE_RAW, Flag
from tausample.sampler.backends import metrics
from tausample.sampler.backends.metrics import presets
from tausample.sampler.backends.metrics.presets import processors

ZEN_2, ZEN_3 = "amd64_fam17h_zen2", "amd64_fam19h_zen3"
ZEN_4, ZEN_5 = "amd64_fam19h_zen4", "amd64_fam1ah_zen5"
# libpfm4 takes only one of Intel's arithmetic masks at a time, so it encodes each by itself.
ENCODE = """
import functools, json, operator, sys
from tausample.sampler.backends.metrics import libpfm
def code(name):
    event, *masks = name.split(":")
    names = [f"{event}:{mask}" for mask in masks] if event.startswith("FP_ARITH") else [name]
    return functools.reduce(operator.or_, (libpfm.encode(each).config for each in names))
print(json.dumps({name: code(name) for name in sys.argv[1:]}))
"""
# Intel's event 0xc7, with the masks of the instructions that do 1, 2, 4, 8 and 16 operations.
INTEL_FP_OPS = [(1, 0x03C7), (2, 0x04C7), (4, 0x18C7), (8, 0x60C7), (16, 0x80C7)]


def encoded(processor, names):
    forced = os.environ | {"LIBPFM_FORCE_PMU": processor}
    command = [sys.executable, "-c", ENCODE, *names]
    return json.loads(subprocess.check_output(command, env=forced)) if names else {}


@pytest.fixture
def terms(monkeypatch, tmp_path):
    def terms(processor, preset):
        monkeypatch.setenv("LIBPFM_FORCE_PMU", processor)
        return metrics.resolve(preset, devices=tmp_path)

    return terms


@pytest.mark.parametrize("processor", ["icx", "spr", ZEN_2, ZEN_3, ZEN_4])
def test_every_code_is_libpfms_for_that_name(processor):
    forms = [presets.forms(name, processor)[0] for name in presets.TABLES[processor].forms]
    ours = {each.name: each.config for form in forms for _, each in form if type(each) is not str}
    architectural = {name for name in ours if name.startswith("ix86arch::")}
    theirs = encoded(processor, ours.keys() - architectural) | encoded("ix86arch", architectural)
    assert len(ours) > 10 and ours == theirs


@pytest.mark.parametrize(
    ("processor", "preset", "expected"),
    [
        ("icx", "PAPI_FP_OPS", INTEL_FP_OPS),
        ("spr", "PAPI_FP_OPS", INTEL_FP_OPS),
        ("gnr", "PAPI_FP_OPS", INTEL_FP_OPS),
        ("gnr", "PAPI_HP_OPS", [(1, 0x01CF), (8, 0x04CF), (16, 0x08CF), (32, 0x10CF)]),
        ("icx", "PAPI_VEC_DP", [(1, 0x55C7)]),
        ("spr", "PAPI_VEC_DP", [(1, 0x54C7)]),
        ("icx", "PAPI_L2_DCM", [(1, 0x4F2E), (-1, 0x2424)]),
        ("icx", "PAPI_L2_TCM", [(1, 0x4F2E)]),
        ("icx", "PAPI_L3_TCA", [(1, 0x4F2E)]),
        ("spr", "PAPI_L2_DCM", [(1, 0x0821)]),
        ("gnr", "PAPI_L2_DCM", [(1, 0x0821)]),
        (ZEN_3, "PAPI_BR_TKN", [(1, 0xC4), (-1, 0xC2), (1, 0xD1)]),
        (ZEN_4, "PAPI_L1_DCM", [(1, 0xE860)]),
        (ZEN_5, "PAPI_L1_DCM", [(1, 0xE060)]),
        (ZEN_4, "PAPI_FP_OPS", [(1, 0x1F03)]),
        (ZEN_5, "PAPI_FP_OPS", [(1, 0x0F03)]),
    ],
)
def test_presets_are_papis_sums(terms, processor, preset, expected):
    found = terms(processor, preset)
    assert [(weight, each.config) for weight, each in found] == expected
    assert {(each.type, each.excluded) for _, each in found} == {(TYPE_RAW, Flag.EXCLUDE_KERNEL)}


def test_zen_2s_data_accesses_are_perfs_generic_event(terms):
    ((_, counter),) = terms(ZEN_2, "PAPI_L1_DCA")
    assert (counter.type, counter.config) == (TYPE_CACHE, 0)


def test_the_tables_need_no_libpfm(terms, monkeypatch):
    monkeypatch.setattr(metrics.libpfm, "library", lambda: None)
    for processor, table in presets.TABLES.items():
        assert all(terms(processor, preset) for preset in table.forms)
    with pytest.raises(TausampleError, match="no counter of this processor") as refusal:
        terms(ZEN_5, "PAPI_L3_TCM")
    assert "libpfm4" not in refusal.value.cure
    with pytest.raises(TausampleError) as refusal:
        terms("skx", "PAPI_L3_TCM")
    assert "Install libpfm4" in refusal.value.cure


@pytest.mark.parametrize(
    ("vendor", "family", "model", "name"),
    [
        ("GenuineIntel", 6, 85, None),  # Skylake
        ("GenuineIntel", 6, 106, "icx"),
        ("GenuineIntel", 6, 143, "spr"),
        ("GenuineIntel", 6, 173, "gnr"),
        ("AuthenticAMD", 23, 1, None),  # Naples
        ("AuthenticAMD", 23, 49, ZEN_2),  # Rome
        ("AuthenticAMD", 25, 1, ZEN_3),  # Milan
        ("AuthenticAMD", 25, 17, ZEN_4),  # Genoa
        ("AuthenticAMD", 25, 160, ZEN_4),  # Bergamo
        ("AuthenticAMD", 26, 2, ZEN_5),  # Turin
        ("AuthenticAMD", 26, 80, None),
    ],
)
def test_processors_are_known_by_their_numbers(vendor, family, model, name):
    assert processors.name_of(vendor, family, model) == name
