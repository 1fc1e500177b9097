"""msmodeling's own readers on what `run database` files on an emulated A2 and A3, after `db export`.

Every filed size must be an exact hit, and `db query` must agree on 2,000 random other sizes. This checks the profiling
model and, from release 26.2, the calibrated model. The times are the emulator's, and say nothing about an NPU.

Usage: python benchmarks/simulator_lookup.py MSMODELING_CHECKOUT [MAXBYTES [DEVICES]], with its requirements installed.
"""

import json
import os
import random
import runpy
import shlex
import sys
import tempfile
from collections import Counter
from math import isclose
from pathlib import Path
from types import SimpleNamespace

import torch
from common import PRODUCT, state, timed

from hccl_bench.database.calibrated import TABLES
from hccl_bench.database.query import query_database
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.store.database.folder import find_folder, open_database
from tests.support import rig

CHIPS = {"A2": "Ascend910B3", "A3": "Ascend910_9382"}
TORCH_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
QUERIES = 2000


def simulated_call(collective: str, message_bytes: int, ranks: list[int], dtype: str) -> SimpleNamespace:
    """Returns a collective as the simulator sees it in a model."""
    count = message_bytes // 2 * (len(ranks) if collective == "reducescatter" else 1)
    splits = [[1] * len(ranks)] * 2 if collective == "alltoallv" else []
    dimension = [0] if collective in ("allgather", "reducescatter") else []
    tensor = torch.empty(count, dtype=TORCH_DTYPES[dtype], device="meta")
    function = getattr(torch.ops.tensor_cast, TABLES[collective]).default
    return SimpleNamespace(func=function, args=(tensor, *splits, *dimension, ranks[0], ranks), kwargs={})


def exported(folder: Path, checkout: Path, out: str, *flags: str) -> tuple[object, str]:
    """Returns the export's device, and what the command printed."""
    _, printed = timed([*PRODUCT, "db", "export", "db", "--out", out, "--msmodeling", str(checkout), *flags], folder)
    return runpy.run_path(str(folder / out / "fitted_device.py"))["DEVICE"], printed


def profiling_reader(folder: Path, checkout: Path):
    from tensor_cast.performance_model.profiling_database.profiling_data_source import ProfilingDataSource

    compute = max(checkout.glob("tensor_cast/**/op_mapping.yaml")).parent
    device, _ = exported(folder, checkout, "profiling", "--compute", str(compute))
    source = ProfilingDataSource(folder / "profiling/compute", device)

    def look_up(call: SimpleNamespace) -> tuple[float | None, bool]:
        found = source.lookup(call)
        return (found.latency_us, found.source.name == "MEASURED") if found else (None, False)

    return look_up


def calibrated_reader(folder: Path, checkout: Path):
    from tensor_cast.performance_model.calibration.profile import ProfileCalibrationDataSource
    from tensor_cast.performance_model.calibration.signature import build_calibration_signature
    from tensor_cast.performance_model.comm_analytic import CommAnalyticModel

    device, printed = exported(folder, checkout, "calibrated")
    build, simulate = (line for line in printed.replace("\\\n", "").splitlines() if line.startswith("PYTHONPATH="))
    timed(["sh", "-c", f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH {build}"], folder)
    words = shlex.split(simulate)
    profile, name = (words[words.index(flag) + 1] for flag in ("--analytic-calibration-profile", "--device"))
    source, formula = ProfileCalibrationDataSource(profile, device_name=name), CommAnalyticModel(device)

    def look_up(call: SimpleNamespace) -> tuple[float | None, bool]:
        raw = formula.process_op(call)
        signature = build_calibration_signature(call, raw, device_name=device.name)
        if not (rule := source.lookup(signature)):
            return None, False
        result = rule.apply(raw, signature)
        return result.execution_time_s * 1e6, not result.statistics["calibration"]["interpolated"]

    return look_up


def same(ours: float | None, theirs: float | None) -> bool:
    return ours is theirs if ours is None or theirs is None else isclose(ours, theirs, rel_tol=1e-6)


def compare(title: str, look_up, database: Path, rows: list[dict], calibrated: bool) -> None:
    """`rows` are the run's, and say on which ranks each curve was measured."""
    ranks = {(row["num_devices"], row["topology_tier"]): row["ranks"] for row in rows}
    tables = open_database(database).tables
    filed = [(name, point) for name in TABLES for point in tables[name].points]
    answers = [look_up(simulated_call(name, p.message_bytes, ranks[p.curve], "bf16")) for name, p in filed]
    hits = sum(
        exact and same(point.duration_us, time) for (_, point), (time, exact) in zip(filed, answers, strict=True)
    )
    state(f"{title}: exact hits, of {len(filed)} filed rows", hits, at_least=len(filed))

    rng, queries = random.Random(0), {}
    largest = max(point.message_bytes for _, point in filed)
    for _ in range(QUERIES):  # some are outside the rows' range, or of a dtype that was not measured
        curve = rng.choice(list(TABLES)), rng.choice(list(ranks)), rng.choice(["bf16"] * 9 + ["fp16"])
        size = 2 * round(32 * (largest / 32) ** rng.random())
        queries.setdefault(curve, []).append(size + 2 * (size.bit_count() == 1))
    counts = Counter()
    for (name, (devices, tier), dtype), sizes in queries.items():
        rule = {"calibrated_dtype": DTYPES[dtype]} if calibrated else {}
        lookups, _ = query_database(database, name, sizes, devices, tier=tier, device_name=None, **rule)
        ours = {each.message_bytes: each.time_us for each in lookups}
        for size in sizes:
            theirs, _ = look_up(simulated_call(name, size, ranks[devices, tier], dtype))
            counts.update(agreed=same(ours[size], theirs), missed=theirs is None)
    state(f"{title}: random sizes that agree ({counts['missed']} are misses)", counts["agreed"], at_least=QUERIES)


def main() -> None:
    checkout = Path(sys.argv[1]).resolve()
    maxbytes, devices = [*sys.argv[2:], *["4M", "4"][len(sys.argv) - 2 :]]
    sys.path.insert(0, str(checkout))
    sys.dont_write_bytecode, os.environ["PYTHONDONTWRITEBYTECODE"] = True, "1"
    readers = {"profiling": profiling_reader}
    if (checkout / "tensor_cast/performance_model/calibration/comm_build.py").is_file():
        readers["calibrated"] = calibrated_reader
    for family, chip in CHIPS.items():
        with tempfile.TemporaryDirectory() as name:
            emulated = rig.environment() | {"CANN_EMU_CHIP": chip, "CANN_EMU_DEVICES": devices}
            run = [*PRODUCT, "run", "database", "--maxbytes", maxbytes, "--db", "db", "--format", "json"]
            _, output = timed(["env", *(f"{key}={value}" for key, value in emulated.items()), *run], name)
            rows = [row for row in json.loads(output) if row["status"] == "ok"]
            database = find_folder(Path(name, "db"))
            stored = open_database(database)
            print(f"{family}: {'; '.join(sorted({origin.method() for origin in stored.provenance.origins}))}")
            filed = sum(len(table.points) for table in stored.tables.values())
            state(f"{family}: rows filed, of {len(rows)} measured", filed, at_least=len(rows) or 1)
            for model, reader in readers.items():
                compare(f"{family}, {model}", reader(Path(name), checkout), database, rows, model == "calibrated")


if __name__ == "__main__":
    main()
