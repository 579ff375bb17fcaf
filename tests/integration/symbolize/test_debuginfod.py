"""Debuginfod servers that are silent, slow or closed, all on loopback."""

import base64
import contextlib
import http.server
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support import read_until, tausample, wait_until

from tausample.symbolize.debug_files import debuginfod

SILENT = "did not answer in 1 s"
NAMING_ALL_THE_TIME = """
from tausample.cli.main import main
from tausample.sampler.collector import collector
assert collector.SYMBOLIZATION_INTERVAL
collector.SYMBOLIZATION_INTERVAL = 1
main()
"""


class Server(http.server.ThreadingHTTPServer):
    """Counts requests, and passes each to `respond`."""

    def __init__(self, respond):
        self.requests, self.closing = [], threading.Event()

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.server.requests.append(self.path)
                with contextlib.suppress(ConnectionError):
                    respond(self)

            def log_message(self, *arguments):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"


def stay_silent(request):
    request.server.closing.wait()


def trickle(request):
    request.send_response(200)
    request.send_header("Content-Length", str(1 << 20))
    request.end_headers()
    while not request.server.closing.wait(0.1):
        request.wfile.write(b"x")


def fail_as_a_proxy(request):
    request.send_error(504)


def send_debug_file(request):
    path = Path(f"served{request.path}")
    if not path.exists():
        request.send_error(404)
        return
    request.send_response(200)
    request.end_headers()
    request.wfile.write(path.read_bytes())


@pytest.fixture
def serve():
    servers = []

    def serve(respond):
        servers.append(Server(respond))
        threading.Thread(target=servers[-1].serve_forever, args=(0.01,)).start()
        return servers[-1]

    yield serve
    for server in servers:
        server.closing.set()
        server.shutdown()
        server.server_close()


def asking(*urls, timeout=1):
    return os.environ | {
        "DEBUGINFOD_URLS": " ".join(urls),
        "DEBUGINFOD_TIMEOUT": str(timeout),
        "DEBUGINFOD_CACHE_PATH": os.path.abspath("cache"),
        "no_proxy": "127.0.0.1",
    }


@pytest.fixture
def programs(build, folder):
    """Four stripped builds, whose busy functions are f0 to f3. Their debug files are in served/."""
    paths = []
    for number in range(4):
        program = shutil.copy(build("simple.c", f"-DOUTER=f{number}"), f"./program{number}")
        notes = subprocess.check_output(["readelf", "-n", program], text=True)
        place = Path("served/buildid", re.search(r"Build ID: (\w+)", notes)[1], "debuginfo")
        place.parent.mkdir(parents=True)
        subprocess.run(["objcopy", "--only-keep-debug", program, place], check=True)
        subprocess.run(["strip", program], check=True)
        paths.append(program)
    return paths


def run_all(profiler, programs, environment):
    return profiler.run("sh", "-c", "; ".join(programs), env=environment)


def has_all_names(recording):
    return all(recording.through(f"f{number}") for number in range(4))


def mentions(text):
    return [line for line in text.splitlines() if "debuginfod server" in line]


@pytest.mark.parametrize(
    ("respond", "said"),
    [(stay_silent, SILENT), (fail_as_a_proxy, "could not be reached (HTTP 504)")],
)
def test_a_silent_server_is_asked_once_and_named(profiler, programs, serve, respond, said):
    server = serve(respond)
    url = f"http://ada:hunter2@{server.address}/token-hunter3"
    recording = run_all(profiler, programs, asking(url, timeout=1 if said == SILENT else 60))
    assert len(server.requests) == 1
    assert f"debuginfod server {server.url} {said}" in recording.warning("debuginfod")
    assert len(mentions(recording.result.stderr)) == 1
    assert "hunter" not in recording.result.stderr + str(recording.info)


def test_a_trickle_counts_as_silence(perf, programs, serve):
    server = serve(trickle)
    recording = run_all(perf, programs, asking(server.url))
    assert SILENT in recording.warning("debuginfod")
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


def test_other_servers_are_still_asked(perf, programs, serve):
    silent, empty = serve(stay_silent), serve(lambda request: request.send_error(404))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refusing = f"http://127.0.0.1:{closed.getsockname()[1]}"
        urls = [silent.url, refusing, "ima:ignore", "http://ada:1/hunter2@127.0.0.1", empty.url]
        recording = run_all(perf, programs, asking(*urls, serve(send_debug_file).url, timeout=3))
    assert has_all_names(recording)
    assert len(silent.requests) == 1 and len(empty.requests) >= len(programs)
    assert len(mentions(recording.result.stderr)) == 3
    assert "could not be reached (Connection refused)" in recording.warning(refusing)
    assert recording.warning("server number 3 has no valid URL")


