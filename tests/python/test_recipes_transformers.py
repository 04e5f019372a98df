"""The manual's recipes for Transformers' models, against its processors."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torchvision
import transformers

from manual import edited
from recipes import SIZES, recipe, run
from test_instance_masks import blobs, dense, differing_share
from test_keypoints import heatmaps, person_boxes
from test_label_map_oracles import model_outputs, moved_share, queries

LAST_THREE_ARGUMENTS = r'resize="top_left",\s+input_height=\d+,\s+input_width=\d+,'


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


@recipe("ViTPose")
def test_vitpose(code, client, rng):
    outputs, boxes = SimpleNamespace(heatmaps=torch.from_numpy(heatmaps(rng, 4, 64, 48))), person_boxes(rng)
    (people,) = transformers.VitPoseImageProcessor().post_process_pose_estimation(outputs, [boxes.tolist()])
    expected = [np.column_stack([person["keypoints"], person["scores"]]) for person in people]
    np.testing.assert_allclose(run(code, client, outputs=outputs, boxes=boxes), expected, atol=5e-3)
