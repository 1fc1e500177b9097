"""One process for each host, under each launcher that starts jobs in that way."""

import json
import signal
from pathlib import Path

import pytest

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.plan.options import Options
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.launchers.hostfile import HostLine
from hccl_bench.ranks.messages import Answers
from hccl_bench.ranks.rendezvous.handshake import Hello
from hccl_bench.ranks.rendezvous.members import Members
from hccl_bench.ranks.rendezvous.placement import idle_devices, place_by_host, place_one_each
from tests.support.launchers import ascendjob, by_host, launcher_command, modelarts, ssh_between, volcano
from tests.support.product import ONCE, bench, column, fault, finish, journal_has, results, start, wait_until

pytestmark = pytest.mark.usefixtures("no_process_left")

SWEEP = f"run allreduce --devices 2,4 --tiers all --sizes 1K {ONCE} --timeout 60 --out run"
TWO_HOSTS_OF_TWO = [("0 2", "ok"), ("0 1", "ok"), ("0 1 2 3", "ok"), ("", "skipped")]
NAMES = ["host0", "host1"]


def groups():
    return [(row["ranks"], row["status"]) for row in results()]


def recorded(*keys):
    return [json.loads(Path("run/run.json").read_text())[key] for key in keys]


def finish_all(processes, code=0):
    """What the lead said, once every host has exited with this code."""
    ended = [finish(process, None) for process in processes]
    said = "".join(each.err for each in ended)
    assert [each.returncode for each in ended] == [code] * len(ended) and "Traceback" not in said, said
    assert not any(each.out for each in ended[1:])
    return ended[0].err


@pytest.mark.parametrize("backend", ["gloo", pytest.param("hccl", marks=pytest.mark.npu)])
def test_an_ascendjob_meets_through_its_service(hosts, request, backend):
    stack = {}
    if backend == "hccl":
        stack = request.getfixturevalue("npu") | {"CANN_EMU_DEVICES": "2", "CANN_EMU_SOCKETS": f"{Path.cwd()}/s"}
    with hosts(3) as cluster, cluster.service(2, 2222) as service:
        pods = [start(SWEEP, env=stack | ascendjob(pod, 2, 2, service), under=cluster.on(pod)) for pod in range(2)]
        assert "idle" not in finish_all(pods)
    assert groups() == TWO_HOSTS_OF_TWO
    assert recorded("launcher", "backend", "hosts") == ["ascendjob", backend, NAMES]


def test_modelarts(hosts):
    with hosts(2) as pair:
        finish_all([start(SWEEP, env=modelarts(host, NAMES, 2), under=pair.with_names(host)) for host in range(2)])
    assert groups() == TWO_HOSTS_OF_TWO and recorded("launcher") == ["modelarts"]


def test_volcano_says_that_devices_are_idle_and_uses_all_with_the_flag(hosts, npu):
    stack = npu | {"CANN_EMU_DEVICES": "2", "CANN_EMU_SOCKETS": f"{Path.cwd()}/s"}
    with hosts(2) as pair:

        def job(arguments):
            return [start(arguments, env=stack | volcano(pod, NAMES), under=pair.with_names(pod)) for pod in range(2)]

        said = finish_all(job(f"run allreduce --sizes 1K {ONCE} --no-db"))
        assert "leaves 2 devices idle on host0, host1" in said and "add --per-host" in said
        assert "idle" not in finish_all(job(f"{SWEEP} --per-host"))
    assert groups() == TWO_HOSTS_OF_TWO


def test_a_hostfile_is_enough_and_a_crashed_run_resumes_with_it(hosts):
    with hosts(3) as cluster:
        Path("hosts").write_text(f"{cluster.address(1)}:1  # leads\nHOST0 slots=2\n")
        sweep = f"run allreduce --sizes 1K,2K {ONCE} --out run --hostfile hosts"
        processes = [start(sweep, env=fault("kill:2:2048"), under=cluster.on(host)) for host in (1, 0, 2)]
        (refusal,) = finish(processes.pop(), 2).err.splitlines()
        assert "hosts does not list this host (host2, 192.0.2.3" in refusal
        assert "error: rank 2 on HOST0 was killed by SIGKILL" in finish_all(processes, 3)
        finish_all([start("resume run --hostfile hosts", under=cluster.on(host)) for host in (1, 0)])
    assert groups() == [("0 1 2", "ok")] * 2 and recorded("hosts") == [["192.0.2.2", "HOST0"]]


def test_mpirun_and_srun_with_one_process_on_each_host(hosts):
    with hosts(2) as pair:
        step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "0"}
        step |= {"SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NODELIST": "host[0-1]"}
        command = f"{SWEEP} --per-host -p 2"
        finish_all([start(command, env=step | {"SLURM_PROCID": str(n)}, under=pair.with_names(n)) for n in range(2)])
        assert groups() == TWO_HOSTS_OF_TWO
        Path("run").rename("first")
        Path("bin").mkdir()
        Path("hosts").write_text(f"{pair.address(0)}\n{pair.address(1)}\n")
        mpirun = [launcher_command("mpich")[0], "-f", "hosts", "-ppn", "1", "-n", "2"]
        bench(command, env=ssh_between(pair), under=pair.on(0, mpirun))
    assert groups() == TWO_HOSTS_OF_TWO


