"""The CUDA kernels that Aftermath replaces, from a library that the user supplies."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from aftermath_bench.case import Arrays, Case
from aftermath_bench.peers.peer import Peer, Peers, Tensors, detections, is_plain_suppression, to_numpy

PADDLE_CANDIDATES = 4096
DEEPLAB2_INSTANCES = 1024
DEEPLAB2_SCRATCH_BYTES = 1 << 26


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device="cuda")


def reading(**outputs: torch.Tensor) -> Callable[[Any], Arrays]:
    return lambda _: {name: to_numpy(tensor) for name, tensor in outputs.items()}


class Upstream:
    """Each method yields its operator's peer, if the kernel can do the case."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path.resolve()))
        self._library.upstream_nms_scratch_bytes.restype = ctypes.c_size_t

    def peers(self, case: Case, tensors: Tensors) -> Peers:
        all_fp32 = all(tensor.dtype == torch.float32 for tensor in tensors.values() if tensor.is_floating_point())
        if all_fp32 and not case.params.keys() & {"channels_last", "classes_last"} and hasattr(self, case.op):
            yield from getattr(self, case.op)(case, tensors)

    def _bind(self, op: str, *arguments: Any) -> Callable[[], Any]:
        def convert(value: Any) -> Any:
            if isinstance(value, torch.Tensor):
                return ctypes.c_void_p(value.data_ptr())
            return ctypes.c_float(value) if isinstance(value, float) else value

        function, converted = getattr(self._library, f"upstream_{op}"), [convert(value) for value in arguments]
        # Returning the arguments keeps their memory alive.
        return lambda: (function(None, *converted), arguments)

    def nms(self, case: Case, tensors: Tensors) -> Peers:
        params, scores = case.params, tensors["scores"]
        if not is_plain_suppression(case):
            return
        threshold = params.get("score_threshold", 0.0)
        above = (scores > threshold).sum(2)
        keep = params.get("max_detections", min(int(above.sum(1).max()), PADDLE_CANDIDATES))
        # The smallest that leaves the answer whole.
        top_k = max(min(params.get("top_k", int(above.max())), int(above.max())), keep)
        if top_k > min(PADDLE_CANDIDATES, params.get("top_k", top_k), scores.shape[2]):
            return
        images = len(scores)
        scratch = empty(self._library.upstream_nms_scratch_bytes(*scores.shape, top_k), dtype=torch.uint8)
        counts, classes = empty(images, dtype=torch.int32), empty(images, keep)
        indices, valid = empty(2, images, keep, dtype=torch.int32)
        settings = (top_k, keep, threshold, params["iou_threshold"], 1)
        outputs = (counts, empty(images, keep, 4), empty(images, keep), classes, indices, valid)
        run = self._bind("nms", scratch, tensors["boxes"], scores, *scores.shape, *settings, *outputs)

        def answer(_: Any) -> Arrays:
            return detections((indices[i, :n] % scores.shape[2], classes[i, :n]) for i, n in enumerate(counts.tolist()))

        yield Peer("paddle", run, answer)

    def panoptic_merge(self, case: Case, tensors: Tensors) -> Peers:
        semantic, instance = tensors["semantic"].int(), tensors["instance"].int()
        if instance.max() >= DEEPLAB2_INSTANCES:
            return
        merged, things = torch.empty_like(semantic), torch.tensor(case.params["thing_ids"], dtype=torch.int32)
        settings = [case.params[name] for name in ("label_divisor", "stuff_area_limit", "void_label")]
        scratch = empty(DEEPLAB2_SCRATCH_BYTES, dtype=torch.uint8)
        run = self._bind(case.op, scratch, semantic, instance, *merged.shape, things, len(things), *settings, merged)
        yield Peer("deeplab2", run, reading(panoptic=merged))

    def roi_pool(self, case: Case, tensors: Tensors) -> Peers:
        features, rois = tensors["features"], tensors["rois"]
        size = (case.params["pooled_height"], case.params["pooled_width"])
        pooled = empty(len(rois), features.shape[1], *size)
        run = self._bind(
            case.op, features, rois, *features.shape, len(rois), *size, case.params["spatial_scale"], pooled
        )
        yield Peer("opencv", run, reading(pooled=pooled))

    def mask_targets(self, case: Case, tensors: Tensors) -> Peers:
        if "sampling_ratio" in case.params:
            return
        (images, rois), side, compact = tensors["matches"].shape, case.params["mask_height"], case.params["compact"]
        classes = 1 if compact else case.params["num_classes"]
        targets, weights = empty(2, images, rois, classes, side, side)
        inputs = [tensors[name].float() for name in ("rois", "masks", "matches", "classes")]
        run = self._bind(case.op, *inputs, images, classes, rois, *tensors["masks"].shape[1:], side, targets, weights)
        yield Peer(
            "mxnet", run, reading(targets=targets[:, :, 0]) if compact else reading(targets=targets, weights=weights)
        )

    def rotated_ps_roi_align(self, case: Case, tensors: Tensors) -> Peers:
        features, orders = tensors["features"], tensors["orders"]
        grid = (case.params["grid_height"], case.params["grid_width"])
        shape = (*orders.shape, grid[0] * grid[1], features.shape[1] // (grid[0] * grid[1]))
        pooled, argmax = empty(*shape), torch.zeros(shape, dtype=torch.int32, device="cuda")
        sizes = (*features.shape, orders.shape[1], *grid, int(case.params["mode"] == "MAX"))
        run = self._bind(case.op, features, tensors["rois"], orders, *sizes, pooled, argmax)
        yield Peer("upstream", run, reading(pooled=pooled))
