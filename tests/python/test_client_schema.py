"""The package says what the .proto files say, and frames messages as protobuf does."""

import inspect
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from google.protobuf import json_format

from aftermath import AsyncClient, Client, InvalidArgumentError
from aftermath._methods import Operators
from aftermath._remote import wire
from aftermath._remote.exchange import exchange

METHODS = {name: method for name, method in wire.METHODS.items() if method.tensor_numbers or name == "info"}
TRANSPORT_FIELDS = {"output_encoding", "shared_outputs", "output_space"}


class SentError(Exception):
    pass


class Recorder(Operators):
    """Raises the request that a call would send."""

    def __init__(self):
        self._backend = self

    def run(self, op, inputs, parameters, _):
        method = wire.METHODS[op]
        raise SentError(method.request.FromString(next(exchange(method, inputs, parameters, False, None))))


def parameters(name):
    return inspect.signature(getattr(Client, name)).parameters


def sent(op, **arguments):
    required = {name: None for name, each in parameters(op).items() if each.default is each.empty and name != "self"}
    with pytest.raises(SentError) as raised:
        getattr(Recorder(), op)(**required | arguments)
    return raised.value.args[0]


@pytest.mark.parametrize("name", METHODS)
def test_every_field_is_a_parameter_and_every_parameter_a_field(name):
    assert hasattr(Client, name), "declare it in aftermath._operators, and add it to _methods._Declarations"
    fields = set(METHODS[name].request.DESCRIPTOR.fields_by_name) - TRANSPORT_FIELDS
    assert parameters(name).keys() - {"self", "timeout"} == fields


@pytest.mark.parametrize("name", METHODS)
def test_every_parameter_is_annotated_with_its_fields_type(name):
    for field in METHODS[name].request.DESCRIPTOR.fields:
        if field.name in METHODS[name].tensor_numbers:
            assert getattr(sent(name, **{field.name: np.ones(1, np.uint8)}), field.name).data == b"\1"
        elif field.name not in TRANSPORT_FIELDS and not field.enum_type:
            value = {field.TYPE_BOOL: True, field.TYPE_FLOAT: 0.5, field.TYPE_STRING: "a"}.get(field.type, 3)
            value = value if field.has_presence else [value]
            assert getattr(sent(name, **{field.name: value}), field.name) == value


def test_the_schema_says_which_tensors_are_label_maps():
    merge = wire.METHODS["panoptic_merge"]
    assert (merge.label_map_inputs, merge.label_map_outputs) == (["semantic", "instance"], ["panoptic"])
    assert not wire.METHODS["nms"].label_map_inputs


@pytest.mark.parametrize("name", METHODS)
def test_every_enum_value_is_in_its_parameters_type(name):
    for field in METHODS[name].request.DESCRIPTOR.fields:
        if field.enum_type and field.name != "output_encoding":
            literals = re.findall(r"'(\w+)'", str(parameters(name)[field.name].annotation))
            assert set(literals) == {value.name.lower() for value in field.enum_type.values if value.number}


@pytest.mark.parametrize("name", METHODS)
def test_every_parameter_is_documented_in_both_clients(name):
    blocking, awaited = getattr(Client, name), getattr(AsyncClient, name)
    assert set(re.findall(r"^ *(\w+): ", blocking.__doc__, re.MULTILINE)) >= parameters(name).keys() - {"self"}
    assert inspect.iscoroutinefunction(awaited)
    assert (awaited.__doc__, inspect.signature(awaited)) == (blocking.__doc__, inspect.signature(blocking))


def test_importing_the_package_loads_no_heavy_library_and_starts_no_thread():
    script = """if True:
        import os, sys, numpy
        threads = os.listdir("/proc/self/task")
        import aftermath
        aftermath.InvalidArgumentError("made without gRPC"), aftermath.Detections
        assert not {"grpc", "google.protobuf", "torch", "PIL", "supervision"} & sys.modules.keys()
        assert "Client" in dir(aftermath)
        aftermath.Client()
        assert not {"torch", "PIL", "supervision"} & sys.modules.keys()
        assert os.listdir("/proc/self/task") == threads
        assert aftermath.InvalidArgumentError.code is sys.modules["grpc"].StatusCode.INVALID_ARGUMENT"""
    subprocess.run([sys.executable, "-c", script], check=True)


VALUES = np.arange(24).reshape(2, 3, 4)
FLOATS = torch.from_numpy(VALUES).float()
BF16_BYTES = (VALUES.astype("<f4").view("<u4") >> 16).astype("<u2")