def test_one_stopped_rank_of_a_host_is_named_and_the_run_goes_on():
    sweep = f"run allreduce -p 2 --sizes 1K,2K {ONCE} --timeout 3 --keep-going --out run"
    said = finish_all(by_host(sweep, extra=lambda _: fault("stop:3:1024")), 3)
    assert "rank 3 on " in said and "stopped responding" in said
    assert column(results(), "status") == ["failed", "ok"]


def test_a_host_that_is_interrupted_ends_all():
    lead, other = by_host("run allreduce -p 2 --sizes 1K -n 50 --rounds 99999 --out run")
    wait_until(journal_has("round"))
    other.send_signal(signal.SIGTERM)
    assert "was ended by SIGTERM" in finish_all([lead, other], 3)
    assert recorded("status") == ["interrupted"]


def test_hosts_of_one_name_give_usable_lines(hosts):
    with hosts(3) as cluster:
        named = ["sh", "-c", 'hostname twin && exec "$@"', "sh"]
        env = {"WORLD_SIZE": "3", "MASTER_ADDR": cluster.address(0)}
        command = "diagnose --backend gloo --per-host -p 1 --threshold 100 --good-hosts good --bad-hosts bad"
        ended = [start(command, env=env | {"RANK": str(n)}, under=cluster.on(n, named)) for n in range(3)]
        said = "".join(finish(each, None).err for each in ended)
    listed = [line.split()[0] for name in ("good", "bad") for line in Path(name).read_text().splitlines()]
    assert sorted(listed) == [cluster.address(n) for n in range(3)] and "several hosts have the name twin" in said


def members_of(launcher, *slots):
    blank = {"machine": "", "network": "", "versions": {}, "settings": {}}
    return Members(launcher, {index: Hello(host=f"n{index}", slots=each, **blank) for index, each in enumerate(slots)})


def test_slots_that_are_not_the_devices():
    lines = tuple(HostLine(name, None, number, name) for number, name in enumerate("ab", 1))
    launcher = Launcher("hostfile", 0, 2, per_host=True, hosts=("a", "b"), hostfile_lines=lines)
    facts = {index: {"device_count": 4, "visible": [4, 5, 6, 7]} for index in range(2)}
    with pytest.raises(UserError, match="the hostfile gives b 8 slots, but it has 4 devices"):
        place_by_host(members_of(launcher, 4, 8), Options(), facts, on_cpu=False)
    members = members_of(launcher, None, 2)
    assignment = place_by_host(members, Options(), facts, on_cpu=False)
    assert [(each.host, each.physical) for each in assignment.locations[3:]] == [("a", 7), ("b", 4), ("b", 5)]
    assert "2 devices idle on b: b has 4, and the hostfile gives it 2" in idle_devices(
        members, Options(), assignment, facts
    )


@pytest.mark.parametrize("visible", [[0], None])
def test_ranks_that_each_see_their_own_gpu_as_number_0_do_not_share_it(visible):
    members = members_of(Launcher("slurm", 0, 2), None, None)
    members.hellos[1] = members.hellos[0]

    def place(*uuids):
        facts = {rank: {"device_count": 1, "visible": visible, "uuid": uuid} for rank, uuid in enumerate(uuids)}
        return [(each.device, each.physical) for each in place_one_each(members, Options(), facts, False).locations]

    assert place("GPU-a", "GPU-b") == [(0, 0), (0, 1)]
    with pytest.raises(UserError, match="ranks 0 and 1 would share device 0"):
        place("GPU-a", "GPU-a")


@pytest.mark.parametrize(
    ("launcher", "words"),
    [
        (Launcher("hostfile", 0, 3, per_host=True, hosts=("a", "b", "c")), "c (1 of the job's 3 hosts) never arrived"),
        (Launcher("mpich", 0, 3, per_host=True), "number 2 (1 of"),
        (Launcher("slurm", 0, 4, hosts=("n0", "n1", "n2")), "ranks 2,3 of 4 (none came from n2) never arrived"),
    ],
)
def test_an_absent_host_is_named_where_its_name_is_known(launcher, words):
    with pytest.raises(Fault) as error:
        members_of(launcher, None, None).require_all(3)
    assert words in str(error.value)


def test_a_hosts_report_of_a_round_has_every_sample_and_the_worst_of_the_rest():
    rounds = {
        5: {"samples": [2.0], "elapsed": 3.0, "launch": None, "in_time": False},
        4: {"samples": [1.0], "elapsed": 4.0, "launch": 0.5, "in_time": True},
    }
    worst = {"elapsed": 4.0, "launch": 0.5, "in_time": False}
    assert Answers.of(1, "time", [4, 5], rounds).of_each_rank() == [worst | {"samples": [n]} for n in (1.0, 2.0)]
    some = Answers.of(1, "soak", [4, 5, 6], rounds)
    assert dict(zip(some.ranks, some.of_each_rank(), strict=True)) == rounds
