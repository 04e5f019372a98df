"""ONNX Runtime's CPU operators, each as a model of one node."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import helper

from aftermath_bench.case import Array, Arrays, Case
from aftermath_bench.peers.peer import Peer, Peers, Tensors, detections, fits_without_top_k, score_threshold, to_numpy

OPSET = 16


def node(op: str, inputs: Arrays, **attributes: Any) -> Callable[[], Array]:
    described = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in inputs.items()
    ]
    nodes = [helper.make_node(op, list(inputs), ["output"], **attributes)]
    graph = helper.make_graph(nodes, op, described, [helper.make_empty_tensor_value_info("output")])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: np.asarray(session.run(None, inputs)[0])


def peers(case: Case, tensors: Tensors) -> Peers:
    if case.params.keys() & {"channels_last", "classes_last"}:
        return
    params, arrays = case.params, {name: to_numpy(tensor) for name, tensor in tensors.items()}
    if case.op == "nms" and fits_without_top_k(case):
        yield nms(case, arrays["boxes"], arrays["scores"])
    if case.op == "roi_pool":
        size = [params["pooled_height"], params["pooled_width"]]
        run = node("MaxRoiPool", arrays, pooled_shape=size, spatial_scale=params["spatial_scale"])
        yield Peer("onnxruntime", run, lambda pooled: {"pooled": pooled})
    if case.op == "roi_align":
        rois = arrays["rois"]
        run = node(
            "RoiAlign",
            {"features": arrays["features"], "rois": rois[:, 1:].copy(), "images": rois[:, 0].astype(np.int64)},
            output_height=params["pooled_height"],
            output_width=params["pooled_width"],
            spatial_scale=params["spatial_scale"],
            sampling_ratio=params["sampling_ratio"],
            coordinate_transformation_mode="half_pixel" if params["aligned"] else "output_half_pixel",
        )
        yield Peer("onnxruntime", run, lambda pooled: {"pooled": pooled})


def nms(case: Case, boxes: Array, scores: Array) -> Peer:
    limit = case.params.get("max_detections")
    settings: Arrays = {
        "max_per_class": np.array([limit or boxes.shape[1]], np.int64),
        "iou_threshold": np.array([case.params["iou_threshold"]], np.float32),
        "score_threshold": np.array([score_threshold(case)], np.float32),
    }
    select = node("NonMaxSuppression", {"boxes": boxes, "scores": scores, **settings})

    def run() -> list[tuple[Array, Array]]:
        selected = select()
        found = []
        for rows in np.split(selected, np.searchsorted(selected[:, 0], range(1, len(boxes)))):
            best = rows[np.argsort(-scores[tuple(rows.T)], kind="stable")[:limit]]
            found.append((best[:, 2], best[:, 1]))
        return found

    return Peer("onnxruntime", run, detections)
