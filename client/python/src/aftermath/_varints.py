"""Protobuf's integers: seven bits a byte, the lowest first, with the top bit set on all bytes but the last."""

import functools

import numpy as np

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
    digits, used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), bool)
    for place in range(width - 1):
        more = used[:, place + 1] = rest >= MORE
        digits[:, place] = rest.astype(np.uint8) | more.view(np.uint8) * np.uint8(MORE)
        rest = rest >> np.uint64(BITS)
    digits[:, -1] = rest
    return digits.ravel().compress(used.ravel()).tobytes()


def decode(packed: bytes | memoryview) -> Array:
    digits = np.frombuffer(packed, np.uint8)
    places = np.flatnonzero(digits < MORE)
    values = digits[places].astype(np.int64)
    # From each value's last byte back. The byte before the first of all wraps round to the last, which ends a value.
    unfinished = np.arange(len(places))
    while len(places):
        more = np.flatnonzero(digits[places - 1] >= MORE)
        unfinished, places = unfinished[more], places[more] - 1
        values[unfinished] = values[unfinished] << BITS | digits[places] - np.uint8(MORE)
    return values
