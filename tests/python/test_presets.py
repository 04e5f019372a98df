"""The file of presets, and typed requests that name one."""

import json
import subprocess

import grpc
import numpy as np
import pytest

from aftermath import Client, InvalidArgumentError
from aftermath._remote import wire
from servers import BIN, ROOT, running_server

EXAMPLE = ROOT / "examples/presets.json"


def command(address, *arguments):
    return subprocess.run(
        [BIN / "aftermath", *arguments, "--server", address, "--json"], capture_output=True, text=True, check=False
    )


def start_error(tmp_path, socket_address, content):
    path = tmp_path / "presets.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    flags = ["--listen", socket_address, "--device", "cpu", "--presets", path]
    server = subprocess.run([BIN / "aftermath-server", *flags], capture_output=True, text=True, timeout=60, check=False)
    assert server.returncode == 1
    assert str(path) in server.stderr
    return server.stderr


@pytest.fixture(scope="module")
def address():
    with running_server("cpu", "--presets", EXAMPLE) as address:
        yield address


@pytest.fixture
def head(rng, tmp_path):
    head = rng.random((1, 84, 50), np.float32)
    head[:, :4] *= 300
    np.save(tmp_path / "head.npy", head)
    return head


@pytest.mark.parametrize("own", [{}, {"max_detections": 3}, {"num_classes": 78, "extra_channels": 2}])
def test_a_preset_gives_what_the_request_leaves_out(address, head, tmp_path, own):
    with Client(address) as client:
        (expected,) = client.detect(head, **{"layout": "yolov8", "num_classes": 80} | own)
        (found,) = client.detect(head, preset="yolo11-coco", **own)
    assert found.indices.tolist() == expected.indices.tolist()
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in own.items()]
    printed = json.loads(command(address, "detect", tmp_path / "head.npy", "--preset", "yolo11-coco", *flags).stdout)
    assert printed["indices"] == expected.indices.tolist() != []


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ("yolo", "preset: got yolo; expected one of detr-coco, yolo11-coco, yolo11-pose"),
        ("detect", "preset: got detect; expected one of"),
        ("cityscapes", "preset: got cityscapes, which is a preset of panoptic_deeplab"),
    ],
)
@pytest.mark.usefixtures("head")
def test_a_wrong_name_is_refused(address, tmp_path, preset, message):
    assert message in command(address, "detect", tmp_path / "head.npy", "--preset", preset).stderr


def test_a_list_in_the_request_replaces_the_presets(tmp_path):
    path = tmp_path / "presets.json"
    # As Notepad saves it, and with the names and quoted numbers that protobuf's own printer may write.
    path.write_bytes(b'\xef\xbb\xbf{"m":\r\n {"panoptic_merge": {"thingIds": [1], "labelDivisor": "10"}}}\r\n')
    with running_server("cpu", "--presets", path) as address:
        maps = ["panoptic_merge", "--semantic", "[[1,2]]", "--instance", "[[5,6]]", "--preset", "m"]
        assert json.loads(command(address, *maps).stdout)["panoptic"] == [[11, 20]]
        assert json.loads(command(address, *maps, "--thing-ids", "2").stdout)["panoptic"] == [[10, 21]]


def test_every_form_of_protobufs_json_means_the_plain_value(tmp_path):
    written = {"iouThreshold": "0.5", "classes_last": "true", "box_format": 2, "max_detections": 1e2, "top_k": "1e1"}
    path = tmp_path / "presets.json"
    path.write_text(json.dumps({"p": {"nms": written | {"class_thresholds": ["-Infinity", 1]}}}))
    with running_server("cpu", "--presets", path) as address, grpc.insecure_channel(address) as channel:
        info = wire.METHODS["info"].response.FromString(channel.unary_unary("/aftermath.v1.PostProcess/Info")(b""))
    plain = {"iou_threshold": "0.5", "classes_last": "true", "box_format": "XYWH", "max_detections": "100"}
    assert dict(info.presets["p"].parameters) == plain | {"top_k": "10", "class_thresholds": "-inf,1"}


