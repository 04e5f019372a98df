"""Enqueues an operator's fixed-size form, into new arrays of the inputs' kind."""

from collections.abc import Mapping

from aftermath._backend import Inputs, Outputs, Parameters
from aftermath._local import core
from aftermath._local.frameworks import framework_of, place
from aftermath.errors import InvalidArgumentError


def enqueue(op: str, inputs: Inputs, parameters: Parameters, limits: Mapping[str, int]) -> Outputs:
    """Gives the operator's outputs, and "status"."""
    exported, gpu, stream, first = place(inputs)
    framework = framework_of(first)
    if not framework.has_writable_arrays:
        kind = type(first).__name__
        raise InvalidArgumentError(f"got a {kind}; expected PyTorch, CuPy or NumPy arrays for the fixed-size form")
    call = core.FixedSizeCall(op, exported, parameters, limits, gpu)
    outputs = {name: framework.empty(gpu, *described) for name, described in call.outputs.items()}
    status, status_address = framework.empty(gpu, "INT32", ())
    # The framework reuses the workspace only for later work on the same stream, or keeps it with a captured graph.
    _workspace, workspace_address = framework.empty(gpu, "UINT8", (call.workspace_bytes,))
    call.enqueue([address for _, address in outputs.values()], status_address, workspace_address, stream)
    return {name: array for name, (array, _) in outputs.items()} | {"status": status}
