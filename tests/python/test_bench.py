"""aftermath-bench runs, and notices a wrong answer."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from aftermath_bench import agreement
from aftermath_bench.case import Case
from servers import BIN


def bench(*arguments):
    command = [BIN / "aftermath-bench", *arguments]
    return subprocess.run(
        command, env=os.environ | {"PYTHON": sys.executable}, capture_output=True, text=True, check=False
    )


def test_every_operator_agrees_with_its_peers(tmp_path):
    names = [
        "nms/1000-boxes",
        "detect/1-class",
        "panoptic_merge/64x64",
        "roi_pool/odd",
        "roi_align/odd",
        "mask_targets/4-rois",
    ]
    result = bench("--set", "sweep", "--json", tmp_path / "rows.json", *names)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert [row["workload"] for row in rows] == names
    for row in rows:
        assert "pytorch" in row["agrees_with"]
        assert row["speedup"] == min(row["peers_us"].values()) / row["ours_us"]["ours"]


def test_help_needs_no_environment():
    result = subprocess.run(
        [BIN / "aftermath-bench", "--help"], env={"PATH": os.environ["PATH"]}, capture_output=True, check=True
    )
    assert b"--no-peers" in result.stdout


def test_an_unknown_workload_is_an_error():
    result = bench("nms/none-such")
    assert result.returncode == 1
    assert "--list" in result.stderr


@pytest.mark.parametrize(
    ("op", "error", "agrees"),
    [("roi_pool", 1e-7, False), ("roi_align", 1e-6, True), ("roi_align", 1e-4, False), ("roi_align", np.nan, False)],
)
def test_devices_must_agree_to_the_operators_tolerance(op, error, agrees):
    ones = np.ones(8, np.float32)
    changed = ones.copy()
    changed[3] += error
    faults = agreement.between_devices(Case(op, {"features": ones}, {}), {"pooled": changed}, {"pooled": ones})
    assert (not faults) == agrees


def test_only_a_peer_may_have_a_negative_zero():
    case, positive, negative = Case("roi_pool", {}, {}), {"pooled": np.float32([0])}, {"pooled": np.float32([-0.0])}
    assert not agreement.with_peer(case, positive, negative, exact=False)
    assert agreement.with_peer(case, negative, negative, exact=False)
    assert agreement.between_devices(case, negative, positive)


def test_a_peer_with_other_detections_disagrees():
    ours = {
        "counts": np.array([3]),
        "indices": np.arange(3),
        "classes": np.zeros(3, int),
        "scores": np.float32([3, 2, 1]),
    }
    case = Case("nms", {}, {})
    assert not agreement.with_peer(case, ours, ours, exact=False)
    assert agreement.with_peer(case, ours, ours | {"indices": np.array([0, 1, 7])}, exact=False)


def test_every_interface_gives_the_same_answers(tmp_path):
    names = ["detect/detr", "panoptic_merge/64x64", "roi_pool/odd"]
    flags = ["--device", "cpu", "--seconds", "0.01", "--set", "sweep", "--json", tmp_path / "rows.json"]
    result = bench("--interfaces", *flags, *names)
    assert result.returncode == 0, result.stdout + result.stderr
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert list(rows) == names
    assert all({"C++ shared", "Python TCP", "tritonclient", "command"} <= row.keys() for row in rows.values())


def test_whole_calls_are_timed_from_both_languages(tmp_path):
    result = bench(
        "--calls", "--device", "cpu", "--seconds", "0.02", "--json", tmp_path / "rows.json", "detect", "small"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert len(rows) == 7
    for row in rows.values():
        assert 0 < row["ours"]["p50_us"] <= row["ours"]["p99_us"]
        assert row["floor"]["calls_per_s"] > 0
