"""The RoI operators against torchvision and ONNX Runtime."""

import numpy as np
import pytest
import torch
from torchvision import ops

from aftermath_bench.peers.onnx_runtime import node

# The interpolating operators' tolerance, for features of about unit size.
CLOSE = {"rtol": 0, "atol": 5e-5}
MAPS = [(2, 8, 25, 38), (1, 3, 1, 1), (3, 37, 7, 5), (1, 1, 1, 64), (2, 70, 40, 33)]
BINS = [(7, 7), (1, 1), (2, 5), (14, 14)]


def regions(rng, shape, scale, half_inverted=True):
    """Ordinary ones, then: the whole map, off each side, across each edge, inverted, empty, and on half pixels."""
    images, _, height, width = shape
    corner = rng.uniform(0, 1, (40, 2))
    ordinary = np.hstack([corner, corner + rng.uniform(0, 1, (40, 2)) * (1 - corner)])
    awkward = [
        [0, 0, 1, 1], [-3, 0, -2, 1], [2, 0, 3, 1], [0, -3, 1, -2], [0, 2, 1, 3], [-0.4, -0.3, 0.5, 0.6],
        [0.5, 0.4, 1.7, 1.3], [-2, -2, 3, 3], [0.8, 0.9, 0.2, 0.1], [0.5, 0.5, 0.5, 0.5],
    ]  # fmt: skip
    awkward += [[0.8, 0.1, 0.2, 0.9]] if half_inverted else []
    boxes = np.vstack([ordinary, awkward]) * [width, height, width, height]
    boxes = np.vstack([boxes, [0.5, 0.5, 2.5, 1.5], [-0.5, -1.5, 0.5, 3.5]]) / scale
    return np.hstack([rng.integers(images, size=(len(boxes), 1)), boxes]).astype(np.float32)


def torchvision_takes_half_inverted(sampling_ratio, aligned):
    """Otherwise it tries to allocate a negative number of samples."""
    return sampling_ratio > 0 or not aligned


def inputs(rng, shape, scale, half_inverted=True):
    return torch.from_numpy(rng.standard_normal(shape, np.float32)), torch.from_numpy(
        regions(rng, shape, scale, half_inverted)
    )


def bins(size):
    return {"pooled_height": size[0], "pooled_width": size[1]}


@pytest.mark.parametrize("shape", MAPS, ids=str)
@pytest.mark.parametrize("scale", [1, 1 / 16, 0.3])
def test_roi_pool_is_torchvisions(client, rng, shape, scale):
    features, rois = inputs(rng, shape, scale)
    for size in BINS:
        pooled = client.roi_pool(features, rois, **bins(size), spatial_scale=scale)
        torch.testing.assert_close(pooled, ops.roi_pool(features, rois, size, scale), rtol=0, atol=0)


@pytest.mark.parametrize("shape", MAPS, ids=str)
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("sampling_ratio", [-1, 0, 1, 2, 3])
def test_roi_align_is_torchvisions(client, rng, shape, aligned, sampling_ratio):
    for size, scale in zip(BINS, [1 / 16, 1, 0.3, 1 / 4], strict=True):
        features, rois = inputs(rng, shape, scale, torchvision_takes_half_inverted(sampling_ratio, aligned))
        options = {"spatial_scale": scale, "sampling_ratio": sampling_ratio, "aligned": aligned}
        pooled = client.roi_align(features, rois, **bins(size), **options)
        torch.testing.assert_close(pooled, ops.roi_align(features, rois, size, **options), **CLOSE)


