"""NMS and YOLO post-processing on torchvision."""

import functools

import numpy as np
import torch
from torch.nn import functional
from torchvision import ops

from aftermath_bench.case import Arrays, Case
from aftermath_bench.peers.peer import Peer, Peers, Tensors, detections, is_plain_suppression, score_threshold

Found = list[tuple[torch.Tensor, ...]]
# Shifting boxes by multiples of this keeps classes, and images, apart.
APART = 2048


def peers(case: Case, tensors: Tensors) -> Peers:
    if "prototypes" in tensors:
        yield Peer(
            "pytorch", lambda: segment(case, tensors), lambda masks: {"masks": masks.mT.flatten(1).cpu().numpy()}
        )
    if case.params.get("layout") in {"END_TO_END", "DETR", "RT_DETR"}:
        yield Peer("pytorch", lambda: queries(case, tensors), lambda found: detections(row[:2] for row in found))
    if "labels" in tensors:
        yield Peer("pytorch", lambda: one_class_each(case, tensors), detections)
    if not is_plain_suppression(case):
        return
    if case.op == "nms" or case.params.get("multi_label"):
        yield Peer("pytorch", lambda: every_class(case, tensors), detections)
        return
    yield Peer("pytorch", lambda: best_class(case, tensors), lambda found: detections(row[:2] for row in found))

    def split(rows: tuple[torch.Tensor, ...]) -> Arrays:
        images, anchors, labels = rows[:3]
        limit = case.params["max_detections"]
        return detections(
            (anchors[images == i][:limit], labels[images == i][:limit]) for i in range(len(tensors["head"]))
        )

    yield Peer("pytorch-batch", lambda: best_class_at_once(case, tensors), split)


def corners(centred: torch.Tensor) -> torch.Tensor:
    centre, half = centred[..., :2].float(), centred[..., 2:].float() / 2
    return torch.cat([centre - half, centre + half], -1)


