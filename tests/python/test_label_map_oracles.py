"""semantic_map and panoptic_queries against their definitions in float64, and against Transformers and Ultralytics."""

from types import SimpleNamespace

import numpy as np
import pycocotools.mask
import pytest
import torch
import transformers
from torch.nn import functional
from ultralytics.utils.ops import scale_masks

from aftermath import Client, InvalidArgumentError, Status
from engines import DEVICES, on

SIZES = [[(96, 128), (37, 201)], [(9, 11), (300, 5)]]
THINGS = [0, 1, 2]


def blobs(rng, images, count, cells=(24, 32)):
    """Logits that rise with the distance into the cells of a Voronoi diagram, with noise."""
    y, x = np.indices(cells)
    centres = rng.random((2, images, count, 1, 1)) * np.reshape(cells, (2, 1, 1, 1, 1))
    distances = np.hypot(y - centres[0], x - centres[1])
    depth = np.partition(distances, 1, axis=1)[:, :2].mean(1, keepdims=True) - distances
    return (np.clip(3 * depth, -14, 9) + rng.normal(0, 0.3, depth.shape)).astype(np.float32)


def queries(rng, images=2, count=12, classes=6, cells=(24, 32)):
    scores = rng.standard_normal((images, count, classes + 1), np.float32)
    scores += 7 * np.eye(classes + 1, dtype=np.float32)[rng.integers(classes + 1, size=(images, count))]
    return scores, blobs(rng, images, count, cells)


def resized(maps, size):
    return functional.interpolate(torch.as_tensor(maps).double()[None], size, mode="bilinear")[0].numpy()


def softmax(logits, axis):
    return torch.as_tensor(logits).double().softmax(axis).numpy()


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits.astype(np.float64)))


def assert_largest(labels, samples, tolerance=1e-4):
    """Each label's sample is the largest, but for rounding."""
    assert labels.shape == samples.shape[1:]
    assert (np.take_along_axis(samples, labels[None].astype(int), 0)[0] >= samples.max(0) - tolerance).all()


def moved_share(ours, theirs):
    """The share of pixels by which two maps differ, whatever their numbering."""
    pairs, counts = np.unique(np.stack([ours.ravel(), np.asarray(theirs, int).ravel()]), axis=1, return_counts=True)
    kept = min(sum(counts[side == label].max() for label in np.unique(side)) for side in pairs)
    return 1 - kept / ours.size


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_classes_areas_and_confidence_follow_the_definition(client, rng, sizes, dtype):
    logits = torch.from_numpy(blobs(rng, 2, 7)).to(dtype)
    results = client.semantic_map(logits, sizes, with_areas=True, with_confidence=True)
    for result, maps, size in zip(results, logits, sizes, strict=True):
        samples = resized(maps, size)
        assert result.map.dtype == np.uint8
        assert_largest(result.map, samples)
        assert result.areas.tolist() == np.bincount(result.map.ravel(), minlength=7).tolist()
        np.testing.assert_allclose(torch.as_tensor(result.confidence).cpu(), softmax(samples, 0).max(0), atol=2e-5)


@pytest.mark.parametrize("classes", [6, 300])
def test_queries_vote_as_the_definition_says(client, rng, classes):
    scores, masks = queries(rng, classes=classes)
    results = client.semantic_map(masks, SIZES[0], class_logits=scores, with_confidence=True)
    sums = np.einsum("nqc,nqhw->nchw", softmax(scores, 2)[..., :-1], sigmoid(masks))
    for result, maps, size in zip(results, sums, SIZES[0], strict=True):
        samples = resized(maps, size)
        assert result.map.dtype == (np.uint8 if classes < 256 else np.int32)
        assert_largest(result.map, samples, 1e-5)
        np.testing.assert_allclose(torch.as_tensor(result.confidence).cpu(), samples.max(0) / samples.sum(0), atol=1e-4)


def test_one_class_is_held_to_its_threshold(client, rng):
    logits = blobs(rng, 1, 3)[:, :1]
    (result,) = client.semantic_map(logits, [(70, 90)], threshold=1.5, with_confidence=True)
    (samples,) = resized(logits[0], (70, 90)) - 1.5
    assert_largest(result.map, np.stack([0 * samples, samples]))
    assert 0 < result.map.mean() < 1
    np.testing.assert_allclose(torch.as_tensor(result.confidence).cpu(), sigmoid(abs(samples)), atol=2e-5)


