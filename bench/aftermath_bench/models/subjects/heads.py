"""Detectors' heads as they are exported: with anchors, undecoded, or quantised."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

from aftermath import Detections
from aftermath_bench.case import Array, Rng
from aftermath_bench.models.row import Contest, Peers, Row, Setting
from aftermath_bench.models.scenes import HD, Size, boxes

SIDE = 640
STRIDES = (8, 16, 32)
BINS = 16
CLASSES = 80
YOLO: dict[str, Any] = {"num_classes": CLASSES, "input_height": SIDE, "input_width": SIDE}
# A raw head may take this many times as long as a decoded one of as many bytes.
RAW_ALLOWANCE = 1.3


def without_weights(make: Callable[..., Any]) -> Any:
    with torch.device("meta"):
        return make(weights=None, weights_backbone=None).eval()


def check_boxes(found: Detections, expected: Any, tolerance: float = 0.01) -> None:
    """Scores that differ only by rounding may swap, so the order is not compared."""
    expected = torch.as_tensor(expected).cpu().numpy()
    if len(found) != len(expected) or np.abs(found.boxes[:, None] - expected).max(2).min(0).max() > tolerance:
        raise RuntimeError(f"the {len(found)} boxes are not the {len(expected)} that were expected")


def retinanet(setting: Setting, size: Size = (800, 1344), mean_logit: float = -6.45) -> Contest:
    """By default 201,600 anchors of 91 classes in five levels, with about 4,000 scores above the threshold."""
    model = without_weights(detection.retinanet_resnet50_fpn)
    levels = [
        torch.empty(1, 0, *(-(-side // stride) for side in size), device=setting.device)
        for stride in (*STRIDES, 64, 128)
    ]
    counts = [9 * level.shape[2] * level.shape[3] for level in levels]
    anchors = [list(model.anchor_generator(ImageList(torch.empty(1, 0, *size), [size]), levels)[0].split(counts))]
    logits = [setting.tensor(setting.rng.standard_normal((1, count, 91), "f4") + mean_logit) for count in counts]
    deltas = [setting.tensor(setting.rng.standard_normal((1, count, 4), "f4") * 0.2) for count in counts]
    library = partial(model.postprocess_detections, {"cls_logits": logits, "bbox_regression": deltas}, anchors, [size])
    options: dict[str, Any] = {
        "layout": "retinanet",
        "num_classes": 91,
        "input_height": size[0],
        "input_width": size[1],
    }
    return Contest(
        lambda: setting.engine.detect(logits, boxes=deltas, **options),
        lambda results: check_boxes(results[0], library()[0]["boxes"]),
        lambda: iter([("library", library)]),
    )


def faster_rcnn(setting: Setting, objects: int = 40) -> Contest:
    """The box head: 25 proposals of 91 classes for each object, of which three in ten are confident."""
    count, confident = 25 * objects, 75 * objects // 10
    rng, heads = setting.rng, without_weights(detection.fasterrcnn_resnet50_fpn).roi_heads
    scores = rng.standard_normal((count, 91), "f4")
    scores[:, 0] += 8
    scores[np.arange(confident), rng.integers(1, 8, confident)] += 9
    logits, deltas = setting.tensor(scores), setting.tensor(rng.standard_normal((count, 4 * 91), "f4"))
    proposals = setting.tensor(np.tile(boxes(rng, objects), (25, 1)) + rng.uniform(-6, 6, (count, 4)).astype("f4"))
    library = partial(heads.postprocess_detections, logits, deltas, [proposals], [HD])
    options: dict[str, Any] = {"layout": "faster_rcnn", "num_classes": 91, "input_height": HD[0], "input_width": HD[1]}
    return Contest(
        lambda: setting.engine.detect(logits, boxes=deltas, anchors=proposals, max_detections=100, **options),
        lambda results: check_boxes(results[0], library()[0][0]),
        lambda: iter([("library", library)]),
    )


def ssd(setting: Setting, background: float) -> Contest:
    """SSD300: 8,732 anchors of 91 classes, whose logits are noise but for the background's."""
    size, model = (300, 300), without_weights(partial(detection.ssd300_vgg16, num_classes=91))
    levels = [torch.empty(1, 0, side, side, device=setting.device) for side in (38, 19, 10, 5, 3, 1)]
    anchors = model.anchor_generator(ImageList(torch.empty(1, 0, *size), [size]), levels)
    scores = setting.rng.standard_normal((1, len(anchors[0]), 91), "f4")
    scores[..., 0] += background
    logits, deltas = setting.tensor(scores), setting.tensor(setting.rng.standard_normal((*scores.shape[:2], 4), "f4"))
    library = partial(model.postprocess_detections, {"cls_logits": logits, "bbox_regression": deltas}, anchors, [size])
    options: dict[str, Any] = {"layout": "ssd", "num_classes": 91, "input_height": size[0], "input_width": size[1]}
    return Contest(
        lambda: setting.engine.detect(logits, boxes=deltas, max_detections=200, top_k=400, **options),
        lambda results: check_boxes(results[0], library()[0]["boxes"]),
        lambda: iter([("library", library)]),
    )


