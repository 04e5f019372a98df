"""A Triton Python-backend model that hands its inputs to an Aftermath operator or preset. Needs tritonclient[grpc]."""

import json
from typing import Any

import triton_python_backend_utils as backend
import tritonclient.grpc as oip
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

TIMEOUT_SECONDS = 10


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        self.client = oip.InferenceServerClient(parameters["address"]["string_value"])
        self.model = parameters["model"]["string_value"]

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self.forward(request) for request in requests]

    def forward(self, request: Any) -> Any:
        inputs = []
        for tensor in request.inputs():
            array = tensor.as_numpy()
            inputs.append(oip.InferInput(tensor.name(), array.shape, np_to_triton_dtype(array.dtype)))
            inputs[-1].set_data_from_numpy(array)
        try:
            result = self.client.infer(self.model, inputs, client_timeout=TIMEOUT_SECONDS)
        except InferenceServerException as error:
            return backend.InferenceResponse(error=backend.TritonError(str(error)))
        names = request.requested_output_names()
        return backend.InferenceResponse([backend.Tensor(name, result.as_numpy(name)) for name in names])

    def finalize(self) -> None:
        self.client.close()
