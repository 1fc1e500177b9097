"""Strangers at the lead's port, and a stand-in for the lead. Everything here runs on loopback."""

import contextlib
import json
import socket
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from hccl_bench.base.channel import encode
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.messages import Ask, Finish, NewWorker, Start, Writing
from hccl_bench.ranks.rendezvous.admission import MOST_CANDIDATES
from hccl_bench.ranks.rendezvous.handshake import Admitted, Challenge, Identity, JoinRequest, Welcome, proof
from hccl_bench.ranks.supervisor.trust import Refused, Trust, is_harmless
from tests.support.launchers import by_hand
from tests.support.product import ONCE, column, finish, free_port, results, start, wait_until

pytestmark = pytest.mark.usefixtures("no_process_left")

SWEEP = f"run allreduce --sizes 1K {ONCE} --timeout 60 --out run"
TOKEN = {"HCCL_BENCH_TOKEN": "correct horse"}
FOLLOWER = Identity(Launcher("environment", 1, 2), {"command": "run", "target": "allreduce"})


class Line:
    def __init__(self, connection):
        connection.settimeout(60)
        self.connection, self.file = connection, connection.makefile()

    def send(self, message):
        self.connection.sendall(message if isinstance(message, bytes) else encode(message))

    def read(self):
        """None once the other end has closed the connection."""
        with contextlib.suppress(ConnectionError):
            return json.loads(self.file.readline() or "null")


def listening(process):
    found = psutil.Process(process.pid).net_connections()
    return [each.laddr.ip for each in found if each.status == psutil.CONN_LISTEN]


def visit(port):
    line = Line(socket.create_connection(("127.0.0.1", port)))
    line.challenge = line.read()["nonce"]
    return line


def test_strangers_are_turned_away_and_the_run_goes_on(monkeypatch):
    port = free_port()
    one_host = TOKEN | {"MASTER_ADDR": socket.gethostname(), "LOCAL_WORLD_SIZE": "2"}
    (lead,) = by_hand(SWEEP, ranks=[0], port=port, extra=lambda _: one_host)
    wait_until(lambda: listening(lead))
    assert listening(lead) == ["127.0.0.1"]
    (line := visit(port)).send(b"[" * 10_000)
    assert line.read() is None
    for nonsense in (b'{"is":"hello"}\n', b'{"type":"join","index":[]}\n', b"[]\n"):
        (line := visit(port)).send(nonsense)
        assert "not this version" in line.read()["reason"] and line.read() is None

    def refusal(launcher, challenge=None):
        line = visit(port)
        line.send(replace(FOLLOWER, launcher=launcher).request(challenge or line.challenge, "elsewhere"))
        reason = line.read()["reason"]
        assert line.read() is None
        return reason

    assert "TOKEN is not the lead's" in refusal(Launcher("environment", 1, 2))
    monkeypatch.setenv(*next(iter(TOKEN.items())))
    assert "TOKEN is not the lead's" in refusal(Launcher("environment", 1, 2), challenge="an earlier one")
    assert "a world of 3" in refusal(Launcher("environment", 1, 3))
    assert "another job" in refusal(Launcher("slurm", 1, 2, job="8.0"))
    idle = [visit(port) for _ in range(MOST_CANDIDATES + 1)]
    assert idle[0].read() is None
    finish(by_hand(SWEEP, ranks=[1], port=port)[0])
    assert "a process on elsewhere was turned away" in finish(lead).err
    assert column(results(), "status") == ["ok"]
    assert not any("horse" in path.read_text() for path in Path("run").iterdir())


def test_without_a_token_the_ranks_of_other_jobs_are_turned_away_and_the_run_goes_on():
    port, sweep = free_port(), SWEEP.replace("allreduce", "s.yaml")
    Path("elsewhere").mkdir()
    Path("s.yaml").write_text("collectives: allreduce\n")
    Path("elsewhere/s.yaml").write_text("collectives: allgather\n")
    (lead,) = by_hand(sweep, ranks=[0], port=port)
    rank = {"RANK": "1", "WORLD_SIZE": "2", "MASTER_PORT": str(port)}
    strangers = {
        "in its --out;": start(f"{sweep}2", env=rank),
        "in its --dtype;": start(f"{sweep} -d int8", env=rank),
        "in its command,": start("diagnose --out run", env=rank),
        "copy of the scenario differs": start(sweep, env=rank, cwd="elsewhere"),
    }
    for words, stranger in strangers.items():
        assert words in finish(stranger, 2).err
    finish(start(f"run --out run {ONCE} --size 1K s.yaml --deadline 10m", env=rank))
    finish(lead)
    assert column(results(), "status") == ["ok"]


