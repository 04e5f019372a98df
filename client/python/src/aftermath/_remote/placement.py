"""Where one call's large tensors lie in shared regions."""

import math
import sys
from collections.abc import Generator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from aftermath._backend import Outputs
from aftermath._remote.endpoint import Failure
from aftermath._remote.memory import Exposed
from aftermath._remote.regions import Device, Region, Regions
from aftermath._remote.shrink import SMALL_BYTES
from aftermath._remote.wire import Place, Shared
from aftermath._tensors import SENT_AS, STORAGE, WireTensor, is_torch, kind_of, sent_as, to_wire

ALIGNMENT = 256
ASK_FOR_SIZE = Place()
ELEMENT_BYTES = {name: np.dtype(storage).itemsize for name, storage in STORAGE.items()}
TORCH_TYPES = {"FP32": "float32", "FP16": "float16", "BF16": "bfloat16"}


class TorchTensor(NamedTuple):
    """A PyTorch tensor that has not been converted, since one that lies in a buffer needs no conversion."""

    dtype: str
    array: Any
    device: Device


def keep_in_place(name: str, value: Any) -> WireTensor | TorchTensor:
    if is_torch(value) and value.layout is sys.modules["torch"].strided and value.numel():
        kind = kind_of(value.dtype)
        if kind in SENT_AS and kind != "uint64" and (value.is_cuda or value.is_cpu):
            return TorchTensor(sent_as(name, kind), value, value.get_device() if value.is_cuda else None)
    return to_wire(name, value)


def on_host(name: str, tensor: WireTensor | TorchTensor) -> WireTensor:
    return tensor if isinstance(tensor, WireTensor) else to_wire(name, tensor.array)


