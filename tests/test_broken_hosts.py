"""Going on without broken hosts, a result for each group, jobs for the hosts, and --deadline."""

import json
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from hccl_bench.base.errors import Fault
from hccl_bench.job.observer import Observer
from hccl_bench.job.start import open_job
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import resolve_request
from hccl_bench.ranks.deadline import Deadline, DeadlineReached
from hccl_bench.ranks.groups import Command, GroupProbe, GroupRunner
from hccl_bench.ranks.rendezvous.admission import Admission
from hccl_bench.ranks.supervisor import host_jobs
from hccl_bench.sweep.run import run_sweep
from tests.support.launchers import by_host
from tests.support.product import fault, finish, free_port

pytestmark = pytest.mark.usefixtures("no_process_left")

NO_LOGS = {"ranks": [], "age": 0, "settle": 0, "copy_bytes": 0}


@pytest.fixture
def lead(monkeypatch):
    """This process leads hosts of one machine. Gives the job, and the function that starts further hosts."""
    port = free_port()

    def begin(hosts, started, extra=lambda host: {}, failed=None, **flags):
        flags = {"target": "allreduce", "sizes": "1K", "per_host": True, "timeout": "60"} | flags
        words = [f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in flags.items()]
        others = by_host(f"run allreduce {' '.join(words[1:])}", hosts, started, extra, port)
        own = {"RANK": "0", "WORLD_SIZE": str(hosts), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        for name, value in (own | extra(0)).items():
            monkeypatch.setenv(name, value)
        request = resolve_request(flags.pop("target"), flags)
        verdicts = failed and SimpleNamespace(begin=lambda *_: None, failed=failed)
        flags = {"target": "allreduce", **flags}
        return others, open_job(flags, request, Observer(), screening=True, verdicts=verdicts)

    return begin


def named(host):
    """Hosts on loopback need names of their own."""
    Path(f"host{host}").mkdir(exist_ok=True)
    Path(f"host{host}/sitecustomize.py").write_text(
        f"import socket\nsocket.gethostname = lambda: 'n{host}'\nfrom hand_over import hand_over\nhand_over()\n"
    )
    return {"PYTHONPATH": f"{Path(f'host{host}').resolve()}:{fault('')['PYTHONPATH'].split(':')[1]}"}


def allreduce(plan, ranks):
    yield Command("opening", "open", {"groups": [{"ranks": ranks, "levels": [len(ranks)]}]})
    workload = plan.workload(replace(plan.cases[0], ranks=tuple(ranks), num_devices=len(ranks))).as_data()
    return (
        yield Command("checking", "prepare", {"case": 0, "workload": workload, "timer": "pipelined", "check": True})
    )


def test_each_group_gets_its_own_result_and_only_failed_ones_lose_their_workers(lead, capsys):
    (other,), joining = lead(2, [1], extra=named, npus="4", devices="2")
    with joining as job:
        pool, plan = job.ranks.pool, make_plan(job.request, job.inventory, None)
        pool.assign(plan)
        runner = GroupRunner(pool)

        def alone(name, **arguments):
            return (yield Command("testing", name, arguments))

        def half_absent(ranks):
            yield Command("opening", "open", {"groups": [{"ranks": ranks, "levels": [2]}]}, [ranks[:1]])

        good, hung, wrong, single = runner.run(
            [
                GroupProbe([4, 0], allreduce(plan, [0, 4]), 30),
                GroupProbe([1, 5], half_absent([1, 5]), 2),
                GroupProbe([6], alone("time_device", work="copy", copy_bytes=-64, rounds=1, gated=False), 30),
                GroupProbe([2], alone("time_stalls", seconds=0.01), 30),
            ]
        )
        assert (good.failure, good.value, single.failure) == (None, {0: None, 4: None}, None)
        assert hung.failure.kind == "hang" and "rank 1 on" in hung.failure.text
        assert (wrong.failure.kind, wrong.failure.blamed, list(wrong.failure.errors)) == ("error", [6], [6])
        assert pool.running_ranks() == {0, 2, 4}
        regrouped = runner.run([GroupProbe(ranks, allreduce(plan, ranks), 30) for ranks in ([0, 5], [1, 4], [2, 6])])
        assert [each.failure for each in regrouped] == [None] * 3
        assert job.ranks.ask_hosts("hccl_logs", 30, **NO_LOGS)["n1"] == host_jobs.HostAnswer({})
        other.kill()
        lost, spared = runner.run([GroupProbe(ranks, allreduce(plan, ranks), 30) for ranks in ([0, 5], [1, 2])])
        assert (lost.failure.kind, lost.failure.blamed, spared.failure) == ("gone", [5], None)
        assert (
            job.ranks.left_out["n1"].why == "gone"
            and "is gone" in job.ranks.ask_hosts("hccl_logs", 30, **NO_LOGS)["n1"].problem
        )
        with pytest.raises(Fault, match=r"rank 1 met a bug in hccl-bench \(KeyError\); no host is at fault"):
            runner.run([GroupProbe([1], alone("release", case=7), 30)])
        assert "in release" in capsys.readouterr().err
    finish(other, -signal.SIGKILL)


def test_a_hosts_job_knows_its_workers_and_may_fail_or_hang(monkeypatch):
    jobs = {"pids": lambda order: order.pids, "fail": lambda _: 1 / 0, "hang": lambda _: time.sleep(5)}
    for name, function in jobs.items():
        monkeypatch.setitem(host_jobs.HOST_JOBS, name, function)
    with open_job({}, resolve_request("allreduce", {"sizes": "1K"}), Observer()) as job:
        job.ranks.pool.assign(make_plan(job.request, job.inventory, None))
        for _ in range(2):
            job.ranks.pool.start({})
        pids, failed, hung = (job.ranks.ask_hosts(name, 1)[job.inventory.host] for name in jobs)
    assert [len(set(each)) for each in pids.value.values()] == [2, 2]
    assert (failed.problem, hung.problem) == ("ZeroDivisionError: division by zero", "it did not answer in 1 s")


def test_a_new_worker_waits_until_the_killed_one_has_gone(monkeypatch):
    with open_job({}, resolve_request("allreduce", {"sizes": "1K", "devices": "1", "timeout": "1"}), Observer()) as job:
        pool = job.ranks.pool
        pool.assign(make_plan(job.request, job.inventory, None))
        assert not pool.ready_apart([0], 30)
        old = pool.local._workers.by_rank[0].process
        old.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as slow_driver:
            slow_driver.setattr(os, "killpg", lambda *kill, real=os.killpg: threading.Timer(4, real, kill).start())
            pool.stop(gently=False)
        assert old.poll() is None
        pool.start({})
        assert old.returncode == -signal.SIGKILL


def test_absent_odd_and_unusable_hosts_are_left_out_even_the_lead(lead, npu, monkeypatch):
    quirks = {0: {"CANN_EMU_DEVICES": "0"}, 2: {"HCCL_BUFFSIZE": "7"}, 3: {"CANN_EMU_DEVICES": "1"}}

    def extra(host):
        own = named(host)
        own["PYTHONPATH"] += f":{npu['PYTHONPATH']}"
        return npu | {"CANN_EMU_DEVICES": "2"} | own | quirks.get(host, {})

    monkeypatch.setattr(sys, "path", [*sys.path, *npu["PYTHONPATH"].split(":")])  # where torch-npu is found
    monkeypatch.setattr(Admission, "_complete", lambda self: len(self._members.hellos) == 4)  # spares the time-out
    others, joining = lead(5, [1, 2, 3], extra, keep_going=True)
    with joining as job:
        found = {name: each.why for name, each in job.ranks.left_out.items()}
        assert found == {job.inventory.host: "unusable", "n2": "differs", "n3": "differs", "number 4": "absent"}
        assert job.ranks.hosts == [job.inventory.host, "n1", "n2", "n3", "number 4"]
        assert [(each.rank, each.host) for each in job.inventory.locations] == [(0, "n1"), (1, "n1")]
        job.ranks.pool.assign(make_plan(job.request, job.inventory, None))
        job.ranks.pool.start({})
        job.ranks.exit_code = 1
    for other in others:
        finish(other, 1)


def test_a_failed_start_tells_who_was_at_fault(lead):
    told = []
    extra = lambda host: named(host) | ({"HCCL_BUFFSIZE": "7"} if host == 1 else {})  # noqa: E731
    (other,), joining = lead(2, [1], extra, lambda error, members: told.append(members.left_out))
    with pytest.raises(ValueError, match='hosts differ in settings: HCCL_BUFFSIZE is "7" on n1'), joining:
        pass
    finish(other, 2)
    assert [each["n1"].why for each in told] == ["differs"]


def test_the_deadline_ends_a_hung_run(monkeypatch):
    for name, value in fault("stuck:1:0").items():
        monkeypatch.setenv(name, value)
    request, began = resolve_request("allreduce", {"sizes": "1K", "deadline": "2", "out": "run"}), time.monotonic()
    with open_job({}, request, Observer()) as job:
        outcome = run_sweep(job)
    assert time.monotonic() - began < 2 + 5
    assert outcome.exit_code == 3 and "the time ran out during" in str(outcome.error)
    assert "deadline" not in json.loads(Path("run/run.json").read_text())["plan"]["options"]


def test_the_deadline_ends_a_wait_that_never_looks_at_the_clock():
    with pytest.raises(DeadlineReached), Deadline(0.01).enforced():
        time.sleep(30)
