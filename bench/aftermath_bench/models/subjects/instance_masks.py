"""Instance masks from queries, from SAM and from Mask R-CNN. PyTorch's peers end with the places where runs start."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from torch.nn import functional

from aftermath import Detections
from aftermath_bench.models import scenes
from aftermath_bench.models.row import Contest, Peers, Row, Setting
from aftermath_bench.models.scenes import HD, UHD_8K, Maps, Size, boxes, noise, queries, resize

SIZES = np.array([HD], np.int32)
CLASSES = 80
# Only a pixel whose sample is 0 to within rounding may differ.
MOST_WRONG_PIXELS = 20


def run_starts(masks: torch.Tensor) -> torch.Tensor:
    columns = masks.mT.flatten(1)
    return (columns[:, 1:] != columns[:, :-1]).nonzero()


def resized(logits: torch.Tensor, size: Size) -> torch.Tensor:
    return logits if logits.shape[1:] == size else resize(logits[None], size)[0]


def enlarged(logits: torch.Tensor, size: Size = HD) -> torch.Tensor:
    return resized(logits[None], size)[0]


def check_masks(found: Detections, indices: list[int], mask_of: Callable[[int], torch.Tensor]) -> None:
    if sorted(found.indices.tolist()) != sorted(indices):
        raise RuntimeError(f"got the masks {found.indices.tolist()}; expected {indices}")
    for index, mask in zip(found.indices.tolist(), found.masks or [], strict=True):
        expected = mask_of(index).T
        wrong = int((torch.from_numpy(mask.to_dense().T).to(expected.device) != expected).sum())
        if wrong > MOST_WRONG_PIXELS:
            raise RuntimeError(f"{wrong} pixels of mask {index} are wrong")


def mask2former(setting: Setting) -> Contest:
    scores, masks = map(setting.tensor, queries(setting.rng, "coco_439180", 100, CLASSES, (96, 96)))
    options: dict[str, Any] = {"layout": "detr", "num_classes": CLASSES, "rescore": True, "image_sizes": SIZES}

    def mean_sigmoid(logits: torch.Tensor) -> torch.Tensor:
        return (logits.sigmoid() * (logits > 0)).sum((-2, -1)) / ((logits > 0).sum((-2, -1)) + 1e-6)

    def check(results: list[Detections]) -> None:
        best = scores[0].softmax(1)[:, :-1].amax(1)
        final = {q: float(best[q] * mean_sigmoid(enlarged(masks[0, q]))) for q in (best > 0.5).nonzero()[:, 0].tolist()}
        check_masks(results[0], [q for q in final if final[q] > 0.5], lambda query: enlarged(masks[0, query]) > 0)
        if not np.allclose(results[0].scores, [final[query] for query in results[0].indices], atol=1e-4):
            raise RuntimeError("the scores are wrong")

    def shapes(kept: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits = resize(kept, HD)[0]
        return logits > 0, mean_sigmoid(logits)

    def lean(enlarge: Callable[..., Any]) -> Any:
        best, pairs = scores[0].softmax(1)[:, :-1].flatten().topk(100)
        dense, quality = enlarge(masks[:, pairs[best >= 0.5] // CLASSES])
        return run_starts(dense), quality

    def peers() -> Peers:
        from transformers import Mask2FormerImageProcessor  # noqa: PLC0415

        outputs = SimpleNamespace(class_queries_logits=scores, masks_queries_logits=masks)
        library = Mask2FormerImageProcessor().post_process_instance_segmentation
        yield "library", partial(library, outputs, target_sizes=[HD], return_binary_maps=True)
        yield "lean", partial(lean, shapes)
        for fused in setting.compiled(shapes):
            yield "compiled", partial(lean, fused)

    return Contest(partial(setting.engine.detect, scores, mask_logits=masks, **options), check, peers)


def selected_queries(maps: Maps, count: int, cells: int, size: Size, setting: Setting) -> Contest:
    """RF-DETR-seg and SAM 3, after their selection."""
    masks = setting.tensor(maps(setting.rng, count, cells, cells))

    def lean(by_columns: Callable[..., torch.Tensor]) -> torch.Tensor:
        return run_starts(by_columns(masks).mT)

    def peers() -> Peers:
        yield "lean", partial(lean, lambda logits: (resized(logits, size) > 0).mT)
        for fused in setting.compiled(lambda logits: (resized(logits, size) > 0).mT.contiguous()):
            yield "compiled", partial(lean, fused)

    return Contest(
        partial(setting.engine.instance_masks, masks, image_sizes=np.array([size])),
        lambda results: check_masks(results[0], list(range(count)), lambda index: enlarged(masks[index], size) > 0),
        peers,
    )


def dense_masks(maps: Maps, count: int, cells: int, size: Size, setting: Setting) -> Contest:
    masks = setting.tensor(maps(setting.rng, count, cells, cells))

    def lean(logits: torch.Tensor) -> torch.Tensor:
        return resized(logits, size) > 0

    def check(results: list[Detections]) -> None:
        if (wrong := int((setting.tensor(results[0].dense_masks) != lean(masks)).sum())) > count * MOST_WRONG_PIXELS:
            raise RuntimeError(f"{wrong} pixels are wrong")

    def peers() -> Peers:
        yield "lean", partial(lean, masks)
        for fused in setting.compiled(lean):
            yield "compiled", partial(fused, masks)

    ours = partial(setting.engine.instance_masks, masks, image_sizes=np.array([size]), mask_format="dense")
    return Contest(ours, check, peers)


def sam_generator(setting: Setting) -> Contest:
    """One of the 16 batches that SAM's generator makes for an image, which fills the top 576 rows of its input."""
    content = setting.tensor(queries(setting.rng, "ade_16869", 192, CLASSES, (144, 256))[1][0]) * 3
    masks = functional.pad(content, (0, 0, 0, 112), value=-42)
    quality = setting.tensor(setting.rng.uniform(0.75, 1, 192).astype(np.float32))
    options: dict[str, Any] = {"image_sizes": SIZES, "input_height": 1024, "input_width": 1024, "resize": "top_left"}

    def is_stable(logits: torch.Tensor) -> torch.Tensor:
        return (logits > 1).sum((-2, -1)) / (logits > -1).sum((-2, -1)) >= 0.95

    def check(results: list[Detections]) -> None:
        kept = [index for index in (quality > 0.88).nonzero()[:, 0].tolist() if is_stable(enlarged(content[index]))]
        check_masks(results[0], kept, lambda index: enlarged(content[index]) > 0)

    def lean() -> torch.Tensor:
        logits = resize(resize(masks[quality > 0.88][None], (1024, 1024))[..., :576, :], HD)[0]
        return run_starts(logits[is_stable(logits)] > 0)

    def peers() -> Peers:
        from transformers import SamImageProcessor  # noqa: PLC0415

        processor = SamImageProcessor()

        def library() -> Any:
            (logits,) = processor.post_process_masks(
                masks.view(1, 64, 3, 256, 256), [HD], [(576, 1024)], binarize=False
            )
            return processor.filter_masks(logits, quality.view(64, 3), HD, [0, 0, HD[1], HD[0]])

        yield "library", library
        yield "lean", lean

    options |= {"scores": quality, "score_threshold": 0.88, "min_stability": 0.95}
    return Contest(partial(setting.engine.instance_masks, masks, **options), check, peers)


