"""The two clients. Each operator is declared once, in `aftermath._operators`, and becomes a method of both."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from aftermath._connection import AsyncConnection, BlockingConnection
from aftermath._exchange import Call
from aftermath._operators import detection, panoptic, roi, service

P = ParamSpec("P")
R = TypeVar("R")


def _blocking(declare: Callable[P, Call[R]]) -> Callable[Concatenate[BlockingConnection, P], R]:
    def method(self: BlockingConnection, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._call(declare(*args, **kwargs))

    _document(method, declare)
    return method


def _asyncio(declare: Callable[P, Call[R]]) -> Callable[Concatenate[AsyncConnection, P], Coroutine[Any, Any, R]]:
    async def method(self: AsyncConnection, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._call(declare(*args, **kwargs))

    _document(method, declare)
    return method


def _document(method: Any, declare: Callable[..., Any]) -> None:
    """Gives `help` and notebooks the declaration's text and signature, with its shared options spelled out."""
    functools.update_wrapper(method, declare, assigned=("__name__", "__qualname__", "__doc__"))
    signature = inspect.signature(declare)
    *named, shared = signature.parameters.values()
    (options,) = shared.annotation.__args__
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
    method.__signature__ = inspect.Signature(
        [
            inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY),
            *named,
            *(keyword(name, annotation=annotation) for name, annotation in options.__annotations__.items()),
        ],
        return_annotation=signature.return_annotation.__args__[0],
    )
    method.__doc__ = _with_options(declare, options)


def _with_options(declare: Callable[..., Any], options: type) -> str:
    groups = [options]
    for group in groups:
        groups += [base for base in getattr(group, "__orig_bases__", ()) if base.__module__.startswith("aftermath.")]
    return "\n\n".join(inspect.cleandoc(part.__doc__) for part in (declare, *groups) if part.__doc__)


class Client(BlockingConnection):
    """A blocking client, which threads may share.

    ```python
    with Client("127.0.0.1:50051") as client:
        (found,) = client.detect(head, layout="yolov8", num_classes=80)
    ```
    """

    info = _blocking(service.info)
    detect = _blocking(detection.detect)
    nms = _blocking(detection.nms)
    panoptic_merge = _blocking(panoptic.panoptic_merge)
    panoptic_deeplab = _blocking(panoptic.panoptic_deeplab)
    roi_pool = _blocking(roi.roi_pool)
    roi_align = _blocking(roi.roi_align)
    mask_targets = _blocking(roi.mask_targets)
    rotated_ps_roi_align = _blocking(roi.rotated_ps_roi_align)


class AsyncClient(AsyncConnection):
    """The same methods as `Client`, as coroutines. Cancelling a task stops its work on the server.

    ```python
    async with AsyncClient("127.0.0.1:50051") as client:
        (found,) = await client.detect(head, layout="yolov8", num_classes=80)
    ```
    """

    info = _asyncio(service.info)
    detect = _asyncio(detection.detect)
    nms = _asyncio(detection.nms)
    panoptic_merge = _asyncio(panoptic.panoptic_merge)
    panoptic_deeplab = _asyncio(panoptic.panoptic_deeplab)
    roi_pool = _asyncio(roi.roi_pool)
    roi_align = _asyncio(roi.roi_align)
    mask_targets = _asyncio(roi.mask_targets)
    rotated_ps_roi_align = _asyncio(roi.rotated_ps_roi_align)
