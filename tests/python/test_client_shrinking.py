"""Sending fewer bytes changes no result, index or error."""

import numpy as np
import pytest
import torch

import heads
from aftermath import Client
from aftermath._remote import varints, wire
from aftermath._remote.shrink import PIECE
from aftermath_bench.workloads.panoptic import Scenes
from aftermath_bench.workloads.real import REAL
from outcomes import outcome

pytestmark = pytest.mark.remote

ODD_VALUES = [np.nan, np.inf, -np.inf, -0.0, -3, 0.25, 7, -1, -0.01, 1.03]


@pytest.fixture
def assert_unchanged(client, message_sizes):
    """Returns the outcome, and the share of the request's bytes that shrinking left."""
    with Client(client.address, shrink=False) as plain:

        def outcome_and_size(caller, op, arguments):
            message_sizes.clear()
            return outcome(caller, op, arguments), message_sizes[0]

        def check(op, arguments):
            (result, size), (expected, whole) = (outcome_and_size(each, op, arguments) for each in (client, plain))
            assert result == expected
            return result, size / whole

        yield check


def random_request(rng):
    layout, classes = rng.choice(["yolov8", "yolov5", "yolox"]), rng.choice([1, 3, 20])
    extras = 0 if layout == "yolox" else rng.choice([0, 2])
    first = 4 + (layout != "yolov8")
    head = rng.uniform(0, 3 if layout == "yolox" else 99, (rng.integers(1, 4), 2100, first + classes + extras))
    head[..., 4:first] = rng.random(head[..., 4:first].shape)
    scores = head[..., first : first + classes]
    scores[:] = np.round(rng.random(scores.shape) ** rng.choice([1, 100, 3000]), 2)  # Rounded, for ties.
    for _ in range(rng.choice([0, 0, 1, 4])):
        head.flat[rng.integers(head.size)] = rng.choice(ODD_VALUES)
    head = torch.from_numpy(head).to([torch.float32, torch.float16, torch.bfloat16][rng.integers(3)])
    head = head.mT if rng.random() < 0.5 else head
    arguments = {"head": head[0] if len(head) == 1 else head, "layout": layout, "num_classes": classes}
    arguments |= {"extra_channels": extras, "input_height": rng.choice([320, 320, 313, 352]), "input_width": 320}
    options = {
        "score_threshold": rng.choice([-1, -0.0, 0, 0.1, 0.25, 0.3, 1]),
        "class_thresholds": rng.uniform(0.05, 0.9, classes),
        "multi_label": True,
        "class_agnostic": True,
        "global_indices": True,
        "keep_classes": [0],
        "top_k": 5,
        "image_sizes": [(480, 640)] * len(head),
        "num_classes": classes + 1,
    }
    return arguments | {name: value for name, value in options.items() if rng.random() < 0.15}


def test_random_heads(assert_unchanged, rng):
    outcomes = [assert_unchanged("detect", random_request(rng)) for _ in range(400)]
    assert sum(share < 0.5 and isinstance(result, list) for result, share in outcomes) > 60
    assert sum(share < 0.5 and isinstance(result, str) for result, share in outcomes) > 5


@pytest.mark.parametrize(
    ("options", "shrinks"),
    [
        ({"extras_first": True}, False),
        ({"strides": [32, 16, 8]}, False),
        ({"level_top_k": 4, "min_box_size": 20, "clip_first": True}, True),
        ({"cell_offset": 0.5, "delta_scales": [2, 2, 1, 1], "y_first": True}, True),
    ],
)
def test_the_parameters_of_raw_heads(assert_unchanged, rng, options, shrinks):
    head = rng.random((2, 2100, 12), "f4")
    head[..., 5:] = head[..., 5:] ** 400
    given = {"layout": "yolox", "num_classes": 5, "extra_channels": 2, "input_height": 320, "input_width": 320}
    result, share = assert_unchanged("detect", {"head": head, **given, **options})
    assert isinstance(result, list)
    assert (share < 0.5) == shrinks


