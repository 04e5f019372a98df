"""Each way in which users can send a workload. All give the outputs by name."""

import contextlib
import math
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import np_to_triton_dtype

from aftermath import Client, Engine
from aftermath_bench.calls.processes import BIN, Listener, save
from aftermath_bench.case import BF16, Array, Arrays, Case

Caller = Iterator[Callable[[], Arrays]]


def _typed(case: Case) -> Arrays:
    return {
        name: array.view(ml_dtypes.bfloat16) if array.dtype == BF16 else array for name, array in case.inputs.items()
    }


def _from_python(client: Client | Engine, case: Case, inputs: Arrays) -> Callable[[], Arrays]:
    return lambda: client._backend.run(case.op, inputs, case.params, None)


@contextlib.contextmanager
def in_process(case: Case, _: Listener) -> Caller:
    with Engine() as engine:
        yield _from_python(engine, case, _typed(case))


@contextlib.contextmanager
def python_inline(case: Case, server: Listener, shrink: bool = True) -> Caller:
    with Client(server.tcp, shrink=shrink) as client:
        yield _from_python(client, case, _typed(case))


@contextlib.contextmanager
def python_shared(case: Case, server: Listener, offset: int = 0) -> Caller:
    """The inputs start `offset` elements into their buffers."""
    with Client(server.unix, shared_memory=True) as client:

        def shared(array: Array) -> Array:
            copy = client.empty([offset + math.prod(array.shape)], array.dtype)[offset:].reshape(array.shape)
            copy[...] = array
            return copy

        yield _from_python(client, case, {name: shared(array) for name, array in _typed(case).items()})


@contextlib.contextmanager
def open_protocol(case: Case, server: Listener) -> Caller:
    parameters = {
        name: value if isinstance(value, (int, float, str)) else ",".join(map(str, value))
        for name, value in case.params.items()
    }
    inputs = [
        triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
        for name, array in _typed(case).items()
    ]
    with triton.InferenceServerClient(server.unix) as client:

        def call() -> Arrays:
            result: Any = client.infer(case.op, inputs, parameters=parameters)
            return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}

        yield call


@contextlib.contextmanager
def command(case: Case, server: Listener) -> Caller:
    with tempfile.TemporaryDirectory() as folder:
        request, answer = Path(folder, "request.npz"), Path(folder, "answer.npz")
        save(case, request)

        def call() -> Arrays:
            words: list[Any] = [BIN / "aftermath", case.op, request, "--server", server.unix, "--output", answer]
            if (ended := subprocess.run(words, capture_output=True, text=True, check=False)).returncode != 0:
                raise RuntimeError(ended.stderr.strip())
            with np.load(answer) as outputs:
                return dict(outputs)

        yield call
