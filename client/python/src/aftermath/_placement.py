"""Where one call's large tensors lie in shared regions."""

import math
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from aftermath._memory import Exposed
from aftermath._regions import Device, Loan, Region, Regions
from aftermath._shrink import SMALL_BYTES
from aftermath._tensors import SENT_AS, STORAGE, Shared, WireTensor, is_torch, kind_of, to_wire

ALIGNMENT = 256
# Past the server's default limit for a request. Larger outputs get no room, so that a mistake allocates nothing.
MOST_OUTPUT_BYTES = 1 << 30
ELEMENT_BYTES = {name: np.dtype(storage).itemsize for name, storage in STORAGE.items()}
TORCH_TYPES = {"FP32": "float32", "FP16": "float16", "BF16": "bfloat16"}


class TorchTensor(NamedTuple):
    """As the caller gave it. It may lie in a buffer, and then needs none of PyTorch's slow operators."""

    dtype: str
    array: Any
    device: Device


def keep_in_place(name: str, value: Any) -> WireTensor | TorchTensor:
    if is_torch(value) and value.layout is sys.modules["torch"].strided and value.numel():
        kind = kind_of(value.dtype)
        if kind in SENT_AS and kind != "uint64" and (value.is_cuda or value.is_cpu):
            return TorchTensor(SENT_AS[kind], value, value.get_device() if value.is_cuda else None)
    return to_wire(name, value)


def on_host(prepared: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: to_wire(name, value.array) if isinstance(value, TorchTensor) else value
        for name, value in prepared.items()
    }


class Placement:
    """Inputs in a buffer of the client's stay where they are. The rest, and the outputs, go in scratch space."""

    def __init__(self, method: str, prepared: Mapping[str, Any], regions: Regions) -> None:
        self._regions = regions
        self._arguments = dict(prepared)
        self._buffers: list[Region] = []
        self._offsets: dict[str, tuple[Device, int]] = {}
        self._sizes: dict[Device, int] = {}
        self._scratch: dict[Device, Region] = {}
        self._streams: dict[Device, Any] = {}
        self._loan: Loan | None = None
        for name, tensor in prepared.items():
            if isinstance(tensor, (TorchTensor, WireTensor)) and tensor.dtype:
                self._plan_input(name, tensor)
        model, self._outputs = _large_outputs(method, prepared)
        for name, size in self._outputs.items():
            self._reserve(name, _device(prepared[model]), size)

    def _plan_input(self, name: str, tensor: WireTensor | TorchTensor) -> None:
        array: Any = tensor.array
        device, size = _device(tensor), math.prod(array.shape) * ELEMENT_BYTES[tensor.dtype]
        if isinstance(tensor, WireTensor):
            address = array.__array_interface__["data"][0]
        else:
            address = array.data_ptr() if array.is_contiguous() and array.dtype == _torch_type(tensor.dtype) else 0
        if size and (region := self._regions.containing(address, device)):
            self._buffers.append(region)
            self._arguments[name] = Shared(tensor.dtype, array.shape, region.name, address - region.address)
            return
        if isinstance(tensor, TorchTensor):
            self._arguments[name] = to_wire(name, array) if device is None else tensor._replace(array=array.detach())
        if device is not None or size > SMALL_BYTES:
            self._reserve(name, device, size)

    def _reserve(self, name: str, device: Device, size: int) -> None:
        offset = self._sizes.get(device, 0)
        self._offsets[name] = device, offset
        self._sizes[device] = offset + math.ceil(size / ALIGNMENT) * ALIGNMENT

    def fill(self, lease: Callable[[int, Device], Region | None]) -> dict[str, Any] | None:
        """Writes the inputs, and returns the arguments that point at them; or None if there is no scratch space."""
        for device, size in self._sizes.items():
            if (region := lease(size, device)) is None:
                self.settle()
                return None
            self._scratch[device] = region
            if region.reader is not None:
                region.reader.synchronize()
        arguments, outputs = self._arguments, {}
        for name, (device, offset) in self._offsets.items():
            region = self._scratch[device]
            if name in self._outputs:
                outputs[name] = {"region": region.name, "offset": offset, "size": self._outputs[name]}
                continue
            dtype, array = arguments[name][:2]
            target = self._view(name, dtype, array.shape)
            target[...] = array
            arguments[name] = Shared(dtype, array.shape, region.name, offset)
        for region in (*self._scratch.values(), *self._buffers):
            if region.device is not None and region.device not in self._streams:
                stream = self._streams[region.device] = sys.modules["torch"].cuda.current_stream(region.device)
                stream.synchronize()
        return arguments | {"shared_outputs": outputs} if outputs else arguments

    def fetch(self, name: str, dtype: str, shape: tuple[int, ...]) -> Any:
        """On a GPU, where a copy would make it change processes twice, the result borrows the scratch space."""
        device, offset = self._offsets[name]
        if device is None:
            return self._view(name, dtype, shape).copy()
        if self._loan is None:
            self._scratch[device].reader = self._streams[device]
            self._loan = self._regions.lend(self._scratch[device], sum(self._outputs.values()))
            if self._loan is None:
                return self._view(name, dtype, shape).clone()
            del self._scratch[device]
        region = self._loan.region
        exposed = Exposed(region.address + offset, shape, np.dtype(STORAGE[dtype]).str, self._loan)
        return region.view(exposed).view(_torch_type(dtype)) if dtype == "BF16" else region.view(exposed)

    def settle(self) -> None:
        """Frees the space for other calls. Only once the server has answered: until then it may still write."""
        while self._scratch:
            self._regions.give_back(self._scratch.popitem()[1])

    def notice_lost_region(self, refusal: str) -> bool:
        """Whether the server refused because it does not know one of the regions, whose names are random."""
        regions = [*self._scratch.values(), *self._buffers]
        lost = [region for region in regions if region.name in refusal]
        for region in lost:
            region.is_registered = False
        return bool(lost)

    def _view(self, name: str, dtype: str, shape: tuple[int, ...]) -> Any:
        device, offset = self._offsets[name]
        memory = self._scratch[device].memory[offset : offset + math.prod(shape) * ELEMENT_BYTES[dtype]]
        return memory.view(STORAGE[dtype] if device is None else _torch_type(dtype)).reshape(shape)


