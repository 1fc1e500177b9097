"""How often `history` is right on made-up runs, and what a year of runs costs it.

`statistics` counts and does not time, so any machine will do. A history has 30 runs of 4 curves with 15 sizes. Drift is
log-normal with a standard deviation of 5%, drawn anew for each run: once for all curves, or for each curve. Each row
has 2% noise besides. A step makes one curve 20% slower from a run between the 6th and the 26th on.

`check` counts too. It judges the newest run of histories of 4 and of 24 curves, with 3% and 5% drift. A creep makes one
curve, or all, 0.5% slower each night from the first on, and counts as caught if a check fails before it reaches 20%. A
broad slowdown makes all curves 30% slower after 4 to 30 runs, in the newest run or for up to 20 runs. A false alarm is
a regression in a steady history of 5 to 60 runs.

`cost` writes 365 run folders of 1,000 rows, and runs the command on them.
"""

import argparse
import json
import random
import statistics
import tempfile
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
from common import PRODUCT, peak_memory, state

from hccl_bench.cases.case import Curve
from hccl_bench.regression.history.workflow import History, follow
from hccl_bench.store.past_runs import PastRun, Rows
from hccl_bench.store.results_csv import format_results
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import RunRecord
from tests.support.made_up import plan_for, timed_rows, write_run

RUNS, DRIFT, NOISE, STEP, THRESHOLD = 30, 0.05, 0.02, 1.2, 0.1
SIZES = np.array([1024 << power for power in range(15)])
CURVES = [Curve(collective="allreduce", dtype="bf16", num_devices=n) for n in range(2, 26)]
RECORDS = [RunRecord(kind="run", status="complete", versions={"cann": each}) for each in ("old", "new")]
CREEP, BROAD = 1.005, 1.3
CREEP_RUNS = 37  # the last of them is 19.7% slower than the first
FIRST_DAY = datetime(2025, 1, 1, tzinfo=timezone.utc)


def followed(times: np.ndarray, upgrade_at: int | None = None, check: bool = False) -> History:
    """`times` is by run, curve and size."""
    count = times.shape[1]
    curve, sizes = np.repeat(np.arange(count), len(SIZES)), np.tile(SIZES, count)
    runs = [
        PastRun(
            Dataset(Path(str(day)), [], RECORDS[upgrade_at is not None and day >= upgrade_at], label=str(day)),
            FIRST_DAY + timedelta(days=day),
            Rows(CURVES[:count], curve, sizes, run.ravel(), np.zeros(len(curve), int)),
        )
        for day, run in enumerate(times)
    ]
    return follow(runs, [], THRESHOLD, check)


def steady(rng: np.random.Generator, runs: int, curves: int, drift: float, shared: bool) -> np.ndarray:
    factors = rng.lognormal(0, drift, (runs, 1 if shared else curves, 1))
    return (20 + SIZES / 1e4) * factors * rng.lognormal(0, NOISE, (runs, curves, len(SIZES)))


def trial(seed: int, shared: bool) -> dict[str, bool]:
    rng = np.random.default_rng([seed, shared])
    times = steady(rng, RUNS, 4, DRIFT, shared)
    at, stepped, newest_slow = int(rng.integers(5, RUNS - 4)), times.copy(), times.copy()
    stepped[at:, 0] *= STEP
    newest_slow[-1, 0] *= STEP
    quiet, steps = followed(times, check=True), followed(stepped).trends[0].change_points
    # From this curve alone, no method beats one that is told both levels and only has to choose the run.
    slower = np.log(stepped[:, 0] / (20 + SIZES / 1e4)).mean(axis=1) - np.log(STEP) / 2
    newest = followed(newest_slow, check=True).newest.outcome
    return {
        "alarm": any(trend.change_points for trend in quiet.trends),
        "check alarm": quiet.newest.outcome == "regression",
        "found": bool(steps),
        "dated": [step.place for step in steps] == [at],
        "ideal": np.cumsum(slower).argmin() + 1 == at,
        "in range": any(step.earliest <= at <= step.latest for step in steps),
        "with upgrade": [step.place for step in followed(stepped, at).trends[0].change_points] == [at],
        "check fails": newest == "regression",
        "strict fails": newest != "no_regression",
    }


