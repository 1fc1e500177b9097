import json
import re
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.cases.result import unmeasured
from hccl_bench.documents.document import Bullets
from hccl_bench.documents.formats import as_text
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.accept import accept, judge_stored
from hccl_bench.health.acceptance.baseline import baseline
from hccl_bench.health.acceptance.judge import judge_runs
from hccl_bench.health.acceptance.readings import worst
from hccl_bench.health.acceptance.requirements import read_requirements
from hccl_bench.health.pages.acceptance import acceptance_document
from hccl_bench.job import recording
from hccl_bench.job.observer import Observer
from hccl_bench.job.start import Job
from hccl_bench.measure.ranks import RankFault
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.device_naming import requested_topology
from hccl_bench.plan.env_axis import Secrets
from hccl_bench.ranks.rendezvous.members import LeftOut
from hccl_bench.store.diagnosis_record import DiagnosisRecord
from hccl_bench.store.run_folder import NOT_REACHED, read_plan, read_run, replay
from hccl_bench.sweep.tables.hints import hints
from tests.support.diagnoses import diagnosis_of, finding_on
from tests.support.forked import run_forked
from tests.support.made_up import A3, CPU, ClockedPool, write_run
from tests.support.product import bench, command_for, finish

CASE = "collective: allreduce, devices: 2, sizes: 1M"
A2, A2_NAME = replace(A3, chip="Ascend910B2"), "ATLAS_800_A2_376T_64G"
FUSING = replace(A2, vendor_calls=frozenset(filter(None, (each.vendor_call for each in OPERATIONS.values()))))
BUS_GB_S = 1048576 / 100 / 1e3  # of that case, at 100 us


def requirements(*entries, head=""):
    Path("req.yaml").write_text(head + "requirements:\n" + "".join(f"  - {{{entry}}}\n" for entry in entries))
    return read_requirements(Path("req.yaml"))


def stored(out="run", edit=lambda row: row, **flags):
    """Every case takes 100 us, within 98 to 102."""

    def edited(rows):
        return [edit(replace(row, ci_low_us=98, ci_high_us=102)) for row in rows]

    return read_run(write_run(out, clock=lambda row: 100, edit=edited, **{"sizes": "4K,1M"} | flags))


def outcomes(acceptance):
    return [worst(verdict.readings).outcome for verdict in acceptance.results]


def said(acceptance):
    return " ".join(as_text(acceptance_document(acceptance)).split())


def judging(arguments, code=0):
    return finish(run_forked(["accept", *arguments.split()]), code)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (f"requirements:\n- {{{CASE}, min_busbw_gbs: 1}}", r":2: .*did you mean 'min_busbw_gb_s'"),
        (f"\nrequirments:\n- {{{CASE}}}", r":2: .*did you mean 'requirements'"),
        ("requirements:\n- devices: 2\n  collective: alreduce", r":3: collective: .*did you mean 'allreduce'"),
        (f"requirements:\n- {{{CASE}, max_time_us: 1}}\n- {{{CASE}}}", r":3: .*sets no limit"),
        (f"requirements:\n- {{{CASE}, min_of_nominal: 0.5}}", r":2: min_of_nominal: .*percent sign"),
        (f"requirements:\n- {{{CASE}, max_time_us: nan}}", r":2: max_time_us: .*not a number"),
        (f"requirements:\n- {{{CASE}, max_time_us: 1, each: hosts}}", r"did you mean 'host'"),
        (f"requirements:\n- {{{CASE}, max_time_us: 1, tiers: all}}", r"list the tiers"),
        (f"requirements:\n- {{{CASE}, max_time_us: 1, env: A=b}}", r"env: a requirement does not take"),
        ("requirements:\n- {collective: allreduce, sizes: 1M, max_time_us: 1}", r"add 'devices: 8'"),
        ("requirements:\n- {collective: allreduce, devices: 2, max_time_us: 1}", r"names no size"),
        ("dtype: fp32\nrequirements:", r":1: dtype belongs inside"),
        (f"requirements:\n\n- {{{CASE}, max_time_us: , min_busbw_gb_s: 1}}", r":3: max_time_us: has no value"),
        (f"requirements:\n- {{{CASE}, max_time_us: 1, each: }}", r":2: each: has no value"),
        ("backend:\nrequirements:", r":1: backend: has no value"),
        ("expect:\n  hosts:\nrequirements:", r":2: hosts: has no value"),
        ("expect:\n  versions:\n    cann:\nrequirements:", r":3: cann: has no value"),
        ("expect: {host: 4}", r":1: host: .*did you mean 'hosts'"),
        ("expect: 64", r":1: expect: expected 'key: value'"),
        ("requirements:\n- {collective: allreduce, devices: hosts}", r"did you mean 'host'"),
        ("requirements:\n- {collective: allreduce, devices: [2, all]}", r"stand alone"),
        ("requirements:\n- {collective: allreduce, devices: all, sizes: 1, max_time_us: 1, each: host}", "one group"),
        (f"requirements:\n- {{{CASE}, max_time_us: 1, algorithm: composed}}", r"no composed form"),
        pytest.param("requirements:\n" + "- *a\n" * 40_000, r"40,000 requirements .* limit of 10,000", id="many"),
        ("requirements: []", r"with a list under it"),
        ("requirements:\n- allreduce", r":2: .*expected 'key: value'"),
    ],
)
def test_a_bad_file_gets_its_line(text, error):
    Path("req.yaml").write_text(text)
    with pytest.raises(UserError, match=error):
        read_requirements(Path("req.yaml"))