def _torch_type(dtype: str) -> Any:
    return getattr(sys.modules["torch"], TORCH_TYPES.get(dtype, dtype.lower()))


def _device(tensor: WireTensor | TorchTensor) -> Device:
    return tensor.device if isinstance(tensor, TorchTensor) else None


def _large_outputs(method: str, given: Mapping[str, Any]) -> tuple[str, dict[str, int]]:
    """The input whose device the outputs share, and their bytes. Detections are small, and always come inline."""

    def shape(name: str) -> tuple[int, ...]:
        return tuple(given[name].array.shape)

    model, sizes = "features", {}
    if method in {"Detect", "Nms"}:
        return model, {}
    try:
        if method.startswith("Panoptic"):
            model = "semantic"
            sizes = {"panoptic": 4 * math.prod(shape("centers" if "centers" in given else "semantic"))}
        elif "preset" in given:  # It may hold parameters that the sizes depend on.
            return model, {}
        elif method == "MaskTargets":
            model, rois = "masks", math.prod(shape("matches"))
            targets = 4 * rois * given["mask_height"] * given["mask_width"]
            compact = {"targets": targets, "weights": 4 * rois}
            sizes = compact if given.get("compact") else dict.fromkeys(compact, targets * given["num_classes"])
        elif "features" in given:
            count = math.prod(shape("rois")[:-1]) * shape("features")[3 if given.get("channels_last") else 1]
            element = ELEMENT_BYTES[given["features"].dtype]
            if method == "RotatedPsRoiAlign":
                sizes = {"pooled": count * element, "argmax": count * 4}
            else:
                sizes = {"pooled": count * element * given["pooled_height"] * given["pooled_width"]}
        least = SMALL_BYTES if _device(given[model]) is None else 0
        return model, {
            name: size for name, size in sizes.items() if type(size) is int and least < size <= MOST_OUTPUT_BYTES
        }
    except (KeyError, IndexError, TypeError):  # A wrong or missing argument, which the server will name.
        return model, {}
