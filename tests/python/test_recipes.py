"""Every recipe of docs/models.md, run as it is printed there, against its framework's own result."""

import contextlib
import functools
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
import transformers
from PIL import Image
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from ultralytics import YOLO
from ultralytics.utils.export.tensorflow import tf_wrapper

import heads
from aftermath import Detections, Engine
from manual import edited, python_blocks
from servers import ROOT
from test_detect_ultralytics import assert_same, ultralytics_results
from test_instance_masks import blobs, dense, differing_share
from test_label_map_oracles import model_outputs, moved_share, queries

RECIPES = python_blocks(ROOT / "docs/models.md")
TESTED = set()
SIZES = [(360, 640), (320, 240)]
LAST_THREE_ARGUMENTS = r'resize="top_left",\s+input_height=\d+,\s+input_width=\d+,'


def recipe(*headings):
    """Gives the test the `code` under each of these headings in turn."""
    TESTED.update(headings)
    return pytest.mark.parametrize("code", [pytest.param(RECIPES[heading], id=heading) for heading in headings])


def run(code, engine, **variables):
    exec(code, names := variables | {"engine": engine})
    return names["results"]


def test_every_recipe_has_a_test():
    assert set(RECIPES) == TESTED


@recipe("Find your model")
def test_the_start_of_every_recipe(code):
    exec(code, names := {"photos": [Image.new("RGB", size[::-1]) for size in SIZES]})
    assert names["sizes"] == SIZES
    assert isinstance(names["engine"], Engine)


def photos():
    return [np.zeros((*size, 3), np.uint8) for size in SIZES]


def with_noise(_, inputs):
    """A backbone with random weights gives nearly constant features."""
    rng, (levels, *others) = np.random.default_rng(0), inputs
    noise = (rng.standard_normal(list(map(int, level.shape)), np.float32) for level in levels)
    return [level + torch.from_numpy(values) for level, values in zip(levels, noise, strict=True)], *others


def pass_a_few(convolution, _, logits):
    """Moves the bias so that 0.25, whose logit is -1.1, is the level's sixth best score."""
    convolution.bias -= logits.flatten().topk(6).values[-1] + 1.1


def lively_yolo(name, classes):
    """With random weights, and a head that is scaled to give a few detections of different sizes."""
    torch.manual_seed(0)
    yolo = YOLO(f"{name}.yaml")
    model = type(yolo.model)(f"{name}.yaml", nc=classes, verbose=False).eval()
    model.args, model.task, yolo.model = yolo.model.args, yolo.task, model
    head = model.model[-1]
    head.register_forward_pre_hook(with_noise)
    for layer in head.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.train().momentum = 1
    with contextlib.ExitStack() as hooks, torch.no_grad():
        for level in [*getattr(head, "cv3", []), *getattr(head, "one2one_cv3", [])]:
            hooks.enter_context(level[-1].register_forward_hook(pass_a_few))
        model(torch.zeros(1, 3, 320, 320))
    model.eval()
    return yolo


def predicted(yolo, **settings):
    """The recipe's variables, and the predictor's results."""
    outputs = []

    def keep_outputs(predictor):
        def inference(*arguments, original=predictor.inference):
            outputs.append(original(*arguments))
            return torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, outputs[-1])

        predictor.inference = inference

    yolo.add_callback("on_predict_start", keep_outputs)
    results = yolo.predict(photos(), imgsz=640, retina_masks=True, device="cpu", **settings)
    leaves = torch.utils._pytree.tree_leaves(outputs)
    return dict(zip(["head", "prototypes"], leaves, strict=False)) | {"sizes": SIZES}, results


@functools.cache
def in_pytorch(name, classes, nms=None):
    return predicted(lively_yolo(name, classes), nms=nms)


@functools.cache
def exported(name, classes, nms=None):
    with tempfile.TemporaryDirectory() as folder:
        yolo = lively_yolo(name, classes)
        yolo.model.pt_path = f"{folder}/{name}.pt"
        file = yolo.export(format="onnx", batch=len(SIZES), nms=nms, simplify=False, device="cpu")
        return predicted(YOLO(file, yolo.task))


def without_empty_masks(found):
    rows = [row for row, mask in enumerate(found.masks) if mask.area]
    columns = (column[rows] for column in (found.boxes, found.scores, found.classes, found.indices))
    return Detections(*columns, masks=[found.masks[row] for row in rows])


def assert_as_ultralytics(code, client, given, results):
    found = run(code, client, **given)
    assert sum(map(len, found)) > 2
    for image, result in zip(found, results, strict=True):
        assert_same(image if image.masks is None else without_empty_masks(image), result)


@recipe("YOLOv8 to YOLO26")
@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolov9t", "yolov10n", "yolo11n", "yolo12n", "yolo26n"])
def test_yolo_generations(code, client, name):
    assert_as_ultralytics(code, client, *(exported if name == "yolo26n" else in_pytorch)(name, 80))