def test_a_limit_is_met_only_by_the_whole_interval():
    times = [f"max_time_us: {limit}" for limit in (102, 101, 99)]
    rates = [f"min_{kind}bw_gb_s: {BUS_GB_S * share}" for kind in ("bus", "alg") for share in (0.97, 0.99, 1.01)]
    acceptance = judge_runs(requirements(*(f"{CASE}, {limit}" for limit in times + rates)), [stored()])
    assert outcomes(acceptance) == ["met", "unsure", "missed"] * 3 and not acceptance.passed
    reading = acceptance.results[3].readings[0]
    assert reading.margin == pytest.approx(1 / 0.97 - 1, abs=1e-4)
    assert reading.interval == pytest.approx((BUS_GB_S / 1.02, BUS_GB_S / 0.98), rel=1e-4)


@pytest.mark.parametrize(
    ("entry", "head", "why"),
    [
        ("collective: [allreduce, allgather], devices: 2, sizes: 1M", "", "no row of this collective"),
        ("collective: allreduce, devices: 2, sizes: [1M, 2M]", "", "nearest size in the runs is 1M"),
        (f"{CASE}, dtype: fp32", "", "another dtype (bf16)"),
        (f"{CASE}, tiers: 0", "", "another topology_tier (1)"),
        (CASE, "timing: isolated\n", "another timing (pipelined)"),
        (f"{CASE}, min_of_nominal: 0.001%", "", "nominal figures describe other hardware"),
    ],
)
def test_what_was_not_measured_never_passes(entry, head, why):
    acceptance = judge_runs(requirements(f"{entry}, max_time_us: 1e6", head=head), [stored()])
    assert outcomes(acceptance) == ["unmeasured"] and why in said(acceptance)


def test_wrong_data_and_failures_stand_beside_a_good_run():
    file, good = requirements(f"{CASE}, max_time_us: 200"), stored()
    elsewhere = stored("a", lambda row: replace(row, status="wrong") if row.size_bytes == 4096 else row)
    acceptance = judge_runs(file, [good, elsewhere])
    assert outcomes(acceptance) == ["met"] and not acceptance.passed and "Wrong data in" in said(acceptance)
    assert outcomes(judge_runs(file, [good, stored("b", lambda row: replace(row, status="wrong"))])) == ["wrong"]
    assert not judge_runs(file, [good, stored("c", lambda row: unmeasured(row, "failed", "hung"))]).passed
    unreached = stored("d", lambda row: unmeasured(row, "failed", NOT_REACHED))
    assert judge_runs(file, [good, unreached]).passed and not judge_runs(file, [unreached]).passed