class Placement:
    """Inputs in a buffer of the client's stay where they are. Other large ones are copied into scratch space.

    The rest of that space is offered for the outputs: on the GPU if an input is there, and otherwise on the host.
    Call `acquire`, `fill` and `await_inputs`. Once the server has answered, call `fetch` and `give_back`.

    While an asyncio call waits, other tasks may overwrite the arrays that it was given. So whatever might be read again
    after a wait is first replaced in `inputs` by a copy.
    """

    def __init__(self, inputs: dict[str, WireTensor | TorchTensor], regions: Regions) -> None:
        self.output_device: Device = None
        self.output_bytes = 0
        """How much space the outputs took, once they have been fetched."""
        self._regions = regions
        self._inputs = inputs
        self._buffers: dict[str, tuple[Region, int]] = {}
        self._scratch_offsets: dict[str, int] = {}
        self._sizes: dict[Device, int] = {}
        self._scratch: dict[Device, Region] = {}
        self._streams: dict[Device, Any] = {}
        for name, tensor in inputs.items():
            if tensor.dtype:
                self._plan_input(name, tensor)
        self._output_offset = self._sizes.get(self.output_device, 0)

    def _plan_input(self, name: str, tensor: WireTensor | TorchTensor) -> None:
        array: Any = tensor.array
        device, size = _device(tensor), _bytes(tensor.dtype, array.shape)
        if self.output_device is None:
            self.output_device = device
        if isinstance(tensor, WireTensor):
            address = 0 if array.base is None else array.ctypes.data  # Every part of a buffer is a view.
        else:
            address = array.data_ptr() if array.is_contiguous() and array.dtype == _torch_type(tensor.dtype) else 0
        if size and address and (region := self._regions.buffer_at(address, device)):
            self._buffers[name] = region, address - region.address
        elif device is not None or size > SMALL_BYTES:
            offset = self._scratch_offsets[name] = self._sizes.get(device, 0)
            self._sizes[device] = offset + math.ceil(size / ALIGNMENT) * ALIGNMENT

    def acquire(self, output_bytes: int) -> Generator[Future[Any], Any, bool]:
        """Leases scratch space, and yields each registration to wait for. Returns False if a buffer turns out lost."""
        for region, _ in self._buffers.values():
            if not region.name and (failure := (yield from self._confirm(region))):
                if failure.status != "UNAVAILABLE":
                    raise failure.error()
                return False
        if output_bytes:
            self._sizes[self.output_device] = self._output_offset + output_bytes
        for device, size in self._sizes.items():
            if (scratch := self._regions.lease(size, device)) is None:
                continue
            if not scratch.name and (failure := (yield from self._confirm(scratch))):
                # A server that cannot open a file sees another folder, which the caller has to put right.
                if failure.status != "RESOURCE_EXHAUSTED" and (device is None or failure.status != "INVALID_ARGUMENT"):
                    raise failure.error()
                self._regions.note_unavailable(size, device, failure.error())
                continue
            self._scratch[device] = scratch
        return True

    def _confirm(self, region: Region) -> Generator[Future[Any], Any, Failure | None]:
        if not region.registered.done():
            for name in self._inputs.keys() - self._buffers.keys():
                self._inputs[name] = _copy(self._inputs[name])
            yield region.registered
        return region.confirm()

    @property
    def got_nothing(self) -> bool:
        """Whether scratch space was wanted, and yet every tensor has to travel inline."""
        return bool(self._sizes) and not self._scratch and not self._buffers

    def fill(self) -> dict[str, Any]:
        """Copies the inputs, and returns the request's tensors and `output_space`. What found no space goes inline."""
        for region in self._scratch.values():
            if region.reader is not None:
                region.reader.synchronize()
        arguments: dict[str, Any] = {name: self._place_input(name, tensor) for name, tensor in self._inputs.items()}
        if self.output_device in self._scratch:
            arguments["output_space"] = Place(self._scratch[self.output_device].name, self._output_offset)
        elif self.output_device not in self._sizes:
            arguments["output_space"] = ASK_FOR_SIZE
        return arguments

    def await_inputs(self) -> None:
        """Call it last, so that the rest of the request is made while the GPU still runs the model."""
        for region in self._used_regions():
            if region.device is not None and region.device not in self._streams:
                stream = self._streams[region.device] = sys.modules["torch"].cuda.current_stream(region.device)
                stream.synchronize()

    def _place_input(self, name: str, tensor: WireTensor | TorchTensor) -> WireTensor | Shared:
        array: Any = tensor.array
        if name in self._buffers:
            buffer, offset = self._buffers[name]
            return Shared(tensor.dtype, array.shape, buffer.name, offset)
        region = self._scratch.get(_device(tensor)) if name in self._scratch_offsets else None
        if region is None:
            dtype, array = on_host(name, tensor)
            inline = self._inputs[name] = WireTensor(dtype, array.copy())
            return inline
        if isinstance(tensor, TorchTensor):
            array = to_wire(name, array).array if tensor.device is None else array.detach()
        shared = Shared(tensor.dtype, array.shape, region.name, self._scratch_offsets[name])
        _view(region, shared)[...] = array
        return shared

    def fetch(self, outputs: Outputs) -> Outputs:
        """Replaces each output that lies in scratch space by an array.

        The results borrow the space if it can be spared. A copy would cost page faults on the host, and on a GPU two
        more switches between processes.
        """
        shared = {name: output for name, output in outputs.items() if isinstance(output, Shared)}
        if not shared:
            return outputs
        region = self._scratch[self.output_device]
        end = max(output.offset + _bytes(output.dtype, output.shape) for output in shared.values())
        self.output_bytes = end - self._output_offset
        region.reader = self._streams.get(region.device)
        if (loan := self._regions.lend(region, self.output_bytes)) is None:
            views = {name: _view(region, output) for name, output in shared.items()}
            return outputs | {
                name: view.copy() if region.device is None else view.clone() for name, view in views.items()
            }
        del self._scratch[region.device]
        for name, (dtype, shape, _, offset) in shared.items():
            tensor = region.view(Exposed(region.address + offset, shape, np.dtype(STORAGE[dtype]).str, loan))
            outputs[name] = tensor.view(_torch_type(dtype)) if dtype == "BF16" and region.device is not None else tensor
        return outputs

    def take_back_inputs(self) -> None:
        """Copies the inputs out of scratch space, for another attempt."""
        for name, offset in self._scratch_offsets.items():
            tensor = self._inputs[name]
            if region := self._scratch.get(_device(tensor)):
                array = _view(region, Shared(tensor.dtype, tensor.array.shape, region.name, offset))
                on_gpu = TorchTensor(tensor.dtype, array, region.device)
                self._inputs[name] = _copy(WireTensor(tensor.dtype, array) if region.device is None else on_gpu)
                region.reader = self._streams.get(region.device)

    def give_back(self) -> None:
        """Frees the space for other calls. Call it only once the server has answered, as until then it may write."""
        while self._scratch:
            self._regions.give_back(self._scratch.popitem()[1])

    def abandon(self) -> None:
        """Releases the space that has not been given back, even if a traceback keeps this object."""
        self._scratch.clear()

    def notice_lost_region(self, refusal: str) -> bool:
        """Whether the server refused because it does not know one of the regions, whose names are random."""
        lost = [region for region in self._used_regions() if region.name in refusal]
        for region in lost:
            region.is_lost = True
        return bool(lost)

    def _used_regions(self) -> list[Region]:
        return [*self._scratch.values(), *(region for region, _ in self._buffers.values())]


def _copy(tensor: WireTensor | TorchTensor) -> WireTensor | TorchTensor:
    return tensor._replace(
        array=tensor.array.copy() if isinstance(tensor, WireTensor) else tensor.array.detach().clone()
    )


def _view(region: Region, tensor: Shared) -> Any:
    memory = region.memory[tensor.offset : tensor.offset + _bytes(tensor.dtype, tensor.shape)]
    dtype = STORAGE[tensor.dtype] if region.device is None else _torch_type(tensor.dtype)
    return memory.view(dtype).reshape(tensor.shape)


def _bytes(dtype: str, shape: tuple[int, ...]) -> int:
    return math.prod(shape) * ELEMENT_BYTES[dtype]


def _torch_type(dtype: str) -> Any:
    return getattr(sys.modules["torch"], TORCH_TYPES.get(dtype, dtype.lower()))


def _device(tensor: WireTensor | TorchTensor) -> Device:
    return tensor.device if isinstance(tensor, TorchTensor) else None