def test_right_presets_of_every_kind_start(tmp_path):
    layouts = ["YOLOV8", "yolov5", "YOLOX", "END_TO_END", "DETR", "RT_DETR", "END_TO_END_NORMALIZED"]
    size = {"input_height": 640, "input_width": 480}
    presets = [{"detect": {"layout": layout, "num_classes": 3, **size}} for layout in layouts] + [
        {"detect": {"layout": "YOLOV8", "num_classes": 2, "oriented": True, "class_thresholds": [0.1, 0.2]}},
        {"detect": {"layout": "YOLOV8", "num_classes": 1203, "extra_channels": 32, "keep_classes": [1202]}},
        {"detect": {"layout": "DETR", "num_classes": 80, "rescore": True, "mask_format": "DENSE"}},
        {"instance_masks": {"score_threshold": 0.88, "min_stability": 0.95, "resize": "TOP_LEFT", **size}},
        {"instance_masks": {"channels_last": True, "mask_format": "POLYGONS", "polygon_tolerance": 1.5}},
        {"nms": {"iou_threshold": 0.5, "box_format": "CXCYWHR", "overlap": "PROB_IOU", "background_class": 90}},
        {"nms": {"iou_threshold": 0, "classes_last": True, "class_thresholds": [0.5] * 7, "background_class": -1}},
        {"panoptic_deeplab": {"thing_ids": [846], "nms_kernel": 255, "channels_last": True}},
        {"roi_align": {"pooled_height": 14, "pooled_width": 14, "spatial_scale": 0.0625, "sampling_ratio": None}},
        {"mask_targets": {"num_classes": 1203, "mask_height": 28, "mask_width": 28}},
        {"rotated_ps_roi_align": {"grid_height": 7, "grid_width": 5, "channels_last": True, "mode": "MEAN"}},
        {"rotated_ps_roi_align": {"grid_height": 7, "grid_width": 5}},
    ]
    path = tmp_path / "presets.json"
    pool = {"roi_pool": {"pooled_height": 7, "pooled_width": 7, "channels_last": True}}
    path.write_text(json.dumps({"pool": pool} | {f"p{index}": preset for index, preset in enumerate(presets)}))
    with running_server("cpu", "--presets", path) as address, Client(address) as client:
        features, rois = np.ones((1, 2, 2, 3)), np.zeros((1, 5))
        assert client.roi_pool(features, rois, preset="pool").shape == (1, 3, 7, 7)
        with pytest.raises(InvalidArgumentError, match="pooled_height: this parameter is required"):
            client.roi_pool(features, rois)


YOLO = {"layout": "YOLOV8", "num_classes": 80}


@pytest.mark.parametrize(
    ("preset", "message"),
    [
        ({"detect": YOLO | {"iou": 0.5}}, "iou: the operator has no such parameter; expected one of layout"),
        ({"detect": YOLO | {"head": {}}}, "head: the operator has no such parameter"),
        ({"detect": YOLO | {"preset": "x"}}, "preset: the operator has no such parameter"),
        ({"detect": YOLO | {"numClasses": 80}}, "num_classes: got it twice"),
        ({"detect": YOLO | {"layout": "V8"}}, "layout: got 'V8'; expected one of YOLOV8"),
        ({"detect": YOLO | {"layout": 99}}, "layout: got '99'"),
        ({"detect": YOLO | {"num_classes": 1.5}}, "num_classes: got 1.5; expected an integer"),
        ({"detect": YOLO | {"iou_threshold": 45}}, "iou_threshold: got 45; expected 0 to 1"),
        ({"detect": YOLO | {"keep_classes": [80]}}, "keep_classes: got 80; expected 0 to 79"),
        ({"detect": YOLO | {"keep_classes": []}}, "keep_classes: got []; expected a list of one or more integers"),
        ({"detect": YOLO | {"class_thresholds": [0.5]}}, "class_thresholds: got 1 values; expected 80"),
        ({"detect": YOLO | {"layout": "YOLOX"}}, "input_height: this parameter is required"),
        ({"detect": YOLO | {"keep_classes": [[]]}}, "keep_classes: got [[]]; expected a list of one or more"),
        ({"detect": YOLO | {"keep_classes": ""}}, "keep_classes: got ''; expected a list of one or more"),
        ({"detect": YOLO | {"multi_label": 1}}, "multi_label: got 1; expected true or false"),
        ({"detect": YOLO | {"score_threshold": 1e60}}, "score_threshold: got 1e+60; expected a number"),
        ({"nms": {}}, "iou_threshold: this parameter is required"),
        ({"nms": {"iou_threshold": 0.5, "overlap": "PROB_IOU"}}, "overlap: got PROB_IOU"),
        ({"panoptic_deeplab": {"thing_ids": [1], "nms_kernel": 4}}, "nms_kernel: got 4; expected an odd number"),
        ({"yolo": {}}, "got the operator 'yolo'; expected one of detect, instance_masks, keypoints"),
        ({"nms": {}, "detect": {}}, "got {"),
        ("detect", "got 'detect'; expected one operator"),
    ],
)
def test_a_mistake_stops_the_start_and_names_the_place(tmp_path, socket_address, preset, message):
    error = start_error(tmp_path, socket_address, {"good": {"detect": YOLO}, "mine": preset})
    assert f"preset 'mine': {message}" in error


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"nms": {"detect": YOLO}}, "preset 'nms': an operator has this name"),
        ({"a b": {"detect": YOLO}}, "preset 'a b': expected a name of"),
        (b'{"a": {"nms": {"iou_threshold": 0.5}}\n"b": {}}', "expected a JSON object of presets"),
        (b'{"a": {"nms": {"iou_threshold": 0.5}}, "a": {"nms": {"iou_threshold": 0.6}}}', "map key"),
        (b"[]", "expected a JSON object of presets"),
        (b'{"a": ' + b"[" * 100_000, "nested too deeply"),
        (b"", "expected a JSON object of presets"),
        ("{}".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_wrong_file_stops_the_start(tmp_path, socket_address, content, message):
    assert message in start_error(tmp_path, socket_address, content)
