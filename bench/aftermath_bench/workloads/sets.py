import sys
from argparse import Namespace

from aftermath_bench.case import Workload
from aftermath_bench.workloads.real import REAL
from aftermath_bench.workloads.sweep import SWEEP
from aftermath_bench.workloads.targets import TARGETS

SETS = {"targets": TARGETS, "sweep": SWEEP, "real": REAL, "all": TARGETS | SWEEP | REAL}


def choose(options: Namespace) -> dict[str, Workload]:
    """Those that the command line names."""
    prefixes = tuple(options.prefixes or [""])
    chosen = {name: workload for name, workload in SETS[options.set].items() if name.startswith(prefixes)}
    if not chosen:
        sys.exit(f"aftermath-bench: no workload of --set {options.set} starts so; --list shows them")
    return chosen
