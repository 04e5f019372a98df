"""A Triton Python-backend model that runs Aftermath's `detect` itself, wherever the detector left its output."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

from aftermath import AftermathError, Engine


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        self.engine = Engine(presets=Path(args["model_repository"], "presets.json"))
        self.preset = parameters["preset"]["string_value"]

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.detect(request) for request in requests]

    def detect(self, request: Any) -> Any:
        try:
            # Triton's tensors speak DLPack, so a head on the GPU is read where it lies.
            images = self.engine.detect(**{tensor.name(): tensor for tensor in request.inputs()}, preset=self.preset)
        except AftermathError as error:
            return backend.InferenceResponse(error=backend.TritonError(str(error)))

        def output(name: str) -> Any:
            if name == "counts":
                return np.array([len(found) for found in images], np.int32)
            return np.concatenate([getattr(found, name) for found in images])

        return backend.InferenceResponse(
            [backend.Tensor(name, output(name)) for name in request.requested_output_names()]
        )

    def finalize(self) -> None:
        self.engine.close()
