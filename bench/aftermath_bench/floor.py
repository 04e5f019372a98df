"""How many bytes a request cannot avoid moving."""

import numpy as np

from aftermath_bench.case import Arrays, Case


def essential_bytes(case: Case, outputs: Arrays) -> int:
    shares = _shares_read(case)
    read = sum(array.nbytes * shares.get(name, 1) for name, array in case.inputs.items())
    return int(read) + sum(array.nbytes for array in outputs.values())


def _shares_read(case: Case) -> dict[str, float]:
    """The inputs of which only a part matters. Where that part is small or hard to tell, it counts as none."""
    if case.op in {"panoptic_merge", "panoptic_deeplab"} and case.inputs["semantic"].dtype.kind in "iu":
        things = float(np.isin(case.inputs["semantic"], case.params["thing_ids"]).mean())
        return {"instance": things, "offsets": things}
    if case.op in {"roi_pool", "roi_align"}:
        return {"features": _covered(case)}
    return dict.fromkeys(["boxes", "masks", "offsets", "prototypes"], 0)


def _covered(case: Case) -> float:
    shape = case.inputs["features"].shape
    covered = np.zeros(shape[:3] if case.params.get("channels_last") else (shape[0], *shape[2:]), bool)
    rois = case.inputs["rois"] * [1, *[case.params["spatial_scale"]] * 4]
    for image, x1, y1, x2, y2 in rois.clip(0).astype(int):
        covered[image, y1 : y2 + 1, x1 : x2 + 1] = True
    return float(covered.mean())
