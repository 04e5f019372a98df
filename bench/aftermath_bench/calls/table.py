"""Prints every row, with its floors, its alternative and its target."""

import contextlib
import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from aftermath import AftermathError
from aftermath_bench.calls.callers import Callers
from aftermath_bench.calls.rows import Row, rows
from aftermath_bench.verdict import verdict
from aftermath_bench.workloads.real import NoDataError


def _print(name: str, row: Row) -> None:
    target = f"{row.target} {verdict(row.met)}"
    print(f"{name:44}{row.ours!s:>18}{row.floor!s:>15}  {target:25}{row.alternative}", flush=True)
    if row.ours.model_us is not None:
        print(f"    the model alone: {row.ours.model_us:.0f}")
    for title, parts in {"means": row.ours.profile, "floors": row.ours.floors}.items():
        if parts:
            print(f"    {title}: {', '.join(f'{part} {value:.0f}' for part, value in parts.items())}")


def run(options: Namespace) -> int:
    report: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        callers = Callers(options, stack)
        print(f"{callers.info.device} ({callers.info.device_name}); p50 / p99 in microseconds")
        print(f"{'call':44}{'ours':>18}{'empty handler':>15}  {'target':25}alternative")
        for name, make in rows(callers):
            if not name.startswith(tuple(options.prefixes or [""])):
                continue
            try:
                row = make()
            except NoDataError as error:
                print(f"{name:44}skipped: {error}")
            except (RuntimeError, AftermathError) as error:
                print(f"{name:44}FAILED {error}", flush=True)
                report[name] = {"fault": str(error)}
            else:
                _print(name, row)
                report[name] = asdict(row)
    if options.json:
        options.json.write_text(json.dumps({"device": callers.info.device_name, "rows": report}, indent=1) + "\n")
    return int(any("fault" in row for row in report.values()))
