"""aftermath-bench runs, and notices a wrong answer."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from aftermath import Client, Engine
from aftermath_bench import agreement, verdict
from aftermath_bench.calls import latency
from aftermath_bench.case import Case
from aftermath_bench.frame import label_maps, second_process, table, ways
from aftermath_bench.models.row import Setting
from aftermath_bench.models.subjects import instance_masks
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


def test_frames_are_skipped_without_a_gpu(tmp_path):
    result = bench("--frame", "--device", "cpu", "--json", tmp_path / "rows.json")
    assert result.returncode == 0, result.stderr
    assert "skipped: it needs a GPU" in result.stdout
    assert json.loads((tmp_path / "rows.json").read_text())["rows"] == []


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_frames_are_timed_and_checked_on_a_gpu(tmp_path):
    result = bench("--frame", "--seconds", "0.01", "--json", tmp_path / "rows.json")
    assert result.returncode == 0, result.stdout + result.stderr
    rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
    names = [*(way.name for way in ways.WAYS), table.CPP_WAY]
    assert [(row["images"], row["way"]) for row in rows[: 3 * len(names)]] == [
        (n, way) for n in (1, 8, 32) for way in names
    ]


def test_a_few_microseconds_show_beside_a_model_that_drifts():
    drift = 6000 + 15 * np.arange(51)[:, None] + np.random.default_rng(0).normal(0, 2, (51, 8))
    added = latency.summarise_added(drift[1::2] + 5, drift[::2])
    assert added.p50_us == pytest.approx(5, abs=0.5)
    assert added.model_us == pytest.approx(6375, abs=5)


def test_the_cost_of_taking_the_gpu_back_is_not_charged_to_the_model(monkeypatch):
    clock = SimpleNamespace(microseconds=0, debt=0)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.microseconds / 1e6)

    def model():
        clock.microseconds += 6000 + clock.debt
        clock.debt = 0

    def frame():
        model()
        clock.microseconds += 100
        clock.debt = 150

    added = latency.measure_added(frame, model, 0.1)
    assert (added.model_us, added.p50_us) == pytest.approx((6000, 250))


class ModelOnCpu:
    def __init__(self, _images, finish):
        self.run = finish

    def followed_by(self, step):
        return lambda: (self.run(), step())[1]

    def ending_with(self, step):
        return ModelOnCpu(0, self.followed_by(step))


@pytest.mark.parametrize("model_writes", [True, False])
def test_every_way_is_checked(cpu_client, monkeypatch, model_writes):
    monkeypatch.setattr(ways, "Model", ModelOnCpu if model_writes else lambda images, _: ModelOnCpu(images, list))
    monkeypatch.setattr(second_process, "BIN", BIN)
    monkeypatch.setattr(table, "BATCHES", [2])
    monkeypatch.setattr(table, "FEWEST_ROUNDS", 1)
    monkeypatch.delenv("AFTERMATH_TESTDATA", raising=False)
    head, origin = table.choose_head(0)
    assert "generated" in origin
    with Client(cpu_client.address, shared_memory=True) as client:
        rows = list(table.rows(head, client, "cpu", 0))
    failed = [row.way for row in rows if "FAILED" in str(row)]
    assert failed == ([] if model_writes else [way.name for way in ways.WAYS[:7]])
    if model_writes:
        first_floor, second_floor, service = rows[4:7]
        assert service.target_us == min(first_floor.p50_us, second_floor.p50_us) + 100


@pytest.mark.usefixtures("real")
def test_label_maps_through_the_service_are_checked(cpu_client, monkeypatch):
    monkeypatch.setattr(label_maps, "Model", ModelOnCpu)
    with Client(cpu_client.address, shared_memory=True) as client:
        steps = label_maps.service("panoptic_queries", client, "cpu")
        answer = steps.frame()
        steps.check(answer)
        answer[0].tensor[:100] += 1
        with pytest.raises(RuntimeError, match="differ"):
            steps.check(answer)


def test_a_figure_within_a_tenth_of_its_target_meets_it():
    assert [verdict.meets_time(figure, 100) for figure in (109.9, 110.1)] == [True, False]
    assert [verdict.meets_rate(rate, 100) for rate in (90.1, 89.9)] == [True, False]


@pytest.mark.usefixtures("real")
def test_the_table_of_models_checks_its_answers(tmp_path):
    result = bench("--models", "--json", tmp_path / "rows.json", "masks/polygons")
    assert result.returncode == 0, result.stdout + result.stderr
    (row,) = json.loads((tmp_path / "rows.json").read_text())["rows"]
    assert (row["name"], row["fault"], list(row["peers_us"])) == ("masks/polygons-30", None, ["library"])

    with Engine() as engine:
        contest = instance_masks.polygons(Setting(engine, "cpu", np.random.default_rng(0)))
        answer = contest.ours()
    answer[0].polygons[3].rings[0][1, 0] += 1
    with pytest.raises(RuntimeError, match="mask 3"):
        contest.check(answer)