def random_deltas(rng):
    layout, classes, images = (
        rng.choice(["anchors", "retinanet", "efficientdet"]),
        rng.choice([4, 9]),
        rng.integers(1, 3),
    )
    ends = np.cumsum([9 * cells**2 for cells in (16, 8, 4, 2, 1)])
    logits = np.round(
        rng.normal(rng.choice([-7, -7, -5, 0]), 1.5, (images, ends[-1], classes)), 1
    )  # Rounded, for ties.
    are_logits = rng.random() < 0.7
    scores = logits if are_logits else 1 / (1 + np.exp(-logits))
    deltas = rng.normal(0, 0.3, (images, ends[-1], 4))
    for _ in range(rng.choice([0, 0, 1, 4])):
        spoilt = (scores, deltas)[rng.integers(2)]
        spoilt.flat[rng.integers(spoilt.size)] = rng.choice(ODD_VALUES)
    dtype = [torch.float32, torch.float16, torch.bfloat16][rng.integers(3)]
    tensors = {"head": torch.from_numpy(scores).to(dtype), "boxes": torch.from_numpy(deltas).to(dtype)}
    if layout == "anchors" or rng.random() < 0.3:
        corners = np.sort(rng.uniform(0, 128, (ends[-1] + rng.choice([0, 0, 0, 1]), 2, 2)), 1)
        tensors["anchors"] = torch.from_numpy(corners.reshape(-1, 4))
    for names in (["head", "boxes"], ["anchors"]):
        if rng.random() < 0.5:
            tensors |= {name: tensors[name].tensor_split(ends[:-1].tolist(), -2) for name in tensors.keys() & names}
    arguments = {"layout": layout, "num_classes": classes, "logits": are_logits, "level_top_k": 20, "input_width": 128}
    options = {
        "score_threshold": rng.choice([0, 0.1, 0.3, 0.9, 1]),
        "class_thresholds": rng.uniform(0.05, 0.9, classes),
        "logits": not are_logits,
        "softmax": True,
        "global_indices": True,
        "image_sizes": [(480, 640)] * images,
        "input_width": 136,
    }
    return (
        tensors
        | arguments
        | {"input_height": 128}
        | {name: each for name, each in options.items() if rng.random() < 0.1}
    )


def test_random_heads_of_deltas(assert_unchanged, rng):
    outcomes = [assert_unchanged("detect", random_deltas(rng)) for _ in range(150)]
    assert sum(share < 0.5 and isinstance(result, list) for result, share in outcomes) > 30
    assert sum(share < 0.5 and isinstance(result, str) for result, share in outcomes) > 0


@pytest.mark.parametrize("name", heads.YOLO)
def test_every_kind_of_head(assert_unchanged, rng, name):
    result, share = assert_unchanged("detect", heads.YOLO[name](rng))
    assert isinstance(result, list)
    assert share <= 1


@pytest.mark.parametrize("layout", ["yolov8", "yolov5"])
def test_as_many_passing_anchors_as_channels(assert_unchanged, rng, layout):
    channels = 9
    head = np.zeros((1, 3000, channels), np.float32)
    head[0, 100 : 100 + channels] = rng.uniform(0.6, 1, (channels, channels))
    result, share = assert_unchanged(
        "detect", {"head": head, "layout": layout, "num_classes": 4 + (layout == "yolov8")}
    )
    assert isinstance(result, list)
    assert share < 0.01


def test_zero_objectness_times_infinity_is_still_an_error(assert_unchanged):
    for objectness, score in [(0, np.inf), (0, -np.inf), (np.inf, 0)]:
        head = np.zeros((1, 3000, 7), np.float32)
        head[0, 2000, 4:6] = objectness, score
        result, _ = assert_unchanged("detect", {"head": head, "layout": "yolov5", "num_classes": 2})
        assert "head[0,2000,5]" in result


@pytest.mark.parametrize(("layout", "channel"), [("yolov8", 5), ("yolov5", 4), ("yolov5", 5)])
@pytest.mark.parametrize("value", [-0.5, 2])
def test_one_value_that_is_no_probability_is_an_error(assert_unchanged, layout, channel, value):
    head = np.zeros((1, 3000, 7), np.float32)
    head[0, 2000, 4], head[0, 2000, channel] = channel == 5, value
    classes = 3 if layout == "yolov8" else 2
    result, _ = assert_unchanged("detect", {"head": head, "layout": layout, "num_classes": classes})
    assert f"head[0,2000,{channel}]" in result


def test_only_the_anchors_that_cannot_pass_tell_pixels_from_fractions(assert_unchanged):
    head = np.tile(np.float32([0.5, 0.5, 0.5, 0.5, 0]), (1, 3000, 1))
    head[0, 0, 4] = 0.9
    arguments = {"layout": "yolov8", "num_classes": 1} | heads.FITTED | {"image_sizes": [(480, 640)]}
    assert "Set normalized" in assert_unchanged("detect", arguments | {"head": head})[0]
    result, share = assert_unchanged("detect", arguments | {"head": head, "normalized": True})
    assert isinstance(result, list)
    assert share < 0.01
    head[0, 1:, :4] *= 640
    result, share = assert_unchanged("detect", arguments | {"head": head})
    assert isinstance(result, list)
    assert share == 1  # The first attempt was whole, so it needed no second.


