"""Requests and responses as bytes, driven by the descriptors of the .proto files.

Protobuf would copy a tensor's elements three times each way. Here it handles everything but those, which are framed by
hand and copied once.
"""

import functools
import math
import re
from collections.abc import Iterator, Mapping
from importlib import resources
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import Message

from aftermath._backend import Outputs
from aftermath._remote import varints
from aftermath._tensors import STORAGE, Array, WireTensor
from aftermath.errors import InvalidArgumentError

VARINT, DELIMITED = 0, 2
FIXED_BYTES = {1: 8, 5: 4}
ALIGNMENT = 64
# A tag and a size, the dtype, six sizes of five bytes, and the payload's tag take less.
LONGEST_TENSOR_HEADER = 48
# An output may keep a response that is up to this many times its own size.
MOST_RESPONSE_EXCESS = 3

Response: TypeAlias = bytes | memoryview


class Runs(NamedTuple):
    """A run-length coded tensor."""

    dtype: str
    shape: tuple[int, ...]
    values: Array
    lengths: Array


class Shared(NamedTuple):
    """A tensor that lies in a shared region."""

    dtype: str
    shape: tuple[int, ...]
    region: str
    offset: int


class Place(NamedTuple):
    """All of a shared region from an offset on. One without a region asks how much space the outputs need."""

    region: str = ""
    offset: int = 0


def _load_schema() -> Any:
    # A pool of its own cannot clash with stubs that the program generated from another version of the files.
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(
        resources.files("aftermath").joinpath("schema.binpb").read_bytes()
    ).file:
        pool.Add(file)
    return pool


POOL = _load_schema()
SERVICE = POOL.FindServiceByName("aftermath.v1.PostProcess")
TENSOR = POOL.FindMessageTypeByName("aftermath.v1.Tensor")
DATA = TENSOR.fields_by_name["data"].number
DTYPE_NAMES = {value.number: value.name for value in TENSOR.enum_types_by_name["DataType"].values}
ELEMENTS = {number: np.dtype(STORAGE[name]) for number, name in DTYPE_NAMES.items() if number}
LEVELS = TENSOR.fields_by_name["levels"].number
RUNS = TENSOR.fields_by_name["runs"]
DTYPE_TAG = TENSOR.fields_by_name["dtype"].number << 3 | VARINT
SHAPE_TAG = TENSOR.fields_by_name["shape"].number << 3 | DELIMITED
VALUES, LENGTHS = (RUNS.message_type.fields_by_name[name].number for name in ("values", "lengths"))


@functools.cache
def message_class(descriptor: Any) -> Any:
    return message_factory.GetMessageClass(descriptor)


def _label_maps(message: Any) -> list[str]:
    """The names of the fields that have the option `label_map`, which only this pool's FieldOptions can read."""
    option = POOL.FindExtensionByName("aftermath.v1.label_map")
    parse = message_class(option.containing_type).FromString
    return [field.name for field in message.fields if parse(field.GetOptions().SerializeToString()).Extensions[option]]


class Method:
    """What the schema says of one of the service's methods."""

    def __init__(self, descriptor: Any) -> None:
        self.name: str = descriptor.name
        self.path = f"/{SERVICE.full_name}/{descriptor.name}"
        self.request = message_class(descriptor.input_type)
        self.response = message_class(descriptor.output_type)
        self.tensor_numbers = {
            field.name: field.number for field in descriptor.input_type.fields if field.message_type == TENSOR
        }
        self.label_map_inputs = _label_maps(descriptor.input_type)
        self.label_map_outputs = _label_maps(descriptor.output_type)


# Under the operators' names, such as "panoptic_merge".
METHODS = {re.sub("(?<=.)(?=[A-Z])", "_", method.name).lower(): Method(method) for method in SERVICE.methods}


def encode_request(method: Method, arguments: Mapping[str, Any]) -> bytes:
    pieces: list[Any] = []
    for name, value in arguments.items():
        if number := method.tensor_numbers.get(name):
            pieces += _encode_tensor(number, value)
        elif "." in name:
            pieces += _encode_level(method.tensor_numbers[name.partition(".")[0]], value)
        else:
            pieces.append(_encode_parameter(method, name, tuple(value) if type(value) is list else value))
    return b"".join(pieces)


# A program passes the same few values in every call.
@functools.lru_cache(maxsize=1024, typed=True)
def _encode_parameter(method: Method, name: str, value: Any) -> bytes:
    if isinstance(value, Place):
        value = value._asdict()
    elif method.request.DESCRIPTOR.fields_by_name[name].enum_type:
        value = value.upper()
    try:
        return bytes(method.request(**{name: value}).SerializeToString())
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{name}: got {value!r:.80}: {error}") from None


def _encode_level(number: int, tensor: WireTensor | Shared) -> list[Any]:
    """Protobuf merges the occurrences of a field, so each may bring one more level."""
    level = _encode_tensor(LEVELS, tensor)
    return [_delimiter(number, sum(len(piece) if type(piece) is bytes else piece.nbytes for piece in level)), *level]


