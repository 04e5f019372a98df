"""Results in a form that compares bit for bit."""

import dataclasses

import numpy as np
import torch

from aftermath import InvalidArgumentError


def bits(value):
    if dataclasses.is_dataclass(value):
        return {field.name: bits(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, (list, tuple)):
        return [bits(item) for item in value]
    if isinstance(value, torch.Tensor):
        return bits((value.view(torch.int16) if value.dtype == torch.bfloat16 else value).cpu().numpy())
    return (value.shape, hash(value.tobytes())) if isinstance(value, np.ndarray) else value


def outcome(client, op, arguments):
    """The result's bits, or the message of the refusal."""
    try:
        return bits(getattr(client, op)(**arguments))
    except InvalidArgumentError as error:
        return str(error)
