"""Semantic and panoptic maps at the image's size, from small logits. The maps stay on the inputs' device."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from aftermath_bench.models import scenes
from aftermath_bench.models.row import Contest, Peers, Row, Setting
from aftermath_bench.models.scenes import HD, UHD_8K, Maps, Size, resize

MOST_DIFFERING = 1e-4  # The share of pixels where rounding may choose another label than PyTorch's does.
THRESHOLD = 0.8


def _processor(name: str) -> Any:
    import transformers  # noqa: PLC0415  It takes seconds, and only the peers need it.

    return getattr(transformers, f"{name}ImageProcessor")()


def _check(ours: torch.Tensor, expected: torch.Tensor) -> None:
    if (share := (ours != expected).float().mean().item()) > MOST_DIFFERING:
        raise RuntimeError(f"{share:.2%} of the labels differ from PyTorch's")


def _semantic(maps: Maps, shape: tuple[int, ...], size: Size, setting: Setting, channels_last: bool = False) -> Contest:
    images, classes, height, width = shape
    values = np.stack([maps(setting.rng, classes, height, width) for _ in range(images)])
    sent = setting.tensor(np.ascontiguousarray(np.moveaxis(values, 1, 3)) if channels_last else values)
    logits, sizes = sent.movedim(3, 1) if channels_last else sent, np.array([size] * images)

    def lean(logits: torch.Tensor) -> torch.Tensor:
        resized = logits if size == (height, width) else resize(logits, size)
        return (resized.max(1).indices if classes > 1 else resized[:, 0] > 0).to(torch.uint8)

    def peers() -> Peers:
        library = _processor("Segformer").post_process_semantic_segmentation
        yield "library", lambda: library(SimpleNamespace(logits=logits), [size] * images)
        yield "lean", partial(lean, logits)
        for fused in setting.compiled(lean):
            yield "compiled", partial(fused, logits)

    return Contest(
        partial(setting.engine.semantic_map, sent, sizes, channels_last=channels_last or None),
        lambda got: _check(torch.stack([image.tensor for image in got]), lean(logits)),
        peers,
    )


def _library(task: str, scores: torch.Tensor, masks: torch.Tensor, size: Size, **options: Any) -> Callable[[], Any]:
    function = getattr(_processor("Mask2Former"), f"post_process_{task}_segmentation")
    outputs = SimpleNamespace(class_queries_logits=scores, masks_queries_logits=masks)
    return lambda: function(outputs, target_sizes=[size], **options)


def _semantic_from_queries(count: int, classes: int, cells: Size, size: Size, setting: Setting) -> Contest:
    scores, masks = map(setting.tensor, scenes.queries(setting.rng, "ade_16869", count, classes, cells))
    sizes = np.array([size])

    def lean(scores: torch.Tensor, masks: torch.Tensor) -> torch.Tensor:
        return resize(torch.einsum("nqc,nqhw->nchw", scores.softmax(2)[..., :-1], masks.sigmoid()), size).argmax(1)

    def peers() -> Peers:
        yield "library", _library("semantic", scores, masks, size)
        yield "lean", lambda: lean(scores, masks)
        for fused in setting.compiled(lean):
            yield "compiled", partial(fused, scores, masks)

    return Contest(
        lambda: setting.engine.semantic_map(masks, sizes, class_logits=scores),
        lambda got: _check(got[0].tensor, lean(scores, masks)[0]),
        peers,
    )


def _panoptic(scene: str, shape: tuple[int, int, Size], size: Size, setting: Setting, noisy: bool = False) -> Contest:
    count, classes, cells = shape
    class_logits, maps = scenes.queries(setting.rng, scene, count, classes, cells)
    if noisy:
        maps = scenes.white_noise(setting.rng, count, *cells)[None] * 4 - 6
    scores, masks = setting.tensor(class_logits), setting.tensor(maps)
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
            yield "compiled", partial(lean, fused)

    return Contest(lambda: setting.engine.panoptic_queries(scores, masks, sizes, thing_ids=things), check, peers)


STREET = partial(scenes.class_maps, "predicted_street")
ROOM = partial(scenes.class_maps, "ade_16869")

ROWS = {
    "semantic/cityscapes": Row(partial(_semantic, STREET, (1, 19, 128, 256), (1024, 2048)), 36, 30),
    "semantic/ade": Row(partial(_semantic, ROOM, (1, 150, 128, 128), HD), 55, 30),
    "queries/panoptic-coco": Row(partial(_panoptic, "coco_439180", (100, 133, (200, 304)), (480, 640)), 64, 30),
    "queries/panoptic-street": Row(partial(_panoptic, "ade_16869", (200, 19, (256, 512)), (1024, 2048)), 92, 30),
    "queries/semantic": Row(partial(_semantic_from_queries, 100, 150, (128, 128), HD), 100, 30),
}

SWEEP = {
    "semantic/tiny": Row(partial(_semantic, scenes.noise, (1, 3, 8, 8), (32, 32))),
    "semantic/8k": Row(partial(_semantic, STREET, (1, 19, 256, 512), UHD_8K)),
    "semantic/10-images": Row(partial(_semantic, STREET, (10, 19, 128, 256), (512, 1024))),
    "semantic/channels-last": Row(partial(_semantic, ROOM, (1, 150, 128, 128), HD, channels_last=True)),
    "semantic/smooth": Row(partial(_semantic, scenes.noise, (1, 19, 128, 256), HD)),
    "semantic/noise": Row(partial(_semantic, scenes.white_noise, (1, 150, 128, 128), HD)),
    "semantic/same-size": Row(partial(_semantic, ROOM, (1, 21, 520, 520), (520, 520))),
    "semantic/same-size-last": Row(partial(_semantic, ROOM, (1, 21, 520, 520), (520, 520), channels_last=True)),
    "semantic/same-size-noise": Row(partial(_semantic, scenes.white_noise, (1, 21, 520, 520), (520, 520))),
    "semantic/shrinking": Row(partial(_semantic, STREET, (1, 19, 1024, 1024), (240, 320))),
    "semantic/one-class": Row(partial(_semantic, scenes.objects, (1, 1, 320, 320), HD)),
    "semantic/one-class-same-size": Row(partial(_semantic, scenes.objects, (1, 1, 1024, 1024), (1024, 1024))),
    "queries/panoptic-tiny": Row(partial(_panoptic, "coco_439180", (5, 10, (16, 16)), (32, 32))),
    "queries/panoptic-1000": Row(partial(_panoptic, "coco_439180", (1000, 133, (96, 96)), HD)),
    "queries/panoptic-8k": Row(partial(_panoptic, "ade_16869", (20, 19, (256, 512)), UHD_8K)),
    "queries/panoptic-noise": Row(partial(_panoptic, "coco_439180", (100, 133, (200, 304)), (480, 640), noisy=True)),
    "queries/panoptic-shrinking": Row(partial(_panoptic, "coco_439180", (100, 133, (384, 384)), (120, 160))),
    "queries/semantic-tiny": Row(partial(_semantic_from_queries, 5, 3, (16, 16), (32, 32))),
    "queries/semantic-same-size": Row(partial(_semantic_from_queries, 200, 19, (256, 512), (256, 512))),
}