@pytest.mark.parametrize(("devices", "links"), [(2, 1), (4, 3), (8, 7)])
def test_the_share_of_nominal_is_the_reports_and_allows_for_the_mesh(devices, links):
    run = stored(inventory=A2, config=A2_NAME, devices=str(devices), sizes="1M")
    file = requirements(f"collective: allreduce, devices: {devices}, sizes: 1M, min_of_nominal: 1%")
    share = judge_runs(file, [run]).results[0].readings[0].value / 100
    (hint,), nominal = hints(run.rows, run.topology), run.topology.tiers[1].bandwidth_gbps
    assert share == pytest.approx(hint.peak.busbw_gb_s / hint.ceiling_gb_s, rel=1e-4)
    assert hint.ceiling_gb_s == pytest.approx(nominal * links / 7)


def test_the_files_nominal_figures_count_and_not_the_runs():
    for name, gb_s in (("slow", 12), ("fast", 240)):
        tiers = "".join(f"    {n}: {{name: t{n}, type: CLOS, bandwidth_gbps: {gb_s}, latency_us: 1}}\n" for n in (0, 1))
        head = f"device: {A2_NAME}\ncann_version: 8.5\ncollection_date: 2026-03-04\ncomm_operator_mappings: {{}}\n"
        Path(f"{name}.yaml").write_text(f"{head}topology:\n  grid_shape: [4, 8]\n  tiers:\n{tiers}")
    run = stored(inventory=A2, config="slow.yaml", devices="2")
    verdicts = [
        judge_runs(requirements(f"{CASE}, min_of_nominal: 50%", head=head), [run]).results[0]
        for head in ("", "config: fast.yaml\n")
    ]
    assert [(each.met, round(each.readings[0].value)) for each in verdicts] == [(True, 87), (False, 4)]


@pytest.mark.parametrize(("head", "inventory"), [("backend: hccl\n", CPU), (f"config: {A2_NAME}\n", A3)])
def test_a_run_on_other_hardware_is_no_evidence(head, inventory):
    acceptance = judge_runs(requirements(f"{CASE}, max_time_us: 150", head=head), [stored(inventory=inventory)])
    assert not acceptance.passed and "run: measured on other hardware" in said(acceptance)


@pytest.mark.parametrize("tiers", ["", ", tiers: 1"])
def test_the_same_ranks_count_under_any_grid(tiers):
    fast = read_run(write_run("fast", sizes="1M", devices="8", grid="1,8", clock=lambda row: 100))
    slow = read_run(write_run("slow", sizes="1M", devices="8", grid="2,4", clock=lambda row: 5000))
    file = requirements(f"collective: allreduce, devices: 8, sizes: 1M, max_time_us: 150{tiers}")
    assert judge_runs(file, [fast]).passed and outcomes(judge_runs(file, [fast, slow])) == ["missed"]


@pytest.mark.parametrize("kind", ["diagnose", "tune"])
def test_probes_and_trials_are_no_measurements(kind):
    run, file = stored(), requirements(f"{CASE}, max_time_us: 150")
    probes = replace(run, record=run.record.updated(kind=kind, diagnosis={}))
    acceptance = judge_runs(file, [probes])
    assert judge_runs(file, [run]).passed and outcomes(acceptance) == ["unmeasured"]
    assert [each.run for each in acceptance.set_aside] == ["run"]
    with pytest.raises(UserError, match="no measurements"):
        baseline(probes, 0.1)


def test_a_stand_in_does_not_pass_for_the_fused_operator():
    def without_fused(row):
        return unmeasured(row, "skipped", "this chip lacks it") if row.algorithm == "native" else row

    flags = {"shapes": "128x256x512", "devices": "2", "clock": lambda row: 100}
    npu = read_run(write_run("npu", "matmul_allreduce", inventory=FUSING, **flags))
    npu = replace(npu, rows=list(map(without_fused, npu.rows)))
    cpu = read_run(write_run("cpu", "matmul_allreduce", **flags))
    entry = "collective: matmul_allreduce, devices: 2, shapes: 128x256x512, max_time_us: 150"
    file = requirements(entry, f"{entry}, algorithm: composed")
    for run, why in ((npu, "this chip lacks it"), (cpu, "add 'algorithm: composed'")):
        assert outcomes(acceptance := judge_runs(file, [run])) == ["unmeasured", "met"] and why in said(acceptance)


