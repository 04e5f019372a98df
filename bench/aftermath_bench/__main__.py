"""The command line. It imports nothing but the standard library until the arguments are read."""

import argparse
import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

from aftermath_bench.calls.tuning import tune_process

DESCRIPTION = """Times Aftermath beside its peers, and fails if the answers disagree.

The first table is what post-processing adds to a frame when a model runs on the GPU before it. It is left out when
workloads or thresholds are chosen. The second is the kernels. A figure within 10% of its target meets it.

Kernels' times are medians in microseconds. On the GPU they run between two events around all that a request enqueues,
with a cold L2 cache and the inputs and outputs in GPU memory; PyTorch gets its wall time if that is lower. On the CPU
they are wall times on one thread. The floor is one plain read of as many bytes as the request must read and write.
Workloads of real model outputs are read from $AFTERMATH_TESTDATA/real. $PYTHON chooses the interpreter."""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "aftermath-bench", description=DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("prefixes", nargs="*", metavar="PREFIX", help="run the workloads whose names start so, such as nms/serve")
    add("--set", choices=["targets", "sweep", "real", "all"], default="targets", help="(default: targets)")
    add("--list", action="store_true", help="print the workloads' names and stop")
    add("--device", choices=["auto", "cuda", "cpu"], default="auto", help="(default: the GPU if there is one)")
    add("--threads", type=int, default=1, help="CPU threads for Aftermath and its peers (default: 1)")
    add("--seed", type=int, default=0, help="of the generated inputs (default: 0)")
    add("--no-peers", action="store_true", help="time Aftermath alone; the GPU is still checked against the CPU")
    add("--upstream", type=Path, metavar="LIB", help="a library of the kernels that Aftermath replaces, as more peers")
    add("--tune", action="append", default=[], metavar="NAME=N,...", help="add a column with these thresholds")
    add("--once", action="store_true", help="run each workload once, untimed and unchecked, for a profiler")
    add("--frame", action="store_true", help="print only the first table; needs a GPU, PyTorch and the Python client")
    add("--models", action="store_true", help="time Engine after segmentation and other models instead; needs PyTorch")
    add("--calls", action="store_true", help="time whole calls to a server instead; needs the Python client")
    add(
        "--interfaces",
        action="store_true",
        help="time the workloads or --models through each client; needs tritonclient",
    )
    add("--seconds", type=float, default=0.3, help="how long frames and whole calls are sampled (default: 0.3)")
    add("--json", type=Path, metavar="FILE", help="also write the results there")
    options = parser.parse_args()
    if options.threads < 1 or options.seed < 0:
        parser.error("--threads must be positive, and --seed not negative")
    narrowed = options.prefixes or options.set != "targets" or options.tune
    options.both_tables = not (narrowed or options.list or options.once or options.no_peers)
    return options


def why_no_frames(options: argparse.Namespace) -> str | None:
    if options.device == "cpu":
        return "it needs a GPU"
    for module in ("torchvision", "aftermath"):
        if not importlib.util.find_spec(module):
            return f"{sys.executable} lacks {module}"
    import torch  # noqa: PLC0415

    return None if torch.cuda.is_available() else "it needs a GPU, and PyTorch finds none"


def time_frames(options: argparse.Namespace) -> dict[str, Any]:
    """The process is not tuned, since the table is about default settings."""
    if reason := why_no_frames(options):
        print(f"What post-processing adds to a frame is skipped: {reason}.")
        return {"skipped": reason, "rows": []}
    from aftermath_bench.frame import table  # noqa: PLC0415

    return table.run(options)


def has_fault(frame: dict[str, Any] | None) -> bool:
    return frame is not None and any(row["fault"] for row in frame["rows"])


def main() -> None:
    options = parse()
    try:
        if options.frame:
            report = time_frames(options)
            if options.json:
                options.json.write_text(json.dumps(report, indent=1) + "\n")
            sys.exit(int(has_fault(report)))
        if options.calls:
            tune_process()
            from aftermath_bench.calls import table  # noqa: PLC0415

            sys.exit(table.run(options))
        if options.interfaces:
            tune_process()
            from aftermath_bench.calls import width  # noqa: PLC0415

            sys.exit(width.run(options))
        if options.models:
            from aftermath_bench.models.table import run  # noqa: PLC0415

            sys.exit(run(options))
        from aftermath_bench import scoreboard  # noqa: PLC0415

        frame = time_frames(options) if options.both_tables else None
        sys.exit(scoreboard.run(options, frame) or int(has_fault(frame)))
    except ModuleNotFoundError as error:
        sys.exit(f"aftermath-bench: {sys.executable} lacks {error.name}; install it, or set PYTHON to one that has it")
    except (OSError, RuntimeError) as error:
        sys.exit(f"aftermath-bench: {error}")


if __name__ == "__main__":
    main()
