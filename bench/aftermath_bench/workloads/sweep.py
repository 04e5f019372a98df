"""Workloads off the targets' path, to find slow corners. One line adds one."""

from dataclasses import replace

import numpy as np

from aftermath_bench.case import BF16, Workload
from aftermath_bench.workloads.detection import (
    EVALUATE,
    SERVE,
    detect,
    nms,
    queries,
    segmentation,
    uniform_nms,
    with_extra_channels,
)
from aftermath_bench.workloads.panoptic import CITYSCAPES, COCO, Scenes
from aftermath_bench.workloads.roi import FPN, mask_targets, pooling, rotated

SERVED = nms(8, 8400, 80, 20, **SERVE)
EVALUATED = nms(8, 8400, 80, 20, **EVALUATE)
ORIENTED = with_extra_channels(detect(1, anchors=21504, classes=15, objects=100), 1, 0, 0.3).given(oriented=True)
DEEPLAB_LOGITS = CITYSCAPES.deeplab(logits=True)


def pooling_sweep(op: str) -> dict[str, Workload]:
    usual = pooling(op, FPN, 1000, 7, 4, 0.15)
    return {
        f"{op}/1-roi": pooling(op, FPN, 1, 7, 4, 0.15),
        f"{op}/30-rois": pooling(op, FPN, 30, 7, 4, 0.15),
        f"{op}/20000-rois": pooling(op, (4, 64, 100, 152), 20000, 7, 8, 0.3),
        f"{op}/large-rois": pooling(op, (1, 256, 200, 304), 200, 7, 4, 0.9),
        f"{op}/small-map": pooling(op, (2, 256, 25, 38), 500, 7, 32, 0.9),
        f"{op}/c4": pooling(op, (1, 1024, 50, 76), 300, 14, 16, 0.8),
        f"{op}/3-channels": pooling(op, (1, 3, 1080, 1920), 50, 112, 1, 0.4),
        f"{op}/odd": pooling(op, (3, 37, 51, 77), 333, 5, 8, 0.5),
        f"{op}/fp16": usual.cast(np.float16, "features"),
        f"{op}/bf16": usual.cast(BF16, "features"),
        f"{op}/channels-last": usual.axis_last("features").given(channels_last=True),
        f"{op}/channels-last-fp16": usual.axis_last("features").given(channels_last=True).cast(np.float16, "features"),
    }