def test_under_a_launchers_job_id_the_hosts_may_name_other_outputs():
    step = {"SLURM_JOB_ID": str(free_port()), "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}
    ranks = [start(f"{SWEEP}{rank} --tag own={rank}", env=step | {"SLURM_PROCID": rank}) for rank in "01"]
    for rank in ranks:
        finish(rank)
    assert column(results("run0"), "status") == ["ok"] and not Path("run1").exists()


def test_a_proof_covers_the_role_and_every_part_of_the_request(monkeypatch):
    monkeypatch.setenv(*next(iter(TOKEN.items())))
    request = FOLLOWER.request("challenge", "n1")
    changes = [{"nonce": "other"}, {"host": "n2"}, {"index": 2}, {"world": 3}, {"per_host": True}, {"identity": {}}]
    proofs = [proof("follower", "challenge", replace(request, **change)) for change in [{}, *changes]]
    proofs += [proof("lead", "challenge", request), proof("follower", "other", request)]
    assert proofs[0] == request.proof and len(set(proofs)) == len(proofs)


def test_a_leads_proof_cannot_be_played_again_to_the_next_request(monkeypatch):
    monkeypatch.setattr("hccl_bench.ranks.rendezvous.handshake._digests", lambda parts, nonce: {})  # salted too
    first, second = (FOLLOWER.request("challenge", "n1") for _ in range(2))
    assert FOLLOWER.leads_proof("challenge", first) != FOLLOWER.leads_proof("challenge", second)


@contextlib.contextmanager
def stand_in_for_the_lead(arguments="", env=None, knows=None, deadline=None):
    """`knows` is what the stand-in knows of the command line, beyond 'run allreduce'."""
    identity = replace(FOLLOWER, command_line=FOLLOWER.command_line | (knows or {}))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        port = listener.getsockname()[1]
        (follower,) = by_hand(f"run allreduce {arguments}", ranks=[1], port=port, extra=lambda _: env or {})
        line = Line(listener.accept()[0])
    line.send(Challenge("n"))
    line.send(Welcome(identity.leads_proof("n", JoinRequest(**line.read()))))
    if hello := line.read():
        line.send(Admitted("the lead", 600, deadline))
    with line.connection:
        yield line if hello else None, follower


@pytest.mark.parametrize(("arguments", "env"), [("", TOKEN), ("--out run", {})])
def test_a_follower_tells_and_obeys_only_a_lead_with_its_token_and_command_line(arguments, env):
    with stand_in_for_the_lead(arguments, env) as (line, follower):
        assert line is None
    assert "has not proved that it leads this job" in finish(follower, 2).err


def test_a_host_that_measured_nothing_does_not_exit_0():
    with stand_in_for_the_lead() as (line, follower):
        line.send(Finish(0))
        assert "nothing was measured on this host" in finish(follower, 3).err


def test_a_follower_keeps_its_own_deadline_and_that_of_a_silent_lead():
    with (
        stand_in_for_the_lead("--deadline 8") as (line, own),
        stand_in_for_the_lead(deadline=-3.5) as (_, leads),
    ):
        line.send(Writing())
        began = time.monotonic()
        assert all("the time ran out" in finish(follower, 3).err for follower in (leads, own))
        assert time.monotonic() - began < 8 + 5 and line.read() == {"type": "signalled", "signal": 14}


def test_without_a_token_a_follower_takes_no_code_and_no_path():
    Path("planted").mkdir()
    Path("planted/sitecustomize.py").write_text("open('planted/ran', 'w')")
    with stand_in_for_the_lead("--env OWN_PATH=/a,/b", knows={"--env": ["OWN_PATH=/a,/b"]}) as (line, follower):

        def reply(order):
            line.send(order)
            return next(report for report in iter(line.read, None) if report.get("number") == 1)

        def started(env, **variables):
            return reply(Start(1, "gloo", [NewWorker(1, None, variables)], env, [1], False, "127.0.0.1", 60, 60))

        assert "does not take PYTHONPATH" in started({"PYTHONPATH": "planted"})["text"]
        assert "does not take OWN_PATH" in started({"OWN_PATH": "/c"})["text"]
        assert "LD_PRELOAD" in started({}, LD_PRELOAD="a.so")["text"]
        assert started({"OWN_PATH": "/b", "HCCL_BUFFSIZE": "9"})["type"] == "started"
        assert "not a command" in reply(Ask([1], 1, "testing", "__init__", {}))["text"]
        line.send(b'{"type":"start"}\n')
        assert next(report for report in iter(line.read, None) if report["type"] == "crashed")
        line.send(Finish(3))
        assert "sent a message that cannot be read (start: number" in finish(follower, 3).err
    assert [path.name for path in Path("planted").iterdir()] == ["sitecustomize.py"]


def test_which_variables_and_folders_a_host_accepts(monkeypatch):
    assert is_harmless("HCCL_ALGO", "level0:NA;level1:ring") and is_harmless("OMP_NUM_THREADS", "2")
    assert is_harmless("HCCL_RDMA_PCIE_DIRECT_POST_NOSTRICT", "TRUE")
    for name in ("PYTHONWARNINGS", "PATH", "LD_AUDIT", "NCCL_NET_PLUGIN", "HCCL_TUNER_PLUGIN", "ASCEND_OPP_PATH"):
        assert not is_harmless(name, "x")
    assert not is_harmless("HCCL_NEW", "/tmp/x") and not is_harmless("HCCL_NEW", "..")
    monkeypatch.setenv("HCCL_BENCH_TOKEN", "x")
    Trust().check_variables({"PYTHONPATH": "x"})
    scratch = Path("/scratch")
    assert Trust().profile_folder("batch1", scratch) == scratch / "batch1"
    assert Trust().profile_folder("/etc/r1/profiles/batch2", scratch) == Path.cwd() / "results/r1/profiles/batch2"
    assert Trust(out="own").profile_folder("../../x/batch2", scratch) == Path.cwd() / "own/profiles/batch2"
    with pytest.raises(Refused):
        Trust().profile_folder("..", scratch)