@pytest.mark.parametrize(
    ("value", "dtype", "expected"),
    [
        (VALUES.astype(np.float64), "FP32", VALUES.astype("<f4")),
        (VALUES.astype(">f4"), "FP32", VALUES.astype("<f4")),
        (np.asfortranarray(VALUES, np.float16), "FP16", VALUES.astype("<f2")),
        (VALUES.astype(ml_dtypes.bfloat16)[:, ::-1], "BF16", BF16_BYTES[:, ::-1]),
        (VALUES.astype(np.int16)[..., ::2], "INT32", VALUES.astype("<i4")[..., ::2]),
        (VALUES.astype(np.uint32) << 27, "INT64", VALUES.astype("<i8") << 27),
        (np.broadcast_to(np.uint8(7), (2, 5)), "UINT8", np.full((2, 5), 7, "u1")),
        (VALUES > 5, "BOOL", VALUES > 5),
        (np.float32(3), "FP32", np.array(3, "<f4")),
        (np.empty((0, 4)), "FP32", np.empty((0, 4), "<f4")),
        ([[1, 2.5]], "FP32", np.array([[1, 2.5]], "<f4")),
        (FLOATS.clone().requires_grad_().mT, "FP32", VALUES.astype("<f4").swapaxes(1, 2)),
        (FLOATS.half()[1:], "FP16", VALUES.astype("<f2")[1:]),
        (FLOATS.bfloat16()[..., ::3], "BF16", BF16_BYTES[..., ::3]),
        (FLOATS.long(), "INT64", VALUES.astype("<i8")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_arrays_arrive_in_c_order_as_the_nearest_type(value, dtype, expected):
    tensor = sent("mask_targets", rois=value).rois
    assert (wire.DTYPE_NAMES[tensor.dtype], tuple(tensor.shape), tensor.data) == (
        dtype,
        expected.shape,
        expected.tobytes(),
    )


@pytest.mark.parametrize("size", [3, 100_000])
def test_responses_are_read_around_fields_of_a_newer_server(size):
    values = np.arange(size, dtype="<i4")
    kind = wire.METHODS["roi_pool"].response
    known = kind(pooled={"dtype": "INT32", "shape": [size], "data": values.tobytes()}).SerializeToString()
    unknown = bytes.fromhex("78ff01" + "820102abcd" + "7d01020304" + "790102030405060708")
    (pooled,) = wire.decode_tensors(wire.METHODS["roi_pool"], unknown + known + unknown).values()
    np.testing.assert_array_equal(pooled, values, strict=True)
    assert pooled.flags.writeable


def test_any_response_is_read_as_protobuf_reads_it(rng):
    method = wire.METHODS["detect"]
    names = list(method.response.DESCRIPTOR.fields_by_name)
    for _ in range(300):
        expected, fields = {}, {}
        for name in rng.choice(names, rng.integers(5), replace=False).tolist():
            number = int(rng.choice(list(wire.ELEMENTS)))
            shape = rng.choice([0, 1, 1, 2, 3, 5, 30, 128], rng.integers(4)).tolist()
            fields[name] = {"dtype": number, "shape": shape}
            if rng.random() < 0.2:
                fields[name]["shared"] = place = {"region": "r" * rng.integers(1, 130), "offset": 256}
                expected[name] = wire.Shared(wire.DTYPE_NAMES[number], tuple(shape), *place.values())
            else:
                expected[name] = rng.integers(2, size=shape).astype(wire.ELEMENTS[number])
                fields[name]["data"] = expected[name].tobytes()
        outputs = wire.decode_tensors(method, method.response(**fields).SerializeToString())
        assert outputs.keys() == expected.keys()
        for name, output in outputs.items():
            if isinstance(output, wire.Shared):
                assert output == expected[name]
            else:
                np.testing.assert_array_equal(output, expected[name], strict=True)
                assert output.flags.writeable
                assert output.flags.aligned


def test_parameters_take_numpy_and_torch_values_and_zero_is_sent():
    request = sent(
        "nms",
        iou_threshold=np.float32(0),
        top_k=torch.tensor(5),
        class_agnostic=np.True_,
        class_thresholds=np.array([0.5, 0.25]),
        box_format="CxCyWh",
        eta=None,
    )
    assert json_format.MessageToDict(request, preserving_proto_field_name=True) == {
        "iou_threshold": 0,
        "top_k": 5,
        "class_agnostic": True,
        "class_thresholds": [0.5, 0.25],
        "box_format": "CXCYWH",
        "output_encoding": "DATA",
    }


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("boxes", [[1, 2], [3]]),
        ("boxes", "boxes.npy"),
        ("boxes", np.zeros(4, complex)),
        ("boxes", torch.eye(2).to_sparse()),
        ("labels", np.array([2**63], np.uint64)),
        ("top_k", 1.5),
        ("top_k", 2**40),
        ("iou_threshold", "0.5"),
        ("class_agnostic", "false"),
        ("class_thresholds", 0.5),
        ("class_thresholds", []),
        ("class_thresholds", {0: 0.5, 1: 0.25}),
        ("class_thresholds", {0.5, 0.25}),
        ("top_k", True),
        ("box_format", "yxyx"),
        ("box_format", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_argument_is_named(name, value):
    with pytest.raises(InvalidArgumentError, match=f"^{name}: "):
        sent("nms", **{name: value})


def test_a_misspelt_option_is_a_type_error(socket_address):
    with Client(socket_address) as client, pytest.raises(TypeError, match="max_detection"):
        client.nms([], [], iou_threshold=0.5, max_detection=3)
