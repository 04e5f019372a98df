"""Where a call's time goes: in the server, by its own metrics, and in the Python client."""

import collections
import re
import time
import urllib.request
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from aftermath import Client
from aftermath_bench.calls.latency import Latency

SAMPLE = re.compile(r"^aftermath_(\w+)\{(.*)\} (\S+)$", re.MULTILINE)
PARTS = {
    "server": "request_seconds_sum",
    "of it copy in": "copy_seconds_sum in",
    "compute": "compute_seconds_sum",
    "copy out": "copy_seconds_sum out",
}


def in_server(http_address: str, measure: Callable[[], Latency]) -> Latency:
    """Adds the means of the requests that the server answered meanwhile."""
    before = _totals(http_address)
    latency = measure()
    grown = {name: total - before[name] for name, total in _totals(http_address).items()}
    count = grown["requests_total"]
    profile = {part: grown[name] / count * 1e6 for part, name in PARTS.items()}
    profile["% on the GPU"] = grown.get("requests_total cuda", 0) / count * 100
    profile["kB sent"] = grown["received_bytes_total"] / count / 1e3
    return replace(latency, profile=latency.profile | profile)


def _totals(http_address: str) -> dict[str, float]:
    """Each metric's sum, and that for each value of a label."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{http_address}/metrics") as page:
        text = page.read().decode()
    totals: dict[str, float] = collections.defaultdict(float)
    for name, labels, value in SAMPLE.findall(text):
        for key in [name, *(f"{name} {label}" for label in re.findall('"(.*?)"', labels))]:
            totals[key] += float(value)
    return totals


class TimedClient(Client):
    """Counts the time that it spends in gRPC, and so the time that is its own."""

    seconds_in_grpc = 0.0
    latest: tuple[Any, ...] = ()

    def _send(self, *arguments: Any) -> Any:
        self.latest, start = arguments, time.perf_counter()
        try:
            return super()._send(*arguments)
        finally:
            self.seconds_in_grpc += time.perf_counter() - start

    def send_again(self) -> None:
        """The latest request, with nothing encoded or decoded."""
        super()._send(*self.latest)

    def profile(self, measure: Callable[[], Latency]) -> Latency:
        before, start = self.seconds_in_grpc, time.perf_counter()
        latency = measure()
        share = 1 - (self.seconds_in_grpc - before) / (time.perf_counter() - start)
        return replace(latency, profile={"client": share / latency.calls_per_s * 1e6})