def mask_rcnn(count: int, setting: Setting) -> Contest:
    y, x = np.meshgrid(np.linspace(-1, 1, 28), np.linspace(-1, 1, 28))
    logits = 6 - 9 * np.hypot(x, y) + 2 * noise(setting.rng, count, 28, 28)
    masks = setting.tensor(logits.astype(np.float32))[:, None].sigmoid()
    places = setting.tensor(boxes(setting.rng, count))

    def by_columns(masks: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        x1, y1, x2, y2 = places.T[..., None]
        across = (torch.arange(HD[1], device=masks.device) + 0.5 - x1) / (x2 - x1) * 2 - 1
        down = (torch.arange(HD[0], device=masks.device) + 0.5 - y1) / (y2 - y1) * 2 - 1
        grid = torch.stack([across[:, :, None].expand(-1, -1, HD[0]), down[:, None].expand(-1, HD[1], -1)], 3)
        return functional.grid_sample(masks, grid, align_corners=False)[:, 0] >= 0.5

    def lean(paste: Callable[..., torch.Tensor]) -> torch.Tensor:
        return run_starts(paste(masks, places).mT)

    def peers() -> Peers:
        from torchvision.models.detection.roi_heads import paste_masks_in_image  # noqa: PLC0415

        yield "library", lambda: run_starts(paste_masks_in_image(masks, places, HD)[:, 0] > 0.5)
        for fused in setting.compiled(by_columns):
            yield "compiled", partial(lean, fused)

    return Contest(
        partial(setting.engine.instance_masks, masks, boxes=places, probabilities=True, image_sizes=SIZES),
        lambda results: check_masks(results[0], [*range(count)], lambda i: by_columns(masks[[i]], places[[i]])[0].T),
        peers,
    )


def polygons(setting: Setting, maps: Maps = scenes.objects, count: int = 30) -> Contest:
    """OpenCV starts from full-size masks on the device, and Aftermath from the small logits."""
    logits = setting.tensor(maps(setting.rng, count, 160, 160))
    ours = partial(setting.engine.instance_masks, logits, image_sizes=SIZES)
    dense = setting.tensor(ours(mask_format="dense")[0].dense_masks).byte()

    def library() -> list[Any]:
        return [cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0] for mask in dense.cpu().numpy()]

    def check(results: list[Detections]) -> None:
        for index, (polygon, contours) in enumerate(zip(results[0].polygons or [], library(), strict=True)):
            if int((dense[index] != (enlarged(logits[index]) > 0)).sum()) > MOST_WRONG_PIXELS:
                raise RuntimeError(f"the pixels of mask {index} are wrong")
            if [ring.tolist() for ring in polygon.rings] != [contour[:, 0].tolist() for contour in contours]:
                raise RuntimeError(f"the rings of mask {index} are not OpenCV's")

    return Contest(partial(ours, mask_format="polygons"), check, lambda: iter([("library", library)]))


