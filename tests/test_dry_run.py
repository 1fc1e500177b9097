"""The plan on one screen, the `database` scenario, and the forecast of a run's duration."""

import random
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.cli.dry_run import real_arguments
from hccl_bench.documents.formats import as_text
from hccl_bench.hardware import host
from hccl_bench.measure import duration
from hccl_bench.measure.duration import DurationModel
from hccl_bench.measure.forecast import Forecast
from hccl_bench.measure.gating import gate_seconds
from hccl_bench.measure.loop import Loop, case_sets
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.sweep.dry_run import dry_run
from hccl_bench.sweep.dry_run_page import dry_run_document
from tests.support.made_up import A3, ClockedRanks, Deaf, plan_for
from tests.support.product import bench

A2_NAME, A3_NAME = "ATLAS_800_A2_313T_64G", "ATLAS_800_A3_752T_128G_DIE"


def planned(target, **flags):
    return dry_run(resolve_request(target, {"dry_run": True, **flags}))


def groups(plan):
    return {(case.topology_tier, case.num_devices) for case in plan.cases}


def test_the_a3_matrix_fits_one_screen():
    screen = bench("run a3-matrix --dry-run --hosts 2 --tag a=b").out
    assert len(screen.splitlines()) <= 40 and max(map(len, screen.splitlines())) <= 80
    words = " ".join(screen.replace("\\\n", "").split())
    for expected in (
        "2 hosts with 16 ranks each",
        "tier 0 (inter_pod) tier 1 (intra_pod) tier 2 (die_level) allreduce 360 288 72",
        "1,440 skipped: needs 64 ranks; there are 32",
        "Memory: up to 33G",  # an allgather of 1G from each of 32 ranks
        "Duration: roughly",
        f"4,320 rows go to results/db/{A3_NAME}/hccl/vVERSION",
        "--nnodes 2 --node-rank HOST_NUMBER --master-addr FIRST_HOST --nproc-per-node 16 -m hccl_bench run",
        "mpirun -hostfile HOSTFILE -n 32 hccl-bench run a3-matrix --tag a=b srun --nodes 2 --ntasks-per-node 16",
        "pdsh -S -f 2 -w ^HOSTFILE hccl-bench run a3-matrix --tag a=b -p 16 --hostfile HOSTFILE",
        "hccl-bench run a3-matrix --tag a=b -p 16 --per-host",
    ):
        assert expected in words


def test_a_hostfile_gives_the_hosts_to_plan_for():
    Path("hosts").write_text("n[1-3]:2\n")
    booking = planned("allreduce", sizes="1K", hostfile="hosts").booking()
    assert (booking.hosts, booking.ranks_per_host) == (3, 2)


def test_the_launch_line_is_the_users_own_without_secrets():
    typed = ["run", "allreduce", "--hosts=2", "--out", "my $(run)", "--dry-run", "--env", "A_KEY=hunter2"]
    run = planned("allreduce", sizes="1K")
    screen = as_text(dry_run_document(run.plan, run.booking(), list(real_arguments(typed))))
    line = next(line for line in screen.splitlines() if line.startswith("  hccl-bench"))
    assert shlex.split(line) == ["hccl-bench", "run", "allreduce", "--out", "my $(run)", "--env", "A_KEY=<hidden>"]


@pytest.mark.parametrize(
    ("flags", "layout", "expected"),
    [
        ({"config": A2_NAME}, (1, 8), {(1, 8)}),
        ({"config": A2_NAME, "hosts": "3"}, (3, 8), {(0, 24)}),
        ({"config": A2_NAME, "hosts": "2", "npus": "2", "devices": "2,4,8"}, (2, 2), {(1, 2), (0, 4)}),
        ({"device_name": A2_NAME, "devices": "16"}, (2, 8), {(0, 16)}),
        ({"config": A3_NAME, "devices": "2", "tiers": "0"}, (2, 16), {(0, 2)}),
        ({"backend": "hccl", "devices": "2,32"}, (2, 16), {(2, 2), (0, 32)}),
        ({"backend": "nccl", "hosts": "2"}, (2, 8), {(0, 16)}),
        ({"backend": "gloo", "hosts": "2", "npus": "3"}, (2, 3), {(0, 6)}),
        ({"backend": "gloo", "hosts": "1", "devices": "3"}, (1, 3), {(1, 3)}),
    ],
)
def test_hosts_and_ranks(flags, layout, expected):
    run = planned("allreduce", sizes="1K", **flags)
    assert ((run.hosts, run.ranks_per_host), groups(run.plan)) == (layout, expected)


def test_hosts_that_cannot_be():
    with pytest.raises(UserError, match="--hosts is only for --dry-run"):
        resolve_request("allreduce", {"hosts": "2"})
    with pytest.raises(UserError, match="needs 9 devices on a host, but one has 8"):
        planned("allreduce", config=A2_NAME, hosts="2", npus="9")
    with pytest.raises(UserError, match="more than the limit"):
        planned("allreduce", config=A2_NAME, hosts="1000000")


def test_a_grid_keeps_an_a3_plan_an_a3_plan():
    plan = planned("a3-matrix", grid="2,8,2", sizes="1K").plan
    assert (plan.backend, plan.device, plan.topology.grid) == ("hccl", A3_NAME, (2, 8, 2))
    assert resolve_request("a3-matrix", {"grid": "2,8,2"}).options.backend == "hccl"  # in a real run too
    assert planned("a3-matrix", grid="2,2", backend="gloo", sizes="1K").plan.device == "CPU_GLOO"


