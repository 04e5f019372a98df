"""Requests and responses as bytes, driven by the descriptors of the .proto files.

Protobuf would copy a tensor's elements three times each way. Here it handles everything but those, which are framed by
hand and copied once.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor

from aftermath._tensors import STORAGE, Array, Runs, Shared, WireTensor, to_wire
from aftermath.errors import InvalidArgumentError

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
# Below this, protobuf's copies of a response cost less than walking it in Python.
QUICKER_TO_COPY_BYTES = 128 << 10
# Fields that belong to the transport, not to the caller.
CLIENTS_OWN = {"output_encoding", "shared_outputs"}

# Gives an output that lies in a shared region, from its name, type and shape.
Fetch = Callable[[str, str, tuple[int, ...]], Any]


def _load_service() -> Any:
    # A pool of its own cannot clash with stubs that the program generated from another version of the files.
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(
        resources.files("aftermath").joinpath("schema.binpb").read_bytes()
    ).file:
        pool.Add(file)
    return pool.FindServiceByName("aftermath.v1.PostProcess")


SERVICE = _load_service()
TENSOR = SERVICE.file.pool.FindMessageTypeByName("aftermath.v1.Tensor")
DATA = TENSOR.fields_by_name["data"].number
DTYPE_NAMES = {value.number: value.name for value in TENSOR.enum_types_by_name["DataType"].values}


@functools.cache
def message_class(descriptor: Any) -> Any:
    return message_factory.GetMessageClass(descriptor)


def path(method: str) -> str:
    return f"/{SERVICE.full_name}/{method}"


def prepare(method: str, arguments: Mapping[str, Any], convert: Callable[[str, Any], Any] = to_wire) -> dict[str, Any]:
    """Converts tensors, and makes parameters plain Python. What is None is left to the server's defaults."""
    fields = SERVICE.methods_by_name[method].input_type.fields_by_name
    prepared: dict[str, Any] = {"output_encoding": "DATA"} if "output_encoding" in fields else {}
    for name, value in arguments.items():
        if name not in fields or name in CLIENTS_OWN:
            raise TypeError(f"{method} got an unexpected keyword argument {name!r}")
        if value is None:
            continue
        if fields[name].message_type == TENSOR:
            prepared[name] = convert(name, value)
        elif hasattr(value, "tolist"):  # NumPy's and PyTorch's scalars and vectors.
            prepared[name] = value.tolist()
        else:
            prepared[name] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value
    return prepared


def encode_request(method: str, prepared: Mapping[str, Any]) -> bytes:
    descriptor = SERVICE.methods_by_name[method].input_type
    request = message_class(descriptor)()
    tensors: list[Any] = []
    for name, value in prepared.items():
        field = descriptor.fields_by_name[name]
        if field.message_type == TENSOR:
            tensors += _delimited(field.number, *_encode_tensor(value))
        elif name in CLIENTS_OWN:
            request.MergeFrom(type(request)(**{name: value}))
        else:
            _set_parameter(request, field, value)
    return b"".join([request.SerializeToString(), *tensors])


def _set_parameter(request: Any, field: Any, value: Any) -> None:
    if field.enum_type:
        choices = [choice.name.lower() for choice in field.enum_type.values if choice.number]
        if str(value).lower() not in choices:
            raise InvalidArgumentError(f"{field.name}: got {value!r}; expected one of {', '.join(choices)}")
        value = value.upper()
    elif field.type == FieldDescriptor.TYPE_BOOL and value not in (False, True):
        raise InvalidArgumentError(f"{field.name}: got {value!r}; expected True or False")
    try:
        if field.has_presence:
            setattr(request, field.name, value)
            return
        getattr(request, field.name).extend(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{field.name}: got {value!r:.80}: {error}") from None
    # The wire cannot tell an empty list from none, which for a filter means the opposite.
    if not getattr(request, field.name):
        raise InvalidArgumentError(f"{field.name}: got an empty list; expected at least one number")


def _encode_tensor(tensor: WireTensor | Runs | Shared) -> list[Any]:
    message = message_class(TENSOR)
    if isinstance(tensor, Shared):
        place = {"region": tensor.region, "offset": tensor.offset}
        return [message(dtype=tensor.dtype, shape=tensor.shape, shared=place).SerializeToString()]
    if isinstance(tensor, Runs):
        runs = {"values": tensor.values.tolist(), "lengths": tensor.lengths.tolist()}
        return [message(dtype=tensor.dtype, shape=tensor.shape, runs=runs).SerializeToString()]
    dtype, array = tensor
    if not dtype:
        return [message(shape=array.shape, ints=array.ravel().tolist()).SerializeToString()]
    header = message(dtype=dtype, shape=array.shape).SerializeToString()
    return [header, *_delimited(DATA, array.reshape(-1).view(np.uint8).data)]


def _delimited(number: int, *pieces: Any) -> list[Any]:
    return [_varint(number << 3 | DELIMITED) + _varint(sum(map(len, pieces))), *pieces]


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def decode_message(method: str, response: bytes) -> Any:
    return message_class(SERVICE.methods_by_name[method].output_type).FromString(response)


def decode_tensors(method: str, response: bytes, fetch: Fetch | None) -> dict[str, Array]:
    """An operator's outputs, as arrays of their own. Those that only a newer server knows are left out."""
    if len(response) < QUICKER_TO_COPY_BYTES:
        outputs = [(field.name, tensor, tensor.data) for field, tensor in decode_message(method, response).ListFields()]
    else:
        known = SERVICE.methods_by_name[method].output_type.fields_by_number
        fields = _fields(memoryview(response))
        outputs = [(known[number].name, *_split_tensor(body)) for number, _, body in fields if number in known]
    return {name: _decode_tensor(name, header, data, fetch) for name, header, data in outputs}


def _split_tensor(message: memoryview) -> tuple[Any, memoryview]:
    header, data = message_class(TENSOR)(), message[:0]
    for number, whole, body in _fields(message):
        if number == DATA:
            data = body
        else:
            header.MergeFromString(bytes(whole))
    return header, data


def _decode_tensor(name: str, header: Any, data: bytes | memoryview, fetch: Fetch | None) -> Any:
    if fetch and header.HasField("shared"):
        return fetch(name, DTYPE_NAMES[header.dtype], tuple(header.shape))
    dtype = STORAGE[DTYPE_NAMES[header.dtype]]
    if header.HasField("runs"):
        return (
            np.array(header.runs.values)
            .astype(dtype)
            .repeat(np.array(header.runs.lengths, np.intp))
            .reshape(header.shape[:])
        )
    return np.frombuffer(data, dtype).reshape(header.shape[:]).copy()


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, all of its bytes, and those of its value."""
    start = 0
    while start < len(message):
        tag, body = _read_varint(message, start)
        if tag & 7 == DELIMITED:
            length, body = _read_varint(message, body)
            end = body + length
        else:
            end = _read_varint(message, body)[1] if tag & 7 == VARINT else body + {FIXED64: 8, FIXED32: 4}[tag & 7]
        yield tag >> 3, message[start:end], message[body:end]
        start = end


def _read_varint(message: memoryview, position: int) -> tuple[int, int]:
    value = shift = 0
    while message[position] & 0x80:
        value |= (message[position] & 0x7F) << shift
        shift += 7
        position += 1
    return value | message[position] << shift, position + 1
