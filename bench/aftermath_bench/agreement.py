"""Whether two answers are the same. Each check returns what differs, or nothing."""

import numpy as np

from aftermath_bench.case import BF16, Array, Arrays, Case, widen

# The operators that interpolate, each with the input whose magnitude scales its tolerance.
INTERPOLATED = {"roi_align": "features", "mask_targets": "masks", "rotated_ps_roi_align": "features"}
DEVICE_TOLERANCE = 1e-5
# Peers fuse multiply-adds, which moves a sample by up to a last place of its coordinate.
PEER_TOLERANCE = 5e-4
LAST_PLACE = {np.dtype(np.float16): 2**-10, BF16: 2**-7}
# Rounding can flip a bin's sample count, or which of two nearly equal samples wins.
ROTATED_OUTLIERS = 0.001
# Timed peers break ties their own way, and some separate classes by shifting boxes, which rounds them.
DETECTION_OUTLIERS = 0.02
# A pixel on a mask's outline can fall either way.
MASK_OUTLIERS = 0.005


def between_devices(case: Case, ours: Arrays, expected: Arrays) -> list[str]:
    return _outputs(case, ours, expected, DEVICE_TOLERANCE, 0)


def with_peer(case: Case, ours: Arrays, theirs: Arrays, exact: bool) -> list[str]:
    if "masks" in theirs:
        return _nearly_the_same_masks(ours, theirs["masks"])
    if "indices" in theirs and not exact:
        return _nearly_the_same_detections(case, ours, theirs)
    if case.op == "roi_pool":  # Its zeros are all +0, where a peer's depend on the order of the pixels.
        theirs = {"pooled": widen(theirs["pooled"]) + np.float32(0)}
    return _outputs(case, ours, theirs, PEER_TOLERANCE, ROTATED_OUTLIERS if case.op == "rotated_ps_roi_align" else 0)


def _nearly_the_same_masks(ours: Arrays, dense: Array) -> list[str]:
    """`dense` has a row for each mask, its pixels column by column."""
    each = np.split(ours["mask_runs"], np.cumsum(ours["mask_counts"])[:-1])
    if len(each) != len(dense):
        return [f"it has {len(dense)} masks, and we have {len(each)}"]
    decoded = (np.repeat(np.arange(len(runs)) % 2 == 1, runs) for runs in each)
    wrong = sum(np.count_nonzero(mask != other) for mask, other in zip(decoded, dense, strict=True))
    return [f"{wrong} pixels of the masks differ"] if wrong > MASK_OUTLIERS * np.count_nonzero(dense) else []


def _nearly_the_same_detections(case: Case, ours: Arrays, theirs: Arrays) -> list[str]:
    mine, other = _detections(ours), set(_detections(theirs))
    offered = widen(case.inputs.get("scores", ours["scores"]))
    values, uses = np.unique(offered[offered >= ours["scores"].min(initial=np.inf)], return_counts=True)
    untied = np.isin(ours["scores"], values[uses == 1])
    lacking = sum(mine[row] not in other for row in np.flatnonzero(untied))
    if max(lacking, abs(len(mine) - len(other))) <= DETECTION_OUTLIERS * len(mine):
        return []
    return [f"its {len(other)} detections lack {lacking} of our {len(mine)}"]


def _detections(outputs: Arrays) -> list[tuple[int, ...]]:
    images = np.repeat(np.arange(len(outputs["counts"])), outputs["counts"])
    return list(zip(images.tolist(), outputs["classes"].tolist(), outputs["indices"].tolist(), strict=True))


def _outputs(case: Case, ours: Arrays, expected: Arrays, tolerance: float, outliers: float) -> list[str]:
    faults = []
    for name, wanted in expected.items():
        got = ours[name]
        if got.shape != wanted.shape:
            faults.append(f"{name} has shape {got.shape}, not {wanted.shape}")
            continue
        wrong = np.flatnonzero(_differs(case, got, wanted, tolerance))
        if len(wrong) > max(outliers, ROTATED_OUTLIERS if name == "argmax" else 0) * got.size:
            place = tuple(map(int, np.unravel_index(wrong[0], got.shape)))
            faults.append(
                f"{len(wrong)} of {got.size} {name} differ, first at {place}: {got[place]}, not {wanted[place]}"
            )
    return faults


def _differs(case: Case, got: Array, wanted: Array, tolerance: float) -> Array:
    if got.dtype.kind in "iub":
        return np.asarray(got != wanted)
    if case.op not in INTERPOLATED:
        return np.asarray(widen(got).view(np.uint32) != widen(wanted).view(np.uint32))
    source = widen(case.inputs[INTERPOLATED[case.op]])
    largest = max(source.max(), -source.min())
    return np.asarray(~(np.abs(widen(got) - widen(wanted)) <= (tolerance + LAST_PLACE.get(got.dtype, 0)) * largest))
