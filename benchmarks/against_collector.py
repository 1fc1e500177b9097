"""Time and run-to-run spread against msmodeling's collector, on the same 60 cases, in turn.

Usage: python benchmarks/against_collector.py MSMODELING_CHECKOUT [RUNS]
"""

import csv
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import TORCHRUN, state, sweep, timed

COLLECTOR = "tools/perf_data_collection/comm_bench/generate_comm_microbench.py"
SIZES = [str(1024 << power) for power in range(15)]


def collector(checkout: Path, folder: str) -> tuple[float, dict]:
    command = [*TORCHRUN, "--nproc-per-node=2", "--master-addr=127.0.0.1", str(checkout / COLLECTOR)]
    command += ["--database-path", folder, "--num-devices", "2", "--grid-shape", "1", "2", "--bytes-grid", *SIZES]
    seconds, _ = timed([*command, "--ops", "all_reduce", "all_gather", "reduce_scatter", "all_to_all"], folder)
    tables = {path.name: list(csv.DictReader(path.read_text().splitlines())) for path in Path(folder).rglob("*.csv")}
    return seconds, {
        (name, r["message_bytes"]): float(r["Duration(us)"]) for name, rows in tables.items() for r in rows
    }


def ours(_: Path, folder: str) -> tuple[float, dict]:
    seconds, rows = sweep("allreduce,allgather,reducescatter,alltoallv -b 1K -e 16M --size-basis message", folder)
    return seconds, {(row["collective"], row["message_bytes"]): row["time_us"] for row in rows if row["checked"]}


def main() -> None:
    checkout, count = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else 5
    runs: dict = {collector: [], ours: []}
    for _ in range(count):
        for tool, results in runs.items():
            with tempfile.TemporaryDirectory() as folder:
                results.append(tool(checkout, folder))
            assert len(results[-1][1]) == 60, f"{tool.__name__} measured {len(results[-1][1])} cases"
    seconds, spread = {}, {}
    for tool, results in runs.items():
        cases = [[times[case] for _, times in results] for case in results[0][1]]
        seconds[tool] = median(each for each, _ in results)
        spread[tool] = median((max(times) - min(times)) / median(times) for times in cases)
        print(f"{tool.__name__}: {seconds[tool]:.1f} s, spread {spread[tool]:.0%}")
    ratios = sorted(theirs / own for (theirs, _), (own, _) in zip(runs[collector], runs[ours], strict=True))
    print(f"times faster, turn by turn: {ratios[0]:.1f} to {ratios[-1]:.1f}")
    state("times faster", seconds[collector] / seconds[ours], at_least=12)
    state("spread over the collector's", spread[ours] / max(spread[collector], 1e-9), at_most=0.67)


if __name__ == "__main__":
    main()
