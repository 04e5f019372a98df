"""Arguments that would give a wrong answer are refused, and a refusal names the real cause."""

import numpy as np
import pytest
import torch

from aftermath import InvalidArgumentError, ResourceExhaustedError
from servers import running_server

# Their IoU is 0.2.
NEIGHBOURS = np.array([[0, 0.3, 0.6, 0.9], [0, 0.7, 0.6, 1.3]])
FAR = np.array([500_000, 5_400_000] * 2)
YOLO = {"layout": "yolov8", "num_classes": 80}
POOL = {"rois": [[0, 0, 0, 1, 1]], "pooled_height": 1, "pooled_width": 1}


@pytest.fixture
def caller(connect, cpu_client):
    return connect(cpu_client.address)


def kept(caller, boxes, **options):
    return len(caller.nms(boxes, np.linspace(0.9, 0.1, len(boxes)), iou_threshold=0.3, **options)[0])


@pytest.mark.parametrize(
    ("boxes", "options"),
    [
        (NEIGHBOURS + FAR, {}),
        (torch.from_numpy(NEIGHBOURS + FAR), {}),
        ((NEIGHBOURS + FAR).tolist(), {}),
        (NEIGHBOURS * 1e-5 + [8.5, 47.3] * 2, {}),
        (np.concatenate([NEIGHBOURS + FAR, np.tile([0, 0, 90, 90], (9, 1))]), {}),
        ([[2**25 + 1, 0, 2**25 + 3, 2]], {}),
        (np.array([[500_000.3, 5_400_000.3, 0.6, 0.6]]), {"box_format": "xywh"}),
        (np.array([[500_000.3, 5_400_000.3, 0.6, 0.6, 1]]), {"box_format": "cxcywhr"}),
        (np.array([[500_000.3, 5_400_000.3, 0.6, 0.6]]), {"preset": "any"}),
    ],
    ids=["metres", "torch", "lists", "degrees", "among others", "integers", "xywh", "oriented", "preset"],
)
def test_boxes_that_fp32_cannot_hold_are_refused(caller, boxes, options):
    with pytest.raises(InvalidArgumentError, match=r"^boxes: .*FP32 precision"):
        kept(caller, boxes, **options)


@pytest.mark.parametrize("extent", [1e-3, 1, 640, 100_000])
def test_ordinary_float64_boxes_pass_with_slivers_among_them(caller, rng, extent):
    corners, sides = rng.uniform(0, extent, (500, 2)), rng.uniform(1e-4, 0.1, (500, 2)) * extent
    sides[:50] *= 10.0 ** -rng.integers(12, size=(50, 2))
    sides[50:60] = 0
    boxes = np.concatenate([corners, corners + sides], 1)
    assert kept(caller, boxes) == kept(caller, boxes.astype(np.float32))


def test_far_boxes_pass_if_they_are_large_or_exact(caller):
    assert kept(caller, NEIGHBOURS) == kept(caller, NEIGHBOURS * 1000 + FAR + 0.3) == 2
    assert kept(caller, np.array([[0.0, 0, 2, 2], [0, 2, 2, 4]]) + FAR) == 2


@pytest.mark.parametrize(
    ("op", "name", "others"),
    [
        ("roi_pool", "features", POOL),
        ("roi_align", "features", POOL),
        ("rotated_ps_roi_align", "features", {"rois": np.ones((1, 1, 8)), "grid_height": 1, "grid_width": 1}),
        (
            "mask_targets",
            "masks",
            {"rois": [[[0, 0, 1, 1]]], "matches": [[0]], "classes": [[0]]}
            | {"num_classes": 1, "mask_height": 1, "mask_width": 1},
        ),
    ],
)
def test_gradients_are_never_cut_off_silently(caller, op, name, others):
    call, features = getattr(caller, op), torch.ones(1, 1, 2, 2, requires_grad=True)
    with pytest.raises(InvalidArgumentError, match=f"^{name}: .*requires gradients"):
        call(**{name: features}, **others)
    with torch.no_grad():
        unrecorded = call(**{name: features}, **others)
    torch.testing.assert_close(unrecorded, call(**{name: features.detach()}, **others))


def test_boxes_that_require_gradients_are_taken(caller):
    assert kept(caller, torch.tensor(NEIGHBOURS, requires_grad=True)) == 2


@pytest.mark.parametrize("empty", [[], set(), np.array([], int), iter(())], ids=["list", "set", "array", "iterator"])
def test_an_empty_filter_is_not_taken_for_none(caller, empty):
    with pytest.raises(InvalidArgumentError, match=r"^keep_classes: .*at least one"):
        caller.detect(np.zeros((1, 84, 9)), **YOLO, keep_classes=empty)


@pytest.mark.parametrize(
    ("head", "message"),
    [
        ((torch.zeros(1, 84, 9), [torch.zeros(1, 144, 3, 3)] * 3), r"got a tuple of \[1, 84, 9\], list; expected one"),
        ([np.zeros((1, 116, 9)), np.zeros((1, 32, 4, 4))], r"got a list of \[1,116,9\], \[1,32,4,4\]"),
        ({"logits": np.zeros(1), "pred_boxes": np.zeros(1)}, r"got a dict with the keys \['logits', 'pred_boxes'\]"),
        ([[1, 2], [3]], "got nested lists whose lengths differ"),
        (np.zeros((1, 84, 9), np.bool_), "got dtype BOOL"),
        (torch.zeros(1, 84, 9, dtype=torch.int16), "got dtype int16"),
        (np.zeros((1, 84, 9), np.int32), "got dtype INT32"),
    ],
    ids=["tuple", "list", "dict", "ragged", "bool", "int16", "int32"],
)
def test_a_wrong_head_is_described_as_it_was_given(caller, head, message):
    with pytest.raises(InvalidArgumentError, match=f"^head: {message}"):
        caller.detect(head, **YOLO)


@pytest.fixture(scope="module")
def small_server():
    with running_server("cpu", "--max-message-bytes=1MiB") as address:
        yield address


@pytest.mark.parametrize("images", [4, 32])
def test_a_batch_too_large_to_send_whole_still_gets_its_real_error(connect, small_server, images):
    caller, head = connect(small_server), np.zeros((images, 84, 1000), np.float32)
    assert len(caller.detect(head, **YOLO)) == images
    with pytest.raises(InvalidArgumentError, match=r"^iou_threshold: got 45"):
        caller.detect(head, **YOLO, iou_threshold=45)
    with pytest.raises(InvalidArgumentError, match=r"^score_threshold: "):
        caller.detect(head, **YOLO, score_threshold=np.nan)
    with pytest.raises(InvalidArgumentError, match=r"^head: .*84"):
        caller.detect(head, **YOLO | {"num_classes": 79}, image_sizes=[[9, 9]] * images, input_height=9, input_width=9)
    with pytest.raises(ResourceExhaustedError, match="--max-message-bytes"):
        connect(small_server, shrink=False).detect(head, **YOLO)
    head[3, 9, 500] = np.nan
    with pytest.raises(InvalidArgumentError, match=r"got NaN.*too large to send whole"):
        caller.detect(head, **YOLO)