def test_a_setting_that_the_tool_raised_is_no_trial():
    flags = {"tokens": "256", "devices": "16", "clock": lambda row: 100, "inventory": FUSING}
    raised = read_run(write_run("raised", "moe_dispatch_combine", **flags))
    (setting,) = {row.env for row in raised.rows}
    swept = read_run(write_run("swept", "moe_dispatch_combine", env=[setting], **flags))
    file = requirements("collective: moe_dispatch_combine, devices: 16, tokens: 256, max_time_us: 150")
    assert "HCCL_BUFFSIZE" in setting and judge_runs(file, [raised]).passed and not judge_runs(file, [swept]).passed


class Cluster(ClockedPool):
    """A pool of made-up ranks."""

    def __init__(self, clock):
        super().__init__(clock)
        self.timed_together = []

    def ask(self, groups, doing, command, /, **arguments):
        assert {rank for group in groups for rank in group} <= self.started
        if command == "time" and "allreduce bf16" in doing:
            self.timed_together.append(len(groups))
        return super().ask(groups, doing, command, **arguments)


@pytest.fixture
def measuring(monkeypatch):
    """Runs an acceptance on made-up ranks. Its diagnosis finds the symptom that `sick` gives for a host."""
    monkeypatch.setattr(recording, "ignore_signals", lambda: None)

    def measure(file, hosts, clock=lambda case, rank: 100, inventory=CPU, out="run", sick=(), absent="", **options):
        def examine(job, loop, template, threshold, recording, *switches):
            if "dies" in sick:
                raise RankFault("rank 1 died")
            places = loop.plan.locations
            found = diagnosis_of(places, [finding_on(places, host, symptom=sick[host]) for host in sick])
            recording.writer.note(diagnosis=DiagnosisRecord(evidence=found))
            return SimpleNamespace(measure=None, so_far=lambda: found)  # none of its links is slow

        monkeypatch.setattr("hccl_bench.health.accept.examine", examine)
        locations = tuple(RankLocation(rank, host, host) for rank, host in enumerate(hosts))
        left_out = {host: LeftOut(host, "absent", "it never arrived") for host in absent}
        request = file.request({"out": out})
        ranks = SimpleNamespace(pool=Cluster(clock), launcher=None, left_out=left_out)
        inventory = replace(inventory, host=hosts[0] if hosts else "localhost")
        inventory = replace(inventory, locations=locations or None, launched=bool(locations))
        job = Job(ranks, request, requested_topology(request), inventory, Secrets(), Observer())
        return accept(job, file, **options), ranks

    return measure


@pytest.mark.parametrize("hosts", ["aabbcc", "abcabc"])
def test_each_host_is_measured_at_once_and_judged_alone(measuring, hosts):
    file = requirements(f"{CASE}, max_time_us: 150, each: host")
    outcome, ranks = measuring(
        file, hosts, lambda case, rank: 200 if (hosts[rank], case["dtype"]) == ("b", "bf16") else 100
    )
    assert outcome.exit_code == ranks.exit_code == read_run(Path("run")).record.exit_code == 1
    assert set(ranks.pool.timed_together) == {3}
    data = acceptance_document(outcome.acceptance).data
    assert data["hosts"] == {"a": True, "b": False, "c": True}
    # The folder has only the required rows, its journal replays, and it gives the same verdict later.
    run = read_run(Path("run"))
    assert len(run.rows) == len(replay(run.path, read_plan(run.path, run.record))) == 3
    assert said(judge_runs(file, [run])) == said(outcome.acceptance)


