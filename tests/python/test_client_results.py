"""Whole calls from Python, and their results as other tools read them."""

import asyncio
import copy
import dataclasses
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pycocotools.mask
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import aftermath
import heads
from aftermath import AsyncClient, Detections, Engine, InvalidArgumentError, Mask, ResourceExhaustedError, Segment
from engines import REQUESTS
from outcomes import bits

BOXES = [[0, 0, 10, 10], [0, 0, 10, 9], [20, 20, 30, 40]]
POOL = {"pooled_height": 2, "pooled_width": 2}


def mask_of(dense):
    edges = np.flatnonzero(np.diff(dense.T.ravel(), prepend=False))
    return Mask(*dense.shape, np.diff(edges, prepend=0, append=dense.size).astype(np.int32))


def test_info_describes_the_server(cpu_client):
    info = cpu_client.info()
    assert (info.version, info.device) == (aftermath.__version__, "cpu")
    assert all(hasattr(cpu_client, name) for name in info.operators)
    assert info.limits["max-images"] == 65536
    assert info.presets == {}


def test_each_image_has_its_own_rows(client):
    found = client.nms(
        [BOXES] * 3, [[0.9, 0.8, 0.7], [0, 0, 0], [0.6, 0.7, 0.1]], iou_threshold=0.5, score_threshold=0.5
    )
    assert [image.indices.tolist() for image in found] == [[0, 2], [], [1]]
    assert found[1].boxes.shape == (0, 4)
    assert found[0].boxes.flags.writeable
    assert found[1].to_coco(1) == []


@pytest.mark.parametrize("op", ["detect", "instance_masks", "panoptic_queries", "semantic_map"])
@pytest.mark.parametrize(
    "duplicate",
    [copy.copy, copy.deepcopy, dataclasses.replace, lambda result: pickle.loads(pickle.dumps(result))],
    ids=["copy", "deepcopy", "replace", "pickle"],
)
def test_results_that_have_not_been_read_are_copied_whole(engine, rng, op, duplicate):
    arguments = REQUESTS[op](rng)
    unread, expected = (getattr(engine, op)(**arguments) for _ in range(2))
    assert bits(list(map(duplicate, unread))) == bits(expected)
    assert list(map(type, unread)) == list(map(type, expected))


def test_a_result_keeps_what_is_set_and_pickles_without_the_rest_of_its_batch(engine):
    found = engine.nms([BOXES] * 500, [[0.9, 0.8, 0.7]] * 500, iou_threshold=0.5)
    found[7].scores, found[7].track_ids = np.float32([1, 1]), [4, 5]
    found[7].boxes += 1
    assert found[7].classes is found[7].classes
    pickled = pickle.dumps(found[7])
    assert len(pickled) < 1000
    restored = pickle.loads(pickled)
    assert (restored.scores.tolist(), restored.track_ids, restored.boxes[0, 0]) == ([1, 1], [4, 5], 1)
    assert (found[8].scores[0], found[8].boxes[0, 0], found[8].masks) == (np.float32(0.9), 0, None)


def test_an_empty_batch_gives_an_empty_list(client):
    assert client.nms(np.zeros((0, 5, 4)), np.zeros((0, 2, 5)), iou_threshold=0.5) == []


def test_the_servers_refusals_are_the_packages_exceptions(client):
    with pytest.raises(InvalidArgumentError, match=r"scores\[1\]: got NaN"):
        client.nms(BOXES, [0.9, np.nan, 0.7], iou_threshold=0.5)
    with pytest.raises(ResourceExhaustedError, match="Engine's max_" if isinstance(client, Engine) else "--max-"):
        client.roi_pool(np.zeros((1, 4096, 1, 1)), np.zeros((100_000, 5)), **POOL)


