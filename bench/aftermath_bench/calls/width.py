"""Times workloads through every interface, and checks each answer against that of a plain inline call."""

import json
from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from tritonclient.utils import InferenceServerException

from aftermath import AftermathError
from aftermath_bench import agreement, timing
from aftermath_bench.calls import interfaces, profile
from aftermath_bench.calls.processes import Listener, call_from_cpp, free_address, serving
from aftermath_bench.case import BF16, Arrays, Case
from aftermath_bench.workloads.real import NoDataError
from aftermath_bench.workloads.sets import choose

CHECKED: dict[str, Callable[[Case, Listener], AbstractContextManager[Callable[[], Arrays]]]] = {
    "Engine": interfaces.in_process,
    "Python TCP": interfaces.python_inline,
    "Python shared": interfaces.python_shared,
    "unaligned": partial(interfaces.python_shared, offset=1),
    "tritonclient": interfaces.open_protocol,
    "command": interfaces.command,
}
FROM_CPP: dict[str, Callable[[Listener], list[str]]] = {
    "C++ TCP": lambda server: [server.tcp, "--shrink"],
    "C++ shared": lambda server: [server.unix, "--memory=host"],
}
COLUMNS = ["MB", "compute", *FROM_CPP, *CHECKED]
# The largest workloads pass the default limit on a message.
LIMITS = ["--max-message-bytes", "512MiB"]


def _plain(outputs: Arrays) -> Arrays:
    """Each interface has its own stand-in for BF16."""
    return {
        name: array.view(BF16) if array.dtype.name in {"int16", "bfloat16"} else array
        for name, array in outputs.items()
    }


def _measure(case: Case, server: Listener, metrics: str, seconds: float) -> dict[str, float]:
    with interfaces.python_inline(case, server, shrink=False) as call:
        expected = _plain(call())
    row = {"MB": sum(array.nbytes for array in (*case.inputs.values(), *expected.values())) / 1e6}
    fits_a_file = all(array.dtype != BF16 for array in case.inputs.values())
    for name, place in FROM_CPP.items() if fits_a_file else ():
        address, *flags = place(server)
        with profile.in_server(metrics) as means:
            row[name] = call_from_cpp(case, address, seconds, *flags).p50_us
        row["compute"] = means["compute"]
    for name, connect in CHECKED.items():
        if name == "command" and not fits_a_file:
            continue
        with connect(case, server) as call:
            if faults := agreement.between_devices(case, _plain(call()), expected):
                raise RuntimeError(f"{name}: {faults[0]}")
            row[name] = timing.wall(call)
    return row


def _cases(options: Namespace) -> dict[str, Callable[[], Case]]:
    if options.models:
        from aftermath_bench.models import sets  # noqa: PLC0415  It needs PyTorch.

        return sets.cases(options)
    return {name: partial(workload.case, options.seed) for name, workload in choose(options).items()}


def run(options: Namespace) -> int:
    rows: dict[str, dict[str, float] | str] = {}
    metrics = free_address()
    with serving(
        "aftermath-server", "--listen", "--device", options.device, "--http-listen", metrics, *LIMITS
    ) as server:
        print("Medians in microseconds; the inputs and outputs in MB; the mean time that the server computes")
        print(f"{'workload':38}{''.join(f'{column:>14}' for column in COLUMNS)}")
        for name, make_case in _cases(options).items():
            try:
                row = rows[name] = _measure(make_case(), server, metrics, options.seconds)
            except NoDataError as error:
                print(f"{name:38}skipped: {error}")
            except (RuntimeError, AftermathError, InferenceServerException) as error:
                rows[name] = str(error)
                print(f"{name:38}FAILED {error}", flush=True)
            else:
                print(f"{name:38}{''.join(f'{row.get(column, np.nan):14.0f}' for column in COLUMNS)}", flush=True)
    if options.json:
        options.json.write_text(json.dumps({"seed": options.seed, "rows": rows}, indent=1) + "\n")
    return int(any(isinstance(row, str) for row in rows.values()))