def test_a_servers_addresses_share_the_timeout(folder, serve, monkeypatch):
    """Two addresses drop packets, as a listener with a full queue does. The third answers."""
    server, look_up, connect = serve(send_debug_file), socket.getaddrinfo, socket.create_connection
    hosts, timeouts = ["127.0.0.2", "127.0.0.3", "127.0.0.1"], []
    Path("served/buildid/ab").mkdir(parents=True)
    Path("served/buildid/ab/debuginfo").write_text("names")

    def look_up_three(host, *more, **options):
        found = hosts if host == "localhost" else [host]
        return [entry for each in found for entry in look_up(each, *more, **options)]

    def note_timeout(address, timeout, *more):
        timeouts.append(timeout)
        return connect(address, timeout, *more)

    with contextlib.ExitStack() as held:
        for host in hosts[:2]:
            held.enter_context(socket.create_server((host, server.server_port), backlog=0))
            held.enter_context(connect((host, server.server_port)))
        monkeypatch.setattr(socket, "getaddrinfo", look_up_three)
        monkeypatch.setattr(socket, "create_connection", note_timeout)
        variables = asking(f"http://localhost:{server.server_port}", timeout=6)
        monkeypatch.setattr(os, "environ", variables | {"no_proxy": "localhost"})
        path = debuginfod.fetch("ab", warn=pytest.fail)
    assert Path(path).read_text() == "names"
    assert len(timeouts) == 3 and sum(timeouts) <= 6


def test_a_login_in_the_url_is_used(perf, programs, serve):
    def check_login(request):
        if request.headers["Authorization"] == f"Basic {base64.b64encode(b'ada:a/b').decode()}":
            send_debug_file(request)
        else:
            request.send_error(401)

    url = f"http://ada:a%2Fb@{serve(check_login).address}"
    assert has_all_names(run_all(perf, programs, asking(url, timeout=60)))


def test_a_folder_serves_too(perf, programs):
    urls = Path("empty").resolve().as_uri(), Path("served").resolve().as_uri()
    recording = run_all(perf, programs, asking(*urls, timeout=60))
    assert has_all_names(recording) and not mentions(recording.result.stderr)


def test_a_cache_that_cannot_be_written_is_named(perf, programs, serve):
    Path("cache").touch()
    recording = perf.run(programs[0], env=asking(serve(send_debug_file).url, timeout=60))
    assert f"{os.path.abspath('cache')} (Not a directory)" in recording.warning("was not saved")


def test_later_rounds_of_naming_do_not_ask_again(bpf, programs, serve, start):
    server = serve(stay_silent)
    often = ["env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-c", NAMING_ALL_THE_TIME]
    script = f"{programs[0]}; read line; {'; '.join(programs[1:])}"
    run = start(*often, "run", "-o", "out", "--", "sh", "-c", script, env=asking(server.url))
    wait_until(lambda: server.requests, "the first round has asked")
    wait_until(lambda: mentions(tausample("info", "out").stdout), "that round has ended")
    _, printed = run.communicate("\n")
    assert len(server.requests) == 1 and len(mentions(printed)) == 1


@pytest.mark.parametrize("programs_remain", [True, False])
def test_symbolize_asks_once(perf, programs, serve, programs_remain):
    """A missing binary is asked for by the command itself, and a debug file by its workers."""
    recording, server = run_all(perf, programs, os.environ), serve(stay_silent)
    if not programs_remain:
        for program in programs:
            os.unlink(program)
    said = tausample("symbolize", recording.path, env=asking(server.url)).stderr
    (warning,) = mentions(said)
    assert f"{server.url} {SILENT}" in warning and len(server.requests) == 1


def test_stacks_asks_once(perf, serve, start):
    server = serve(stay_silent)
    script = "$| = 1; use POSIX; print qq(ready\\n); POSIX::pause()"
    sleeper = start(*perf.prefix, "perl", "-e", script)
    read_until(sleeper.stdout, "ready")
    result = tausample("stacks", "--pid", sleeper.pid, prefix=perf.prefix, env=asking(server.url))
    assert len(mentions(result.stdout + result.stderr)) == 1 and len(server.requests) == 1
