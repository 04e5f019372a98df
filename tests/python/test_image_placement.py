"""Perfect detections in a framework's own input must come back as the original image's annotations."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.models.detection.transform import GeneralizedRCNNTransform

import heads

pytest.importorskip("ultralytics")
from ultralytics.cfg import get_cfg
from ultralytics.data.augment import LetterBox
from ultralytics.data.dataset import YOLODataset
from ultralytics.utils import ops

SIZES = [(427, 640), (333, 500), (1001, 751), (203, 2400)]
# In fractions of the image.
BOX = np.array([0.2, 0.3, 0.7, 0.9])
KEYPOINT = np.array([0.4, 0.6])


def painted(size):
    """White inside BOX, whose edges are rounded to whole pixels."""
    x1, y1, x2, y2 = box = np.round(BOX * (size[::-1] * 2)).astype(int)
    image = np.zeros((*size, 3), np.uint8)
    image[y1:y2, x1:x2] = 255
    return image, box


def assert_mask_is(found, box, slack):
    """The mask covers the box, give or take `slack` pixels at each edge."""
    mask = found.masks[0].to_dense()
    x1, y1, x2, y2 = box
    assert mask[y1 + slack : y2 - slack, x1 + slack : x2 - slack].all()
    assert mask[y1 - slack : y2 + slack, x1 - slack : x2 + slack].sum() == mask.sum()


def segment(client, plane, **placement):
    """One detection as large as the input, whose mask is where `plane` is brighter than grey."""
    height, width = plane.shape
    head = np.float32([[[0, 0, width, height, 0.9, 0, 1]]])
    prototypes = np.float32(plane)[None, None] - 0.5
    arguments = {"layout": "end_to_end", "num_classes": 1, "input_height": height, "input_width": width}
    return client.detect(head, prototypes=prototypes, **arguments, **placement)[0]


def slack_of(size, content_width):
    return int(np.ceil(size[1] / content_width / 2))


@pytest.fixture(scope="module")
def validation_samples(tmp_path_factory):
    """From Ultralytics' validation loader, which pads to rectangles and does not enlarge."""
    root = tmp_path_factory.mktemp("dataset")
    for folder in ("images", "labels"):
        (root / folder).mkdir()
    for index, size in enumerate(SIZES):
        Image.fromarray(painted(size)[0]).save(root / f"images/{index}.png")
        label = [0, *heads.centred(BOX), *KEYPOINT, 2]
        (root / f"labels/{index}.txt").write_text(" ".join(map(str, label)))
    data = {"names": {0: "thing"}, "nc": 1, "kpt_shape": [1, 3], "flip_idx": [0], "channels": 3}
    options = {
        "imgsz": 640,
        "augment": False,
        "hyp": get_cfg(),
        "rect": True,
        "batch_size": 1,
        "stride": 32,
        "pad": 0.5,
    }
    dataset = YOLODataset(str(root / "images"), data=data, task="pose", **options)
    return [dataset[index] for index in range(len(SIZES))]


def test_ultralytics_validation_loader(client, validation_samples):
    for sample in validation_samples:
        size = height, width = tuple(sample["ori_shape"])
        (gain_y, gain_x), (left, top) = sample["ratio_pad"]
        placement = {"image_sizes": [size], "image_rects": [(left, top, left + width * gain_x, top + height * gain_y)]}
        input_size = np.array(sample["img"].shape[:0:-1])
        box = sample["bboxes"][0].numpy() * np.tile(input_size, 2)
        keypoint = sample["keypoints"][0, 0, :2].numpy() * input_size
        head = np.float32([*box, 0.9, *keypoint, 1])[None, :, None]

        (found,) = client.detect(head, layout="yolov8", num_classes=1, num_keypoints=1, **placement)
        np.testing.assert_allclose(found.boxes[0], BOX * (size[::-1] * 2), atol=0.01)
        np.testing.assert_allclose(found.keypoints[0, 0, :2], KEYPOINT * size[::-1], atol=0.01)

        (found,) = client.detect(head[:, :6], layout="yolov8", num_classes=1, oriented=True, **placement)
        expected = ops.scale_boxes(None, torch.tensor(box[None]), size, sample["ratio_pad"], xywh=True)[0]
        np.testing.assert_allclose(found.oriented_boxes[0, :2], expected[:2], atol=0.01)
        np.testing.assert_allclose(found.oriented_boxes[0, 2:4], expected[2:], rtol=abs(gain_x / gain_y - 1) + 1e-5)

        found = segment(client, sample["img"][0].numpy() / 255, **placement)
        assert_mask_is(found, painted(size)[1], slack_of(size, width * gain_x))


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("resize", "options"),
    [
        ("letterbox", {}),
        ("letterbox", {"auto": True}),
        ("top_left", {"center": False}),
        ("stretch", {"scale_fill": True}),
    ],
)
def test_ultralytics_prediction_letterbox(client, size, resize, options):
    image, box = painted(size)
    plane = LetterBox(640, padding_value=0, **options)(image=image)[..., 0] / 255
    found = segment(client, plane, image_sizes=[size], resize=resize)
    assert_mask_is(found, box, max(slack_of(size, 640), slack_of(size[::-1], 640)))
    if resize == "letterbox":
        sent = np.float32([[100.5, 20.25, 300, plane.shape[0] / 2 + 10]])
        fitted = {"image_sizes": [size], "input_height": plane.shape[0], "input_width": plane.shape[1]}
        (found,) = client.nms(sent, [1.0], iou_threshold=0.5, **fitted)
        np.testing.assert_allclose(found.boxes, ops.scale_boxes(plane.shape, sent.copy(), size), atol=1e-3)


def test_torchvision_batches(client):
    transform = GeneralizedRCNNTransform(400, 666, [0, 0, 0], [1, 1, 1]).eval()
    images, boxes = zip(*map(painted, SIZES), strict=True)
    targets = [{"boxes": torch.tensor(box[None]).float()} for box in boxes]
    batch, targets = transform([torch.tensor(image).permute(2, 0, 1) / 255 for image in images], targets)
    rects = [(0, 0, width, height) for height, width in batch.image_sizes]

    sent = torch.stack([target["boxes"] for target in targets])
    found = client.nms(sent, torch.ones(len(SIZES), 1), iou_threshold=0.5, image_sizes=SIZES, image_rects=rects)
    np.testing.assert_allclose([image.boxes[0] for image in found], boxes, atol=0.01)
    for plane, size, rect, box in zip(batch.tensors[:, 0], SIZES, rects, boxes, strict=True):
        mask = segment(client, plane.numpy(), image_sizes=[size], image_rects=[rect])
        assert_mask_is(mask, box, slack_of(size, rect[2]))
