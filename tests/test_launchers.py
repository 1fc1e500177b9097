"""The same command line under every launcher."""

import json
import os
import signal
import socket
import subprocess
from ipaddress import IPv4Interface
from pathlib import Path

import pytest

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.ranks.launchers.address import find_lead
from hccl_bench.ranks.launchers.detection import detect
from hccl_bench.ranks.launchers.mpirun import choose_address
from tests.support.launchers import by_hand, launcher_command, ssh_between
from tests.support.product import (
    ONCE,
    TORCHRUN,
    bench,
    column,
    command_for,
    fault,
    finish,
    free_port,
    journal_has,
    results,
    start,
    table,
    wait_until,
)  # fmt: skip

pytestmark = pytest.mark.usefixtures("no_process_left")

SWEEP = f"run allreduce --sizes 1K,2K {ONCE} --out run"


def leads_words(ranks, code):
    """What rank 0 said, once every rank has exited with this code."""
    lead, *_ = [finish(rank, code) for rank in ranks]
    return lead.err


@pytest.mark.parametrize("name", ["torchrun", "mpich", "openmpi"])
def test_one_run_not_several(name):
    done = bench(f"{SWEEP} --devices 2,4 --env HCCL_BUFFSIZE=1,2 --format csv", under=launcher_command(name))
    assert column(table(done.out), "status") == ["ok", "ok", "skipped", "skipped"] * 2
    assert json.loads(Path("run/run.json").read_text())["launcher"] == name and "hccl-bench tune" in done.err


@pytest.mark.parametrize(("name", "kind"), [("torchrun", "kill"), ("mpich", "stuck"), ("openmpi", "stop")])
def test_a_bad_rank_is_named_and_the_run_resumes(name, kind):
    done = bench(f"{SWEEP} --timeout 4", code=None, under=launcher_command(name), env=fault(f"{kind}:1:2048"))
    assert done.returncode and "error: rank 1 on" in done.err and "2K" in done.err
    assert json.loads(Path("run/run.json").read_text())["exit_code"] == 3
    bench("resume run --timeout 60", under=launcher_command(name))
    assert column(results(), "status") == ["ok", "ok"]


@pytest.mark.parametrize("name", ["torchrun", "mpich", "openmpi"])
def test_killing_the_launcher_leaves_no_rank(name):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = start("run allreduce --sizes 1K -n 50 --rounds 99999 --out run", under=launcher_command(name), **quiet)
    wait_until(journal_has("round"))
    process.kill()
    assert process.wait() == -signal.SIGKILL


def test_only_rank_0_needs_the_files_and_writes():
    for rank in "01":
        Path(rank).mkdir()
    Path("0/s.yaml").write_text("collectives: allgather\nsizes: 1K\n")
    env = {"WORLD_SIZE": "2", "MASTER_PORT": str(free_port())}
    ranks = [start(f"run s.yaml {ONCE} --out run", env=env | {"RANK": rank}, cwd=rank) for rank in "01"]
    assert [bool(finish(rank).out) for rank in ranks] == [True, False]
    assert column(results("0/run"), "status") == ["ok"] and not list(Path("1").iterdir())


def test_ranks_that_differ_are_named():
    ranks = by_hand(SWEEP, 3, extra=lambda rank: {"HCCL_ALGO": "ring"} if rank == 1 else {"HCCL_IF_IP": str(rank)})
    assert 'HCCL_ALGO is "ring" on rank 1' in leads_words(ranks, 2)
    port = free_port()
    ranks = by_hand(f"{SWEEP} --timeout 5", ranks=[0], port=port) + by_hand(f"{SWEEP} -d int8", ranks=[1], port=port)
    assert "differs from the lead in its --dtype; start all hosts alike" in leads_words(ranks, 2)
    assert not Path("run").exists()


def test_a_missing_rank_and_a_busy_port_are_named():
    ranks = by_hand(f"{SWEEP} --timeout 3", 3, ranks=[0, 2])
    assert "rank 1 of 3 never arrived" in leads_words(ranks, 3)
    assert "rank 0 never arrived" in finish(by_hand(f"{SWEEP} --timeout 1", ranks=[1])[0], 3).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port} is in use" in finish(by_hand(SWEEP, ranks=[0], port=port)[0], 2).err


@pytest.mark.parametrize(("victim", "number"), [(1, signal.SIGKILL), (0, signal.SIGKILL), (0, signal.SIGSTOP)])
def test_losing_a_supervisor_ends_the_others(victim, number):
    ranks = by_hand("run allreduce --sizes 1K -n 50 --rounds 99999 --timeout 4 --out run")
    wait_until(journal_has("round"))
    ranks[victim].send_signal(number)
    said = finish(ranks[1 - victim], 3).err
    ranks[victim].kill()
    ranks[victim].communicate()
    assert f"error: rank {victim} on" in said and "allreduce" in said