def region_proposals(setting: Setting) -> Contest:
    """All 268,569 anchors of an 800x1344 input pass the threshold, and each level's best thousand go on."""
    size, rpn = (800, 1344), without_weights(detection.fasterrcnn_resnet50_fpn).rpn
    cells = [[-(-side // stride) for side in size] for stride in (4, *STRIDES, 64)]
    logits = [setting.tensor(setting.rng.standard_normal((1, 3, *each), "f4") - 4) for each in cells]
    deltas = [setting.tensor(setting.rng.standard_normal((1, 12, *each), "f4") * 0.2) for each in cells]
    anchors = rpn.anchor_generator(ImageList(torch.empty(1, 0, *size), [size]), logits)

    def library() -> Any:
        scores, flat_deltas = detection.rpn.concat_box_prediction_layers(logits, deltas)
        proposals = rpn.box_coder.decode(flat_deltas, anchors).view(1, -1, 4)
        return rpn.filter_proposals(proposals, scores, [size], [level.numel() for level in logits])

    options: dict[str, Any] = {"layout": "rpn", "num_classes": 1, "input_height": size[0], "input_width": size[1]}
    return Contest(
        lambda: setting.engine.detect(logits, boxes=deltas, max_detections=1000, **options),
        lambda results: check_boxes(results[0], library()[0][0]),
        lambda: iter([("library", library)]),
    )


def raw_yolo(rng: Rng, objects: int = 20) -> list[Array]:
    """YOLOv8's three maps. Each object fires the nine cells round its centre, on the level that suits its size."""
    levels = [rng.standard_normal((4 * BINS + CLASSES, SIDE // stride, SIDE // stride), "f4") for stride in STRIDES]
    for level in levels:
        level[4 * BINS :] -= 9
    for _ in range(objects):
        level = levels[rng.integers(len(levels))]
        row, column = rng.integers(1, level.shape[1] - 1, 2)
        label, reach = rng.integers(CLASSES), rng.uniform(2, 8, 2)
        for down, across in np.ndindex(3, 3):
            cell, shift = level[:, row + down - 1, column + across - 1], np.array([across - 1, down - 1])
            distances = np.concatenate([reach + shift, reach - shift])
            cell[: 4 * BINS] += np.maximum(8 - 4 * (np.arange(BINS) - distances[:, None]) ** 2, 0).ravel()
            cell[4 * BINS + label] += 10
    return [level[None] for level in levels]


def decoded(levels: list[Array]) -> Array:
    """[1,4+C,A], as an export with its decoding has it."""
    parts = []
    for level, stride in zip(map(torch.from_numpy, levels), STRIDES, strict=True):
        side = torch.arange(level.shape[-1]) + 0.5
        centres = torch.stack(torch.meshgrid(side, side, indexing="xy")).flatten(1)
        before, after = (
            (level[0, : 4 * BINS].reshape(4, BINS, -1).softmax(1) * torch.arange(BINS)[:, None]).sum(1).chunk(2)
        )
        scores = level[0, 4 * BINS :].flatten(1).sigmoid()
        parts.append(torch.cat([(centres + (after - before) / 2) * stride, (before + after) * stride, scores]))
    return torch.cat(parts, 1)[None].numpy()


def quantised(array: Array, scale: float, zero_point: int) -> tuple[Array, Array]:
    """The bytes, and the floats that they stand for."""
    q = np.clip(np.rint(array / scale) + zero_point, -128, 127).astype(np.int8)
    return q, (q.astype(np.float32) - zero_point) * np.float32(scale)


def beside_a_decoded_head(setting: Setting, ours: Callable[[], Any], head: Array, size: int, **options: Any) -> Contest:
    """The peer is `detect` on the decoded `head`, with idle anchors added or left out until it has `size` bytes."""
    passes = head[0, 4:].max(0) > 0.25
    idle = np.resize(np.flatnonzero(~passes), size // head[0, :, 0].nbytes // 4 * 4 - passes.sum())
    resized = setting.tensor(np.ascontiguousarray(head[..., np.sort(np.concatenate([np.flatnonzero(passes), idle]))]))

    def plain() -> list[Detections]:
        return setting.engine.detect(resized, layout="yolov8", **YOLO, **options)

    def peers() -> Peers:
        yield "decoded", plain

    return Contest(ours, lambda results: check_boxes(results[0], plain()[0].boxes), peers)


def undecoded_yolo(setting: Setting, in_bytes: bool, channels_last: bool = False) -> Contest:
    sent = levels = raw_yolo(setting.rng)
    options = {"layout": "yolov8_raw", **YOLO}
    if in_bytes:
        sent, levels = map(list, zip(*(quantised(level, 0.1, 10) for level in levels), strict=True))
        options |= {"head_scale": 0.1, "head_zero_point": 10}
    head = [
        setting.tensor(np.ascontiguousarray(level.transpose(0, 2, 3, 1)) if channels_last else level) for level in sent
    ]
    size = sum(level.nbytes for level in sent)
    return beside_a_decoded_head(setting, partial(setting.engine.detect, head, **options), decoded(levels), size)


def quantised_yolo(setting: Setting) -> Contest:
    """Decoded, in fractions of the input and then in bytes, as TFLite has it."""
    fractions = decoded(raw_yolo(setting.rng))
    fractions[:, :4] /= SIDE
    sent, head = quantised(fractions, 0.004, -128)
    options = {"layout": "yolov8", "normalized": True, "head_scale": 0.004, "head_zero_point": -128, **YOLO}
    ours = partial(setting.engine.detect, setting.tensor(sent), **options)
    return beside_a_decoded_head(setting, ours, head, sent.nbytes, normalized=True)


def yolo_row(prepare: Callable[[Setting], Contest]) -> Row:
    """On a GPU, a decoded head's target is 45."""
    return Row(prepare, RAW_ALLOWANCE * 45, round(1 / RAW_ALLOWANCE, 2))


ROWS = {
    "detect/retinanet": Row(retinanet, 108, 8),
    "detect/faster-rcnn": Row(faster_rcnn, 60, 8),
    "detect/yolo-int8": yolo_row(quantised_yolo),
    "detect/yolo-raw": yolo_row(partial(undecoded_yolo, in_bytes=False)),
    "detect/yolo-raw-int8": yolo_row(partial(undecoded_yolo, in_bytes=True)),
    "detect/yolo-raw-int8-nhwc": yolo_row(partial(undecoded_yolo, in_bytes=True, channels_last=True)),
}

SWEEP = {
    "detect/retinanet-tiny": Row(partial(retinanet, size=(128, 128))),
    "detect/retinanet-all-pass": Row(partial(retinanet, size=(384, 640), mean_logit=-1)),
    "detect/faster-rcnn-25": Row(partial(faster_rcnn, objects=1)),
    "detect/faster-rcnn-10k": Row(partial(faster_rcnn, objects=400)),
    "detect/rpn": Row(region_proposals),
    "detect/ssd": Row(partial(ssd, background=8)),
    "detect/ssd-noise": Row(partial(ssd, background=0)),
}