def _encode_tensor(number: int, tensor: WireTensor | Runs | Shared) -> list[Any]:
    if isinstance(tensor, Shared):
        return [_encode_shared(number, *tensor)]
    if isinstance(tensor, Runs):
        runs = _delimited(VALUES, varints.encode(tensor.values)) + _delimited(LENGTHS, varints.encode(tensor.lengths))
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
    return varints.encode_one(number << 3 | DELIMITED) + varints.encode_one(size)


def decode_fields(method: Method, response: Response) -> dict[str, Any]:
    """A response that holds no tensors, as plain Python."""
    return dict(_plain(method.response.FromString(bytes(response))))


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return {field.name: _plain(getattr(value, field.name)) for field in value.DESCRIPTOR.fields}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return value if isinstance(value, (str, int, float)) else list(map(_plain, value))


def decode_tensors(method: Method, response: Response) -> Outputs:
    """The outputs, as `Shared` or as arrays of their own. Those that only a newer server knows are left out.

    An output that makes up much of a response from `room_for_response` stays in it.
    """
    outputs: Outputs = {}
    start, size = 0, len(response)
    least_in_place = size if isinstance(response, bytes) else size // MOST_RESPONSE_EXCESS
    while start < size:
        if layout := _dense_layout(method, bytes(response[start : start + _header_size(response, start)])):
            name, shape, dtype, offset, length = layout
            array = np.ndarray(shape, dtype, response, start + offset)
            outputs[name] = array if length > least_in_place and array.flags.aligned else array.copy()
            start += length
            continue
        number, whole, body = next(_fields(memoryview(response)[start:]))
        start += len(whole)
        if field := method.response.DESCRIPTOR.fields_by_number.get(number):
            outputs[field.name] = _walk_tensor(body)
    return outputs


def room_for_response(method: Method, beginning: memoryview, size: int) -> memoryview:
    """New memory, placed so that the last output which starts in the response's `beginning` is aligned."""
    start = data = 0
    while start + LONGEST_TENSOR_HEADER <= len(beginning) and (
        layout := _dense_layout(method, bytes(beginning[start : start + _header_size(beginning, start)]))
    ):
        *_, offset, length = layout
        data, start = start + offset, start + length
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-(memory.ctypes.data + data) % ALIGNMENT :][:size].data


def _header_size(response: Response, start: int) -> int:
    """If the field is a tensor that starts with its dtype and shape: the size of those, and of any tag after them."""
    body = start + 2
    try:
        while response[body - 1] & varints.MORE:
            body += 1
        return body - start + min(5 + response[body + 3], response[start + 1])
    except IndexError:
        return 0


# Protobuf takes twice as long to hand a tensor's fields to Python, and the same few shapes come again and again.
@functools.lru_cache(maxsize=4096)
def _dense_layout(method: Method, header: bytes) -> tuple[str, tuple[int, ...], np.dtype[Any], int, int] | None:
    """For an output that is empty or in `data`: its name, shape, type and offset, and the size of its field."""
    if not header or header[0] & (varints.MORE | 7) != DELIMITED:
        return None
    field = method.response.DESCRIPTOR.fields_by_number.get(header[0] >> 3)
    size, body = varints.decode_one(memoryview(header), 1)
    if not field or size < 4 or (header[body], header[body + 2]) != (DTYPE_TAG, SHAPE_TAG):
        return None
    payload = body + 4 + header[body + 3]
    tensor = message_class(TENSOR).FromString(header[body:payload])
    shape, dtype = tuple(tensor.shape), ELEMENTS[tensor.dtype]
    data_size = math.prod(shape) * dtype.itemsize
    delimiter = _delimiter(DATA, data_size) if data_size else b""
    offset = payload + len(delimiter)
    if header[payload:] != delimiter[:1] or offset + data_size != body + size:
        return None
    return field.name, shape, dtype, offset, body + size


def _walk_tensor(message: memoryview) -> Array | Shared:
    header, data, lists = message_class(TENSOR)(), message[:0], {}
    for number, whole, body in _fields(message):
        if number == DATA:
            data = body
        elif number == RUNS.number:
            lists = {key: packed for key, _, packed in _fields(body)}
        else:
            header.MergeFromString(bytes(whole))
    if lists:
        values = varints.decode(lists[VALUES], ELEMENTS[header.dtype])
        lengths = varints.decode(lists[LENGTHS], np.int32)  # No output has 2^31 elements.
        return values.repeat(lengths).reshape(header.shape[:])
    if header.HasField("shared"):
        return Shared(DTYPE_NAMES[header.dtype], tuple(header.shape), header.shared.region, header.shared.offset)
    return np.ndarray(header.shape[:], ELEMENTS[header.dtype], np.array(data))


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Each field's number, all of its bytes, and those of its value."""
    start = 0
    while start < len(message):
        tag, body = varints.decode_one(message, start)
        if tag & 7 == DELIMITED:
            length, body = varints.decode_one(message, body)
            end = body + length
        else:
            end = varints.decode_one(message, body)[1] if tag & 7 == VARINT else body + FIXED_BYTES[tag & 7]
        yield tag >> 3, message[start:end], message[body:end]
        start = end