def test_the_database_scenario_fits_the_device(monkeypatch):
    on_cpu = plan_for("database")
    assert groups(on_cpu) == {(1, 2), (1, 4)} and max(case.message_bytes for case in on_cpu.cases) == 2 << 20
    assert {case.num_devices for case in plan_for("database", devices="3", maxbytes="1K").cases} == {3}
    monkeypatch.setattr(host, "npu_nodes", lambda: [Path(f"/dev/davinci{index}") for index in range(8)])
    a2 = planned("database", backend="hccl", hosts="2").plan
    assert (a2.family, groups(a2)) == ("A2", {(1, 2), (1, 4), (1, 8), (0, 2), (0, 4), (0, 8), (0, 16)})
    assert {case.dtype for case in a2.cases} == {"bf16"} and max(case.message_bytes for case in a2.cases) == 1 << 30


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("collectives: allreduce\non_cpu: {dtype: int8}", "config.json:2: on_cpu: it takes only devices and the sizes"),
        ('\ufeff{\n\t"text_config": {"hidden_size": 4096}}', "'hccl-bench model model/config.json --scenario FILE'"),
    ],
)
def test_files_that_are_no_scenario(text, said):
    Path("model").mkdir()
    Path("model/config.json").write_text(text)
    with pytest.raises(UserError) as refusal:
        resolve_request("model/config.json", {})
    assert said in str(refusal.value)
    with pytest.raises(UserError, match="hccl-bench model"):
        resolve_request("model", {})


class SimulatedRanks(ClockedRanks, Deaf):
    """The ranks and the listener of the real loop, on a clock of their own. Calls take `slowness` times the usual."""

    def __init__(self, plan, slowness):
        def microseconds(case, rank):
            moved = case["size_bytes"] * OPERATIONS[case["collective"]].bus_factor(case["num_devices"])
            usual = duration.CPU.latency_seconds * 1e6 + moved / duration.CPU.bus_gb_s / 1e3
            return slowness * usual * self.noise.uniform(0.5, 1.3)  # too noisy to stop early, as gloo is

        super().__init__(microseconds)
        self.forecast = Forecast(DurationModel(plan, None), plan.cases)
        self.now = self.heard = 0.0
        self.noise, self.readings = random.Random(1), []
        Loop(plan, self, self).measure(case_sets(plan.cases))

    def start(self, env):
        self.now += duration.CPU.start_seconds

    def ask(self, groups, doing, command, /, **arguments):
        answers = super().ask(groups, doing, command, **arguments)
        self.now += duration.COMMAND_SECONDS
        if command == "time":
            self.now += max(each["elapsed"] for each in answers.values()) * (
                1 + arguments["warmup"] / arguments["calls"]
            )
        return answers

    def tell(self, method, case, *more):
        method(case, self.now - self.heard, *more)
        self.heard = self.now
        self.readings.append((self.now, self.forecast.seconds_left()))

    def sampled(self, case_set, taken):
        self.tell(self.forecast.sampled, case_set[0], taken.elapsed)

    def finished(self, results):
        self.tell(self.forecast.finished, results[0])


@pytest.mark.parametrize("flags", [{}, {"iters": "20"}, {"env": ["A=1,2,3"], "rounds": "4"}, {"time_budget": "0.01"}])
def test_the_estimate_follows_the_loops_rules(flags):
    plan = plan_for("quick", check=False, **flags)
    assert 0.7 < DurationModel(plan, None).seconds() / SimulatedRanks(plan, 1).now < 1.4


@pytest.mark.parametrize("iters", [None, "10"])
@pytest.mark.parametrize("slowness", [0.2, 1, 10])
def test_the_time_left_corrects_itself(slowness, iters):
    run = SimulatedRanks(plan_for("quick", check=False, maxbytes="256M", iters=iters), slowness)
    ratios = [left / (run.now - at) for at, left in run.readings if 0.2 * run.now < at < 0.9 * run.now]
    assert sum(0.5 < ratio < 2 for ratio in ratios) > 0.95 * len(ratios)
    assert run.readings[-1][1] == pytest.approx(0, abs=1e-6)


def test_a_gated_round_is_expected_to_last_as_long_as_its_gate():
    plan = plan_for("allreduce", A3, sizes="1K", iters="30", no_db=True)
    _, case = DurationModel(plan, None).stretches(plan.cases)
    assert case.rounds.seconds == pytest.approx(gate_seconds(30, duration.LAUNCH_SECONDS), rel=0.2)


def test_a_case_that_outlasts_its_usual_rounds_has_time_left_until_its_budget_ends():
    plan = plan_for("allreduce", A3, sizes="1K", time_budget="1", no_db=True)
    forecast, left = Forecast(DurationModel(plan, None), plan.cases), []
    for _ in range(100):
        forecast.sampled(plan.cases[0], 0.01, 0.01)
        left.append(forecast.seconds_left())
    assert left[19] == pytest.approx(0.2) and left[69] == pytest.approx(0.3) and left[99] == pytest.approx(0, abs=1e-9)


def test_a_profiled_batch_is_over_at_its_first_news_and_lost_cases_cost_nothing():
    plan = plan_for("allreduce", A3, timing="kernel", no_db=True, minbytes="1K", maxbytes="96K", stepbytes="1K")
    model = DurationModel(plan, None)
    forecast, batch = Forecast(model, plan.cases), model.seconds() / 2
    forecast.sampled(plan.cases[0], 3 * batch, 0)
    for case in plan.cases[:48]:
        forecast.sampled(case, 1e-6, 0)
        forecast.finished(case, 1e-6)
    assert forecast.seconds_left() == pytest.approx(3 * batch, rel=0.01)
    for case in plan.cases[48:]:
        forecast.drop(case)
    assert forecast.seconds_left() == pytest.approx(0, abs=1e-6)
    forecast.add([replace(plan.cases[0], timing="pipelined")])
    assert 0 < forecast.seconds_left() < 1