def test_a_logit_below_the_threshold_may_still_pass(client):
    head = np.zeros((1, 5, 9000), np.float32)
    head[0, 4, 100] = 0.3
    (found,) = client.detect(head, layout="yolov8", num_classes=1, logits=True, score_threshold=0.55)
    assert found.indices.tolist() == [100]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int32, np.int64])
def test_label_maps(assert_unchanged, dtype):
    scenes = Scenes(batch=2, height=201, width=333, classes=19, first_thing=11, objects=12)
    for workload, most in [(scenes.merge(), 0.3), (scenes.noise(), 1), (scenes.deeplab(), 1)]:
        case = workload.cast(dtype, "semantic").case(seed=1)
        result, share = assert_unchanged(case.op, case.inputs | case.params | {"void_label": -1})
        assert isinstance(result, list)
        assert share <= most


def test_large_maps_have_their_runs_found_in_pieces_and_on_several_threads(assert_unchanged):
    semantic, instance = np.zeros((2, 2 * PIECE + 2), np.int32)
    for start in (PIECE - 1, PIECE, PIECE + 1, 2 * PIECE, 2 * PIECE + 1):
        semantic[start:] += 1
        instance[start - 1 :] += 1
    instance[-1] += 1  # The short last piece is all noise.
    arguments = {"semantic": semantic.reshape(2, -1), "instance": instance.reshape(2, -1), "thing_ids": [2, 3, 4]}
    result, share = assert_unchanged("panoptic_merge", arguments)
    assert isinstance(result, list)
    assert share < 0.001


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("threshold", [0, 1e-9, 0.1, 0.25, 0.3, 1])
def test_the_scores_next_to_the_threshold(assert_unchanged, dtype, threshold):
    head = torch.zeros(1, 5, 9000, dtype=dtype)
    bits = torch.tensor(threshold, dtype=dtype).view(torch.int32 if dtype == torch.float32 else torch.int16)
    head[0, 4, 100:103] = torch.stack([(bits - 1).clamp(0), bits, bits + 1]).view(dtype).nan_to_num()
    arguments = {"head": head, "layout": "yolov8", "num_classes": 1, "score_threshold": threshold}
    result, share = assert_unchanged("detect", arguments)
    assert isinstance(result, list)
    assert share < 0.01


@pytest.mark.parametrize("count", [0, 1, 1000])
@pytest.mark.parametrize("bits", [1, 7, 8, 15, 28, 29, 32, 64])
def test_lists_of_integers_are_coded_as_protobuf_codes_them(rng, count, bits):
    values = (rng.integers(0, 2**bits, count, np.uint64) >> rng.integers(0, bits, count, np.uint64)).view(np.int64)
    message = wire.message_class(wire.TENSOR)(shape=values.tolist()).SerializeToString()
    packed = b"".join(body for _, _, body in wire._fields(memoryview(message)))
    assert varints.encode(values) == packed
    np.testing.assert_array_equal(varints.decode(packed, np.int64), values, strict=True)
    narrow = values.astype(np.int32)
    np.testing.assert_array_equal(varints.decode(varints.encode(narrow), np.int32), narrow, strict=True)


@pytest.mark.parametrize("label", [-1, 2**40])
def test_a_wrong_label_is_named_at_its_place(assert_unchanged, label):
    semantic = np.zeros((300, 300), np.int64)
    semantic[200, 7:9] = label
    result, _ = assert_unchanged("panoptic_merge", {"semantic": semantic, "instance": semantic, "thing_ids": [1]})
    assert "semantic[200,7]" in result


@pytest.mark.usefixtures("real")
@pytest.mark.parametrize("name", [name for name in REAL if not name.startswith("nms")])
def test_real_inputs_shrink_to_a_small_share(assert_unchanged, name):
    case = REAL[name].case(seed=0)
    result, share = assert_unchanged(case.op, case.inputs | case.params)
    assert isinstance(result, list)
    assert share < 0.1


@pytest.mark.parametrize("mask_format", ["runs", "polygons", "dense"])
def test_a_head_with_channels_last_prototypes_is_shrunk(assert_unchanged, rng, mask_format):
    head = np.zeros((1, 4 + 3 + 2, 8400), np.float32)
    head[0, :, 77] = [300, 300, 200, 200, 0, 0.9, 0, 1, -1]
    arguments = {"head": head, "layout": "yolov8", "num_classes": 3, "input_height": 640, "input_width": 640}
    arguments |= {"prototypes": rng.standard_normal((1, 8, 8, 2), np.float32), "channels_last": True}
    result, share = assert_unchanged("detect", arguments | {"image_sizes": [(64, 64)], "mask_format": mask_format})
    assert isinstance(result, list)
    assert share < 0.1