@pytest.mark.parametrize("op", ["roi_pool", "roi_align"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("channels_last", [False, True])
def test_every_type_and_layout_rounds_torchvisions_fp32_result(client, rng, op, dtype, channels_last):
    features, rois = inputs(rng, MAPS[-1], 1)
    features = features.to(dtype)
    sent = features.permute(0, 2, 3, 1) if channels_last else features
    pooled = getattr(client, op)(sent, rois, **bins((3, 4)), channels_last=channels_last)
    expected = getattr(ops, op)(features.float(), rois, (3, 4)).to(dtype)
    torch.testing.assert_close(pooled, expected, rtol=torch.finfo(dtype).eps, atol=CLOSE["atol"])


@pytest.mark.parametrize("op", ["roi_pool", "roi_align"])
def test_no_rois_give_torchvisions_shape(client, op):
    features, rois = torch.ones(1, 3, 4, 4), torch.empty(0, 5)
    assert getattr(client, op)(features, rois, **bins((2, 3))).shape == getattr(ops, op)(features, rois, (2, 3)).shape


@pytest.mark.parametrize("shape", MAPS, ids=str)
def test_roi_pool_is_onnx_runtimes(client, rng, shape):
    features, rois = (tensor.numpy() for tensor in inputs(rng, shape, 0.25))
    expected = node("MaxRoiPool", {"x": features, "rois": rois}, pooled_shape=[3, 4], spatial_scale=0.25)()
    np.testing.assert_array_equal(client.roi_pool(features, rois, **bins((3, 4)), spatial_scale=0.25), expected)


@pytest.mark.parametrize("shape", MAPS, ids=str)
@pytest.mark.parametrize(("aligned", "mode"), [(True, "half_pixel"), (False, "output_half_pixel")])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_is_onnx_runtimes(client, rng, shape, aligned, mode, sampling_ratio):
    features, rois = (tensor.numpy() for tensor in inputs(rng, shape, 0.25))
    rois = rois[(rois[:, 3:] >= rois[:, 1:3]).all(1)]  # ONNX does not define an inverted RoI.
    options = {"spatial_scale": 0.25, "sampling_ratio": sampling_ratio}
    feeds = {"x": features, "rois": rois[:, 1:].copy(), "images": rois[:, 0].astype(np.int64)}
    expected = node(
        "RoiAlign", feeds, output_height=3, output_width=4, coordinate_transformation_mode=mode, **options
    )()
    np.testing.assert_allclose(
        client.roi_align(features, rois, **bins((3, 4)), aligned=aligned, **options), expected, **CLOSE
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.uint8, torch.bool], ids=str)
@pytest.mark.parametrize(("sampling_ratio", "aligned"), [(2, False), (-1, True), (1, False)])
def test_mask_targets_are_torchvisions_roi_align_of_the_matched_masks(client, rng, dtype, sampling_ratio, aligned):
    masks = torch.from_numpy(rng.random((2, 3, 30, 41)) < 0.5).to(dtype)
    half_inverted = torchvision_takes_half_inverted(sampling_ratio, aligned)
    rois = torch.from_numpy(np.stack([regions(rng, masks.shape, 1, half_inverted)[:, 1:] for _ in masks]))
    matches, classes = (torch.from_numpy(rng.integers(-1, limit, rois.shape[:2])) for limit in (3, 5))
    sampling = {"sampling_ratio": sampling_ratio, "aligned": aligned}
    options = {"num_classes": 5, "mask_height": 6, "mask_width": 9, **sampling}

    planes = matches.clamp(min=0) + torch.tensor([[0], [3]])
    indexed = torch.cat([planes[..., None], rois], 2).flatten(0, 1)
    targets = ops.roi_align(masks.float().view(6, 1, 30, 41), indexed, (6, 9), **sampling).view(2, -1, 1, 6, 9)
    targets *= (matches >= 0)[..., None, None, None]
    weights = ((classes[..., None] == torch.arange(5)) & (matches >= 0)[..., None]).float()

    full = client.mask_targets(rois, masks, matches, classes, **options)
    torch.testing.assert_close(full.targets, targets.expand(-1, -1, 5, -1, -1), **CLOSE)
    assert torch.equal(full.weights, weights[..., None, None].expand_as(full.targets))
    compact = client.mask_targets(rois, masks, matches, classes, **options, compact=True)
    torch.testing.assert_close(compact.targets, targets[:, :, 0], **CLOSE)
    assert torch.equal(compact.weights, weights.sum(2))


def test_upright_quads_give_torchvisions_position_sensitive_roi_align(client, rng):
    """An upright quad has one sample a bin, at its centre."""
    features = torch.from_numpy(rng.standard_normal((1, 6 * 4, 32, 64), np.float32))
    y1, x1, y2, x2 = 4, 10, 20, 43
    quad = torch.tensor([[y1, x1], [y1, x2], [y2, x2], [y2, x1]]) / torch.tensor([32, 64])
    pooled, argmax = client.rotated_ps_roi_align(features, quad.view(1, 1, 8), [[0]], grid_height=2, grid_width=3)
    # torchvision keeps a channel's bins together, and measures from the pixels' corners.
    by_channel = features.unflatten(1, (6, 4)).transpose(1, 2).flatten(1, 2)
    expected = ops.ps_roi_align(by_channel, [torch.tensor([[x1, y1, x2, y2]]) + 0.5], (2, 3), sampling_ratio=1)
    torch.testing.assert_close(pooled[0, 0], expected[0].flatten(1).T, **CLOSE)
    assert not argmax.any()
