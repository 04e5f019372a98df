"""The panoptic steps in PyTorch, an image at a time."""

from typing import Any

import torch
from torch.nn import functional

from aftermath_bench.case import Arrays, Case
from aftermath_bench.peers.peer import Peer, Peers, Tensors, to_numpy

CLASSES = 256


def peers(case: Case, tensors: Tensors) -> Peers:
    def answer(images: list[torch.Tensor]) -> Arrays:
        return {"panoptic": to_numpy(torch.stack(images))}

    params = case.params
    if case.op == "panoptic_merge":
        ids = int(tensors["instance"].int().max()) + 1
        pairs = list(zip(tensors["semantic"], tensors["instance"], strict=True))
        yield Peer("pytorch", lambda: [merge(a.int(), b.int(), ids, params) for a, b in pairs], answer)
    if case.op == "panoptic_deeplab":
        images = list(zip(tensors["semantic"], tensors["centers"], tensors["offsets"], strict=True))
        yield Peer("pytorch", lambda: [deeplab(a, b.float(), c, params) for a, b, c in images], answer)


def merge(semantic: torch.Tensor, instance: torch.Tensor, ids: int, params: dict[str, Any]) -> torch.Tensor:
    """By histograms, rather than the usual, slower loop over instances."""
    classes = torch.arange(CLASSES, device=semantic.device)
    thing = torch.zeros_like(classes, dtype=torch.bool)
    thing[params["thing_ids"]] = True
    votes = torch.bincount((instance * CLASSES + semantic).flatten(), minlength=ids * CLASSES).view(-1, CLASSES)
    present, label = (votes * thing).max(1)
    rank = (functional.one_hot(label, CLASSES) * (present > 0)[:, None]).cumsum(0).gather(1, label[:, None])[:, 0]
    stuff = torch.where(votes.sum(0) <= params["stuff_area_limit"], params["void_label"], classes)
    divisor = params["label_divisor"]
    return torch.where(thing[semantic], (label * divisor + rank)[instance], (stuff * divisor)[semantic])


def deeplab(semantic: torch.Tensor, heat: torch.Tensor, offsets: torch.Tensor, params: dict[str, Any]) -> torch.Tensor:
    channel_axis = 2 if params.get("channels_last") else 0
    if semantic.is_floating_point():
        semantic = semantic.argmax(channel_axis).int()
    window = params["nms_kernel"]
    maxima, first = functional.max_pool2d(heat[None], window, 1, window // 2, return_indices=True)
    # The index is that of the window's first maximum, so a flat peak is one centre.
    peaks = (first[0] == torch.arange(heat.numel(), device=heat.device).view_as(heat)) & (
        maxima[0] > params["center_threshold"]
    )
    hottest = heat[peaks].argsort(descending=True, stable=True)[: params["max_centers"]]
    centres = peaks.nonzero()[hottest.sort().values].float()
    rows, columns = torch.isin(semantic, semantic.new_tensor(params["thing_ids"])).nonzero(as_tuple=True)
    votes = torch.stack([rows, columns], 1) + offsets.movedim(channel_axis, 2)[rows, columns].float()
    instance = torch.zeros_like(semantic)
    instance[rows, columns] = nearest(votes, centres).int() + 1
    return merge(semantic, instance, len(centres) + 1, params)


def nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    # The CPU is several times quicker on pieces that stay in its cache.
    pieces = points.split(len(points) if points.is_cuda else 2048)
    x, y = centres.T.contiguous()
    return torch.cat([((piece[:, :1] - x).square_() + (piece[:, 1:] - y).square_()).argmin(1) for piece in pieces])