@pytest.mark.remote
def test_threads_and_tasks_share_a_client(client):
    def arguments(shift):
        return {"boxes": np.add(BOXES, shift, dtype=float), "scores": [0.9, 0.8, 0.7], "iou_threshold": 0.5}

    async def gather():
        async with AsyncClient(client.address) as awaited:
            return await asyncio.gather(*(awaited.nms(**arguments(shift)) for shift in range(32)))

    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(lambda shift: client.nms(**arguments(shift)), range(32)))
    for results in (threaded, asyncio.run(gather())):
        assert [found.boxes[0, 0] for (found,) in results] == list(range(32))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_pooled_arrays_keep_their_type(client, dtype):
    features = np.arange(4).reshape(1, 1, 2, 2).astype(dtype)
    np.testing.assert_array_equal(client.roi_pool(features, [[0, 0, 0, 1, 1]], **POOL), features, strict=True)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no GPU")
def test_pooled_tensors_return_to_their_device(client):
    features = torch.arange(4, dtype=torch.bfloat16, device="cuda").view(1, 1, 2, 2).mT
    torch.testing.assert_close(client.roi_pool(features, torch.tensor([[0.0, 0, 0, 1, 1]]).cuda(), **POOL), features)


def test_maps_far_past_grpcs_default_size_just_work(client):
    semantic = np.broadcast_to(np.arange(2048, dtype=np.int32) // 1024, (2, 1024, 2048))
    for image in client.panoptic_merge(semantic, semantic, thing_ids=range(1, 2)):
        np.testing.assert_array_equal(image.map, semantic[0] * 1001)
        assert image.segments == [
            Segment(0, 0, 1 << 20, (0, 0, 1024, 1024)),
            Segment(1001, 1, 1 << 20, (1024, 0, 2048, 1024)),
        ]


def test_a_panoptic_png_and_its_annotation_describe_the_same_segments(client, rng, tmp_path):
    semantic = rng.choice([0, 3, 40_000], (40, 50))
    semantic[0, :3] = 7
    instance = rng.integers(300, size=semantic.shape)
    (image,) = client.panoptic_merge(semantic, instance, thing_ids=[40_000], stuff_area_limit=3)
    annotation = image.to_coco(9, tmp_path / "9.png", {0: 100, 3: 103, 40_000: 1})

    assert json.loads(json.dumps(annotation)) == annotation
    assert (annotation["image_id"], annotation["file_name"]) == (9, "9.png")
    with Image.open(tmp_path / "9.png") as png:
        ids = np.asarray(png) @ [1, 256, 256**2]
    np.testing.assert_array_equal(ids == 0, semantic == 7)
    assert len(annotation["segments_info"]) == len(np.unique(ids)) - 1 > 256
    for segment in annotation["segments_info"]:
        inside = ids == segment["id"]
        (value,) = np.unique(image.map[inside])
        assert segment["category_id"] == {0: 100, 3: 103, 40_000: 1}[value // 1000]
        assert segment["area"] == inside.sum()
        assert segment["bbox"] == pycocotools.mask.toBbox(pycocotools.mask.encode(np.asfortranarray(inside))).tolist()


def test_a_map_without_segments_says_what_to_coco_needs(client, tmp_path):
    (image,) = client.panoptic_merge([[1]], [[0]], thing_ids=[1], with_segments=False)
    assert image.map.tolist() == [[1001]]
    with pytest.raises(ValueError, match="with_segments"):
        image.to_coco(1, tmp_path / "1.png")


@pytest.mark.parametrize("density", [0, 1e-6, 1e-4, 0.03, 0.5, 0.9999, 1])
def test_masks_are_coded_as_pycocotools_codes_them(rng, density):
    dense = rng.random((1100, 1300) if abs(density - 0.5) > 0.49 else (37, 51)) < density
    mask, expected = mask_of(dense), pycocotools.mask.encode(np.asfortranarray(dense))
    assert mask.to_coco() == {"size": expected["size"], "counts": expected["counts"].decode()}
    assert mask.area == dense.sum()
    np.testing.assert_array_equal(mask.to_dense(), dense)


@pytest.fixture
def detections():
    dense = np.zeros((60, 80), bool)
    dense[20:50, 10:30] = True
    return Detections(
        boxes=np.float32([[10, 20, 30, 50]]),
        scores=np.float32([0.75]),
        classes=np.int32([1]),
        indices=np.int32([5]),
        oriented_boxes=np.float32([[20, 35, 30, 20, np.pi / 2]]),
        keypoints=np.float32([[[11 + i, 25] for i in range(17)]]),
        masks=[mask_of(dense)],
    )


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_cocos_evaluation_gives_perfect_detections_full_marks(detections, kind):
    assert coco_figures(detections.to_coco(4, np.array([17, 18]), kind=kind), kind)[0] == pytest.approx(1)


def test_a_false_mask_counts_by_its_own_area_and_not_its_boxs():
    true, false = np.zeros((2, 60, 80), bool)
    true[20:50, 10:30] = True
    false[5:55, 30:80:7] = True
    boxes, scores = np.float32([[30, 5, 80, 55], [10, 20, 30, 50]]), np.float32([0.9, 0.8])
    found = Detections(boxes, scores, np.int32([18, 18]), np.int32([0, 1]), masks=[mask_of(false), mask_of(true)])
    assert found.masks[0].area == 400
    small_objects = 3
    assert coco_figures(found.to_coco(4, kind="segm"), "segm")[small_objects] == pytest.approx(0.5)
    assert coco_figures(found.to_coco(4, kind="bbox"), "bbox")[small_objects] == pytest.approx(1)


def test_results_with_more_than_boxes_need_a_kind_that_they_have(detections):
    with pytest.raises(InvalidArgumentError, match='kind="bbox" or kind="segm" or kind="keypoints"'):
        detections.to_coco(4)
    assert detections.to_coco(4, kind="keypoints")[0].keys() == {"image_id", "category_id", "keypoints", "score"}
    detections.masks = detections.keypoints = None
    assert detections.to_coco(4)[0].keys() == {"image_id", "category_id", "bbox", "rbox", "score"}
    with pytest.raises(InvalidArgumentError, match="got 'segm'"):
        detections.to_coco(4, kind="segm")


def coco_figures(entries, kind):
    truth = COCO()
    shapes = {"bbox": [10, 20, 20, 30], "segmentation": [[10, 20, 30, 20, 30, 50, 10, 50]], "area": 600}
    points = {"keypoints": [value for i in range(17) for value in (11 + i, 25, 2)], "num_keypoints": 17}
    truth.dataset = {
        "images": [{"id": 4, "height": 60, "width": 80}],
        "categories": [{"id": 18}],
        "annotations": [{"id": 1, "image_id": 4, "category_id": 18, "iscrowd": 0, **shapes, **points}],
    }
    truth.createIndex()
    results = json.loads(json.dumps(entries))
    evaluation = COCOeval(truth, truth.loadRes(results), kind)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats


def test_supervision_gets_boxes_masks_oriented_boxes_and_names(detections):
    supervision = pytest.importorskip("supervision")
    converted = detections.to_supervision(["cat", "dog"])
    assert (converted.confidence, converted.class_id, converted["class_name"]) == (0.75, 1, "dog")
    np.testing.assert_array_equal(supervision.mask_to_xyxy(converted.mask), converted.xyxy - [0, 0, 1, 1])
    corners = converted[supervision.config.ORIENTED_BOX_COORDINATES]
    np.testing.assert_allclose(corners, [[[30, 20], [30, 50], [10, 50], [10, 20]]], atol=1e-5)
    assert supervision.OrientedBoxAnnotator().annotate(np.zeros((60, 80, 3), np.uint8), converted)[35, 30].any()


def test_supervision_gets_an_image_without_detections(cpu_client, rng):
    pytest.importorskip("supervision")
    found = cpu_client.detect(**heads.yolov8(rng, "segment", score_threshold=1))[0]
    assert len(found.to_supervision(["cat"])) == 0
