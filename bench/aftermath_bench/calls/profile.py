"""Where a call's time goes in the server, by its own metrics."""

import collections
import contextlib
import re
import urllib.request
from collections.abc import Iterator

SAMPLE = re.compile(r"^aftermath_(\w+)\{(.*)\} (\S+)$", re.MULTILINE)
PARTS = {
    "server": "request_seconds_sum",
    "of it copy in": "copy_seconds_sum in",
    "compute": "compute_seconds_sum",
    "copy out": "copy_seconds_sum out",
}


@contextlib.contextmanager
def in_server(http_address: str) -> Iterator[dict[str, float]]:
    """Gets, at the end, the means of the requests that the server answered meanwhile."""
    before = _totals(http_address)
    means: dict[str, float] = {}
    yield means
    grown = {name: total - before[name] for name, total in _totals(http_address).items()}
    count = grown["requests_total"]
    means |= {part: grown[name] / count * 1e6 for part, name in PARTS.items()}
    means["% on the GPU"] = grown.get("requests_total cuda", 0) / count * 100
    means["kB sent"] = grown["received_bytes_total"] / count / 1e3


def _totals(http_address: str) -> dict[str, float]:
    """Each metric's sum, and that for each value of a label."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{http_address}/metrics") as page:
        text = page.read().decode()
    totals: dict[str, float] = collections.defaultdict(float)
    for name, labels, value in SAMPLE.findall(text):
        for key in [name, *(f"{name} {label}" for label in re.findall('"(.*?)"', labels))]:
            totals[key] += float(value)
    return totals
