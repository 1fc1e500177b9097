"""How often `history` is right on made-up runs, and what a year of runs costs it.

`statistics` counts and does not time, so any machine will do. A history has 30 runs of 4 curves with 15 sizes. Drift is
log-normal with a standard deviation of 5%, drawn anew for each run: once for all curves, or for each curve. Each row
has 2% noise besides. A step makes one curve 20% slower from a run between the 6th and the 26th on.

`check` counts too. It judges the newest run of histories of 4 and of 24 curves, with 3% and 5% drift. A creep makes one
curve, or all, 0.5% slower each night from the first on, and counts as caught if a check fails before it reaches 20%. A
broad slowdown makes all curves 30% slower after 4 to 30 runs, in the newest run or for up to 20 runs. A false alarm is
a regression in a steady history of 5 to 60 runs.

`cost` writes 365 run folders of 1,000 rows, and runs the command on them.

`hosts` counts. It follows the made-up fleet of tests/support/fleet_history.py for 60 nights. From the 21st on, one
port's links get 0.5% slower each night, another loses 0.1 dB of light each night, and a third counts 30% more damaged
frames each night, starting from 10 a day. On every tenth night, any other port that is called worse is a false alarm.
A few healthy fleets are also followed for a whole year. Links are timed by the real search, which is slow, so they
have a smaller fleet and fewer seeds.

`fleet` writes 365 diagnoses of that fleet, with 64 hosts of 8 devices, and runs the command on them.
"""

import argparse
import json
import random
import shutil
import statistics
import tempfile
from dataclasses import replace
from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
from common import PRODUCT, peak_memory, state

from hccl_bench.cases.case import Curve
from hccl_bench.regression.history.hosts import LIGHT, follow_hosts
from hccl_bench.regression.history.link_times import LINKS_BETWEEN, LINKS_INSIDE
from hccl_bench.regression.history.workflow import History, follow
from hccl_bench.store.past_runs import PastRun, Rows
from hccl_bench.store.results_csv import format_results
from hccl_bench.store.run_folder import Dataset
from hccl_bench.store.run_record import RunRecord
from tests.support.fleet_history import SimulatedFleet
from tests.support.made_up import plan_for, timed_rows, write_run

RUNS, DRIFT, NOISE, STEP, THRESHOLD = 30, 0.05, 0.02, 1.2, 0.1
SIZES = np.array([1024 << power for power in range(15)])
CURVES = [Curve(collective="allreduce", dtype="bf16", num_devices=n) for n in range(2, 26)]
RECORDS = [RunRecord(kind="run", status="complete", versions={"cann": each}) for each in ("old", "new")]
CREEP, BROAD = 1.005, 1.3
CREEP_RUNS = 37  # the last of them is 19.7% slower than the first
HEALTHY_NIGHTS, HOST_NIGHTS = 20, 60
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


def host_trial(seed: int, hosts: int, devices: int, with_links: bool) -> dict[str, float]:
    fleet, ranks = SimulatedFleet(hosts, devices, seed, with_links), [host * devices for host in range(3)]
    fleet.staying = [0, 1, 2]
    planted = {("h0", 0, LINKS_BETWEEN): "links", ("h1", 0, LIGHT): "light", ("h2", 0, "damaged_frames"): "frames"}
    screenings, alarms, found = [], [], {}
    for night in range(1, HOST_NIGHTS + 1):
        if (age := night - HEALTHY_NIGHTS) > 0:
            faults = ("links", CREEP**age), ("light", 0.1 * age), ("damaged_frames", 10 * 1.3**age)
            for rank, (measure, value) in zip(ranks, faults, strict=True):
                fleet.worse[measure][rank] = value
        screenings.append(fleet.summary())
        if night % 10 == 0:
            named = {(h.name, w.device, w.measure) for h in follow_hosts(screenings, THRESHOLD) for w in h.worsening}
            others = named - planted.keys() if age > 0 else named
            alarms.append(any((measure in (LINKS_BETWEEN, LINKS_INSIDE)) == with_links for *_, measure in others))
            found |= {f"{what} {age}": key in named for key, what in planted.items()}
    return found | {"alarm": np.mean(alarms)}


def healthy_year(seed: int) -> int:
    fleet = SimulatedFleet(64, 8, seed, with_links=False)
    return sum(len(host.worsening) for host in follow_hosts([fleet.summary() for _ in range(365)], THRESHOLD))


def host_rates(seeds: range) -> None:
    def rates_of(*fleet: int, seeds: range, with_links: bool) -> dict[str, float]:
        trials = [host_trial(seed, *fleet, with_links) for seed in seeds]
        print(f"{len(trials)} fleets of {fleet[0]} hosts with {fleet[1]} devices")
        return {name: 100 * np.mean([each[name] for each in trials]) for name in trials[0]}

    rate = rates_of(64, 8, seeds=seeds[: len(seeds) // 4 or 1], with_links=False)
    state("  % of histories that call a healthy port's light or counters worse", rate["alarm"], at_most=2)
    for age in (20, 30, 40):
        state(f"  % of fading modules named at {0.1 * age:g} dB", rate[f"light {age}"])
    for age in (10, 20, 30):
        state(f"  % of ports named at {10 * 1.3**age:,.0f} damaged frames a day", rate[f"frames {age}"])
    years = [healthy_year(seed) for seed in seeds[: len(seeds) // 20 or 1]]
    state(f"  healthy ports that are called worse after a year, in {len(years)} fleets together", sum(years))
    rate = rates_of(32, 4, seeds=seeds[: len(seeds) // 8 or 1], with_links=True)
    state("  % of histories that call a healthy port's links worse", rate["alarm"], at_most=2)
    for age in (20, 30, 40):
        state(f"  % of creeping ports named at {CREEP**age - 1:.0%}", rate[f"links {age}"])


def fleet_cost(runs: int, repeats: int) -> None:
    fleet = SimulatedFleet(64, 8, seed=1)
    fleet.staying = list(range(64))
    with tempfile.TemporaryDirectory() as scratch:
        # Simulating a diagnosis takes far longer than reading it, so the year repeats a month.
        for night in range(min(runs, 30)):
            fleet.worse["links"][0] = 1 + night / 50
            fleet.write(Path(scratch, "month"))
        month = sorted(Path(scratch, "month").iterdir())
        for day in range(runs):
            folder = shutil.copytree(month[day % len(month)], Path(scratch, "runs", f"day{day}"))
            started = {"started": (FIRST_DAY + timedelta(days=day)).isoformat()}
            (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | started))
        command = [*PRODUCT, "history", f"{scratch}/runs", "--output", f"{scratch}/history.html"]
        seconds, megabytes = map(statistics.median, zip(*(peak_memory(command) for _ in range(repeats)), strict=True))
        state(f"{runs} diagnoses of 64 hosts, with a page: seconds", seconds, at_most=15)
        state(f"{runs} diagnoses of 64 hosts, with a page: peak MB", megabytes, at_most=1000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "part", nargs="?", choices=["statistics", "check", "cost", "hosts", "fleet"], help="default: all"
    )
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
    if options.part in (None, "hosts"):
        host_rates(seeds)
    if options.part in (None, "fleet"):
        fleet_cost(options.runs, options.repeats)


if __name__ == "__main__":
    main()
