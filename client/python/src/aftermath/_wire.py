"""Requests and responses as bytes, driven by the descriptors of the .proto files.

Protobuf would copy a tensor's elements three times each way. Here it handles everything but those, which are framed by
hand and copied once.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from importlib import resources
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor

from aftermath import _varints
from aftermath._tensors import STORAGE, Array, Runs, Shared, WireTensor, to_wire
from aftermath.errors import InvalidArgumentError

VARINT, DELIMITED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}
# Below this, protobuf's copies of a response cost less than walking it in Python.
QUICKER_TO_COPY_BYTES = 128 << 10
MAY_ANSWER_IN_RUNS = {"PanopticMerge", "PanopticDeeplab"}
# Fields that belong to the transport, not to the caller.
CLIENTS_OWN = {"output_encoding", "shared_outputs", "output_space"}

Bytes = bytes | memoryview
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
ELEMENTS = {number: np.dtype(STORAGE[name]) for number, name in DTYPE_NAMES.items() if number}
RUNS = TENSOR.fields_by_name["runs"]
VALUES, LENGTHS = (RUNS.message_type.fields_by_name[name].number for name in ("values", "lengths"))
# For each method, the numbers of its request's tensors, and None for its parameters.
FIELDS = {
    method.name: {
        field.name: field.number if field.message_type == TENSOR else None for field in method.input_type.fields
    }
    for method in SERVICE.methods
}
STREAM = SERVICE.methods_by_name["Stream"]
STREAMED_OP, STREAMED_REQUEST = (STREAM.input_type.fields_by_name[name].number for name in ("op", "request"))
STREAMED_RESPONSE = STREAM.output_type.fields_by_name["response"].number
RESPONSES = {method.name: message_factory.GetMessageClass(method.output_type) for method in SERVICE.methods}
SCALARS = {bool, int, float, str}


@functools.cache
def message_class(descriptor: Any) -> Any:
    return message_factory.GetMessageClass(descriptor)


@functools.cache
def path(method: str) -> str:
    return f"/{SERVICE.full_name}/{method}"


def prepare(method: str, arguments: Mapping[str, Any], convert: Callable[[str, Any], Any] = to_wire) -> dict[str, Any]:
    """Converts tensors, and makes parameters plain Python. What is None is left to the server's defaults."""
    fields = FIELDS[method]
    prepared: dict[str, Any] = {"output_encoding": "DATA"} if "output_encoding" in fields else {}
    for name, value in arguments.items():
        if name not in fields or name in CLIENTS_OWN:
            raise TypeError(f"{method} got an unexpected keyword argument {name!r}")
        if value is None:
            continue
        if fields[name]:
            prepared[name] = convert(name, value)
        elif type(value) in SCALARS:
            prepared[name] = value
        elif hasattr(value, "tolist"):  # NumPy's and PyTorch's scalars and vectors.
            prepared[name] = value.tolist()
        else:
            prepared[name] = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else value
    return prepared


def encode_request(method: str, prepared: Mapping[str, Any]) -> bytes:
    fields = FIELDS[method]
    pieces: list[Any] = []
    for name, value in prepared.items():
        if number := fields[name]:
            pieces += _encode_tensor(number, value)
        elif name == "shared_outputs":
            pieces += (_encode_place(method, output, **place) for output, place in value.items())
        elif type(value) in SCALARS:
            pieces.append(_encode_scalar(method, name, value))
        elif type(value) is list and SCALARS.issuperset(map(type, value)):
            pieces.append(_encode_list(method, name, *value))
        else:
            pieces.append(_encode_parameter(method, name, value))
    return b"".join(pieces)


def encode_streamed(method: str, request: bytes) -> bytes:
    return _encode_envelope(method, len(request)) + request


@functools.lru_cache(maxsize=1024)
def _encode_envelope(method: str, size: int) -> bytes:
    op = re.sub("(?<=.)(?=[A-Z])", "_", method).lower()
    return _delimited(STREAMED_OP, op.encode()) + _delimiter(STREAMED_REQUEST, size)


def _encode_parameter(method: str, name: str, value: Any) -> bytes:
    descriptor = SERVICE.methods_by_name[method].input_type
    if name in CLIENTS_OWN:
        request = message_class(descriptor)(**{name: value})
    else:
        _set_parameter(request := message_class(descriptor)(), descriptor.fields_by_name[name], value)
    return bytes(request.SerializeToString())


@functools.lru_cache(maxsize=1024)
def _encode_place(method: str, output: str, **place: Any) -> bytes:
    shared = message_class(TENSOR.nested_types_by_name["Shared"])(**place)  # Protobuf 4 takes no dict for it in a map.
    return _encode_parameter(method, "shared_outputs", {output: shared})


# A program passes the same few values in every call.
_encode_scalar = functools.lru_cache(maxsize=1024, typed=True)(_encode_parameter)


