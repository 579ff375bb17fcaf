"""Makes one self-contained page from scripts, styles and data."""

import base64
import gzip
import hashlib
import html
import importlib.resources
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from tausample.columns.tables import Array
from tausample.errors import TausampleError

OPENING = '<!DOCTYPE html>\n<html lang="en">\n<meta name="generator" content="tausample">\n'
_COMMON_SCRIPTS = ("theme.js", "unpack.js", "dom.js", "charts.js")
# plotly writes style attributes, and draws heat maps and snapshots as images.
_POLICY = (
    "default-src 'none'; base-uri 'none'; form-action 'none'; style-src 'unsafe-inline'; "
    "img-src data: blob:; script-src "
)


def _static(name: str) -> str:
    return (importlib.resources.files(__package__) / "static" / name).read_text("utf-8")


def _plotly() -> str:
    """Returns plotly's script, which `build_plotly.py` has copied into the package."""
    try:
        return (importlib.resources.files(__package__) / "plotly/plotly.min.js").read_text("utf-8")
    except FileNotFoundError as error:
        raise TausampleError(
            "This installation lacks plotly.min.js, which draws the page's charts.",
            "Install tausample again; in a checkout, run `python build_native.py`.",
        ) from error


def _narrowed(array: Array) -> Array:
    """Converts an array to the smallest of JavaScript's array types that loses nothing."""
    if array.dtype.kind == "f":
        return array.astype("<f4" if array.itemsize == 4 else "<f8")
    low, high = (int(array.min()), int(array.max())) if len(array) else (0, 0)
    kinds = (k for k in ("<u1", "<u2", "<i4") if np.iinfo(k).min <= low and high <= np.iinfo(k).max)
    return array.astype(next(kinds, "<f8"))


def _packed(data: Any) -> bytes:
    """Encodes the data as a line of JSON, followed by the bytes of the arrays in it.

    An array's bytes are grouped by significance, which compresses better.
    """
    planes = bytearray()

    def reference(array: Array) -> dict[str, Any]:
        array, start = np.ascontiguousarray(_narrowed(array)), len(planes)
        planes.extend(array.view(np.uint8).reshape(-1, array.itemsize).T.tobytes())
        return {"$array": array.dtype.str[1:], "start": start, "length": len(array)}

    text = json.dumps(data, default=reference, allow_nan=False, separators=(",", ":"))
    return text.encode() + b"\n" + planes


def _attachment(name: str, content: bytes) -> str:
    """Returns an element that holds `content`, gzipped and in base64 so that it is no markup."""
    text = base64.b64encode(gzip.compress(content, 4, mtime=0)).decode()
    return f'<script id="{name}" type="text/plain">{text}</script>'


def self_contained(title: str, scripts: Sequence[str], styles: Sequence[str], data: Any) -> str:
    """Returns a page that can fetch nothing, and can run only its own scripts.

    `scripts` and `styles` name files in static/. `data` is JSON with flat numpy arrays in it. The
    scripts can use dom.js and charts.js, and get the data from `await pageData()`.
    """
    plotly = _plotly()
    texts = [_static(name) for name in (*_COMMON_SCRIPTS, *scripts)]
    digests = (base64.b64encode(hashlib.sha256(t.encode()).digest()) for t in (plotly, *texts))
    policy = _POLICY + " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
    parts = [
        '<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{html.escape(title)}</title>",
        '<link rel="icon" href="data:,">',
        *(f"<style>\n{_static(name)}</style>" for name in ("base.css", *styles)),
        '<body>\n<p id="opening">Opening… This page needs JavaScript, and a browser from 2023 on.',
        "</p>",
        _attachment("data", _packed(data)),
        _attachment("plotly-source", plotly.encode()),
        *(f"<script>{text}</script>" for text in texts),
    ]
    return OPENING + "\n".join(parts) + "\n"