def test_a_host_without_such_a_group_fails(measuring):
    file = requirements(
        f"{CASE}, max_time_us: 150, each: host",
        "collective: allreduce, devices: 4, sizes: 1M, max_time_us: 150, each: host",
    )
    acceptance = measuring(file, "aabbc")[0].acceptance
    hosts = [{each.host: each.outcome for each in verdict.readings} for verdict in acceptance.results]
    assert hosts == [{"a": "met", "b": "met", "c": "unmeasured"}, dict.fromkeys("abc", "unmeasured")]
    assert "on a was not measured: this host has too few devices in the job (2)" in said(acceptance)


def test_a_slow_host_fails_only_when_strict(measuring):
    file = requirements(f"{CASE}, max_time_us: 150, each: host")
    outcome, _ = measuring(file, "aabb", sick={"b": "slow"})
    document = acceptance_document(outcome.acceptance)
    assert (outcome.exit_code, document.tone, document.data["hosts"]) == (0, "unsure", {"a": True, "b": True})
    assert "Host b (ranks 2,3) is slow" in said(outcome.acceptance)
    strict = acceptance_document(judge_runs(file, outcome.acceptance.runs, strict=True)).data
    assert not strict["passed"] and strict["hosts"] == {"a": True, "b": False}


@pytest.mark.parametrize(("strict", "heading"), [(False, "Diagnosis"), (True, "What failed")])
def test_a_finding_is_listed_once(measuring, strict, heading):
    file = requirements(f"{CASE}, max_time_us: 150, each: host")
    acceptance = measuring(file, "aabb", sick={"b": "slow"}, strict=strict)[0].acceptance
    listed = [
        above.text
        for above, block in pairwise(acceptance_document(acceptance).blocks)
        if isinstance(block, Bullets) and "Host b (ranks 2,3) is slow" in str(block)
    ]
    assert listed == [heading]


@pytest.mark.parametrize(("symptom", "strict"), [("hung", False), ("wrong", False), ("slow", True)])
def test_the_requirements_are_measured_on_the_hosts_that_survive(measuring, symptom, strict):
    sizes = "collective: allreduce, sizes: 1M, max_time_us: 150"
    file = requirements(f"{sizes}, devices: host, each: host", f"{sizes}, devices: all", f"{sizes}, devices: 2")
    outcome, ranks = measuring(file, "aabbcc", sick={"a": symptom}, strict=strict)
    run = read_run(Path("run"))
    assert sorted(row.ranks for row in run.rows) == [(2, 3), (2, 3), (2, 3, 4, 5), (4, 5)]
    assert ranks.pool.started == {2, 3, 4, 5} and len(replay(run.path, read_plan(run.path, run.record))) == 4
    assert outcome.exit_code == 1 and outcomes(outcome.acceptance) == ["unmeasured", "met", "met"]
    assert "2 of 3 hosts passed; a did not." in said(outcome.acceptance)
    assert said(judge_runs(file, [run], strict)) == said(outcome.acceptance)


@pytest.mark.parametrize(("symptom", "outcome"), [("hung", "unmeasured"), ("wrong", "met")])
def test_the_only_host_is_measured_unless_it_cannot_run(measuring, symptom, outcome):
    ended, _ = measuring(requirements(f"{CASE}, max_time_us: 150"), "aa", sick={"a": symptom})
    assert ended.exit_code == 1 and outcomes(ended.acceptance) == [outcome]


def test_a_host_that_was_left_out_fails_without_a_diagnosis_too(measuring):
    outcome, _ = measuring(requirements(f"{CASE}, max_time_us: 150"), "aa", absent="b", with_diagnosis=False)
    assert outcome.exit_code == 1 and acceptance_document(outcome.acceptance).data["hosts"] == {"a": True, "b": False}


def test_strict_needs_a_diagnosis_of_every_host(measuring):
    file = requirements(f"{CASE}, max_time_us: 150, each: host")
    runs = [measuring(file, host * 2, out=host, with_diagnosis=host == "a")[0].acceptance.runs[0] for host in "ab"]
    assert judge_runs(file, runs).passed and judge_runs(file, runs[:1], strict=True).passed
    assert acceptance_document(judge_runs(file, runs, strict=True)).data["hosts"] == {"a": True, "b": False}
    assert "give only one" in judging("req.yaml --strict --no-diagnosis", code=2).err