ROWS = {
    "queries/instance": Row(mask2former, 96, 30),
    "masks/rf-detr-50": Row(partial(selected_queries, scenes.objects, 50, 96, HD), 81, 30),
    "masks/sam3-20": Row(partial(selected_queries, scenes.objects, 20, 288, HD), 63, 30),
    "masks/sam-automatic": Row(sam_generator, 240, 30),
    "masks/paste-100": Row(partial(mask_rcnn, 100), 112, 30),
    "masks/polygons-30": Row(polygons, 500, 3),
}

SWEEP = {
    "masks/tiny": Row(partial(selected_queries, scenes.noise, 1, 8, (32, 32))),
    "masks/300": Row(partial(selected_queries, scenes.objects, 300, 96, (480, 640))),
    "masks/8k": Row(partial(selected_queries, scenes.objects, 5, 256, UHD_8K)),
    "masks/smooth": Row(partial(selected_queries, scenes.noise, 10, 256, HD)),
    "masks/noise": Row(partial(selected_queries, scenes.white_noise, 10, 256, HD)),
    "masks/same-size": Row(partial(selected_queries, scenes.objects, 4, 1024, (1024, 1024))),
    "masks/same-size-noise": Row(partial(selected_queries, scenes.white_noise, 4, 1024, (1024, 1024))),
    "masks/shrinking": Row(partial(selected_queries, scenes.objects, 4, 1024, (480, 640))),
    "masks/shrinking-noise": Row(partial(selected_queries, scenes.white_noise, 4, 1024, (480, 640))),
    "masks/thumbnails": Row(partial(selected_queries, scenes.objects, 4, 1024, (96, 128))),
    "masks/dense": Row(partial(dense_masks, scenes.objects, 30, 160, HD)),
    "masks/dense-noise": Row(partial(dense_masks, scenes.white_noise, 10, 256, HD)),
    "masks/dense-same-size": Row(partial(dense_masks, scenes.objects, 30, 160, (160, 160))),
    "masks/paste-1": Row(partial(mask_rcnn, 1)),
    "masks/polygons-smooth": Row(partial(polygons, maps=scenes.noise, count=5)),
    "masks/polygons-noise": Row(partial(polygons, maps=scenes.white_noise, count=5)),
}