@functools.cache
def yolox_grid(height: int, width: int, device: torch.device) -> torch.Tensor:
    cells = [(x, y, step) for step in (8, 16, 32) for y in range(height // step) for x in range(width // step)]
    return torch.tensor(cells, dtype=torch.float32, device=device)


def split_head(case: Case, head: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Centres and sizes [N,A,4], and scores [N,C,A]."""
    layout = case.params["layout"]
    if head.shape[1] != case.params["num_classes"] + (4 if layout == "YOLOV8" else 5):
        head = head.mT
    geometry = head[:, :4].mT
    if layout == "YOLOV8":
        return geometry, head[:, 4:]
    if layout == "YOLOX":
        grid = yolox_grid(case.params["input_height"], case.params["input_width"], head.device)
        geometry = torch.cat([geometry[..., :2] + grid[:, :2], geometry[..., 2:].exp()], -1) * grid[:, 2:]
    return geometry, head[:, 4:5] * head[:, 5:]


def boxes_and_scores(case: Case, tensors: Tensors) -> tuple[torch.Tensor, torch.Tensor]:
    """Corners [N,M,4] and scores [N,C,M]."""
    if case.op == "detect":
        geometry, scores = split_head(case, tensors["head"])
        return corners(geometry), scores
    return tensors["boxes"].float(), tensors["scores"].mT if case.params.get("classes_last") else tensors["scores"]


def every_class(case: Case, tensors: Tensors) -> Found:
    found: Found = []
    top_k, threshold = case.params.get("top_k"), score_threshold(case)
    for boxes, scores in zip(*boxes_and_scores(case, tensors), strict=True):
        classes, indices = (scores > threshold).nonzero(as_tuple=True)
        # With many classes a generous cut costs more than it saves, and changes no detection that is kept.
        if top_k and len(indices) > top_k and (len(scores) == 1 or top_k < case.params["max_detections"]):
            best, places = scores.topk(top_k)
            classes, ranks = (best > threshold).nonzero(as_tuple=True)
            indices = places[classes, ranks]
        kept = ops.batched_nms(boxes[indices], scores[classes, indices].float(), classes, case.params["iou_threshold"])
        kept = kept[: case.params.get("max_detections")]
        found.append((indices[kept], classes[kept]))
    return found


def one_class_each(case: Case, tensors: Tensors) -> Found:
    found: Found = []
    for boxes, scores, labels in zip(tensors["boxes"], tensors["scores"], tensors["labels"], strict=True):
        kept = ops.batched_nms(boxes, scores.float(), labels, case.params["iou_threshold"])
        kept = kept[: case.params["max_detections"]]
        found.append((kept, labels[kept]))
    return found


def best_class(case: Case, tensors: Tensors) -> Found:
    """A lean form of the usual YOLO post-processing: best class, threshold, decode, NMS."""
    geometry, scores = split_head(case, tensors["head"])
    found: Found = []
    threshold = score_threshold(case)
    for centred, best, classes in zip(geometry, *scores.max(1), strict=True):
        (anchors,) = (best > threshold).nonzero(as_tuple=True)
        boxes, score, labels = corners(centred[anchors]), best[anchors].float(), classes[anchors]
        kept = ops.nms(boxes + labels[:, None] * APART, score, case.params["iou_threshold"])
        kept = kept[: case.params["max_detections"]]
        found.append((anchors[kept], labels[kept], boxes[kept], score[kept]))
    return found


def best_class_at_once(case: Case, tensors: Tensors) -> tuple[torch.Tensor, ...]:
    """One NMS call for all images, with no cap per image: the fastest that PyTorch gets."""
    geometry, scores = split_head(case, tensors["head"])
    best, classes = scores.max(1)
    images, anchors = (best > score_threshold(case)).nonzero(as_tuple=True)
    boxes, score, labels = corners(geometry[images, anchors]), best[images, anchors].float(), classes[images, anchors]
    kept = ops.nms(boxes + torch.stack([images, labels], 1).repeat(1, 2) * APART, score, case.params["iou_threshold"])
    return images[kept], anchors[kept], labels[kept], boxes[kept], score[kept]


def queries(case: Case, tensors: Tensors) -> Found:
    """The heads that need no suppression, at their default thresholds."""
    head, layout = tensors["head"], case.params["layout"]
    places = torch.arange(head.shape[1], device=head.device).expand(head.shape[:2])
    if layout == "END_TO_END":
        boxes, scores, labels = head[..., :4], head[..., 4], head[..., 5]
    elif layout == "DETR":
        boxes, (scores, labels) = corners(tensors["boxes"]), head.softmax(2)[..., :-1].max(2)
    else:
        scores, pairs = head.sigmoid().flatten(1).topk(head.shape[1])
        places, labels = pairs // head.shape[2], pairs % head.shape[2]
        boxes = corners(tensors["boxes"].take_along_dim(places[..., None], 1))
    passing = (row.nonzero()[:, 0] for row in scores > (0.25 if layout == "END_TO_END" else 0.5))
    return [tuple(part[i, kept] for part in (places, labels, boxes, scores)) for i, kept in enumerate(passing)]


def segment(case: Case, tensors: Tensors) -> torch.Tensor:
    """The dense masks of one landscape frame whose letterbox falls on whole prototype pixels."""
    (height, width), split = case.inputs["image_sizes"][0].tolist(), 4 + case.params["num_classes"]
    ((anchors, _, boxes, _),) = best_class(case, {"head": tensors["head"][:, :split]})
    prototypes = tensors["prototypes"][0]
    margin = (1 - height / width) / 2
    rows = round(margin * prototypes.shape[1])
    logits = torch.tensordot(tensors["head"][0, split:, anchors].T, prototypes[:, rows:-rows], 1)
    masks = functional.interpolate(logits[None], (height, width), mode="bilinear")[0] > 0
    boxes[:, 1::2] -= margin * case.params["input_height"]
    x1, y1, x2, y2 = (boxes * width / case.params["input_width"]).T[..., None, None]
    y, x = torch.arange(height, device=masks.device)[:, None], torch.arange(width, device=masks.device)
    return torch.logical_and(masks & ((x >= x1) & (x < x2)), (y >= y1) & (y < y2))


def exact(case: Case, tensors: Tensors) -> Arrays:
    """torchvision's NMS class by class, on boxes as they are, with ties broken as Aftermath does. Not for timing."""
    found, best = [], []
    iou_threshold = float(np.float32(case.params["iou_threshold"]))
    limit = case.params.get("max_detections")
    for boxes, scores in zip(*boxes_and_scores(case, {k: v.float() for k, v in tensors.items()}), strict=True):
        passing = scores > score_threshold(case)
        if case.op == "detect" and not case.params.get("multi_label"):
            passing &= torch.arange(len(scores))[:, None] == scores.argmax(0)
        kept = torch.zeros_like(passing)
        for label in passing.any(1).nonzero()[:, 0].tolist():
            indices = passing[label].nonzero()[:, 0]
            indices = indices[scores[label, indices].argsort(descending=True, stable=True)][: case.params.get("top_k")]
            kept[label, indices[ops.nms(boxes[indices], scores[label, indices], iou_threshold)]] = True
        classes, indices = kept.nonzero(as_tuple=True)
        order = scores[classes, indices].argsort(descending=True, stable=True)[:limit]
        found.append((indices[order], classes[order]))
        best.append(scores[found[-1][::-1]])
    return detections(found) | ({"scores": torch.cat(best).numpy()})
