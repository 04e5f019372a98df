"""The headline workloads, with their targets: microseconds on an H100, and speed-up on one CPU thread."""

import numpy as np

from aftermath_bench.workloads import real
from aftermath_bench.workloads.detection import EVALUATE, SERVE, detect, nms
from aftermath_bench.workloads.panoptic import CITYSCAPES, COCO
from aftermath_bench.workloads.roi import FPN, mask_targets, pooling, rotated

TARGETS = {
    "nms/serve-b1": nms(1, 8400, 80, 20, **SERVE).target(16, 3),
    "nms/serve-b32": nms(32, 8400, 80, 20, **SERVE).target(48, 3),
    "nms/evaluate-b1": nms(1, 8400, 80, 20, **EVALUATE).target(39, 10),
    "nms/evaluate-b32": nms(32, 8400, 80, 20, **EVALUATE).target(98, 10),
    "nms/crowd": nms(1, 20000, 1, 160, 0.1, score_threshold=0.02, iou_threshold=0.5, max_detections=1000).target(
        59, 10
    ),
    "nms/lvis": nms(1, 1000, 1203, 30, score_threshold=0.0001, iou_threshold=0.5, max_detections=300).target(67, 10),
    "nms/real-serve": real.decoded_head("stadium", **SERVE).target(15, 3),
    "nms/real-evaluate": real.decoded_head("dinner", **EVALUATE).target(41, 10),
    "nms/real-faces": real.faces(score_threshold=0.05, max_detections=750, top_k=4096).target(108, 10),
    "nms/real-uncapped": real.decoded_head("dinner", score_threshold=0.001, iou_threshold=0.65).target(81, 10),
    "detect/b1": detect(1).target(16, 3),
    "detect/b32": detect(32).target(48, 3),
    "detect/b32-fp16": detect(32).cast(np.float16, "head").target(32, 3),
    "panoptic_merge/cityscapes": CITYSCAPES.merge().target(25, 10),
    "panoptic_merge/coco-b8": COCO.merge().target(33, 10),
    "panoptic_merge/real-street": real.maps("predicted_street").cast(np.int32, "semantic", "instance").target(28, 10),
    "panoptic_deeplab/cityscapes": CITYSCAPES.deeplab().target(72, 10),
    "roi_pool/faster-rcnn": pooling("roi_pool", (1, 512, 38, 50), 300, 7, 16, 0.8).target(43, 4),
    "roi_pool/fpn": pooling("roi_pool", FPN, 1000, 7, 4, 0.15).target(116, 4),
    "roi_align/box-head": pooling("roi_align", FPN, 1000, 7, 4, 0.15).target(108, 4),
    "roi_align/mask-head": pooling("roi_align", (1, 256, 200, 304), 100, 14, 4, 0.15).target(42, 4),
    "mask_targets/per-class": mask_targets(compact=False).target(62, 4),
    "mask_targets/compact": mask_targets(compact=True).target(10, 4),
    "rotated_ps_roi_align/text": rotated().target(21, 4),
}
