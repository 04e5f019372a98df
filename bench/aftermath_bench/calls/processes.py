"""The servers and the C++ caller, which lie in the build's bin folder."""

import contextlib
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from aftermath import Client, UnavailableError
from aftermath_bench.calls.latency import Latency, summarise_added
from aftermath_bench.case import Case

BIN = Path(__file__).parents[3] / "bin"
START_SECONDS = 60


@dataclass(frozen=True)
class Listener:
    unix: str
    tcp: str


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def serving(program: str, address_flag: str, *flags: str) -> Iterator[Listener]:
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        listener = Listener(f"unix:{folder}/socket", free_address())
        command: list[Any] = [BIN / program, address_flag, listener.unix, address_flag, listener.tcp, *flags]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + START_SECONDS
                while not _answers(listener.unix):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{program} did not start: {Path(log.name).read_text().strip()}")
                yield listener
            finally:
                process.terminate()


def _answers(address: str) -> bool:
    with Client(address) as client, contextlib.suppress(UnavailableError):
        return bool(client.info())
    return False


def save(case: Case, path: Path) -> None:
    arguments: dict[str, Any] = case.params | case.inputs
    np.savez(path, **arguments)


def call_from_cpp(case: Case, address: str, seconds: float, *flags: str) -> Latency:
    with tempfile.NamedTemporaryFile(suffix=".npz") as request:
        save(case, Path(request.name))
        command = [f"{BIN}/aftermath-calls", case.op, request.name, "--server", address, f"--seconds={seconds}", *flags]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise RuntimeError(result.stderr.strip())
    report = json.loads(result.stdout)
    if "frames_us" in report:
        return summarise_added(np.array(report["frames_us"]), np.array(report["alone_us"]))
    return Latency(report["p50_us"], report["p99_us"], report["calls_per_s"])