@functools.lru_cache(maxsize=64, typed=True)
def _encode_list(method: str, name: str, *values: Any) -> bytes:
    return _encode_parameter(method, name, list(values))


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


def _encode_tensor(number: int, tensor: WireTensor | Runs | Shared) -> list[Any]:
    if isinstance(tensor, Shared):
        return [_encode_shared(number, *tensor)]
    if isinstance(tensor, Runs):
        runs = _delimited(VALUES, _varints.encode(tensor.values)) + _delimited(LENGTHS, _varints.encode(tensor.lengths))
        return [_encode_start(number, tensor.dtype, tensor.shape, RUNS.number, len(runs)), runs]
    dtype, array = tensor
    if not dtype:
        return [_delimited(number, _serialize_tensor(shape=array.shape, ints=array.ravel().tolist()))]
    return [_encode_start(number, dtype, array.shape, DATA, array.nbytes), array]


@functools.lru_cache(maxsize=1024)
def _encode_shared(number: int, dtype: str, shape: tuple[int, ...], region: str, offset: int) -> bytes:
    return _delimited(number, _serialize_tensor(dtype=dtype, shape=shape, shared={"region": region, "offset": offset}))


@functools.lru_cache(maxsize=1024)
def _encode_start(number: int, dtype: str, shape: tuple[int, ...], payload_number: int, payload_size: int) -> bytes:
    """All of a tensor's field that comes before its elements."""
    header = _serialize_tensor(dtype=dtype, shape=shape) + _delimiter(payload_number, payload_size)
    return _delimiter(number, len(header) + payload_size) + header


def _serialize_tensor(**fields: Any) -> bytes:
    return bytes(message_class(TENSOR)(**fields).SerializeToString())


def _delimited(number: int, body: bytes) -> bytes:
    return _delimiter(number, len(body)) + body


def _delimiter(number: int, size: int) -> bytes:
    return _varints.encode_one(number << 3 | DELIMITED) + _varints.encode_one(size)


def decode_message(method: str, response: Bytes) -> Any:
    return RESPONSES[method].FromString(bytes(response))


def decode_streamed(reply: bytes) -> tuple[int, str, Bytes]:
    """The status code, the message and the response."""
    if len(reply) >= QUICKER_TO_COPY_BYTES:
        for number, _, body in _fields(memoryview(reply)):
            if number == STREAMED_RESPONSE:
                return 0, "", body
    fields = decode_message(STREAM.name, reply)
    return fields.code, fields.message, fields.response


def decode_tensors(method: str, response: Bytes, fetch: Fetch | None) -> dict[str, Array]:
    """An operator's outputs, as arrays of their own. Those that only a newer server knows are left out."""
    if len(response) < QUICKER_TO_COPY_BYTES and method not in MAY_ANSWER_IN_RUNS:
        outputs = decode_message(method, response).ListFields()
        return {field.name: _decode_tensor(field, tensor, bytearray(tensor.data), fetch) for field, tensor in outputs}
    known = SERVICE.methods_by_name[method].output_type.fields_by_number
    bodies = {known[number]: body for number, _, body in _fields(memoryview(response)) if number in known}
    return {field.name: _walk_tensor(field, body, fetch) for field, body in bodies.items()}


def _walk_tensor(field: Any, message: memoryview, fetch: Fetch | None) -> Any:
    header, data, lists = message_class(TENSOR)(), message[:0], {}
    for number, whole, body in _fields(message):
        if number == DATA:
            data = body
        elif number == RUNS.number:
            lists = {key: packed for key, _, packed in _fields(body)}
        else:
            header.MergeFromString(bytes(whole))
    if lists:
        values = _varints.decode(lists[VALUES], ELEMENTS[header.dtype])
        lengths = _varints.decode(lists[LENGTHS], np.int32)  # No output has 2^31 elements.
        return values.repeat(lengths).reshape(header.shape[:])
    return _decode_tensor(field, header, np.array(data), fetch)


def _decode_tensor(field: Any, header: Any, own_bytes: bytearray | Array, fetch: Fetch | None) -> Any:
    if fetch and not len(own_bytes) and header.HasField("shared"):
        return fetch(field.name, DTYPE_NAMES[header.dtype], tuple(header.shape))
    return np.ndarray(header.shape[:], ELEMENTS[header.dtype], own_bytes)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, all of its bytes, and those of its value."""
    start = 0
    while start < len(message):
        tag, body = _varints.decode_one(message, start)
        if tag & 7 == DELIMITED:
            length, body = _varints.decode_one(message, body)
            end = body + length
        else:
            end = _varints.decode_one(message, body)[1] if tag & 7 == VARINT else body + FIXED_BYTES[tag & 7]
        yield tag >> 3, message[start:end], message[body:end]
        start = end