def rates(seeds: range) -> None:
    for shared in (True, False):
        trials = [trial(seed, shared) for seed in seeds]
        rate = {name: 100 * np.mean([each[name] for each in trials]) for name in trials[0]}
        print("all curves drift together" if shared else "each curve drifts by itself")
        state("  % of steady histories with a false step", rate["alarm"], at_most=2)
        state("  % of steady histories that --check fails", rate["check alarm"], at_most=2)
        state("  % of steps found", rate["found"])
        state("  % of steps dated to the right run, by the times alone", rate["dated"], at_least=95)
        state("  % dated rightly from that curve alone by a method that knows both levels", rate["ideal"])
        state("  % of steps within the stated range of runs", rate["in range"])
        state("  % of steps dated to the right run, where a version changed", rate["with upgrade"], at_least=95)
        state("  % of 20% slower newest runs that --check fails", rate["check fails"])
        state("  % of them that --check --strict fails", rate["strict fails"])


def outcome(times: np.ndarray) -> str:
    return followed(times, check=True).newest.outcome


def check_trial(seed: int, curves: int, drift: float, shared: bool) -> dict[str, bool]:
    rng = np.random.default_rng([seed, curves, round(drift * 100), shared])
    creeping = steady(rng, CREEP_RUNS, curves, drift, shared)
    creeping[:, : curves if seed % 2 else 1] *= (CREEP ** np.arange(CREEP_RUNS))[:, None, None]
    earlier, lasted = (4, 1) if seed % 2 else (int(rng.integers(4, 31)), int(rng.integers(1, 21)))
    broad = steady(rng, earlier + lasted, curves, drift, shared)
    broad[earlier:] *= BROAD
    slowed, quiet = outcome(broad), outcome(steady(rng, 5 + int(56 * rng.random() ** 2), curves, drift, shared))
    return {
        # The latest nights come first, since one of them nearly always fails. The first 20 are within the threshold.
        "creep": any(outcome(creeping[:runs]) == "regression" for runs in range(CREEP_RUNS, 20, -1)),
        "passed": slowed == "no_regression",
        "failed": slowed == "regression",
        "alarm": quiet == "regression",
        "doubt": quiet == "inconclusive",
    }


def check_rates(seeds: range) -> None:
    for curves, drift, shared in ((4, 0.05, True), (4, 0.05, False), (4, 0.03, False), (24, 0.03, True)):
        trials = [check_trial(seed, curves, drift, shared) for seed in seeds]
        rate = {name: 100 * np.mean([each[name] for each in trials]) for name in trials[0]}
        print(f"{curves} curves that drift by {drift:.0%}, {'together' if shared else 'each by itself'}")
        state("  % of creeps caught before 20%", rate["creep"], at_least=95)
        state("  % of broad slowdowns called 'No regression'", rate["passed"], at_most=0)
        state("  % of broad slowdowns called 'Regression'", rate["failed"])
        state("  % false alarms", rate["alarm"], at_most=2)
        state("  % of steady histories called 'Inconclusive'", rate["doubt"])


def cost(runs: int, repeats: int) -> None:
    target, flags = "allreduce,allgather,reducescatter,alltoall,broadcast", {"dtype": "bf16,int8", "maxbytes": "512M"}
    flags["devices"] = "2,4,8,16,32"
    rows, rng = timed_rows(plan_for(target, **flags), noise=NOISE, rng=random.Random(0)), random.Random(1)
    with tempfile.TemporaryDirectory() as scratch:
        info = json.loads((write_run(Path(scratch, "model"), target, **flags) / "run.json").read_text())
        for day in range(runs):
            (folder := Path(scratch, "runs", f"day{day}")).mkdir(parents=True)
            factor = rng.lognormvariate(0, DRIFT) * (STEP if day >= runs // 2 else 1)
            started = (FIRST_DAY + timedelta(days=day)).isoformat()
            (folder / "run.json").write_text(json.dumps(info | {"started": started}))
            drifted = [replace(row, time_us=row.time_us * factor * rng.lognormvariate(0, NOISE)) for row in rows]
            (folder / "results.csv").write_text(format_results(drifted))
        for what, more in (("--check", []), ("--check with a page", ["--output", f"{scratch}/history.html"])):
            command = [*PRODUCT, "history", f"{scratch}/runs", "--check", "--baseline", f"day{runs // 2}", *more]
            taken = [peak_memory(command) for _ in range(repeats)]
            seconds, megabytes = map(statistics.median, zip(*taken, strict=True))
            state(f"{runs} runs of {len(rows):,} rows, {what}: seconds", seconds, at_most=15)
            state(f"{runs} runs of {len(rows):,} rows, {what}: peak MB", megabytes, at_most=1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["statistics", "check", "cost"], help="default: all")
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=365)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if options.part in (None, "statistics"):
        rates(seeds)
    if options.part in (None, "check"):
        check_rates(seeds)
    if options.part in (None, "cost"):
        cost(options.runs, options.repeats)


if __name__ == "__main__":
    main()
