"""Where the engine runs a call whose tensors come by DLPack's C exchange API. A stand-in framework needs no GPU."""

import ctypes
from ctypes import POINTER, c_int, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np
import pytest
import torch

from aftermath._local import core
from outcomes import outcome

CPU, CUDA, METAL = 1, 2, 8
CAPSULE_NAME = b"dlpack_exchange_api"
Deleter = ctypes.CFUNCTYPE(None, c_void_p)
Export = ctypes.CFUNCTYPE(c_int, ctypes.py_object, POINTER(c_void_p))
CurrentStream = ctypes.CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class ManagedTensor(ctypes.Structure):
    _fields_ = (
        *[("version", c_uint32 * 2), ("context", c_void_p), ("deleter", Deleter), ("flags", c_uint64)],
        *[("data", c_void_p), ("device", c_int32 * 2), ("ndim", c_int32), ("code", c_uint8), ("bits", c_uint8)],
        *[("lanes", c_uint16), ("shape", POINTER(c_int64)), ("strides", c_void_p), ("offset", c_uint64)],
    )


class Table(ctypes.Structure):
    _fields_ = (
        *[("version", c_uint32 * 2), ("older", c_void_p), ("allocate", c_void_p), ("export", Export)],
        *[("adopt", c_void_p), ("borrow", c_void_p), ("current_stream", CurrentStream)],
    )


def framework(major_version=1):
    """A type of FP32 tensor, whose current stream on GPU n is 1000 + n."""

    def export(tensor, exported):
        tensor.exports += 1
        exported[0] = ctypes.addressof(tensor.managed)
        return 0

    def current_stream(device_type, device, stream):
        stream[0] = 1000 + device if device_type == CUDA else 0
        return 0

    class Tensor:
        table = Table((major_version, 0), export=Export(export), current_stream=CurrentStream(current_stream))
        __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(table), CAPSULE_NAME, None)

        def __init__(self, *device):
            self.exports = 0
            self.managed = ManagedTensor((1, 0), deleter=Deleter(self.release), device=device, code=2, bits=32, lanes=1)

        def release(self, _):
            self.exports -= 1

    return Tensor


def test_the_first_tensor_on_a_gpu_gives_the_gpu_and_the_stream():
    kind = framework()
    inputs = {"a": np.zeros(1), "b": kind(CPU, 0), "c": kind(CUDA, 3), "d": kind(CUDA, 5), "e": [[1, 2]]}
    exported, *rest = core.place(inputs, set())
    assert rest == [3, 1003, inputs["c"]]
    assert [inputs[name].exports for name in "bcd"] == [1, 1, 1]
    del exported
    assert [inputs[name].exports for name in "bcd"] == [0, 0, 0]


def test_what_the_table_cannot_settle_is_left_to_the_frameworks():
    one, other, newer = framework(), framework(), framework(major_version=2)
    for second in (other(CUDA, 0), one(METAL, 0), newer(CUDA, 0)):
        first = one(CUDA, 0)
        assert core.place({"a": first, "b": second}, set()) is None
        assert (first.exports, second.exports) == (0, 0)


@pytest.mark.skipif(not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"), reason="this PyTorch has no exchange API")
def test_pytorchs_tensors_are_taken_unless_they_need_converting():
    plain = torch.zeros(2, 3)
    assert core.place({"a": plain, "b": plain.bfloat16()[:1].T}, set())[1:3] == (None, 0)
    for tensor in (plain.T, plain.double(), plain.to_sparse(), plain.to("meta")):
        assert core.place({"a": tensor}, set()) is None
    assert core.place({"head.1": plain.char()}, {"head"}) is not None
    assert core.place({"labels": plain.char()}, {"head"}) is None


@pytest.mark.parametrize("name", ["boxes", "scores", "labels"])
def test_int8_that_is_not_a_quantised_head_is_read_as_a_client_sends_it(engine, cpu_client, name):
    arguments = {"boxes": torch.tensor([[0.0, 0, 4, 4]]), "scores": torch.ones(1), "labels": torch.tensor([3])}
    arguments[name] = arguments[name].char()
    assert outcome(engine, "nms", arguments) == outcome(cpu_client, "nms", arguments)


@pytest.mark.parametrize(
    "sizes",
    [[[4, 5], (6, 7)], [[4, 5], [6]], [[], [6, 7]], [[], []], [[4, 5], [6, 1 << 70]], [[4, 5], [6, 7.0]]],
    ids=str,
)
def test_lists_of_integers_are_read_as_a_client_sends_them(engine, cpu_client, rng, sizes):
    arguments = {"logits": rng.standard_normal((2, 3, 2, 2), np.float32), "image_sizes": sizes}
    assert outcome(engine, "semantic_map", arguments) == outcome(cpu_client, "semantic_map", arguments)
