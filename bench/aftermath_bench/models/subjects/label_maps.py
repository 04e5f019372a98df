"""Semantic and panoptic maps at the image's size, from small logits. The maps stay on the inputs' device."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from aftermath_bench.models import scenes
from aftermath_bench.models.row import Contest, Peers, Row, Setting
from aftermath_bench.models.scenes import HD, resize

Size = tuple[int, int]
MOST_DIFFERING = 1e-4  # The share of pixels where rounding may choose another label than PyTorch's does.
THRESHOLD = 0.8


def _processor(name: str) -> Any:
    import transformers  # noqa: PLC0415  It takes seconds, and only the peers need it.

    return getattr(transformers, f"{name}ImageProcessor")()


def _check(ours: torch.Tensor, expected: torch.Tensor) -> None:
    if (share := (ours != expected).float().mean().item()) > MOST_DIFFERING:
        raise RuntimeError(f"{share:.2%} of the labels differ from PyTorch's")


def _semantic(scene: str, classes: int, cells: Size, size: Size, setting: Setting) -> Contest:
    parts, labels = scenes.segments(scene, *cells)
    maps = scenes.noise(setting.rng, classes, *cells) - 8
    np.maximum.at(maps, labels % classes, parts + scenes.noise(setting.rng, len(parts), *cells))
    logits, sizes = setting.tensor(maps[None]), np.array([size])

    def lean(logits: torch.Tensor) -> torch.Tensor:
        return resize(logits, size).argmax(1).to(torch.uint8)

    def peers() -> Peers:
        library = _processor("Segformer").post_process_semantic_segmentation
        yield "library", lambda: library(SimpleNamespace(logits=logits), [size])
        for fused in setting.compiled(lean):
            yield "compiled", functools.partial(fused, logits)

    return Contest(
        lambda: setting.engine.semantic_map(logits, sizes), lambda got: _check(got[0].tensor, lean(logits)[0]), peers
    )


def _library(task: str, scores: torch.Tensor, masks: torch.Tensor, size: Size, **options: Any) -> Callable[[], Any]:
    function = getattr(_processor("Mask2Former"), f"post_process_{task}_segmentation")
    outputs = SimpleNamespace(class_queries_logits=scores, masks_queries_logits=masks)
    return lambda: function(outputs, target_sizes=[size], **options)


def _semantic_from_queries(setting: Setting) -> Contest:
    scores, masks = map(setting.tensor, scenes.queries(setting.rng, "ade_16869", 100, 150, (128, 128)))
    sizes = np.array([HD])

    def lean(scores: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        return resize(torch.einsum("nqc,nqhw->nchw", scores.softmax(2)[..., :-1], masks.sigmoid()), HD).argmax(1)

    def peers() -> Peers:
        yield "library", _library("semantic", scores, masks, HD)
        yield "lean", lambda: lean(scores, masks)
        for fused in setting.compiled(lean):
            yield "compiled", functools.partial(fused, scores, masks)

    return Contest(
        lambda: setting.engine.semantic_map(masks, sizes, class_logits=scores),
        lambda got: _check(got[0].tensor, lean(scores, masks)[0]),
        peers,
    )


def _panoptic(scene: str, count: int, classes: int, cells: Size, size: Size, setting: Setting) -> Contest:
    scores, masks = map(setting.tensor, scenes.queries(setting.rng, scene, count, classes, cells))
    sizes, things = np.array([size]), list(range(classes * 3 // 5))

    def paint(kept: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """Each pixel's place among the kept queries, from 1, or 0 for void."""
        probabilities = resize(kept, size)[0].sigmoid()
        winners = (probabilities * weights[:, None, None]).argmax(0)
        won = winners == torch.arange(len(weights), device=kept.device)[:, None, None]
        own = probabilities >= 0.5
        remains = won.sum((1, 2)) >= THRESHOLD * own.sum((1, 2))
        return torch.where((won & own).any(0) & remains[winners], winners + 1, 0).int()

    def lean(painter: Callable[..., torch.Tensor] = paint) -> tuple[torch.Tensor, torch.Tensor]:
        best, labels = scores[0].softmax(1).max(1)
        (kept,) = ((best > THRESHOLD) & (labels < classes)).nonzero(as_tuple=True)
        return painter(masks[:, kept], best[kept]), kept

    def check(got: Any) -> None:
        places, kept = lean()
        class_ids = scores[0, kept].argmax(1).tolist()
        labels = [255_000] * (len(class_ids) + 1)
        numbers = dict.fromkeys(things, 0)
        for place in places[places > 0].unique().tolist():
            if (class_id := class_ids[place - 1]) in numbers:
                numbers[class_id] += 1
            labels[place] = class_id * 1000 + numbers.get(class_id, 0)
        _check(got[0].tensor, setting.tensor(labels)[places])

    def peers() -> Peers:
        yield "library", _library("panoptic", scores, masks, size, label_ids_to_fuse=set(), threshold=THRESHOLD)
        yield "lean", lean
        for fused in setting.compiled(paint):
            yield "compiled", functools.partial(lean, fused)

    return Contest(lambda: setting.engine.panoptic_queries(scores, masks, sizes, thing_ids=things), check, peers)


ROWS = {
    "semantic/cityscapes": Row(functools.partial(_semantic, "predicted_street", 19, (128, 256), (1024, 2048)), 36, 30),
    "semantic/ade": Row(functools.partial(_semantic, "ade_16869", 150, (128, 128), HD), 55, 30),
    "queries/panoptic-coco": Row(functools.partial(_panoptic, "coco_439180", 100, 133, (200, 304), (480, 640)), 64, 30),
    "queries/panoptic-street": Row(
        functools.partial(_panoptic, "ade_16869", 200, 19, (256, 512), (1024, 2048)), 92, 30
    ),
    "queries/semantic": Row(_semantic_from_queries, 100, 30),
}
