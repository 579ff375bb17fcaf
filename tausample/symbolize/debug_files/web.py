"""Opens a URL with one timeout for connecting, however many addresses its host has.

urllib waits the whole timeout at each address, and a public server has several.
"""

import http.client
import socket
import time
import urllib.request
from typing import Any


def _connect(address: tuple[str, int], timeout: float, source: object = None) -> socket.socket:
    """Gives each of the host's addresses an equal share of the time that is left."""
    deadline = time.monotonic() + timeout
    untried = [str(found[4][0]) for found in socket.getaddrinfo(*address, type=socket.SOCK_STREAM)]
    failures: list[OSError] = []
    while untried and (left := deadline - time.monotonic()) > 0:
        share = left / len(untried)
        try:
            connection = socket.create_connection((untried.pop(0), address[1]), share)
        except OSError as error:
            failures.append(error)
        else:
            connection.settimeout(timeout)
            return connection
    raise failures[0] if failures else TimeoutError


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    def do_open(
        self, http_class: Any, req: urllib.request.Request, **http_conn_args: Any
    ) -> http.client.HTTPResponse:
        def make_connection(*arguments: Any, **options: Any) -> Any:
            connection = http_class(*arguments, **options)
            connection._create_connection = _connect  # http.client keeps it there to be replaced
            return connection

        return super().do_open(make_connection, req, **http_conn_args)


def urlopen(request: urllib.request.Request, timeout: float) -> Any:
    return urllib.request.build_opener(_Handler()).open(request, timeout=timeout)
