"""Protobuf's integers: seven bits a byte, the lowest first, with the top bit set on all bytes but the last."""

import functools

import numpy as np
from numpy.typing import DTypeLike

from aftermath._tensors import Array

BITS, MORE = 7, 0x80


@functools.lru_cache(maxsize=1024)
def encode_one(value: int) -> bytes:
    return bytes([value]) if value < MORE else bytes([value % MORE | MORE]) + encode_one(value >> BITS)


def decode_one(message: memoryview, position: int) -> tuple[int, int]:
    """The value, and the position after it."""
    value = shift = 0
    while message[position] & MORE:
        value |= (message[position] - MORE) << shift
        shift += BITS
        position += 1
    return value | message[position] << shift, position + 1


def encode(values: Array) -> bytes:
    rest = values.astype(np.int64, copy=False).view(np.uint64)
    width = len(encode_one(int(rest.max(initial=0))))
    if width == 1:
        return values.astype(np.uint8).tobytes()
    rest = rest.astype(np.uint32) if width * BITS <= 32 else rest
    digits, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), bool)
    for place in range(width - 1):
        more = used[:, place + 1] = rest >= MORE
        digits[:, place] = rest.astype(np.uint8) | more.view(np.uint8) * np.uint8(MORE)
        rest = rest >> rest.dtype.type(BITS)
    digits[:, -1] = rest
    return digits.ravel().compress(used.ravel()).tobytes()


def decode(packed: bytes | memoryview, dtype: DTypeLike) -> Array:
    """The values must fit `dtype`."""
    digits = np.frombuffer(packed, np.uint8)
    weights = digits & np.uint8(MORE)
    low = values = (digits ^ weights).astype(dtype)
    # Every byte becomes the value that would start at it, by Horner's rule: a value's last byte weighs the next by 0.
    unfinished, factors = weights[:-1], weights[:-1].astype(dtype)
    for _ in range(low.itemsize * 8 // BITS):
        if not unfinished.any():
            break
        later, values = values[1:] * factors, low.copy()
        values[:-1] += later
        unfinished = unfinished[1:] & unfinished[:-1]
    starts = np.ones(len(digits), bool)
    np.logical_not(weights[:-1], out=starts[1:])
    return values.compress(starts)
