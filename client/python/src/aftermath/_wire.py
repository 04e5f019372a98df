"""Requests and responses as bytes, driven by the descriptors of the .proto files.

Protobuf would copy a tensor's elements three times each way. Here it handles everything but those, which are framed by
hand and copied once.
"""

import functools
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor

from aftermath._tensors import STORAGE, Array, to_wire
from aftermath.errors import InvalidArgumentError

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5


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


def encode_request(method: str, arguments: Mapping[str, Any]) -> bytes:
    """Arguments that are None are left out, and so get the server's defaults."""
    descriptor = SERVICE.methods_by_name[method].input_type
    request = message_class(descriptor)()
    if "output_encoding" in descriptor.fields_by_name:
        request.output_encoding = "DATA"
    tensors: list[Any] = []
    for name, value in arguments.items():
        field = descriptor.fields_by_name.get(name)
        if field is None or name == "output_encoding":
            raise TypeError(f"{method} got an unexpected keyword argument {name!r}")
        if value is None:
            continue
        if field.message_type == TENSOR:
            tensors += _delimited(field.number, *_encode_tensor(name, value))
        else:
            _set_parameter(request, field, value)
    return b"".join([request.SerializeToString(), *tensors])


def _set_parameter(request: Any, field: Any, value: Any) -> None:
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's scalars and vectors.
        value = value.tolist()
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


def _encode_tensor(name: str, value: Any) -> list[Any]:
    dtype, array = to_wire(name, value)
    tensor = message_class(TENSOR)(shape=array.shape)
    if isinstance(value, (list, tuple)) and dtype == "INT64":
        # Whole numbers of no stated type suit a float input too.
        tensor.ints.extend(array.ravel().tolist())
        return [tensor.SerializeToString()]
    tensor.dtype = dtype
    return [tensor.SerializeToString(), *_delimited(DATA, array.reshape(-1).view(np.uint8).data)]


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


def decode_tensors(method: str, response: bytes) -> dict[str, Array]:
    """An operator's outputs, as arrays of their own. Those that only a newer server knows are left out."""
    known = SERVICE.methods_by_name[method].output_type.fields_by_number
    return {
        known[number].name: _decode_tensor(body) for number, _, body in _fields(memoryview(response)) if number in known
    }


def _decode_tensor(message: memoryview) -> Array:
    header, data = message_class(TENSOR)(), message[:0]
    for number, whole, body in _fields(message):
        if number == DATA:
            data = body
        else:
            header.MergeFromString(bytes(whole))
    return np.frombuffer(data, STORAGE[DTYPE_NAMES[header.dtype]]).reshape(header.shape).copy()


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
