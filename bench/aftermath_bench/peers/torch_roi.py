"""torchvision's RoI operators."""

import torch
from torchvision import ops

from aftermath_bench.case import Arrays, Case
from aftermath_bench.peers.peer import Peer, Peers, Tensors, named, to_numpy


def peers(case: Case, tensors: Tensors) -> Peers:
    params = case.params
    if case.op in {"roi_pool", "roi_align"}:
        features = tensors["features"].movedim(3, 1) if params.get("channels_last") else tensors["features"]
        common = (tensors["rois"], (params["pooled_height"], params["pooled_width"]), params["spatial_scale"])
        sampling = {name: params[name] for name in ("sampling_ratio", "aligned") if name in params}
        pool = getattr(ops, case.op)
        # Like its autocast rule: RoIs must have the features' type, and half types cannot hold coordinates.
        yield Peer("pytorch", lambda: pool(features.float(), *common, **sampling).to(features.dtype), named("pooled"))
    if case.op == "mask_targets":
        yield mask_targets(case, tensors)


def mask_targets(case: Case, tensors: Tensors) -> Peer:
    params, matches, masks = case.params, tensors["matches"], tensors["masks"].float()
    planes = matches + masks.shape[1] * torch.arange(len(masks), device=masks.device)[:, None]
    rois = torch.cat([planes[..., None], tensors["rois"]], 2).flatten(0, 1)
    size, ratio = (params["mask_height"], params["mask_width"]), params.get("sampling_ratio", 2)
    masks = masks.flatten(0, 1)[:, None]
    classes = torch.arange(params["num_classes"], device=masks.device)

    def run() -> Tensors:
        targets = ops.roi_align(masks, rois, size, 1, ratio)
        if params["compact"]:
            return {"targets": targets.view(*matches.shape, *size)}
        weights = (tensors["classes"][..., None] == classes).float()[..., None, None]
        targets, weights = torch.broadcast_tensors(targets.unflatten(0, matches.shape), weights)
        return {"targets": targets.contiguous(), "weights": weights.contiguous()}

    def answer(outputs: Tensors) -> Arrays:
        return {name: to_numpy(tensor) for name, tensor in outputs.items()}

    return Peer("pytorch", run, answer)
