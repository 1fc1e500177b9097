"""msmodeling's own reader on a database that we write: exact hits, and our copy of its rule against it.

Usage: python benchmarks/simulator_lookup.py MSMODELING_CHECKOUT, with msmodeling's requirements installed.
"""

import json
import random
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import torch
from common import state, sweep

from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.store.database.folder import find_folder, open_database
from hccl_bench.store.database.lookup import consult


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    from tensor_cast.performance_model.profiling_database.profiling_data_source import ProfilingDataSource

    mapped = {name: collective for name, collective in COLLECTIVES.items() if collective.simulator_op}
    with tempfile.TemporaryDirectory() as folder:
        _, rows = sweep(
            f"{','.join(mapped)} --grid 2,2 --devices 2,4 --tiers all -d bf16,int8 -e 4M -f 4 -n 2 --rounds 2", folder
        )
        database = open_database(find_folder(Path(folder, "results/db")))
        operators = {c.simulator_op: {"kernel_type": c.kernel, "category": "communication"} for c in mapped.values()}
        mapping = {"communication_data_ref": str(database.folder), "operator_mappings": operators}
        Path(folder, "op_mapping.yaml").write_text(json.dumps(mapping))
        grid = SimpleNamespace(grid=torch.arange(4).reshape(2, 2), topologies={0: None, 1: None})
        reader = ProfilingDataSource(folder, SimpleNamespace(comm_grid=grid))

        hits = dict.fromkeys(mapped, 0)
        wanted = [row for row in rows if row["status"] == "ok" and row["dtype"] == "bf16"]
        for row in wanted:
            sent = row["message_bytes" if row["collective"] == "allgather" else "size_bytes"]
            call = SimpleNamespace(
                func=f"torch.ops.{mapped[row['collective']].simulator_op}", kwargs={},
                args=(torch.empty(sent // 2, dtype=torch.bfloat16, device="meta"), 0, row["ranks"]),
            )  # fmt: skip
            found = reader.lookup(call)
            hits[row["collective"]] += bool(found) and (found.source.name, found.latency_us) == (
                "MEASURED",
                row["time_us"],
            )
        for name, count in hits.items():
            state(f"exact hits on {name}", count, at_least=len(wanted) / len(mapped))

        rng, agreed = random.Random(0), 0
        for _ in range(2000):
            name, size, n, tier = (
                rng.choice(list(mapped)),
                int(2 ** rng.uniform(7, 23)),
                rng.choice([2, 4]),
                rng.randrange(2),
            )
            method = rng.choice(["alpha_beta", "bracket_linear"])
            theirs = reader._query_comm_csv(mapped[name].kernel, size, n, tier, method)
            curve = consult(database, name, n, tier)[1]
            ours = curve and curve.look_up(size, method == "bracket_linear").time_us
            agreed += abs(ours / theirs[0] - 1) < 1e-6 if ours and theirs else not ours and not theirs
        state("random queries on which our rule agrees, of 2,000", agreed, at_least=2000)


if __name__ == "__main__":
    main()
