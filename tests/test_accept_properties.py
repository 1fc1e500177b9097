"""Properties of the acceptance, over seeded deliveries of made-up hosts."""

import random
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.cases.result import Measurement, unmeasured
from hccl_bench.documents.formats import as_json, as_junit, as_text
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.accept import judge_stored
from hccl_bench.health.acceptance.baseline import baseline
from hccl_bench.health.acceptance.judge import judge_runs
from hccl_bench.health.acceptance.requirements import read_requirements
from hccl_bench.health.pages.acceptance import acceptance_document
from hccl_bench.operations.registry import measured
from hccl_bench.store.run_folder import NOT_REACHED, read_run
from hccl_bench.store.run_record import RunRecord
from tests.support.made_up import A3, CPU, write_run
from tests.test_accept import FUSING, requirements

SEEDS = range(8)
CASE = "collective: allreduce, sizes: 1M, max_time_us: 150"


def host_run(out, host, inventory=CPU, **flags):
    locations = tuple(RankLocation(rank, host) for rank in range(4))
    inventory = replace(inventory, locations=locations, launched=True)
    flags = {"sizes": "4K,1M", "devices": "2,4", "groups": "one,all", "clock": lambda row: 100} | flags
    return read_run(write_run(out, inventory=inventory, **flags))


def delivery(seed, expect=lambda hosts: ""):
    """A file, and one good run of each host, which pass."""
    rng = random.Random(seed)
    hosts = [f"n{number}" for number in rng.sample(range(99), rng.randint(2, 4))]
    entries = [f"{CASE}, devices: {devices}{each}" for devices in (2, 4, "host") for each in ("", ", each: host")]
    file = requirements(*rng.sample(entries, rng.randint(1, 3)), head=f"backend: gloo\n{expect(hosts)}")
    runs = [host_run(f"runs/{host}", host) for host in hosts]
    document = acceptance_document(judge_runs(file, runs))
    assert document.data["passed"], document.verdict
    return rng, file, runs, hosts


def spoiled(rng, hosts):
    """Bad runs, each with whether it must fail the delivery."""

    def bad(name, change, **flags):
        run = host_run(f"bad/{name}", rng.choice([*hosts, "new"]), **flags)
        return replace(run, rows=list(map(change, run.rows)))

    def slow(row):
        return measured(row, 2500) if isinstance(row, Measurement) else row

    size = rng.choice([4096, 1 << 20])
    nameless = bad("nameless", lambda row: replace(slow(row), ranks=()))
    return [
        (bad("slow", slow), True),
        (bad("regridded", slow, grid="2,2"), True),
        (replace(nameless, record=RunRecord(kind="import")), True),
        (bad("wrong", lambda row: replace(row, status="wrong") if row.size_bytes == size else row), True),
        (bad("hung", lambda row: unmeasured(row, "failed", "hung") if row.size_bytes == size else row), size > 4096),
        (bad("unreached", lambda row: unmeasured(row, "failed", NOT_REACHED)), False),
        (bad("tuned", slow, env=["HCCL_ALGO=ring"]), False),
        (bad("elsewhere", lambda row: replace(slow(row), backend="nccl")), False),
    ]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_bad_run_never_leaves_a_pass_unremarked_in_any_order(seed):
    rng, file, runs, hosts = delivery(seed)
    before = acceptance_document(judge_runs(file, runs)).verdict
    for bad, fails in spoiled(rng, hosts):
        document, shuffled = (
            acceptance_document(judge_runs(file, rng.sample([*runs, bad], len(runs) + 1))) for _ in range(2)
        )
        assert [render(document) for render in (as_text, as_json)] == [as_text(shuffled), as_json(shuffled)]
        assert ("<failure" in as_junit(document)) != document.data["passed"]
        if document.data["passed"]:
            assert not fails and document.verdict != before and bad.name in as_text(document), bad.name


@pytest.mark.parametrize("seed", SEEDS[:6])
def test_an_unreadable_run_fails_the_delivery_and_the_rest_is_judged(seed):
    _, file, runs, _ = delivery(seed)
    damaged = runs[0].path / ("run.json", "run.json", "results.csv")[seed % 3]
    if seed % 3:
        damaged.write_text(damaged.read_text()[:50])
    else:
        damaged.unlink()
    acceptance = judge_stored(file, [Path("runs")])
    unreadable = [each.run for each in acceptance.set_aside if each.reason == "unreadable"]
    assert not acceptance.passed and unreadable == [str(runs[0].path)]
    assert [host.outcome for host in acceptance.verdict.hosts] == ["passed"] * (len(runs) - 1)
    assert "<failure" in as_junit(acceptance_document(acceptance))


@pytest.mark.parametrize("seed", SEEDS)
def test_removing_an_expected_hosts_evidence_never_leaves_a_pass(seed):
    rng, file, runs, _ = delivery(seed, lambda hosts: f"expect: {{hosts: {hosts if seed % 2 else len(hosts)}}}\n")
    lost, *others = rng.sample(runs, len(runs))
    remains = [
        [],
        [others[0]],  # another host twice
        [replace(lost, rows=[])],
        [replace(lost, rows=[row for row in lost.rows if row.size_bytes == 4096])],
        [replace(lost, rows=[unmeasured(row, "skipped", "no memory") for row in lost.rows])],
        [replace(lost, rows=[unmeasured(row, "failed", NOT_REACHED) for row in lost.rows])],
        [replace(lost, record=lost.record.updated(kind="diagnose", diagnosis={}))],
    ]
    assert [judge_runs(file, others + each).passed for each in remains] == [False] * len(remains)


@pytest.mark.parametrize("seed", range(18))
def test_a_run_passes_the_file_that_is_made_from_it(seed):
    rng = random.Random(seed)
    target, flags = [
        ("allreduce,allgatherv,broadcast", {"sizes": "3001,1M", "op": "sum,max", "root": "1"}),
        ("alltoallv,sendrecv", {"sizes": "5K,2M", "skew": "even,zipf:1", "cache": "warm,cold"}),
        ("matmul_allreduce,allgather_matmul", {"shapes": "128x256x512,256x128x512,2048x256x512"}),
        ("moe_dispatch_combine", {"tokens": "8,256", "hidden_size": "4096,7168"}),
        ("allreduce", {"sizes": "4M", "overlap": "none,64x64x64", "dtype": "fp32,int8"}),
        ("allgather", {"sizes": "1M", "calls": "torch,direct"}),
    ][seed % 6]
    inventory = rng.choice([A3, FUSING] if "calls" in flags else [CPU, A3, FUSING])
    flags |= rng.choice([{}, {"tiers": "all"}]) | {"groups": rng.choice(["one", "all", "one,all"])}
    locations = tuple(RankLocation(rank, f"n{rank // 8}", device=rank % 8, physical=rank % 8) for rank in range(16))

    def some_fail(rows):
        return [unmeasured(row, "failed", "hung") if rng.random() < 0.01 else row for row in rows]

    run = read_run(
        write_run(
            "run", target, lambda row: rng.uniform(50, 5000), rng.choice([0, 0.3]), edit=some_fail, devices="2,8",
            inventory=replace(inventory, locations=locations, launched=True), **flags,
        )
    )  # fmt: skip
    Path("req.yaml").write_text(baseline(run, rng.choice([0.01, 0.1])).text)
    acceptance = judge_runs(read_requirements(Path("req.yaml")), [run])
    assert acceptance.passed, as_text(acceptance_document(acceptance))
    judged = {id(each.source.row) for verdict in acceptance.results for each in verdict.readings}
    assert len(judged) >= 0.7 * sum(row.status == "ok" for row in run.rows)