def test_resume_refuses_another_world():
    bench(f"{SWEEP} --devices 3")
    ranks = by_hand("resume run")
    assert "a world of 3 ranks, but now it is 2" in leads_words(ranks, 2)


def test_slurms_variables():
    step = {
        "SLURM_JOB_ID": str(os.getpid()),
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NUM_NODES": "1",
    }
    ranks = [start(SWEEP, env=step | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank}) for rank in "01"]
    assert [bool(finish(rank).out) for rank in ranks] == [True, False]
    assert detect({"SLURM_PROCID": "0", "SLURM_NTASKS": "16"}) is None  # a batch script, outside srun
    assert detect(step | {"SLURM_PROCID": "0", "OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}).rank == 3
    with pytest.raises(UserError, match="WORLD_SIZE is not"):
        detect({"RANK": "1"})


def test_slurms_node_list_names_the_lead():
    step = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NODELIST": "r[2-3]npu[07,09-12],gpu1"}
    assert find_lead(detect(step), 1)[0].host == "r2npu07"


def test_an_mpirun_that_cannot_help_is_asked_for_an_address(monkeypatch):
    monkeypatch.delenv("PMI_FD", raising=False)
    pmi_rank = detect({"PMI_RANK": "1", "PMI_SIZE": "4", "MPI_LOCALNRANKS": "2"})
    with pytest.raises(UserError, match=r"PMI_FD is not set.*set MASTER_ADDR"):
        find_lead(pmi_rank, 1)
    ours, silent = socket.socketpair()
    monkeypatch.setenv("PMI_FD", str(ours.detach()))
    with silent, pytest.raises(Fault, match="4 ranks did not meet"):
        find_lead(pmi_rank, 0.05)


def test_which_of_rank_0s_addresses_a_host_takes():
    own = [IPv4Interface("172.17.0.1/16"), IPv4Interface("192.0.2.7/24")]
    assert choose_address(["172.17.0.1", "198.51.100.1", "192.0.2.1"], own) == "192.0.2.1"
    assert choose_address(["172.17.0.1", "198.51.100.1"], own) == "198.51.100.1"
    assert choose_address(["172.17.0.1", "192.0.2.7"], own) == "127.0.0.1"


@pytest.mark.parametrize(
    ("name", "options", "slots"), [("mpich", "-f", ":"), ("openmpi", "--allow-run-as-root -hostfile", " slots=")]
)
def test_the_vendors_line_on_two_hosts_with_nothing_else_set(hosts, name, options, slots):
    mpirun = launcher_command(name)[0]
    bench("hccl-test --install-shims bin --backend gloo --timeout 120")
    with hosts(2) as pair:
        # Rank 0 is not on mpirun's host, and no host name resolves.
        Path("hostfile").write_text(f"{pair.address(1)}{slots}2\n{pair.address(0)}{slots}1\n")
        line = f"{mpirun} {options} hostfile -n 3 ./bin/all_reduce_test -p 2 -b 8K -e 8K"
        env = os.environ | ssh_between(pair)
        done = subprocess.run(pair.on(0, line.split()), env=env, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0 and done.stdout.count("success") == 1, done.stdout + done.stderr
    (info,) = (json.loads(path.read_text()) for path in Path("results").glob("*/run.json"))
    assert (info["launcher"], info["world"], sorted(info["hosts"])) == (name, 3, ["host0", "host1"])


def test_two_hosts_give_two_tiers(hosts):
    with hosts(2) as pair:
        command = command_for(f"run allreduce,alltoallv --devices 2,4 --tiers all --sizes 1K {ONCE} --out run")
        done = pair.launch(command, ".", per_host=2)
    assert [rank.returncode for rank in done] == [0] * 4, done[0].stderr
    found = [
        (row["topology_tier"], row["ranks"], row["status"]) for row in results() if row["collective"] == "allreduce"
    ]
    assert found == [("0", "0 2", "ok"), ("1", "0 1", "ok"), ("0", "0 1 2 3", "ok"), ("1", "", "skipped")]
    assert json.loads(Path("run/run.json").read_text())["hosts"] == ["host0", "host1"]


def test_torchrun_on_two_hosts_that_meet_through_a_service(hosts):
    with hosts(3) as cluster, cluster.service(2, 29500) as service:
        torchrun = [*TORCHRUN, "--nnodes=2", f"--master-addr={service}", "--no-python"]
        nodes = [start(SWEEP, under=cluster.with_names(n, [*torchrun, f"--node-rank={n}"])) for n in range(2)]
        ended = [finish(node, code=None) for node in nodes]  # torchrun's own exit barrier may log a traceback
        assert [(node.returncode, bool(node.out)) for node in ended] == [(0, True), (0, False)], ended[0].err
    assert column(results(), "topology_tier") == ["0", "0"]