SWEEP = {
    "nms/b8": SERVED,
    "nms/b128": nms(128, 2100, 80, 10, **SERVE),
    "nms/b256-small": nms(256, 300, 5, 4, **SERVE),
    "nms/fp16": SERVED.cast(np.float16, "boxes", "scores"),
    "nms/bf16": SERVED.cast(BF16, "scores"),
    "nms/classes-last": SERVED.axis_last("scores").given(classes_last=True),
    "nms/none-pass": SERVED.given(score_threshold=0.99),
    "nms/threshold-0.05": SERVED.given(score_threshold=0.05),
    "nms/agnostic": EVALUATED.given(class_agnostic=True),
    "nms/eta": EVALUATED.given(eta=0.9),
    "nms/top-k-50": EVALUATED.given(top_k=50),
    "nms/max-per-class": EVALUATED.given(max_per_class=10),
    "nms/odd-sizes": nms(3, 25201, 21, 40, **SERVE),
    "nms/all-pass": nms(1, 8400, 80, 20, iou_threshold=0.5, max_detections=300),
    "nms/10-boxes": uniform_nms(10, 1, 0.6, iou_threshold=0.5),
    "nms/1000-boxes": uniform_nms(1000, 1, 0.6, iou_threshold=0.5),
    "nms/proposals": uniform_nms(12000, 1, 0.6, iou_threshold=0.7, max_detections=2000),
    "nms/20000-uncapped": uniform_nms(20000, 1, 0.2, iou_threshold=0.5),
    "nms/300000-boxes": uniform_nms(300000, 1, 0.6, score_threshold=0.9, iou_threshold=0.5, max_detections=1000),
    "nms/tied": uniform_nms(5000, 1, 0.6, iou_threshold=0.5, max_detections=300).edit(np.ones_like, "scores"),
    "detect/b8": detect(8),
    "detect/b1-fp16": detect(1).cast(np.float16, "head"),
    "detect/b8-bf16": detect(8).cast(BF16, "head"),
    "detect/1-class": detect(8, classes=1),
    "detect/1203-classes": detect(1, classes=1203),
    "detect/1280-pixels": detect(1, anchors=33600, objects=100),
    "detect/anchors-first": detect(8).axis_last("head"),
    "detect/yolov5-b1": detect(1, anchors=25200, layout="YOLOV5"),
    "detect/yolov5-b8": detect(8, anchors=25200, layout="YOLOV5"),
    "detect/evaluate": detect(8).given(score_threshold=0.001, iou_threshold=0.7, multi_label=True),
    "detect/pose": with_extra_channels(detect(8, classes=1), 51, 0, 640).given(num_keypoints=17),
    "detect/oriented": ORIENTED,
    "detect/oriented-evaluate": ORIENTED.given(score_threshold=0.001, multi_label=True),
    "detect/oriented-polygons": ORIENTED.given(overlap="IOU"),
    "detect/end-to-end": queries("END_TO_END", 8, 300, 80),
    "detect/detr": queries("DETR", 8, 100, 91),
    "detect/rt-detr": queries("RT_DETR", 8, 300, 80),
    "detect/30-masks-1080p": segmentation(30, 1080, 1920),
    "detect/100-masks-4k": segmentation(100, 2160, 3840),
    "panoptic_merge/64x64": Scenes(1, 64, 64, 19, 11, 3).merge(),
    "panoptic_merge/b64-small": Scenes(64, 128, 128, 19, 11, 5).merge(),
    "panoptic_merge/b256": Scenes(256, 128, 128, 19, 11, 5).merge(),
    "panoptic_merge/b65536-tiny": Scenes(65536, 4, 4, 19, 11, 3).noise(),
    "panoptic_merge/noise-2000-instances": replace(CITYSCAPES, objects=2000).noise(),
    "panoptic_merge/4k": replace(CITYSCAPES, height=2160, width=3840).merge(),
    "panoptic_merge/1-instance": replace(CITYSCAPES, objects=1).merge(),
    "panoptic_merge/2000-instances": replace(CITYSCAPES, objects=2000).merge(),
    "panoptic_merge/noise": CITYSCAPES.noise(),
    "panoptic_merge/noise-1000-instances": replace(COCO, batch=1, objects=1000).noise(),
    "panoptic_merge/uint8": CITYSCAPES.merge().cast(np.uint8, "semantic", "instance"),
    "panoptic_merge/int64": CITYSCAPES.merge().cast(np.int64, "semantic", "instance"),
    "panoptic_merge/segments": CITYSCAPES.merge().given(with_segments=True),
    "panoptic_deeplab/coco-b8": COCO.deeplab(),
    "panoptic_deeplab/logits": DEEPLAB_LOGITS,
    "panoptic_deeplab/logits-fp16": DEEPLAB_LOGITS.cast(np.float16, "semantic", "centers", "offsets"),
    "panoptic_deeplab/channels-last": DEEPLAB_LOGITS.axis_last("semantic", "offsets").given(channels_last=True),
    "panoptic_deeplab/800-centers": replace(CITYSCAPES, objects=800).deeplab().given(max_centers=1000),
    "panoptic_deeplab/noisy-heat": CITYSCAPES.deeplab().given(center_threshold=0.01),
    "panoptic_deeplab/window-41": CITYSCAPES.deeplab().given(nms_kernel=41),
    "panoptic_deeplab/window-3": CITYSCAPES.deeplab().given(nms_kernel=3),
    "panoptic_deeplab/window-255": CITYSCAPES.deeplab().given(nms_kernel=255),
    "panoptic_deeplab/plateau": CITYSCAPES.deeplab().edit(np.ones_like, "centers"),
    "panoptic_deeplab/5000-centers": CITYSCAPES.deeplab().given(center_threshold=0.01, max_centers=5000),
    "panoptic_deeplab/segments": CITYSCAPES.deeplab().given(with_segments=True),
    **pooling_sweep("roi_pool"),
    **pooling_sweep("roi_align"),
    "roi_align/adaptive": pooling("roi_align", FPN, 1000, 7, 4, 0.15).given(sampling_ratio=0),
    "roi_align/adaptive-large-rois": pooling("roi_align", FPN, 200, 7, 4, 0.9).given(sampling_ratio=0),
    "mask_targets/4-rois": mask_targets(compact=False, rois=2),
    "mask_targets/14x14": mask_targets(compact=False, size=14),
    "mask_targets/compact-4000-rois": mask_targets(compact=True, rois=2000),
    "mask_targets/compact-uint8": mask_targets(compact=True).cast(np.uint8, "masks"),
    "mask_targets/compact-adaptive": mask_targets(compact=True).given(sampling_ratio=0),
    "rotated_ps_roi_align/mean": rotated().given(mode="MEAN"),
    "rotated_ps_roi_align/fp16": rotated().cast(np.float16, "features"),
    "rotated_ps_roi_align/10-rois": rotated(count=5),
    "rotated_ps_roi_align/20000-rois": rotated(count=10000),
    "rotated_ps_roi_align/large-map": rotated((1, 72, 256, 256), count=300, grid=3),
}
