"""Label maps through the service, beside Transformers in the caller. The maps stay on the model's device."""

from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import torch

from aftermath import Client, Engine
from aftermath_bench.frame.ways import Steps
from aftermath_bench.model import Model
from aftermath_bench.models.row import Contest, Setting
from aftermath_bench.models.subjects.label_maps import ROWS

# Each operator's workload in the table of models.
WORKLOADS = {"semantic_map": "semantic/ade", "panoptic_queries": "queries/panoptic-coco"}


@dataclass(frozen=True)
class _InBuffers(Setting):
    """Has a workload keep its tensors in a client's buffers."""

    buffers: list[torch.Tensor] = field(default_factory=list)

    def tensor(self, array: Any) -> torch.Tensor:
        values = super().tensor(array)
        self.buffers.append(self.engine.empty(values.shape, values.dtype, values.device).copy_(values))
        return self.buffers[-1]


def _after_model(op: str, client: Client, device: str) -> tuple[Contest, Model]:
    # A client has every method of an engine that the workloads use.
    setting = _InBuffers(cast("Engine", client), device, np.random.default_rng(0))
    contest = ROWS[WORKLOADS[op]].prepare(setting)
    outputs = [(buffer, buffer.clone()) for buffer in setting.buffers]
    return contest, Model(1, lambda: [buffer.copy_(values) for buffer, values in outputs])


def transformers(op: str, client: Client, device: str) -> Steps:
    contest, model = _after_model(op, client, device)
    library = next(work for name, work in contest.peers() if name == "library")

    def until_complete() -> None:
        library()
        if device == "cuda":
            torch.cuda.current_stream().synchronize()

    return Steps(model.followed_by(until_complete), model.run)


def service(op: str, client: Client, device: str) -> Steps:
    contest, model = _after_model(op, client, device)
    return Steps(model.followed_by(contest.ours), model.run, contest.check)
