"""After `db export`, the printed command runs, and takes every collective from our tables.

Usage: python benchmarks/simulator_export.py MSMODELING_CHECKOUT, with msmodeling's requirements installed.
"""

import csv
import json
import os
import re
import runpy
import shlex
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from textwrap import indent

import torch
from common import PRODUCT, state, sweep, timed

from hccl_bench.database.link_speeds import SERVING_FILE
from hccl_bench.store.database.folder import find_folder, open_database
from tests.support.decoders import write_config

TRANSFER_BYTES = 16 << 20
_COLLECTIVE = re.compile(r"tensor_cast\.(all_reduce|all_gather|reduce_scatter|all_to_all)\.")


def files_of(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def run_printed_command(model: Path, compute: Path, further: str, folder: Path) -> str:
    _, printed = timed(
        [*PRODUCT, "db", "export", "results/db", "--compute", str(compute), "--model", str(model)], folder
    )
    command = printed[printed.index("PYTHONPATH=") :].strip()
    python_first = f"export PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH PYTHONDONTWRITEBYTECODE=1"
    timed(["sh", "-c", f"{python_first}; {command} {further} --chrome-trace trace.json"], folder)

    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    calls = [event for event in events if _COLLECTIVE.match(event["name"])]
    from_tables = sum(event["args"].get("source") in ("MEASURED", "INTERPOLATED") for event in calls)
    state(
        f"{model.parent.name}: collectives taken from our tables, of {len(calls)}",
        from_tables,
        at_least=len(calls) or 1,
    )
    _, priced = timed([*PRODUCT, "model", "trace.json", "--db", "results/db", "--format", "csv"], folder)
    ours = sum(float(row["step_us"]) for row in csv.DictReader(priced.splitlines()))
    state("  our price of that step over the simulator's", ours / sum(event["dur"] for event in calls), 1.01, 0.99)
    return printed


def formula_error_percent(folder: Path) -> float:
    """The fitted device's mean error by the simulator's own formulas."""
    from tensor_cast.performance_model.comm_analytic import CommAnalyticModel

    device = runpy.run_path(str(folder / "results/export/fitted_device.py"))["DEVICE"]
    model, errors = CommAnalyticModel(device), []
    for name, table in open_database(find_folder(folder / "results/db")).tables.items():
        for point in table.points:
            n, group = point.num_devices, list(range(point.num_devices))
            size = point.message_bytes * (n if name == "reducescatter" else 1)
            sent = torch.empty(size, dtype=torch.int8, device="meta")
            if name == "alltoallv":
                result = model.all_to_all(sent, 0, group, [1] * n, [1] * n)
            else:
                result = getattr(model, table.collective.simulator_op.split(".")[1])(sent, 0, group)
            time_us = 1e6 * (result.execution_time_s + device.static_cost.comm_op_cost_s)
            errors.append(abs(time_us / point.duration_us - 1))
    return 100 * fmean(errors)


def served_transfer_us(folder: Path) -> float:
    """The time that ServingCast gives the measured transfer, with our file in an instance group."""
    from serving_cast.communication import get_estimated_communication_time
    from serving_cast.config import Config

    group = "instance_groups:\n- num_instances: 1\n  num_devices_per_instance: 1\n  pd_role: prefill\n"
    ours = (folder / "results/export" / SERVING_FILE).read_text()
    (folder / "instances.yaml").write_text(group + indent(ours, "  "))
    config = Config._parse_instance_config(str(folder / "instances.yaml"))[0].communication_config
    return 1e6 * get_estimated_communication_time(
        TRANSFER_BYTES, config.device2device_bandwidth, config.device2device_rate
    )


def main() -> None:
    checkout = Path(sys.argv[1]).resolve()
    compute, before = max(checkout.glob("tensor_cast/**/op_mapping.yaml")).parent, files_of(checkout)
    os.umask(0o022)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cases = "allreduce,allgather,reducescatter,alltoallv --devices 2,4 -b 1K -e 16M -f 4"
        sweep(f"{cases} -n 2 --rounds 3 --out run --no-db", folder)
        _, (transfer,) = sweep(f"transfer --sizes {TRANSFER_BYTES} --out transfer --no-db", folder)
        # Three rounds leave many times uncertain.
        timed([*PRODUCT, "db", "add", "run", "transfer", "--unchecked"], folder)
        run_printed_command(write_config("llama-8b", folder), compute, "", folder)
        printed = run_printed_command(write_config("qwen3-30b", folder), compute, "--ep-size 4", folder)
        state("files of the checkout that changed", len(before.items() ^ files_of(checkout).items()), at_most=0)
        sys.path.append(str(checkout))
        reported, found = float(re.findall(r"([\d.]+)%", printed)[0]), formula_error_percent(folder)
        state("the fit's mean error as reported, in percent", reported)
        state("the same by the simulator's own formulas", found, reported + 0.2, reported - 0.2)
        state(
            "ServingCast's time for a transfer, over ours",
            served_transfer_us(folder) / transfer["time_us"],
            1.001,
            0.999,
        )


if __name__ == "__main__":
    main()