@recipe("End-to-end exports")
@pytest.mark.parametrize(("name", "nms"), [("yolo26n", False), ("yolo11n", True)])
def test_end_to_end_exports(code, client, name, nms):
    assert_as_ultralytics(code, client, *exported(name, 80, nms))


@recipe("YOLO segmentation", "YOLO pose", "YOLO oriented boxes")
@pytest.mark.parametrize(("name", "nms"), [("yolo11n", None), ("yolo26n", False)])
def test_yolo_tasks(code, client, name, nms):
    task, classes = ("seg", 80) if "prototypes" in code else ("obb", 15) if "oriented" in code else ("pose", 1)
    outcome = in_pytorch(f"{name}-{task}", classes, nms)
    assert_as_ultralytics(code if nms is None else edited(code, '"yolov8"', '"end_to_end"'), client, *outcome)


@recipe("TFLite exports")
def test_tflite_decoding(code, client):
    yolo = lively_yolo("yolo11n", 80)
    tf_wrapper(yolo.model)
    fractions, _ = predicted(yolo)
    assert_as_ultralytics(code, client, fractions, in_pytorch("yolo11n", 80)[1])


@recipe("YOLOv5 and YOLOv7", "YOLOX")
def test_heads_with_objectness(code, client, rng):
    # Photos as wide as the input, or as high, where the letterbox leaves no margin above or to the left.
    sizes = [(1280, 1280), (320, 320)] if "yolov5" not in code else SIZES
    cells = np.float32([(x, y, step) for step in (8, 16, 32) for y in range(640 // step) for x in range(640 // step)])
    raw = rng.random((2, len(cells), 85), np.float32)
    raw[..., 4] **= 300
    decoded = raw.copy()
    decoded[..., :2] = (raw[..., :2] + cells[:, :2]) * cells[:, 2:]
    decoded[..., 2:4] = np.exp(raw[..., 2:4]) * cells[:, 2:]
    given = heads.FITTED | {"layout": "yolov5", "num_classes": 80, "iou_threshold": 0.45, "image_sizes": sizes}
    expected = ultralytics_results(given | {"head": decoded})
    assert_as_ultralytics(code, client, {"head": decoded if "yolov5" in code else raw, "sizes": sizes}, expected)


@recipe("Ultralytics' RT-DETR")
def test_ultralytics_rt_detr(code, client, rng):
    given = heads.end_to_end(rng, normalized=True)
    names = {"head": given["head"], "sizes": given["image_sizes"]}
    assert_as_ultralytics(code, client, names, ultralytics_results(given))


@recipe("YOLO semantic segmentation")
def test_yolo_semantic_maps(code, client):
    given, expected = in_pytorch("yolo26n-sem", 19)
    for found, result in zip(run(code, client, logits=given["head"], sizes=SIZES), expected, strict=True):
        assert len(np.unique(found.map)) > 2
        assert (found.map != result.semantic_mask.data.numpy()).mean() < 0.02


def query_outputs(rng, count=300, classes=9):
    logits = rng.normal(-4, 2.5, (len(SIZES), count, classes))
    boxes = rng.uniform(0, [1, 1, 0.5, 0.5], (len(SIZES), count, 4))
    return SimpleNamespace(logits=torch.tensor(logits).float(), pred_boxes=torch.tensor(boxes).float())


def assert_as_transformers(results, expected, pixels=1e-3):
    """Transformers neither sorts nor clips."""
    for found, theirs, (height, width) in zip(results, expected, SIZES, strict=True):
        order = theirs["scores"].argsort(descending=True)
        assert len(found) > 2
        np.testing.assert_allclose(found.scores, theirs["scores"][order], rtol=2e-6)
        np.testing.assert_allclose(
            found.boxes, theirs["boxes"][order].numpy().clip(0, [width, height] * 2), atol=pixels
        )
        if "labels" in theirs:
            np.testing.assert_array_equal(found.classes, theirs["labels"][order])


def assert_as_processor(code, client, rng, model, pixels=1e-3):
    outputs, processor = query_outputs(rng), getattr(transformers, f"{model}ImageProcessor")()
    expected = processor.post_process_object_detection(outputs, target_sizes=SIZES)
    assert_as_transformers(run(code, client, outputs=outputs, sizes=SIZES), expected, pixels)


@recipe("DETR, YOLOS and Table Transformer")
@pytest.mark.parametrize("model", ["Detr", "Yolos"])
def test_softmax_detrs(code, client, rng, model):
    assert_as_processor(code, client, rng, model)


@recipe("RT-DETR, D-FINE and RF-DETR")
@pytest.mark.parametrize("model", ["RTDetr", "RfDetr"])
def test_sigmoid_detrs(code, client, rng, model):
    assert_as_processor(code, client, rng, model)


@recipe("Deformable and Conditional DETR")
@pytest.mark.parametrize("model", ["DeformableDetr", "ConditionalDetr"])
def test_detrs_that_keep_a_hundred(code, client, rng, model):
    assert_as_processor(code, client, rng, model)


@recipe("OWLv2")
def test_owls(code, client, rng):
    assert_as_processor(code, client, rng, "Owlv2")
    assert_as_processor(edited(code, LAST_THREE_ARGUMENTS, ""), client, rng, "OwlViT")


@recipe("Grounding DINO")
def test_grounding_dino(code, client, rng):
    outputs = query_outputs(rng, 900, 256)
    outputs.logits[..., 9:] = -torch.inf  # The model pads the prompt so.
    processor = transformers.GroundingDinoImageProcessor()
    expected = processor.post_process_object_detection(outputs, 0.25, SIZES)
    assert_as_transformers(run(code, client, outputs=outputs, sizes=SIZES), expected)


@recipe("RF-DETR segmentation")
def test_rf_detr_masks(code, client, rng):
    outputs = query_outputs(rng, 20)
    outputs.pred_masks = torch.from_numpy(blobs(rng, 40, 48, 48)).view(2, 20, 48, 48)
    results, processor = run(code, client, outputs=outputs, sizes=SIZES), transformers.RfDetrImageProcessor()
    assert_as_transformers(results, processor.post_process_object_detection(outputs, target_sizes=SIZES))
    expected = processor.post_process_instance_segmentation(outputs, target_sizes=SIZES, return_binary_maps=True)
    for found, theirs in zip(results, expected, strict=True):
        assert differing_share(dense(found), theirs["segmentation"].numpy()) < 1e-5


@recipe("SegFormer, DeepLab and U-Net")
def test_segformer(code, client, rng):
    outputs = SimpleNamespace(logits=torch.from_numpy(queries(rng)[1]))
    expected = transformers.SegformerImageProcessor().post_process_semantic_segmentation(outputs, SIZES)
    for found, theirs in zip(run(code, client, outputs=outputs, sizes=SIZES), expected, strict=True):
        assert (found.map != theirs.numpy()).mean() < 1e-5


@pytest.fixture
def mask2former(rng):
    """No class repeats, because Transformers numbers its segments wrongly when it fuses stuff."""
    scores, masks = queries(rng, classes=133, cells=(96, 96))
    scores = scores.clip(max=2)
    scores[:, range(12), range(12, 134, 11)] = rng.uniform(6, 10, (2, 12))
    return transformers.Mask2FormerImageProcessor(), model_outputs(scores, masks)


@recipe("Mask2Former semantic maps")
def test_mask2former_semantic_maps(code, client, mask2former):
    processor, outputs = mask2former
    expected = processor.post_process_semantic_segmentation(outputs, SIZES)
    for found, theirs in zip(run(code, client, outputs=outputs, sizes=SIZES), expected, strict=True):
        assert (found.map != theirs.numpy()).mean() < 0.01


@recipe("Mask2Former panoptic maps")
def test_mask2former_panoptic_maps(code, client, mask2former):
    processor, outputs = mask2former
    filling = edited(code, r"range\(80\)", "range(80), fill=True, score_threshold=0.5")
    expected = processor.post_process_panoptic_segmentation(outputs, label_ids_to_fuse=set(), target_sizes=SIZES)
    for found, theirs in zip(run(filling, client, outputs=outputs, sizes=SIZES), expected, strict=True):
        assert moved_share(found.map, theirs["segmentation"]) < 0.01
        assert {s.class_id for s in found.segments} == {s["label_id"] for s in theirs["segments_info"]}

    square = [(192, 192)] * 2  # EoMT pads a photo of any other shape.
    expected = transformers.EomtImageProcessor().post_process_panoptic_segmentation(
        outputs, square, stuff_classes=list(range(80, 133)), size={"shortest_edge": 96, "longest_edge": 96}
    )
    for found, theirs in zip(run(code, client, outputs=outputs, sizes=square), expected, strict=True):
        assert len(found.segments) > 2
        assert moved_share(found.map, theirs["segmentation"]) < 1e-3


@recipe("Mask2Former instances")
def test_mask2former_instances(code, client, mask2former):
    processor, outputs = mask2former
    expected = processor.post_process_instance_segmentation(outputs, target_sizes=SIZES, return_binary_maps=True)
    for found, theirs in zip(run(code, client, outputs=outputs, sizes=SIZES), expected, strict=True):
        segments = sorted(theirs["segments_info"], key=lambda segment: segment["label_id"])
        order = found.classes.argsort()
        assert found.classes[order].tolist() == [segment["label_id"] for segment in segments]
        np.testing.assert_allclose(found.scores[order], [segment["score"] for segment in segments], atol=0.02)
        masks = theirs["segmentation"][[segment["id"] for segment in segments]].numpy() > 0
        assert differing_share(dense(found)[order], masks) < 0.04


def sam_input_sizes(sizes):
    return [(round(h * 1024 / max(h, w)), round(w * 1024 / max(h, w))) for h, w in sizes]


@recipe("SAM with prompts")
def test_prompted_sams(code, client, rng):
    masks = torch.from_numpy(blobs(rng, 12, 64, 64)).view(2, 2, 3, 64, 64)
    outputs = SimpleNamespace(pred_masks=masks, iou_scores=torch.from_numpy(rng.random((2, 2, 3), np.float32)))
    first = transformers.SamImageProcessor().post_process_masks(masks, SIZES, sam_input_sizes(SIZES))
    second = transformers.Sam2ImageProcessor().post_process_masks(masks, SIZES)
    for version, expected in [(code, first), (edited(code, LAST_THREE_ARGUMENTS, ""), second)]:
        results = run(version, client, outputs=outputs, sizes=SIZES)
        for found, theirs, scores in zip(results, expected, outputs.iou_scores, strict=True):
            assert found.scores.tolist() == scores.flatten().tolist()
            assert differing_share(dense(found), theirs.flatten(0, 1).numpy()) < 5e-3


@recipe("SAM on a whole photo")
def test_sams_generator(code, client, rng):
    y, x = np.mgrid[:64, :64]
    across, down, radii, slopes = rng.uniform([20, 12, 5, 2], [30, 24, 12, 20], (30, 4)).T[..., None, None]
    logits = torch.from_numpy(slopes * (radii - np.hypot(x - across, y - down))).float()
    scores, sizes = torch.from_numpy(rng.uniform(0.8, 1, 30)).float(), SIZES[:1]
    processor = transformers.SamImageProcessor()
    (large,) = processor.post_process_masks([logits[None]], sizes, sam_input_sizes(sizes), binarize=False)
    stable = processor.filter_masks(large, scores[None], sizes[0], [0, 0, *sizes[0][::-1]])
    masks, kept_scores, _, _ = processor.post_process_for_mask_generation(*stable, 0.7)

    (found,) = run(code, client, logits=logits, scores=scores, sizes=sizes)
    assert 2 < len(found) < len(stable[1]) < (scores > 0.88).sum()
    assert found.scores.tolist() == kept_scores.tolist()
    assert differing_share(dense(found), np.array(masks)) < 1e-3


@recipe("SAM 3")
def test_sam3(code, client, rng):
    outputs = SimpleNamespace(
        pred_logits=torch.from_numpy(rng.normal(0, 2, (2, 12))).float(),
        presence_logits=torch.tensor([[3.0], [0.5]]),
        pred_boxes=torchvision.ops.box_convert(query_outputs(rng, 12).pred_boxes, "cxcywh", "xyxy"),
        pred_masks=torch.from_numpy(blobs(rng, 24, 72, 72)).view(2, 12, 72, 72),
    )
    results = run(code, client, outputs=outputs, sizes=SIZES)
    expected = transformers.Sam3ImageProcessor().post_process_instance_segmentation(outputs, target_sizes=SIZES)
    assert_as_transformers(results, expected)
    for found, theirs in zip(results, expected, strict=True):
        masks = theirs["masks"][theirs["scores"].argsort(descending=True)]
        assert differing_share(dense(found), masks.numpy() > 0) < 0.02


@recipe("Mask R-CNN")
def test_mask_rcnn(code, client, rng):
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 16, 16)
    backbone.out_channels = 8
    anchors = AnchorGenerator(((128, 256),), ((0.5, 1, 2),))
    small = {"min_size": 240, "max_size": 640, "rpn_post_nms_top_n_test": 20, "box_detections_per_img": 4}
    model = MaskRCNN(backbone, 3, rpn_anchor_generator=anchors, **small).eval()
    # Random weights give masks of noise, which say little about the outlines.
    logits = torch.from_numpy(blobs(rng, 8 * 3, 28, 28, shift=2)).view(8, 3, 28, 28)
    model.roi_heads.mask_predictor.register_forward_hook(lambda *_: logits)
    with torch.no_grad():
        expected = model([torch.rand(3, *size) for size in SIZES])

    rows = {name: torch.cat([image[name] for image in expected]) for name in ("boxes", "scores", "labels")}
    results = run(code, client, logits=logits, sizes=SIZES, counts=[4, 4], **rows)
    for found, theirs in zip(results, expected, strict=True):
        assert found.classes.tolist() == theirs["labels"].tolist()
        assert differing_share(dense(found), theirs["masks"][:, 0].numpy() > 0.5) < 0.06
