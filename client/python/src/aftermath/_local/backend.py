"""Runs an operator in this process, and waits for its answer."""

import functools
from collections.abc import Mapping

import numpy as np

from aftermath._backend import Inputs, Outputs, Parameters
from aftermath._local import core
from aftermath._local.frameworks import framework_of, place
from aftermath._local.presets import Presets, with_preset
from aftermath.errors import CancelledError


class LocalBackend:
    def __init__(self, limits: Mapping[str, int], threads: int, presets: Presets, timeout: float | None) -> None:
        self.timeout = timeout
        self._limits = limits
        self._threads = threads
        self._presets = presets
        self._engine = core.Engine(limits, threads)
        self._closed = False
        self._answered = {"cpu": 0, "cuda": 0}

    def run(self, op: str, inputs: Inputs, parameters: Parameters, timeout: float | None) -> Outputs:
        if self._closed:
            raise CancelledError("the engine is closed")
        if op == "info":
            return self._info()
        parameters = with_preset(self._presets, op, parameters)
        timeout = self.timeout if timeout is None else timeout
        exported, gpu, stream, first = place(inputs)
        framework = framework_of(first)
        # A kind of array that can be neither written nor made from DLPack gets its dense outputs on the host.
        adopts = not framework.has_writable_arrays and hasattr(first, "__array_namespace__")
        stays = gpu is not None and (framework.has_writable_arrays or adopts)
        empty = functools.partial(framework.empty, gpu) if stays else None
        outputs = self._engine.run(op, exported, parameters, timeout, gpu, stream, empty)
        self._answered["cpu" if gpu is None else "cuda"] += 1
        if not adopts:
            return outputs
        adopt = first.__array_namespace__().from_dlpack
        return {name: array if type(array) is np.ndarray else adopt(array) for name, array in outputs.items()}

    def close(self) -> None:
        self._closed = True
        self._engine.release_memory()

    def _info(self) -> Outputs:
        return {
            "version": core.version,
            "device": "caller",
            "device_name": f"the inputs' own GPU, or {self._threads} CPU thread(s)",
            "operators": list(core.describe_operators()),
            "limits": {f"max-{name.replace('_', '-')}": value for name, value in self._limits.items()},
            "requests": dict(self._answered),
            "regions": 0,
            "presets": {name: {"op": op, "parameters": dict(texts)} for name, (op, _, texts) in self._presets.items()},
        }
