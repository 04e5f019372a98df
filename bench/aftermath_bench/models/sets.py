"""The rows that the command line names, and the requests that they make."""

import importlib
import pkgutil
from argparse import Namespace
from collections.abc import Callable
from functools import partial

import numpy as np

from aftermath import Engine
from aftermath._backend import Inputs, Outputs, Parameters
from aftermath._tensors import to_wire
from aftermath_bench.case import Case
from aftermath_bench.models import subjects
from aftermath_bench.models.row import Row, Setting

# The tables that a subject's module has for each --set.
TABLES = {"targets": ["ROWS"], "sweep": ["SWEEP"], "real": [], "all": ["ROWS", "SWEEP"]}


def choose(options: Namespace) -> dict[str, Row]:
    modules = [
        importlib.import_module(f"{subjects.__name__}.{module.name}")
        for module in pkgutil.iter_modules(subjects.__path__)
    ]
    rows = {
        name: row
        for module in modules
        for table in TABLES[options.set]
        for name, row in getattr(module, table).items()
        if name.startswith(tuple(options.prefixes) or "")
    }
    if not rows:
        raise RuntimeError(f"no row of --models --set {options.set} starts so; --list shows them")
    return rows


def cases(options: Namespace) -> dict[str, Callable[[], Case]]:
    return {name: partial(_request_of, row, options.seed) for name, row in choose(options).items()}


def _request_of(row: Row, seed: int) -> Case:
    requests = []
    with Engine() as engine:
        contest = row.prepare(Setting(engine, "cpu", np.random.default_rng(seed)))
        answer = engine._backend.run

        def record(op: str, inputs: Inputs, parameters: Parameters, timeout: float | None) -> Outputs:
            requests.append(Case(op, {name: to_wire(name, each).array for name, each in inputs.items()}, parameters))
            return answer(op, inputs, parameters, timeout)

        engine._backend.run = record  # type: ignore[method-assign]
        contest.ours()
    return requests[-1]
