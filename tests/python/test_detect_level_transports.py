"""A quantised head with a tensor for each level, by every way in but the Python client's usual one."""

import json
import subprocess

import numpy as np
import pytest
import tritonclient.grpc as triton

from aftermath import Client
from outcomes import bits
from servers import BIN, running_server
from test_detect_raw_heads import npu_outputs


@pytest.fixture(scope="module")
def address():
    with running_server("cpu") as made:
        yield made


@pytest.fixture
def call(engine, rng):
    """The tensors by their levels' names, the parameters, and the boxes that they give."""
    inputs, parameters, _ = npu_outputs(rng)
    expected = np.concatenate([image.boxes for image in engine.detect(**inputs, **parameters)])
    named = {f"{name}.{level}": tensor for name, levels in inputs.items() for level, tensor in enumerate(levels)}
    return named, parameters, expected


def as_text(value):
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def test_open_inference(address, call):
    named, parameters, expected = call
    inputs = [triton.InferInput(name, q.shape, "INT8").set_data_from_numpy(q) for name, q in reversed(named.items())]
    with triton.InferenceServerClient(address) as client:
        result = client.infer("detect", inputs, parameters={name: as_text(each) for name, each in parameters.items()})
    np.testing.assert_array_equal(result.as_numpy("boxes"), expected)


def test_grpcurl(address, call):
    named, parameters, expected = call
    request = parameters | {"layout": "YOLOV8_RAW", "head": {"levels": []}, "boxes": {"levels": []}}
    for name, q in named.items():
        request[name[:-2]]["levels"].append({"dtype": "INT8", "shape": q.shape, "ints": q.ravel().tolist()})
    command = [
        "grpcurl",
        "-plaintext",
        "-d",
        "@",
        address.replace("unix:", "unix://"),
        "aftermath.v1.PostProcess/Detect",
    ]
    printed = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, check=True).stdout
    np.testing.assert_array_equal(np.float32(json.loads(printed)["boxes"]["floats"]), expected.ravel())


@pytest.mark.parametrize("by_name", [False, True])
def test_the_command(address, call, tmp_path, by_name):
    named, parameters, expected = call
    np.savez(path := tmp_path / "outputs.npz", **named)
    lists = [f"--{name}=" + ",".join(f"{path}:{name}.{level}" for level in range(3)) for name in ("head", "boxes")]
    options = [f"--{name}={as_text(value)}" for name, value in parameters.items()]
    command = [BIN / "aftermath", "detect", "-s", address, "--json", *([path] if by_name else lists), *options]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    np.testing.assert_array_equal(np.float32(json.loads(printed)["boxes"]), expected)


def test_shared_memory(address, engine, rng):
    inputs, parameters, floats = npu_outputs(rng)
    inputs["boxes"] = floats["boxes"]  # The finest level is then large enough to be shared, and the others go inline.
    del parameters["boxes_scales"], parameters["boxes_zero_points"]
    with Client(address, shared_memory=True) as client:
        assert bits(client.detect(**inputs, **parameters)) == bits(engine.detect(**inputs, **parameters))