@pytest.mark.parametrize("devices", ["4", "host"])
def test_a_host_that_lost_a_card_fails_the_delivery(measuring, devices):
    file = requirements(f"collective: allreduce, devices: {devices}, sizes: 1M, max_time_us: 150, each: host")
    for host, cards, cann in (("a", 4, "8.5.0"), ("b", 4, "8.3"), ("c", 3, "8.5.0")):
        measuring(file, host * cards, inventory=replace(CPU, versions={"cann": cann}), out=f"runs/{host}")
    acceptance = judge_stored(file, [Path("runs")])
    banner = acceptance_document(acceptance).verdict
    assert banner.startswith("FAIL") and "2 of 3 hosts passed; c did not." in banner
    assert "differ in cann: 8.3 on b; 8.5.0 on a and c." in banner
    assert re.search(r"on c was not measured: .*(too few devices|needs 4 ranks; there are 3)", said(acceptance))


def test_devices_host_and_all_fit_the_job(measuring):
    sizes = "collective: allreduce, sizes: 1M, max_time_us: 150"
    file = requirements(*(f"{sizes}, devices: {each}" for each in ("host, each: host", "host", "all")))
    acceptance = measuring(file, "abcabcabc")[0].acceptance
    groups = [[reading.case.ranks for reading in verdict.readings] for verdict in acceptance.results]
    assert groups == [[(0, 3, 6), (1, 4, 7), (2, 5, 8)], [(0, 3, 6)], [tuple(range(9))]]
    document = acceptance_document(acceptance)
    assert (
        document.tone == "good" and "3 of 3 hosts passed. The verdict covers 9 devices on 3 hosts" in document.verdict
    )
    # Jobs on single hosts say nothing about the links between the hosts.
    apart = [measuring(file, host * 2, out=host)[0].acceptance for host in "xy"]
    assert all(each.passed for each in apart)
    assert outcomes(judge_runs(file, [each.runs[0] for each in apart])) == ["met", "met", "unmeasured"]


def test_devices_and_hosts_that_did_not_run_are_named(measuring):
    entry = "collective: allreduce, devices: 3, sizes: 1M, max_time_us: 150"
    document = acceptance_document(measuring(requirements(f"{entry}, each: host"), "aaaa")[0].acceptance)
    assert document.tone == "unsure" and "Not every device was measured: a without device 3." in document.verdict
    runs = measuring(requirements(entry), "aaabbb", out="two")[0].acceptance.runs
    for head, passed in (("", True), ("expect: {hosts: 2}\n", False), ("expect: {hosts: [a]}\n", True)):
        acceptance = judge_runs(requirements(entry, head=head), runs)
        assert acceptance.passed == passed and "1 of 2 hosts passed;" in said(acceptance)


@pytest.mark.parametrize(
    ("expect", "failed", "why"),
    [
        ("hosts: 2, devices_per_host: 2, versions: {Torch: 2.13.0}", "", "2 of 2 hosts passed."),
        ("hosts: 3", "", "2 of 3 hosts passed; the runs lack 1 more."),
        ("hosts: [a, b, c]", "c", "c: The file expects this host, but no run is from it."),
        ("devices_per_host: 4", "ab", "expects 4 devices on each host, but the number in the runs is 2."),
        ("versions: {torch: 2.1}", "ab", "expects torch 2.1, but it is 2.13.0+cpu."),
        ("versions: {driver: 25.2.0}", "", "does not record this version"),
    ],
)
def test_the_cluster_is_held_to_what_the_file_expects(measuring, expect, failed, why):
    file = requirements(f"{CASE}, max_time_us: 150, each: host", head=f"expect: {{{expect}}}\n")
    outcome, _ = measuring(file, "aabb", inventory=replace(CPU, versions={"torch": "2.13.0+cpu"}))
    assert "".join(host.name for host in outcome.acceptance.verdict.hosts if host.outcome == "failed") == failed
    assert outcome.exit_code == (why != "2 of 2 hosts passed.") and why in said(outcome.acceptance)


