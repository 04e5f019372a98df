"""Instance masks against a plain float64 definition, and against the functions that the models' users call."""

import runpy
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from pycocotools import mask as coco_mask
from torch.nn import functional

from aftermath import Engine, InvalidArgumentError
from aftermath._tensors import on_host
from servers import ROOT

# A pixel may fall on either side if its sample is this close to the threshold.
ROUNDING = 1e-3


def blobs(rng, count, height, width, scale=6, shift=-2):
    coarse = torch.from_numpy(rng.standard_normal((1, count, height // 6 + 2, width // 6 + 2), np.float32))
    return scale * functional.interpolate(coarse, (height, width), mode="bicubic")[0].numpy() + shift


def axis_weights(cells, size, start=0.0, end=1.0):
    """[size,cells], for an image from `start` to `end` of the input. A pixel beyond the input has NaNs."""
    centres = start + (np.arange(size) + 0.5) * (end - start) / size
    places = np.clip(centres * cells - 0.5, max(np.floor(start * cells), 0), min(np.ceil(end * cells), cells) - 1)
    weights = np.maximum(1 - np.abs(places[:, None] - np.arange(cells)), 0)
    return np.where(((centres >= 0) & (centres < 1))[:, None], weights, np.nan)


def samples(logits, size, rect=(0, 0, 1, 1)):
    rows, columns = (axis_weights(logits.shape[i - 2], size[i], rect[1 - i], rect[3 - i]) for i in range(2))
    return np.nan_to_num(rows @ logits.astype(np.float64) @ columns.T, nan=-np.inf)


def dense(found):
    return np.array([mask.to_dense() for mask in found.masks])


def assert_masks(found, expected_samples):
    masks = dense(found)
    assert masks.shape == expected_samples.shape
    assert not ((masks != (expected_samples > 0)) & (np.abs(expected_samples) > ROUNDING)).any()


def extents(masks):
    return [coco_mask.toBbox(coco_mask.encode(np.asfortranarray(mask, np.uint8))) for mask in masks] @ np.array(
        [[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, 1, 0], [0, 0, 0, 1]]
    )


def differing_share(masks, other):
    return (masks != other).sum() / (masks | other).sum()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("channels_last", [False, True])
def test_masks_are_the_definition_in_a_batch_that_enlarges_shrinks_and_crops(client, rng, dtype, channels_last):
    logits = torch.from_numpy(blobs(rng, 8, 40, 52) + rng.standard_normal((8, 40, 52), np.float32)).to(dtype)
    sizes, counts = [(131, 407), (9, 7), (40, 52), (90, 60)], [3, 2, 1, 2]
    rects = np.array([[0, 8, 64, 56], [0, 0, 64, 64], [0, 0, 64, 64], [-20, 10, 50, 90]], np.float32)
    results = client.instance_masks(
        logits.permute(1, 2, 0) if channels_last else logits,
        channels_last=channels_last,
        box_counts=counts,
        image_sizes=sizes,
        image_rects=rects,
        input_height=64,
        input_width=64,
    )
    for found, own, size, rect in zip(results, logits.float().split(counts), sizes, rects / 64, strict=True):
        assert_masks(found, samples(own.numpy(), size, rect.astype(np.float64)))
        assert found.areas.tolist() == dense(found).sum((1, 2)).tolist()
        assert found.boxes.tolist() == extents(dense(found)).tolist()
        assert found.indices.tolist() == list(range(len(own)))


@pytest.mark.parametrize("probabilities", [False, True])
def test_pasting_is_grid_sample_and_close_to_torchvision(client, rng, probabilities):
    logits = torch.from_numpy(blobs(rng, 30, 28, 28, shift=2)).view(10, 3, 28, 28)
    labels = rng.integers(3, size=10)
    corners = rng.uniform(-30, 200, (10, 2))
    boxes = torch.from_numpy(np.hstack([corners, corners + rng.uniform(5, 200, (10, 2))])).float()
    (found,) = client.instance_masks(
        logits.sigmoid() if probabilities else logits,
        labels=labels,
        boxes=boxes,
        probabilities=probabilities,
        image_sizes=(240, 320),
    )
    chosen = logits[range(10), labels, None].double().sigmoid()
    x1, y1, x2, y2 = boxes.double().T[..., None, None]
    across, down = (torch.arange(320) + 0.5 - x1) / (x2 - x1), (torch.arange(240)[:, None] + 0.5 - y1) / (y2 - y1)
    grid = torch.stack(torch.broadcast_tensors(across, down), 3) * 2 - 1
    assert_masks(found, functional.grid_sample(chosen, grid, align_corners=False)[:, 0].numpy() - 0.5)
    assert found.classes.tolist() == labels.tolist()

    # torchvision rounds each box to whole pixels.
    pasted = torchvision.models.detection.roi_heads.paste_masks_in_image(chosen.float(), boxes, (240, 320))
    assert differing_share(dense(found), pasted[:, 0].numpy() > 0.5) < 0.06


def test_pasted_boxes_may_be_in_the_inputs_pixels(client, rng):
    logits, box = blobs(rng, 1, 14, 14, shift=2), np.array([[10, 30, 50, 60]], np.float32)
    placement = {"resize": "letterbox", "input_height": 100, "input_width": 100}
    (mapped,) = client.instance_masks(logits, boxes=box, image_sizes=(100, 200), **placement)
    (direct,) = client.instance_masks(logits, boxes=(box - [0, 25, 0, 25]) * 2, image_sizes=(100, 200))
    assert mapped.areas[0] > 0
    assert mapped.masks[0].counts.tolist() == direct.masks[0].counts.tolist()


def test_sams_generator_keeps_what_transformers_keeps(client, rng):
    logits = torch.from_numpy(blobs(rng, 24, 64, 64) * rng.uniform(1, 12, (24, 1, 1))).float()
    scores, size = torch.from_numpy(rng.uniform(0.8, 1, 24)).float(), (300, 400)
    processor = transformers.SamImageProcessor()
    (large,) = processor.post_process_masks([logits[None]], [size], [(768, 1024)], binarize=False)
    stabilities = ((large[0] > 1).sum((1, 2)) / (large[0] > -1).sum((1, 2))).numpy()
    _, kept_scores, _ = processor.filter_masks(large, scores[None], size, [0, 0, 400, 300], 0.88, 0.92)

    placement = {"image_sizes": size, "resize": "top_left", "input_height": 1024, "input_width": 1024}
    (found,) = client.instance_masks(logits, scores=scores, score_threshold=0.88, min_stability=0.92, **placement)
    assert 2 < len(found) < (scores > 0.88).sum()
    assert found.scores.tolist() == kept_scores.tolist()
    np.testing.assert_allclose(found.stabilities, stabilities[found.indices], atol=1e-3)
    assert differing_share(dense(found), large[0, found.indices].numpy() > 0) < 1e-3


@pytest.mark.parametrize("class_agnostic", [False, True])
def test_suppression_is_torchvisions_by_extents_and_supervisions_by_pixels(client, rng, class_agnostic):
    y, x = np.mgrid[:24, :24]
    centres, radii = rng.uniform(6, 18, (2, 60, 1, 1)), rng.uniform(3, 8, (60, 1, 1))
    logits = (radii - np.hypot(x - centres[0], y - centres[1]) + blobs(rng, 60, 24, 24, 1, 0)).astype(np.float32)
    given = {"scores": rng.random(60, np.float32), "labels": rng.integers(2, size=60), "image_sizes": (70, 90)}
    (everything,) = client.instance_masks(logits, **given)
    given |= {"iou_threshold": 0.4, "class_agnostic": class_agnostic}

    (found,) = client.instance_masks(logits, **given)
    tensors = map(torch.from_numpy, (everything.boxes, everything.scores, everything.classes * (not class_agnostic)))
    assert found.indices.tolist() == torchvision.ops.batched_nms(*tensors, 0.4).tolist()

    (found,) = client.instance_masks(logits, overlap_of="masks", **given)
    expected = everything.to_supervision().with_nms(0.4, class_agnostic=class_agnostic, overlap_on="mask")
    assert 3 < len(found) < 50
    assert found.scores.tolist() == sorted(expected.confidence.tolist(), reverse=True)
    assert (dense(found) == dense(everything)[found.indices]).all()


def test_query_masks_are_sam3s_but_for_its_sigmoid_before_resizing(client, rng):
    scores, masks = rng.normal(0, 2, (2, 12, 1)).astype(np.float32), blobs(rng, 24, 72, 72).reshape(2, 12, 72, 72)
    boxes, sizes = rng.uniform(0.3, 0.5, (2, 12, 4)).astype(np.float32), [(270, 480), (200, 150)]
    results = client.detect(scores, boxes=boxes, mask_logits=masks, layout="rt_detr", num_classes=1, image_sizes=sizes)
    outputs = SimpleNamespace(
        pred_logits=torch.from_numpy(scores[..., 0]),
        pred_boxes=torchvision.ops.box_convert(torch.from_numpy(boxes), "cxcywh", "xyxy"),
        pred_masks=torch.from_numpy(masks),
        presence_logits=None,
    )
    library = transformers.Sam3ImageProcessor().post_process_instance_segmentation(outputs, 0.5, target_sizes=sizes)
    for found, expected, own, size in zip(results, library, masks, sizes, strict=True):
        order = expected["scores"].argsort(descending=True)
        assert_masks(found, samples(own[found.indices], size))
        np.testing.assert_allclose(found.boxes, expected["boxes"][order], atol=1e-3)
        assert differing_share(dense(found), expected["masks"][order].numpy() > 0) < 0.01


def test_rescoring_is_mask2formers(client, rng):
    scores, masks = rng.normal(0, 1, (1, 16, 5)).astype(np.float32), blobs(rng, 16, 48, 48)[None]
    scores[0, range(16), rng.integers(5, size=16)] += 4
    scores[0, 0, 0], masks[0, 0] = 20, -1
    # Transformers measures its masks at this size.
    size = (384, 384)
    (found,) = client.detect(scores, mask_logits=masks, layout="detr", num_classes=4, rescore=True, image_sizes=size)
    large = samples(masks[0, found.indices], size)
    assert_masks(found, large)
    assert found.boxes.tolist() == extents(dense(found)).tolist()
    means = [np.mean(1 / (1 + np.exp(-logits[logits > 0]))) for logits in large]
    best = torch.from_numpy(scores[0, found.indices]).double().softmax(1).amax(1).numpy()
    np.testing.assert_allclose(found.scores, best * means, atol=1e-5)

    outputs = SimpleNamespace(class_queries_logits=torch.tensor(scores), masks_queries_logits=torch.tensor(masks))
    (library,) = transformers.Mask2FormerImageProcessor().post_process_instance_segmentation(outputs)
    expected = sorted(library["segments_info"], key=lambda segment: -segment["score"])
    assert len(expected) > 5
    assert found.classes.tolist() == [segment["label_id"] for segment in expected]
    np.testing.assert_allclose(found.scores, [segment["score"] for segment in expected], atol=1e-5)


def test_without_boxes_extents_suppress_and_rows_keep_their_extras(client):
    masks = np.full((2, 4, 1, 4), -1, np.float32)
    masks[:, 0, 0, :3] = masks[:, 1, 0, :2] = masks[:, 2, 0, 3] = 1
    head = np.array([[[2, 10], [3, 11], [1, 12], [4, 13]]] * 2, np.float32)
    given = {"layout": "rt_detr", "num_classes": 1, "extra_channels": 1, "image_sizes": [(1, 4)] * 2}
    _, found = client.detect(head, mask_logits=masks, iou_threshold=0.5, global_indices=True, **given)
    assert found.indices.tolist() == [5, 6]
    assert found.extras.tolist() == [[11], [12]]
    assert found.boxes.tolist() == [[0, 0, 2, 1], [3, 0, 4, 1]]
    with pytest.raises(InvalidArgumentError, match=r"^mask_logits: got shape \[2,3,1,4\]; expected 2 images of 4"):
        client.detect(head, mask_logits=masks[:, :3], **given)
    with pytest.raises(InvalidArgumentError, match=r"^mask_logits: this input is required with rescore"):
        client.detect(head, rescore=True, **given)


def speckle_and_blobs(rng):
    """Pairs of logits and an image's size."""
    for height, width in [(1, 9), (9, 1), (2, 7), (5, 5), (23, 31)]:
        yield rng.normal(rng.uniform(-1, 1.5, (40, 1, 1)), 1, (40, height, width)).astype(np.float32), (height, width)
    yield blobs(rng, 4, 60, 60, shift=3), (170, 333)


@pytest.mark.parametrize("holes", [False, True])
def test_polygons_are_opencvs_vertex_for_vertex(client, rng, holes):
    for logits, size in speckle_and_blobs(rng):
        (runs,) = client.instance_masks(logits, image_sizes=size)
        (found,) = client.instance_masks(logits, image_sizes=size, mask_format="polygons", polygon_holes=holes)
        for polygon, mask in zip(found.polygons, dense(runs).astype(np.uint8), strict=True):
            contours, _ = cv2.findContours(mask, cv2.RETR_LIST if holes else cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            assert [ring.tolist() for ring in polygon.rings] == [contour[:, 0].tolist() for contour in contours]
            if not holes or not contours:
                continue
            assert (polygon.to_dense() == mask).all()
            tree, hierarchy = cv2.findContours(mask, cv2.RETR_TREE, cv2.CHAIN_APPROX_SIMPLE)
            assert with_parents(polygon.rings, polygon.parents) == with_parents(tree, hierarchy[0, :, 3])


def with_parents(rings, parents):
    return {(ring.tobytes(), rings[i].tobytes() if i >= 0 else None) for ring, i in zip(rings, parents, strict=True)}


def test_simplified_rings_stay_within_the_tolerance_with_about_opencvs_vertices(client, rng):
    given = {"mask_logits": blobs(rng, 3, 30, 30), "image_sizes": (300, 400), "mask_format": "polygons"}
    (exact,), (simple,) = client.instance_masks(**given), client.instance_masks(polygon_tolerance=1.5, **given)
    rings, kept = ([ring for polygon in found.polygons for ring in polygon.rings] for found in (exact, simple))
    for ring, fewer in zip(rings, kept, strict=True):
        remaining = iter(ring.tolist())
        assert all(vertex in remaining for vertex in fewer.tolist())
        assert max(abs(cv2.pointPolygonTest(fewer, vertex, True)) for vertex in ring.tolist()) <= 1.5
    assert sum(map(len, kept)) <= 1.2 * sum(len(cv2.approxPolyDP(ring, 1.5, True)) for ring in rings)


@pytest.mark.parametrize("source", ["prototypes", "prototypes last", "queries", "given"])
def test_every_format_holds_the_same_masks_and_converts(client, rng, source):
    maps, sizes = blobs(rng, 8, 16, 16).reshape(2, 4, 16, 16), [(50, 90), (70, 31)]
    scores = rng.uniform(0.6, 1, (2, 4, 1)).astype(np.float32)

    def run(last=source == "prototypes last", **options):
        if source == "given":
            return client.instance_masks(maps.reshape(8, 16, 16), box_counts=[5, 3], image_sizes=sizes, **options)
        options |= {"num_classes": 1, "image_sizes": sizes}
        if source == "queries":
            return client.detect(scores, mask_logits=maps, layout="rt_detr", logits=False, **options)
        rows = np.tile(np.hstack([[[8, 8, 60, 50, 1, 0]] * 4, np.eye(4)]).astype(np.float32), (2, 1, 1))
        options |= {"prototypes": maps.transpose(0, 2, 3, 1) if last else maps, "channels_last": last}
        return client.detect(rows, layout="end_to_end", input_height=64, input_width=64, **options)

    formats = run(last=False), run(mask_format="polygons", polygon_holes=True), run(mask_format="dense")
    for runs, polygons, pixels in zip(*formats, strict=True):
        assert dense(runs).any()
        assert np.array_equal(on_host(pixels.dense_masks), dense(runs))
        for found in (polygons, pixels):
            assert found.to_coco(1, kind="segm") == runs.to_coco(1, kind="segm")
            assert np.array_equal(found.to_supervision().mask, dense(runs))
        for polygon, mask in zip(polygons.polygons, dense(runs), strict=True):
            for ring in polygon.to_coco():
                assert mask[ring[1::2], ring[::2]].all()


def test_the_example_agrees_with_transformers_pipeline_on_a_photo(real, monkeypatch):
    embeddings, encode = [], transformers.SamModel.get_image_embeddings

    def encode_once(*arguments, **options):
        """The encoder takes nearly all the time."""
        embeddings[:] = embeddings or [encode(*arguments, **options)]
        return embeddings[0]

    monkeypatch.setattr(transformers.SamModel, "get_image_embeddings", encode_once)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    example = SimpleNamespace(**runpy.run_path(ROOT / "examples/segment_everything.py"))
    photo = Image.open(real / "yolo_v8layout_dinner.jpg").convert("RGB")
    with Engine() as engine:
        found = example.choose(engine, *example.propose(photo, 4), photo)
    expected = transformers.pipeline("mask-generation", model=example.MODEL, device="cpu")(photo, points_per_crop=4)
    assert len(found) > 2
    np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-2)
    assert differing_share(dense(found), np.array(expected["masks"])) < 0.01
