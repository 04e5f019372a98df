"""What the engine needs from each kind of array: where it lies, its current stream, and new arrays of its kind."""

import functools
import sys
from typing import Any, TypeAlias

import numpy as np

from aftermath._backend import Inputs
from aftermath._local import core
from aftermath._tensors import QUANTISED_INPUTS, SENT_AS, STORAGE, is_cupy, is_torch, kind_of, sent_as
from aftermath.errors import InvalidArgumentError

# The frameworks' names for the API's types.
KINDS = {name: np.dtype(storage).name for name, storage in STORAGE.items()} | {"BF16": "bfloat16"}
# What each kind of element becomes on its own device. uint64 goes by the host, which checks its range.
CONVERTED_TO = {kind: KINDS[dtype] for kind, dtype in SENT_AS.items() if kind != "uint64"}
# DLPack's numbers for plain and managed CUDA memory, and for the default stream.
CUDA_DEVICE_TYPES = (2, 13)
DEFAULT_STREAM = 1

Shape = tuple[int, ...]


class Framework:
    """Any array with `__dlpack__`, such as JAX's. It has no current stream, and may not be written."""

    has_writable_arrays = False

    def gpu_of(self, value: Any) -> int | None:
        device_type, index = value.__dlpack_device__()
        return int(index) if device_type in CUDA_DEVICE_TYPES else None

    def current_stream(self, gpu: int) -> int:  # noqa: ARG002
        return 0

    def export(self, value: Any, stream: int | None) -> Any:
        """Gives a DLPack capsule in C order and of one of the API's types, or `value` if the host must convert it.

        Its data is ready on `stream`, which is None for an array on the host.
        """
        if hasattr(value, "astype"):
            if (kind := kind_of(value.dtype)) not in CONVERTED_TO:
                return value
            value = self._converted(value, CONVERTED_TO[kind])
        return value.__dlpack__(stream=None if stream is None else stream or DEFAULT_STREAM)

    def unsigned(self, value: Any) -> Any:
        """The bytes of an int8 array, which `export` would widen."""
        return value.view("uint8")

    def _converted(self, value: Any, kind: str) -> Any:
        return value if kind_of(value.dtype) == kind else value.astype(kind)

    def empty(self, gpu: int | None, dtype: str, shape: Shape) -> tuple[Any, int]:
        """Gives a new array and its address."""
        assert gpu is not None
        return core.empty_on_gpu(gpu, dtype, shape)


class Numpy(Framework):
    has_writable_arrays = True

    def empty(self, gpu: int | None, dtype: str, shape: Shape) -> tuple[Any, int]:  # noqa: ARG002
        array = np.empty(shape, KINDS[dtype])  # Whoever has passed BF16 has taught NumPy its name.
        return array, array.ctypes.data


class Torch(Framework):
    has_writable_arrays = True

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        self._types = {dtype: getattr(self._torch, kind) for dtype, kind in KINDS.items()}
        self._device = functools.cache(lambda gpu: self._torch.device("cpu" if gpu is None else f"cuda:{gpu}"))
        self._converted_to = {getattr(self._torch, a): getattr(self._torch, b) for a, b in CONVERTED_TO.items()}

    def gpu_of(self, value: Any) -> int | None:
        return value.get_device() if value.is_cuda else None

    def current_stream(self, gpu: int) -> int:
        return int(self._torch.cuda.current_stream(gpu).cuda_stream)

    def export(self, value: Any, stream: int | None) -> Any:  # noqa: ARG002
        dtype = self._converted_to.get(value.dtype)
        if dtype is None or value.layout is not self._torch.strided or not (value.is_cuda or value.is_cpu):
            return value
        return self._torch.utils.dlpack.to_dlpack((value if value.dtype is dtype else value.to(dtype)).contiguous())

    def unsigned(self, value: Any) -> Any:
        return value.view(self._torch.uint8)

    def empty(self, gpu: int | None, dtype: str, shape: Shape) -> tuple[Any, int]:
        tensor = self._torch.empty(shape, dtype=self._types[dtype], device=self._device(gpu))
        return tensor, tensor.data_ptr()


class Cupy(Framework):
    has_writable_arrays = True

    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def current_stream(self, gpu: int) -> int:
        return int(self._cupy.cuda.get_current_stream(gpu).ptr)

    def export(self, value: Any, stream: int | None) -> Any:
        with value.device:
            return super().export(value, stream)

    def _converted(self, value: Any, kind: str) -> Any:
        return value.astype(kind, order="C", copy=False)

    def empty(self, gpu: int | None, dtype: str, shape: Shape) -> tuple[Any, int]:
        with self._cupy.cuda.Device(gpu):
            array = self._cupy.empty(shape, KINDS[dtype])
        return array, array.data.ptr


NUMPY = Numpy()
_FRAMEWORKS: dict[type, Framework] = {}


def framework_of(value: Any) -> Framework:
    """Lists, and all else that only NumPy can read, count as NumPy's."""
    if (framework := _FRAMEWORKS.get(type(value))) is None:
        framework = _FRAMEWORKS[type(value)] = _recognise(value)
    return framework


def _recognise(value: Any) -> Framework:
    if is_torch(value):
        return _one(Torch)
    if is_cupy(value):
        return _one(Cupy)
    return _one(Framework) if hasattr(value, "__dlpack_device__") and not isinstance(value, np.ndarray) else NUMPY


@functools.cache
def _one(kind: type[Framework]) -> Framework:
    return kind()


Placement: TypeAlias = tuple[Inputs, int | None, int, Any]
"""A call's inputs as the compiled module takes them, its GPU and stream, and the input whose kind of array the outputs
that stay on the device are."""


def place(inputs: Inputs) -> Placement:
    """A call runs on the GPU and stream of its first input that lies on one, or else on the CPU."""
    if placement := core.place(inputs, QUANTISED_INPUTS):
        return placement
    found = _PlacementByFrameworks(inputs)
    return found.inputs, found.gpu, found.stream, found.first


class _PlacementByFrameworks:
    def __init__(self, inputs: Inputs) -> None:
        self.gpu: int | None = None
        self.stream = 0
        self.first: Any = next(iter(inputs.values()), None)
        self.inputs = {name: self._export(name, value) for name, value in inputs.items()}

    def _export(self, name: str, value: Any) -> Any:
        """The compiled module converts on the host whatever is left as it came, or refuses it as a client would."""
        if (framework := framework_of(value)) is NUMPY:
            return value
        try:
            gpu = framework.gpu_of(value)
            if gpu is not None and self.gpu is None:
                self.gpu, self.stream, self.first = gpu, framework.current_stream(gpu), value
            elif gpu is not None and self._has_another_stream(framework, gpu):
                raise InvalidArgumentError(
                    f"{name}: its framework's current stream is not that of the other inputs; expected one stream"
                )
            stream = None if gpu is None else self.stream
            if kind_of(getattr(value, "dtype", None)) == "int8" and sent_as(name, "int8") == "INT8":
                return "INT8", framework.export(framework.unsigned(value), stream)
            return framework.export(value, stream)
        except BufferError as error:
            raise InvalidArgumentError(f"{name}: {error}") from error

    def _has_another_stream(self, framework: Framework, gpu: int) -> bool:
        is_another = framework.has_writable_arrays and framework is not framework_of(self.first)
        return is_another and framework.current_stream(gpu) != self.stream
