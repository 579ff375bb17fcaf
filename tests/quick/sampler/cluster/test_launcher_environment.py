"""The options that `run` leaves for other nodes arrive there unchanged."""

import json
import os
from pathlib import Path

import pytest

from tausample.catalog import selection
from tausample.errors import TausampleError
from tausample.sampler.cluster import launcher_environment
from tausample.sampler.settings import select_file
from tausample.sampler.settings.options import Options, Throttle
from tausample.sampler.sources.heap.settings import HeapSettings

NOT_UTF8 = os.fsdecode(b"caf\xe9")


def written(folder, options):
    """Returns the launcher file of a recording in `folder`."""
    address, _ = launcher_environment.write(folder, "socket", ["srun", NOT_UTF8], options)
    return Path(address.launcher_file)


def test_every_kind_of_option_arrives_unchanged(tmp_path):
    options = Options(
        output=tmp_path / NOT_UTF8,
        probes=("solve", NOT_UTF8),
        throttle=Throttle(calls=7, budget=0.5),
        delay=1.5,
        wrappers=(tmp_path / "a.so",),
        presentation={"depth": 3, "callpath": True, "format": "merged"},
        metadata={NOT_UTF8: NOT_UTF8},
        warnings=(selection.EMPTY_INCLUDE_LIST(place="select:2"),),
    )
    options = HeapSettings(is_on=True, classes=["Mesh"]).added_to(options)
    path = written(tmp_path, options)

    arrived = launcher_environment.read(path)

    assert arrived.options == options
    assert arrived.command == ["srun", NOT_UTF8]
    assert launcher_environment.recording_of(path) == tmp_path


def test_a_select_file_is_read_again_by_its_absolute_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "select").write_text("BEGIN_INCLUDE_LIST\nsolve\nEND_INCLUDE_LIST\n")
    chosen = select_file.read(Path("select"))
    path = written(tmp_path, Options(select_file=chosen))
    monkeypatch.chdir("/")

    arrived = launcher_environment.read(path).options.select_file

    assert [routine.name for routine in arrived.included] == ["solve"]


def test_another_version_is_refused_before_its_options_are_read(tmp_path):
    path = written(tmp_path, Options())
    path.with_name("settings.json").write_text(json.dumps({"version": "0.0.1", "options": 5}))

    with pytest.raises(TausampleError, match=r"and not 0\.0\.1"):
        launcher_environment.read(path)
