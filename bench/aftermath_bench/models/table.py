"""Times every subject's rows beside their peers, checks the answers, and prints the table."""

import json
from argparse import Namespace
from dataclasses import asdict, dataclass, field

import cv2
import numpy as np
import torch

from aftermath import AftermathError, Engine
from aftermath_bench import timing
from aftermath_bench.models.row import Row, Setting, Work
from aftermath_bench.models.sets import choose
from aftermath_bench.verdict import meets_rate, meets_time, verdict


@dataclass
class Result:
    name: str
    us: float | None = None
    peers_us: dict[str, float] = field(default_factory=dict)
    target: str = ""
    fault: str | None = None

    def __str__(self) -> str:
        if self.us is None:
            return f"{self.name:34}  FAILED {self.fault}"
        ratio = f"{min(self.peers_us.values()) / self.us:.1f}" if self.peers_us else ""
        peers = ", ".join(f"{name} {us:,.0f}" for name, us in self.peers_us.items())
        return f"{self.name:34}{self.us:10,.1f}{ratio:>12}  {self.target:16}{peers}"


def _time(work: Work, device: str) -> float:
    """Until the GPU is idle."""

    def run() -> None:
        work()
        if device == "cuda":
            torch.cuda.synchronize()

    run()
    return timing.wall(run)


def _measure(name: str, row: Row, setting: Setting, with_peers: bool) -> Result:
    result = Result(name)
    try:
        contest = row.prepare(setting)
        contest.check(contest.ours())
        # A call on `Engine` returns once its answer is complete.
        us = timing.wall(contest.ours)
        if with_peers:
            result.peers_us = {peer: _time(work, setting.device) for peer, work in contest.peers()}
    except (RuntimeError, AftermathError) as error:
        result.fault = str(error)
        return result
    result.us = us
    if setting.device == "cuda" and row.gpu_target_us:
        result.target = f"{row.gpu_target_us:g} {verdict(meets_time(us, row.gpu_target_us))}"
    elif result.peers_us:
        met = meets_rate(min(result.peers_us.values()) / us, row.target_ratio)
        result.target = f"{row.target_ratio:g} times {verdict(met)}"
    return result


@torch.inference_mode()
def run(options: Namespace) -> int:
    rows = choose(options)
    if options.list:
        print(*rows, sep="\n")
        return 0
    if options.device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("--device cuda needs a GPU, and PyTorch finds none")
    device = "cuda" if options.device != "cpu" and torch.cuda.is_available() else "cpu"
    torch.set_num_threads(options.threads)
    cv2.setNumThreads(options.threads)
    hardware = torch.cuda.get_device_name() if device == "cuda" else f"{options.threads} CPU thread(s)"
    print(f"From the call until the answer is complete, in microseconds: {hardware}")
    print(f"{'workload':34}{'Aftermath':>10}{'times best':>12}  {'target':16}peers")
    results = []
    with Engine(threads=options.threads) as engine:
        for name, row in rows.items():
            setting = Setting(engine, device, np.random.default_rng(options.seed))
            results.append(_measure(name, row, setting, not options.no_peers))
            print(results[-1], flush=True)
    if options.json:
        options.json.write_text(json.dumps({"device": hardware, "rows": list(map(asdict, results))}, indent=1) + "\n")
    return int(any(result.fault for result in results))
