"""The in-process Triton example, on a stand-in for Triton's Python module."""

import json
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from engines import DEVICES
from servers import ROOT

MODEL = ROOT / "examples/triton-in-process/aftermath"


class TritonTensor:
    """Like Triton's, it has DLPack's two methods and no `dtype`."""

    def __init__(self, name, tensor):
        self.name, self._tensor = lambda: name, tensor

    def __dlpack__(self, stream=None):
        return self._tensor.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self._tensor.__dlpack_device__()


@pytest.mark.parametrize("device", DEVICES)
def test_it_answers_each_request_or_refuses_it(monkeypatch, device):
    backend = SimpleNamespace(
        Tensor=lambda name, array: (name, array.tolist()),
        TritonError=str,
        InferenceResponse=lambda outputs=(), error=None: error or dict(outputs),
    )
    monkeypatch.setitem(sys.modules, "triton_python_backend_utils", backend)
    model = runpy.run_path(MODEL / "1/detect.py")["TritonPythonModel"]()
    config = {"parameters": {"preset": {"string_value": "yolo11-coco"}}}
    model.initialize({"model_config": json.dumps(config), "model_repository": str(MODEL)})

    def request(head):
        inputs = [TritonTensor("head", head.to(device)), TritonTensor("image_sizes", torch.tensor([[720, 1280]] * 2))]
        return SimpleNamespace(inputs=lambda: inputs, requested_output_names=lambda: ["counts", "boxes", "classes"])

    head = torch.zeros(2, 84, 8400)
    head[1, [0, 1, 2, 3, 4 + 16], 77] = torch.tensor([320, 320, 100, 60, 0.75])
    answer, refusal = model.execute([request(head), request(head * np.nan)])
    model.finalize()
    assert answer == {"counts": [0, 1], "boxes": [[540, 300, 740, 420]], "classes": [16]}
    assert refusal.startswith("head[0,4,0]: got NaN")
