"""`detect` against Ultralytics' own post-processing, which is only ever called here, as an oracle."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision  # noqa: F401  Without it Ultralytics uses an NMS of its own, which orders equal scores at random.

import heads
from aftermath import InvalidArgumentError

pytest.importorskip("ultralytics")
import pycocotools.mask
from ultralytics.models.rtdetr import RTDETRPredictor
from ultralytics.models.yolo import detect, obb, pose, segment
from ultralytics.utils.nms import non_max_suppression

# In pixels, of coordinates up to 2,000.
CLOSE = {"rtol": 0, "atol": 1e-3}


def predictor(kind, given):
    """One that can post-process, without a model."""
    made = object.__new__(kind)
    keypoints = (given.get("num_keypoints"), given.get("keypoint_dims", 3))
    made.model = SimpleNamespace(names=dict.fromkeys(range(given["num_classes"]), ""), kpt_shape=keypoints)
    made.args = SimpleNamespace(retina_masks=True, conf=0.25, classes=None, max_det=300)
    made.batch = [[""] * len(given["head"])]
    made._feats = []  # Or it drops detections whose masks are empty.
    return made


def ultralytics_results(given):
    head = torch.as_tensor(given["head"]).float().clone()
    network_input = torch.empty(0, 3, given["input_height"], given["input_width"])
    originals = [np.broadcast_to(np.uint8(0), (*size, 3)) for size in given["image_sizes"]]
    if given["layout"] == "end_to_end_normalized":
        return predictor(RTDETRPredictor, given).postprocess(head, network_input, originals)
    if given["layout"] == "yolov5":
        head = torch.cat([head[..., :4], head[..., 4:5] * head[..., 5:]], -1).mT
    rows = non_max_suppression(
        # It shifts boxes by 7,680 pixels a class, which in FP32 leaves a sixteenth of a pixel and flips close calls.
        head.double() if given.get("multi_label") else head,
        conf_thres=given.get("score_threshold", 0.25),
        iou_thres=given.get("iou_threshold", 0.7),
        classes=given.get("keep_classes"),
        agnostic=given.get("class_agnostic", False),
        multi_label=given.get("multi_label", False),
        max_det=given.get("max_detections", 300),
        nc=given["num_classes"],
        rotated=given.get("oriented", False),
        end2end=given["layout"] == "end_to_end",
        max_time_img=60,
    )
    tasks = {
        "prototypes": segment.SegmentationPredictor,
        "num_keypoints": pose.PosePredictor,
        "oriented": obb.OBBPredictor,
    }
    kind = next((kind for name, kind in tasks.items() if name in given), detect.DetectionPredictor)
    prototypes = [torch.as_tensor(given["prototypes"])] if "prototypes" in given else []
    return predictor(kind, given).construct_results(rows, network_input, originals, *prototypes)


def assert_same(found, result, close=CLOSE):
    expected = result.obb if result.obb is not None else result.boxes
    assert len(found) == len(expected)
    # Equal scores go by class here, and by anchor there.
    expected = expected[order := np.lexsort((expected.cls, -expected.conf))].numpy()
    np.testing.assert_array_equal(found.scores, expected.conf)
    np.testing.assert_array_equal(found.classes, expected.cls)
    # The upright box round an oriented one is clipped here only.
    np.testing.assert_allclose(found.boxes, expected.xyxy.clip(0, result.orig_shape[::-1] * 2), **close)
    if result.obb is not None:
        np.testing.assert_allclose(found.oriented_boxes, expected.xywhr, **close)
        np.testing.assert_allclose(found.corners[:, [2, 1, 0, 3]], expected.xyxyxyxy, **close)
    if result.keypoints is not None:
        np.testing.assert_allclose(found.keypoints, result.keypoints.data[order], **close)
    if result.masks is not None:
        assert_same_masks(found.masks, result.masks.data[order].numpy(), found.boxes)


def assert_same_masks(masks, expected, boxes):
    for mask, wanted, (x1, y1, x2, y2) in zip(masks, expected, boxes, strict=True):
        decoded = pycocotools.mask.decode(mask.to_coco())
        assert decoded.shape == wanted.shape
        # A logit next to zero may fall either way. With an odd margin Ultralytics interpolates twice, which blurs.
        blurred = 0.01 * (x2 - x1) * (y2 - y1) if mask.height % 2 else 0
        assert np.count_nonzero(decoded != wanted) <= 2 + blurred


@pytest.mark.parametrize("name", heads.YOLO)
def test_generated_heads(client, rng, name):
    given = heads.YOLO[name](rng)
    found = client.detect(**given)
    assert any(map(len, found)) != name.endswith("none")
    for image, result in zip(found, ultralytics_results(given), strict=True):
        assert_same(image, result)


@pytest.mark.parametrize(("photo", "height"), [("stadium", 427), ("dinner", 422), ("beach", 424)])
@pytest.mark.parametrize(
    "settings", [{}, {"score_threshold": 0.001, "multi_label": True, "max_detections": 3000}], ids=["serve", "evaluate"]
)
def test_real_heads(client, real, photo, height, settings):
    given = {"head": np.load(real / f"yolo_v8layout_{photo}.npy"), "layout": "yolov8", "num_classes": 80}
    given |= heads.FITTED | {"image_sizes": [(height, 640)]} | settings
    assert_same(*client.detect(**given), *ultralytics_results(given))


def test_a_real_yolox_head_decoded_by_its_formulas(client, real):
    given = {"head": np.load(real / "yolox_raw_crowd.npy"), "layout": "yolox", "num_classes": 80, "iou_threshold": 0.45}
    given |= heads.FITTED | {"image_sizes": [(640, 640)]}
    cells = np.float32([(x, y, step) for step in (8, 16, 32) for y in range(640 // step) for x in range(640 // step)])
    decoded = given["head"].copy()
    decoded[..., :2] = (decoded[..., :2] + cells[:, :2]) * cells[:, 2:]
    decoded[..., 2:4] = np.exp(decoded[..., 2:4]) * cells[:, 2:]
    (found,) = client.detect(**given)
    assert len(found) == 17
    assert_same(found, *ultralytics_results(given | {"head": decoded, "layout": "yolov5"}))


def test_sizes_that_scale_to_a_fraction_have_a_gain_for_each_axis(client, rng):
    given = heads.yolov8(rng, "pose", image_sizes=[(333, 500), (1001, 751), (720, 1281), (97, 100)])
    for found, result in zip(client.detect(**given), ultralytics_results(given), strict=True):
        assert_same(found, result)


@pytest.mark.parametrize("photo", ["stadium", "dinner", "beach"])
def test_real_heads_as_logits_and_as_fractions(client, real, photo):
    head = np.load(real / f"yolo_v8layout_{photo}.npy").astype(np.float32)
    given = {"layout": "yolov8", "num_classes": 80} | heads.FITTED | {"image_sizes": [(424, 640)]}
    (expected,) = client.detect(head, **given)
    logits = np.hstack([head[:, :4], torch.from_numpy(head[:, 4:]).logit()])
    fractions = np.hstack([head[:, :4] / 640, head[:, 4:]])
    for changed, parameter in [(logits, "logits"), (fractions, "normalized")]:
        with pytest.raises(InvalidArgumentError, match=f"Set {parameter}"):
            client.detect(changed, **given)
        (found,) = client.detect(changed, **given, **{parameter: True})
        np.testing.assert_array_equal(found.indices, expected.indices)
        np.testing.assert_allclose(found.scores, expected.scores, atol=1e-6)
        np.testing.assert_allclose(found.boxes, expected.boxes, **CLOSE)
