"""KServe's client. Its pin on protobuf conflicts with the other tests', so this needs an environment of its own."""

import asyncio

import numpy as np
import pytest

from servers import running_server

kserve = pytest.importorskip("kserve")

BOXES = np.array([[0, 0, 10, 10], [1, 1, 10, 10], [20, 20, 30, 30]], np.float32)
SCORES = np.array([0.9, 0.8, 0.7], np.float32)


@pytest.mark.parametrize("form", [np.asarray, lambda array: array.ravel().tolist()], ids=["arrays", "lists"])
@pytest.mark.parametrize(("threshold", "kept"), [("0", [0, 2]), ("0.95", [])])
def test_kserves_client_works_unchanged(form, threshold, kept):
    async def call(address):
        async with kserve.InferenceGRPCClient(address) as client:
            assert await client.is_server_live()
            assert await client.is_server_ready()
            assert await client.is_model_ready("nms")
            tensors = {"boxes": BOXES, "scores": SCORES}
            inputs = [kserve.InferInput(name, list(x.shape), "FP32", form(x)) for name, x in tensors.items()]
            parameters = {"iou_threshold": "0.5", "score_threshold": threshold, "top_k": 9, "class_agnostic": True}
            return await client.infer(kserve.InferRequest("nms", inputs, parameters=parameters))

    with running_server("cpu") as address:
        response = asyncio.run(call(address))
    assert np.array_equal(response.get_output_by_name("boxes").as_numpy(), BOXES[kept])
