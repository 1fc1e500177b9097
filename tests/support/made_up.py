"""Plans, rows and run folders with made-up times, for testing what reads them."""

import math
import random

from hccl_bench.hardware.inventory import Inventory
from hccl_bench.measure.loop import Loop, case_sets
from hccl_bench.operations.registry import measured
from hccl_bench.plan.device_naming import requested_topology
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.store.run_writer import RunWriter
from hccl_bench.timing.estimate import estimate

CPU = Inventory("gloo", "test CPU", 1 << 60, 1 << 20, versions={"torch": "2.13.0"})
A3 = Inventory("hccl", "Ascend910_9382", 64 << 30, 192 << 20, versions={"cann": "8.3.RC1"})


def plan_for(target, inventory=CPU, **flags):
    request = resolve_request(target, flags)
    return make_plan(request, inventory, requested_topology(request))


def straight(row):
    return 20 + row.message_bytes / 1e4


def timed_rows(plan, clock=straight, noise=0.0, rng=random):
    rows = []
    for case in plan.rows:
        row = case
        if case.status == "planned":
            time = estimate([[clock(case) * math.exp(rng.gauss(0, noise))] for _ in range(9)])
            figures = {"ci_low_us": time.low, "ci_high_us": time.high, "expansion": case.expansion}
            row = measured(case, time.value, checked=True, **figures)
        rows.append(row)
    return rows


def write_run(out, target="allreduce", clock=straight, noise=0.0, facts=None, inventory=CPU, edit=None, **flags):
    plan = plan_for(target, inventory, out=str(out), **flags)
    writer = RunWriter.create(plan, "run", {"versions": inventory.versions, "settings": {}} | (facts or {}))
    rows = timed_rows(plan, clock, noise, random.Random(str(out)))
    writer.record(edit(rows) if edit else rows)
    writer.end("complete", 0)
    return writer.folder


class ClockedRanks:
    """Stands in for the ranks: `clock(case, rank)` gives each sample, in microseconds."""

    scratch = ""

    def __init__(self, clock):
        self.clock, self.commands, self.prepared = clock, [], {}

    def start(self, env):
        self.commands.append("start")

    def stop(self, gently=True):
        self.commands.append("stop")

    def ask(self, groups, doing, command, /, **arguments):
        self.commands.append(command)
        ranks = [rank for group in groups for rank in group]
        if command == "prepare":
            self.prepared[arguments["case"]] = arguments
        if command != "time":
            return dict.fromkeys(ranks)
        case = self.prepared[arguments["case"]]
        each, calls = 1 if case["timer"] in ("pipelined", "device") else arguments["calls"], arguments["calls"]
        own = {rank: case["workload"]["case"] | {"ranks": group} for group in groups for rank in group}
        samples = {rank: [self.clock(own[rank], rank) / 1e6 for _ in range(each)] for rank in ranks}
        gated = {"queueing": 0, "in_time": True}
        return {
            rank: gated | {"samples": times, "elapsed": sum(times) / each * calls} for rank, times in samples.items()
        }


class ClockedPool(ClockedRanks):
    """Stands in for a job's pool of ranks, so that a whole workflow can run."""

    scheduling = ""

    def assign(self, plan):
        self.started, self.location_of = set(plan.location_of), plan.location_of.__getitem__

    def report_to(self, investigator): ...

    def end_hangs_within(self, seconds): ...

    def release(self): ...


class Deaf:
    def __getattr__(self, name):
        return lambda *arguments: None


def measure(plan, clock, follow_up=None):
    return Loop(plan, ClockedRanks(clock), Deaf()).measure(case_sets(plan.rows), follow_up)


def notes_on_settings(inventory=A3, **flags):
    """A small plan's notes. Pipelined timing keeps out the note on what device timing misses on an A3."""
    return plan_for("allreduce", inventory, sizes="1K", timing="pipelined", **flags).notes