def test_a_diagnosis_that_does_not_finish_is_no_pass(measuring):
    file = requirements(f"{CASE}, max_time_us: 150")
    outcome, _ = measuring(file, "ab", sick=["dies"])
    assert outcome.exit_code == 3 and "did not finish: rank 1 died" in said(outcome.acceptance)
    assert not judge_runs(file, [*outcome.acceptance.runs, stored("good")]).passed


def test_local_ranks_between_the_required_ones_are_examined_too(measuring):
    file = requirements(f"{CASE}, tiers: 0, max_time_us: 150", head="grid: [2, 2]\n")
    acceptance = measuring(file, "")[0].acceptance
    assert acceptance.passed and acceptance.runs[0].rows[0].ranks == (0, 2)
    assert acceptance.runs[0].record.diagnosis.ranks == [0, 1, 2]


def test_an_unknown_nominal_bandwidth_is_refused_before_measuring(measuring):
    with pytest.raises(UserError, match="--config"):
        measuring(requirements(f"{CASE}, min_of_nominal: 50%"), "aa", inventory=replace(A3, chip="Ascend310B1"))
    assert not Path("run").exists()


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_run_passes_the_requirements_made_from_it(noise):
    flags = {"sizes": "3K,1M", "devices": "2,4", "groups": "one,all", "cache": "warm,cold", "op": "sum,max"}
    run = read_run(write_run("run", "allreduce,alltoallv,broadcast", noise=noise, skew="even,zipf:1", **flags))
    Path("req.yaml").write_text(text := baseline(run, 0.1).text)
    acceptance = judge_runs(read_requirements(Path("req.yaml")), [run])
    assert acceptance.passed and "each: host" in text and ("noisy" in text) == bool(noise)
    if not noise:
        assert all(0.09 < worst(verdict.readings).margin < 0.113 for verdict in acceptance.results)


def test_the_command_writes_requirements_and_judges_runs_and_databases():
    write_run("good", sizes="4K,1M")
    write_run("slow", sizes="4K,1M", clock=lambda row: 900, facts={"hosts": ["<b>node</b>"]})
    judging("--from good --margin 5 --output req.yaml")
    bench("db add good")
    assert "PASS. All 2 requirements are met." in judging("req.yaml results/db").out
    shown = judging("req.yaml slow --output a.html --output a.md --output a.json --output a.xml", code=1).out
    assert max(map(len, shown.splitlines())) <= 80 and shown.split("\n\n")[-1].startswith("FAIL")
    assert [each["outcome"] for each in json.loads(Path("a.json").read_text())["requirements"]] == ["missed"] * 2
    assert ElementTree.parse("a.xml").find("testsuite").get("failures") == "3"  # the host too
    assert "&lt;b&gt;node" in Path("a.html").read_text() and "<b>" not in Path("a.md").read_text()
    assert "is for measuring" in judging("req.yaml slow --out other", code=2).err


@pytest.mark.quiet_machine
def test_real_hosts(hosts):
    small = "collective: allreduce, sizes: 256K"
    requirements(f"{small}, devices: 2, max_time_us: 1e7, each: host", f"{small}, devices: 4, min_busbw_gb_s: 1")
    with hosts(2) as two:
        two.shape(800)
        ranks = two.launch(command_for("accept req.yaml --out run --format json --output page.html"), ".", per_host=2)
    assert [rank.returncode for rank in ranks] == [1] * 4, ranks[0].stderr
    data = json.loads(ranks[0].stdout)
    assert [each["outcome"] for each in data["requirements"]] == ["met", "missed"]
    assert [host["state"] for host in data["host_states"]] == ["untested"] * 2  # either may be the slow one
    across = [link["gb_s"] for link in data["diagnoses"][0]["links"] if link["hosts"] == ["host0", "host1"]]
    assert len(across) == 4 and max(across) < 0.11  # 800 Mbit/s
    page = Path("page.html").read_text()
    assert re.search(r"FAIL.*host1, rank 3.*hccl-bench accept req.yaml --format", page, re.DOTALL)