def test_pixels_beyond_the_input_are_void(client, rng):
    logits = blobs(rng, 1, 5)
    placement = {"image_rects": [[-16, 32, 144, 128]], "input_height": 96, "input_width": 128}
    (result,) = client.semantic_map(logits, [(96, 160)], **placement)
    # The first rows are held within the cells that the image covers, as if the others had been cropped.
    assert_largest(result.map[:64, 16:144], resized(logits[0, :, 8:], (64, 128)))
    assert (result.map != 255).sum() == 64 * 128


def panoptic_definition(scores, masks, size, fill):
    """The map, and each segment's score."""
    probabilities = softmax(scores, 1)
    best, classes = probabilities.max(1), probabilities.argmax(1)
    stays = (classes < scores.shape[1] - 1) & (best > 0.8)
    samples, best, classes = resized(masks[stays], size), best[stays], classes[stays]
    winners = (best[:, None, None] * sigmoid(samples)).argmax(0)
    labels, segment_scores = np.full(size, 255000), {}
    for query, class_id in enumerate(classes):
        won, own = winners == query, samples[query] >= 0
        if (won & own).any() and won.sum() / own.sum() >= 0.8:
            earlier = sum(label // 1000 == class_id for label in segment_scores)
            label = class_id * 1000 + (earlier + 1 if class_id in THINGS else 0)
            labels[won if fill else won & own] = label
            segment_scores[label] = max(best[query], segment_scores.get(label, 0))
    return labels, segment_scores


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("fill", [False, True])
def test_panoptic_maps_follow_the_definition(client, rng, sizes, fill):
    scores, masks = queries(rng)
    results = client.panoptic_queries(scores, masks, sizes, thing_ids=THINGS, fill=fill)
    for image, (result, size) in enumerate(zip(results, sizes, strict=True)):
        labels, segment_scores = panoptic_definition(scores[image], masks[image], size, fill)
        assert (result.map != labels).mean() < 2e-4
        assert [segment.id for segment in result.segments] == sorted(segment_scores)
        assert len(result.segments) > 2
        for segment in result.segments:
            y, x = np.nonzero(result.map == segment.id)
            assert (segment.area, segment.box) == (len(x), (x.min(), y.min(), x.max() + 1, y.max() + 1))
            assert segment.score == pytest.approx(segment_scores[segment.id], abs=1e-6)


def test_segformer(client, rng):
    logits = torch.from_numpy(blobs(rng, 2, 19))
    processor = transformers.SegformerImageProcessor()
    expected = processor.post_process_semantic_segmentation(SimpleNamespace(logits=logits), SIZES[0])
    for result, theirs in zip(client.semantic_map(logits, SIZES[0]), expected, strict=True):
        assert (result.map != theirs.numpy()).mean() < 2e-4


def test_ultralytics_differs_on_outlines_only(client, rng):
    logits = torch.from_numpy(blobs(rng, 1, 8, (40, 40)))
    theirs = scale_masks(functional.interpolate(logits, (320, 320), mode="bilinear"), (300, 500))[0].argmax(0)
    (result,) = client.semantic_map(logits, [(300, 500)], resize="letterbox", input_height=320, input_width=320)
    assert (result.map != theirs.numpy()).mean() < 0.005


def model_outputs(scores, masks):
    return SimpleNamespace(class_queries_logits=torch.from_numpy(scores), masks_queries_logits=torch.from_numpy(masks))


def test_eomt(client, rng):
    scores, masks = queries(rng, images=1)
    (theirs,) = transformers.EomtImageProcessor().post_process_panoptic_segmentation(
        model_outputs(scores, masks),
        [(96, 128)],
        stuff_classes=[3, 4, 5],
        size={"shortest_edge": 24, "longest_edge": 32},
    )
    (result,) = client.panoptic_queries(scores, masks, [(96, 128)], thing_ids=THINGS)
    assert moved_share(result.map, theirs["segmentation"]) < 2e-4
    assert [s.class_id for s in result.segments] == sorted(s["label_id"] for s in theirs["segments_info"])


def test_mask2former_differs_on_outlines_only(client, rng):
    scores, masks = queries(rng, images=1, cells=(96, 96))
    processor, outputs, sizes = transformers.Mask2FormerImageProcessor(), model_outputs(scores, masks), [(480, 640)]
    (theirs,) = processor.post_process_semantic_segmentation(outputs, sizes)
    (result,) = client.semantic_map(masks, sizes, class_logits=scores)
    assert (result.map != theirs.numpy()).mean() < 0.01

    (theirs,) = processor.post_process_panoptic_segmentation(outputs, 0.8, label_ids_to_fuse=set(), target_sizes=sizes)
    (result,) = client.panoptic_queries(scores, masks, sizes, thing_ids=range(6), fill=True)
    assert moved_share(result.map, theirs["segmentation"]) < 0.01


def test_results_convert_to_coco_and_supervision(engine, rng, tmp_path):
    scores, masks = queries(rng)
    placement = {"image_rects": [[-5, 0, 32, 24], [0, 0, 32, 24]], "input_height": 24, "input_width": 32}
    for result in engine.semantic_map(masks, SIZES[0], **placement):
        classes = sorted(set(result.map.ravel().tolist()) - {255})
        entries, detections = result.to_coco(7, range(100, 112)), result.to_supervision("abcdefghijkl")
        assert [entry["category_id"] - 100 for entry in entries] == detections.class_id.tolist() == classes
        for class_id, entry, mask in zip(classes, entries, detections.mask, strict=True):
            expected = pycocotools.mask.encode(np.asfortranarray(result.map == class_id))
            assert entry["segmentation"] == {"size": expected["size"], "counts": expected["counts"].decode()}
            assert (mask == (result.map == class_id)).all()

    for result in engine.panoptic_queries(scores, masks, SIZES[0], thing_ids=THINGS):
        detections, listed = result.to_supervision(), result.to_coco(7, tmp_path / "map.png")["segments_info"]
        assert detections.xyxy.tolist() == [list(segment.box) for segment in result.segments]
        assert detections.area.tolist() == [entry["area"] for entry in listed]
        assert detections.confidence.tolist() == [entry["score"] for entry in listed]

    (empty,) = engine.panoptic_queries(scores[:1], masks[:1], [(4, 4)], thing_ids=THINGS, score_threshold=1)
    assert len(empty.to_supervision()) == 0


@pytest.mark.parametrize("device", DEVICES)
def test_sizes_may_lie_on_the_device(engine, rng, device):
    arguments = on(device, {"logits": blobs(rng, 2, 4), "image_sizes": np.array(SIZES[0])})
    results = engine.semantic_map(**arguments)
    assert [result.map.shape for result in results] == SIZES[0]

    padded, status = engine.fixed_size.semantic_map(**arguments, max_height=100, max_width=210, with_areas=True)
    assert (int(status), padded.labels.shape) == (Status.EXACT, (2, 100, 210))
    assert (padded.labels[1, :37, :201].cpu().numpy() == results[1].map).all()
    assert padded.areas.sum(1).tolist() == (padded.labels != 255).sum((1, 2)).tolist() == [96 * 128, 37 * 201]
    assert int(engine.fixed_size.semantic_map(**arguments, max_height=90, max_width=210)[1]) == Status.REFUSED
    if device == "cuda":
        with pytest.raises(InvalidArgumentError, match="max_height: this parameter is required"):
            engine.fixed_size.semantic_map(**arguments)


@pytest.mark.remote
@pytest.mark.parametrize("device", DEVICES)
def test_shared_memory_follows_sizes_that_change_between_equal_shapes(client, engine, rng, device):
    logits = blobs(rng, 2, 4)
    with Client(client.address, shared_memory=True) as sharing:
        for sizes in ([(200, 300), (7, 9)], [(700, 90), (100, 900)], [(3, 3), (2, 2)]):
            results = sharing.semantic_map(**on(device, {"logits": logits, "image_sizes": np.array(sizes)}))
            for result, expected in zip(results, engine.semantic_map(logits, sizes), strict=True):
                np.testing.assert_array_equal(result.map, expected.map)
