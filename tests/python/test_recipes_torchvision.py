"""The manual's recipes for torchvision's detectors, against the models' own results."""

import functools

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torchvision.models import detection

from manual import edited
from recipes import RECIPES, SIZES, recipe, run
from test_detect_torchvision import assert_same, normal, rows
from test_instance_masks import blobs, dense, differing_share
from test_keypoints import person_boxes

START = RECIPES["torchvision's detectors"]
IMAGES = [torch.zeros(3, *size) for size in SIZES]
SMALL = {"min_size": 160, "max_size": 256}


def with_noise(module, *spreads):
    """Random weights give nearly constant outputs, so each is replaced by noise of a scale and a shift."""

    def replace(_module, _inputs, outputs):
        rng, is_single = np.random.default_rng(len(spreads)), torch.is_tensor(outputs)
        pairs = zip([outputs] if is_single else outputs, spreads, strict=True)
        noise = [normal(rng, output.shape, *spread) for output, spread in pairs]
        return noise[0] if is_single else noise

    module.register_forward_hook(replace)


def built(name, **settings):
    """Its backbone only works out the shapes of its features, and gives zeros."""
    torch.manual_seed(0)
    model = getattr(detection, name)(weights=None, weights_backbone=None, **settings).eval().requires_grad_(False)
    shapes = model.backbone.to("meta")(model.transform(IMAGES)[0].tensors.to("meta"))
    model.backbone.forward = lambda _: {level: torch.zeros(features.shape) for level, features in shapes.items()}
    return model


@functools.cache
def one_stage(name, logit_shift, *regression_spreads):
    model = built(name, **{} if name.startswith("ssd") else SMALL)
    with_noise(model.head.classification_head, (2, logit_shift))
    with_noise(model.head.regression_head, *regression_spreads)
    return model, rows(model(IMAGES))


def assert_as_the_model(code, client, model, expected):
    assert_same(run(START + code, client, model=model, images=IMAGES, sizes=SIZES), expected)


@recipe("RetinaNet")
def test_retinanet(code, client):
    assert_as_the_model(code, client, *one_stage("retinanet_resnet50_fpn", -9, (0.4, 0)))


@recipe("FCOS")
def test_fcos(code, client):
    assert_as_the_model(code, client, *one_stage("fcos_resnet50_fpn", -7, (0.5, 3), (1, 0)))


@recipe("SSD")
@pytest.mark.parametrize(("layout", "name"), [("ssd", "ssd300_vgg16"), ("ssdlite", "ssdlite320_mobilenet_v3_large")])
def test_ssd(code, client, layout, name):
    assert_as_the_model(edited(code, '"ssd"', f'"{layout}"'), client, *one_stage(name, 0, (1, 0)))


@functools.cache
def two_stages():
    """Mask R-CNN, its results, and what its parts gave on the way."""
    model, seen = built("maskrcnn_resnet50_fpn", **SMALL), {}
    heads, rng = model.roi_heads, np.random.default_rng(0)
    with_noise(heads.box_predictor, (0.9, 0), (1, 0))
    # Smooth masks say more about outlines than noise does.
    masks = torch.from_numpy(blobs(rng, 91, 28, 28, shift=2))
    heads.mask_head.forward = lambda pooled: pooled
    heads.mask_predictor.forward = lambda pooled: masks.expand(len(pooled), -1, -1, -1)
    proposals = [torch.from_numpy(person_boxes(rng, count)) / 5 for count in (40, 30)]
    model.rpn.forward = lambda *_: (proposals, {})
    for part in (model.rpn, heads.box_predictor, heads.mask_predictor):
        part.register_forward_hook(lambda part, _, outputs: seen.update({part: outputs}))
    return model, model(IMAGES), seen


@recipe("Faster R-CNN")
def test_faster_rcnn(code, client):
    model, expected, seen = two_stages()
    proposals, _ = seen[model.rpn]
    logits, deltas = (rows.split(list(map(len, proposals))) for rows in seen[model.roi_heads.box_predictor])
    lists = {"logits": logits, "deltas": deltas, "proposals": proposals}
    padded = {name: pad_sequence(list(parts), batch_first=True) for name, parts in lists.items()}
    assert_same(run(START + code, client, model=model, images=IMAGES, sizes=SIZES, **padded), rows(expected))


@recipe("Mask R-CNN")
def test_mask_rcnn(code, client):
    model, expected, seen = two_stages()
    columns = {name: torch.cat([image[name] for image in expected]) for name in ("boxes", "scores", "labels")}
    counts = [len(image["boxes"]) for image in expected]
    results = run(code, client, logits=seen[model.roi_heads.mask_predictor], sizes=SIZES, counts=counts, **columns)
    for found, theirs in zip(results, expected, strict=True):
        assert found.classes.tolist() == theirs["labels"].tolist()
        # torchvision rounds each box to whole pixels, which moves much of a small mask.
        large = (found.boxes[:, 2:] - found.boxes[:, :2]).min(1) > 60
        assert differing_share(dense(found)[large], theirs["masks"][large, 0].numpy() > 0.5) < 0.08
