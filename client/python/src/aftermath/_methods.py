"""The operators as methods over a back end, blocking or with asyncio. Each is declared in `aftermath._operators`."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from aftermath._arguments import Signature, name_the_given_type
from aftermath._backend import AsyncBackend, Backend
from aftermath._operators import Call, detection, label_maps, merging, panoptic, pose, roi, service
from aftermath._operators.detect import detect as declare_detect
from aftermath.errors import InvalidArgumentError

P = ParamSpec("P")
R = TypeVar("R")


class _Method(Generic[P, R]):
    """Makes a method of a declaration, with its text and its shared options spelled out for `help` and notebooks."""

    def __init__(self, declare: Callable[P, Call[R]]) -> None:
        self.declare = declare
        declared = inspect.signature(declare)
        *named, shared = declared.parameters.values()
        (self._options,) = shared.annotation.__args__
        keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
        named += [keyword(name, annotation=annotation) for name, annotation in self._options.__annotations__.items()]
        signature = Signature(declare.__name__, {each.name: each.annotation for each in named})
        self.split, self.features = signature.split, signature.features
        self._documented_signature = inspect.Signature(
            [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *named],
            return_annotation=declared.return_annotation.__args__[0],
        )

    def blocking(self) -> Callable[..., R]:
        op, declare, split = self.declare.__name__, self.declare, self.split

        def method(self: Operators, /, *args: Any, **kwargs: Any) -> R:
            arguments, finish = declare(*args, **kwargs)
            inputs, parameters, timeout = split(arguments)
            try:
                return finish(self._backend.run(op, inputs, parameters, timeout))
            except InvalidArgumentError as error:
                name_the_given_type(error, inputs)
                raise

        self._document(method)
        return method

    def awaitable(self) -> Callable[..., Coroutine[Any, Any, R]]:
        op, declare, split = self.declare.__name__, self.declare, self.split

        async def method(self: AsyncOperators, /, *args: Any, **kwargs: Any) -> R:
            arguments, finish = declare(*args, **kwargs)
            inputs, parameters, timeout = split(arguments)
            try:
                return finish(await self._backend.run(op, inputs, parameters, timeout))
            except InvalidArgumentError as error:
                name_the_given_type(error, inputs)
                raise

        self._document(method)
        return method

    def _document(self, method: Any) -> None:
        functools.update_wrapper(method, self.declare, assigned=("__name__", "__qualname__"))
        method.__signature__ = self._documented_signature
        groups = [self._options]
        for group in groups:
            groups += [
                base for base in getattr(group, "__orig_bases__", ()) if base.__module__.startswith("aftermath.")
            ]
        parts = (self.declare, *groups)
        method.__doc__ = "\n\n".join(inspect.cleandoc(part.__doc__) for part in parts if part.__doc__)

    if TYPE_CHECKING:  # At run time the subclasses hold plain functions instead.

        @overload
        def __get__(self, instance: "Operators", owner: type) -> Callable[P, R]: ...
        @overload
        def __get__(self, instance: "AsyncOperators", owner: type) -> Callable[P, Coroutine[Any, Any, R]]: ...
        @overload
        def __get__(self, instance: None, owner: type) -> Callable[..., Any]: ...
        def __get__(self, instance: object, owner: type) -> Any: ...


class _Declarations:
    """Type checkers and editors need each method written out. Nothing else depends on these names."""

    info = _Method(service.info)
    detect = _Method(declare_detect)
    instance_masks = _Method(detection.instance_masks)
    nms = _Method(detection.nms)
    keypoints = _Method(pose.keypoints)
    merge_boxes = _Method(merging.merge_boxes)
    panoptic_merge = _Method(panoptic.panoptic_merge)
    panoptic_deeplab = _Method(panoptic.panoptic_deeplab)
    panoptic_queries = _Method(label_maps.panoptic_queries)
    semantic_map = _Method(label_maps.semantic_map)
    roi_pool = _Method(roi.roi_pool)
    roi_align = _Method(roi.roi_align)
    mask_targets = _Method(roi.mask_targets)
    rotated_ps_roi_align = _Method(roi.rotated_ps_roi_align)


class Operators(_Declarations):
    """Every operator as a blocking method. A subclass sets the back end."""

    _backend: Backend


class AsyncOperators(_Declarations):
    """Every operator as a coroutine. A subclass sets the back end."""

    _backend: AsyncBackend


METHODS = {name: method for name, method in vars(_Declarations).items() if isinstance(method, _Method)}

for _name, _method in METHODS.items():
    setattr(Operators, _name, _method.blocking())
    setattr(AsyncOperators, _name, _method.awaitable())
