"""`detect` against the anchors and post-processing of torchvision's own detectors, on random heads."""

import functools

import numpy as np
import pytest
import torch
from torchvision.models import detection
from torchvision.models.detection.image_list import ImageList

# The padded input, whose coarse levels have uneven strides, and the two images that lie at its top left.
INPUT = (224, 288)
IMAGES = [(224, 250), (190, 288)]
PLACED = {
    "input_height": INPUT[0],
    "input_width": INPUT[1],
    "image_sizes": IMAGES,
    "image_rects": [[0, 0, width, height] for height, width in IMAGES],
}
CLASSES = 7


@functools.cache
def model(name):
    """Without weights, since only what follows the network is called."""
    with torch.device("meta"):
        return getattr(detection, name)(weights=None, weights_backbone=None, num_classes=CLASSES).eval()


def normal(rng, shape, scale=1.0, shift=0.0):
    return torch.from_numpy(rng.standard_normal(shape, "f4")) * scale + shift


def maps(rng, channels, strides, scale=1.0, shift=0.0):
    return [normal(rng, (2, channels, *(-(-size // stride) for size in INPUT)), scale, shift) for stride in strides]


def flattened(levels, channels):
    """As torchvision's heads turn their convolutions' outputs into [N,A,channels]."""
    return [level.permute(0, 2, 3, 1).reshape(len(level), -1, channels) for level in levels]


def anchors_of(generator, levels, size=INPUT):
    return generator(ImageList(torch.empty(2, 0, *size), IMAGES), levels)


def assert_same(found, expected):
    for image, (boxes, scores, labels) in zip(found, expected, strict=True):
        assert len(image) == len(boxes) > 10
        np.testing.assert_allclose(image.scores, scores, rtol=2e-6)
        # Scores that differ only by rounding may swap, so rows are paired by their boxes.
        distances = np.abs(image.boxes[:, None] - boxes.numpy()).max(2)
        if labels is not None:
            distances[image.classes[:, None] != labels.numpy()] = np.inf
        assert max(distances.min(0).max(), distances.min(1).max()) < 1e-3


def rows(results):
    return [(each["boxes"], each["scores"], each["labels"]) for each in results]


@pytest.mark.parametrize("form", ["maps", "levels", "one tensor", "sent anchors"])
def test_retinanet(client, rng, form):
    retinanet, strides = model("retinanet_resnet50_fpn"), (8, 16, 32, 64, 128)
    logit_maps, delta_maps = maps(rng, 9 * CLASSES, strides, 1.5, -6), maps(rng, 9 * 4, strides, 0.4)
    delta_maps[0][0, 2::4] = 9  # Past the limit on growth.
    logits, deltas = flattened(logit_maps, CLASSES), flattened(delta_maps, 4)
    anchors = [
        list(each.split([level.shape[1] for level in logits]))
        for each in anchors_of(retinanet.anchor_generator, logit_maps)
    ]
    assert (logits[0].sigmoid() > 0.05).sum((1, 2)).min() > retinanet.topk_candidates
    expected = retinanet.postprocess_detections({"cls_logits": logits, "bbox_regression": deltas}, anchors, IMAGES)
    inputs = {
        "maps": {"head": logit_maps, "boxes": delta_maps},
        "levels": {"head": logits, "boxes": deltas},
        "one tensor": {"head": torch.cat(logits, 1), "boxes": torch.cat(deltas, 1)},
        "sent anchors": {"head": torch.cat(logits, 1), "boxes": torch.cat(deltas, 1), "anchors": anchors[0]},
    }
    assert_same(client.detect(**inputs[form], layout="retinanet", num_classes=CLASSES, **PLACED), rows(expected))


def test_fcos(client, rng):
    fcos, strides = model("fcos_resnet50_fpn"), (8, 16, 32, 64, 128)
    logit_maps = maps(rng, CLASSES, strides, 1.5, -3.3)
    logits, centerness = flattened(logit_maps, CLASSES), flattened(maps(rng, 1, strides), 1)
    distances = [level.abs() for level in flattened(maps(rng, 4, strides, 3), 4)]
    anchors = [
        list(each.split([level.shape[1] for level in logits])) for each in anchors_of(fcos.anchor_generator, logit_maps)
    ]
    head = {"cls_logits": logits, "bbox_regression": distances, "bbox_ctrness": centerness}
    found = client.detect(
        logits, boxes=distances, objectness=centerness, layout="fcos", num_classes=CLASSES, max_detections=100, **PLACED
    )
    assert_same(found, rows(fcos.postprocess_detections(head, anchors, IMAGES)))


@pytest.mark.parametrize(
    ("layout", "name", "size", "cells"),
    [
        ("ssd", "ssd300_vgg16", 300, (38, 19, 10, 5, 3, 1)),
        ("ssdlite", "ssdlite320_mobilenet_v3_large", 320, (20, 10, 5, 3, 2, 1)),
    ],
)
def test_ssd(client, rng, layout, name, size, cells):
    ssd = model(name)
    anchors = anchors_of(ssd.anchor_generator, [torch.empty(2, 0, side, side) for side in cells], (size, size))
    logits, deltas = normal(rng, (2, len(anchors[0]), CLASSES), 1.5), normal(rng, (2, len(anchors[0]), 4))
    logits[..., 0] += 8
    logits[:, -12:, 1] += 10  # The coarsest levels have so few anchors.
    expected = ssd.postprocess_detections(
        {"cls_logits": logits, "bbox_regression": deltas}, anchors, [(size, size)] * 2
    )
    found = client.detect(
        logits,
        boxes=deltas,
        layout=layout,
        num_classes=CLASSES,
        input_height=size,
        input_width=size,
        top_k=ssd.topk_candidates,
        max_detections=ssd.detections_per_img,
    )
    assert_same(found, rows(expected))


def test_region_proposals(client, rng):
    rpn, strides = model("fasterrcnn_resnet50_fpn").rpn, (4, 8, 16, 32, 64)
    logit_maps, delta_maps = maps(rng, 3, strides, 1, -2), maps(rng, 3 * 4, strides, 0.4)
    logits, deltas = flattened(logit_maps, 1), torch.cat(flattened(delta_maps, 4), 1)
    decoded = rpn.box_coder.decode(deltas.flatten(0, 1), anchors_of(rpn.anchor_generator, logit_maps)).view(2, -1, 4)
    boxes, scores = rpn.filter_proposals(decoded, torch.cat(logits, 1), IMAGES, [level.shape[1] for level in logits])
    found = client.detect(logit_maps, boxes=delta_maps, layout="rpn", num_classes=1, max_detections=1000, **PLACED)
    assert_same(found, zip(boxes, scores, [None] * 2, strict=True))
    first_of_level = np.cumsum([level.shape[1] for level in logits])
    np.testing.assert_array_equal(found[0].classes, np.searchsorted(first_of_level, found[0].indices, "right"))


@pytest.mark.parametrize("shape", [(CLASSES * 4,), (CLASSES, 4)])
def test_faster_rcnns_box_head(client, rng, shape):
    heads = model("fasterrcnn_resnet50_fpn").roi_heads
    corners = torch.from_numpy(rng.uniform(0, 280, (2, 200, 2, 2)).astype("f4"))
    proposals = corners.sort(2).values.flatten(2)
    logits, deltas = normal(rng, (2, 200, CLASSES), 2), normal(rng, (2, 200, CLASSES * 4), 2)
    expected = heads.postprocess_detections(logits.flatten(0, 1), deltas.flatten(0, 1), list(proposals), IMAGES)
    options = {"layout": "faster_rcnn", "num_classes": CLASSES, "max_detections": 100}
    deltas = deltas.view(2, 200, *shape)
    assert_same(
        client.detect(logits, boxes=deltas, anchors=proposals, **options, **PLACED), zip(*expected, strict=True)
    )
    one = client.detect(logits[0], boxes=deltas[0], anchors=proposals[0], input_height=224, input_width=250, **options)
    assert_same(one, [[part[0] for part in expected]])
