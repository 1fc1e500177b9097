"""Strangers at the lead's port, and a stand-in for the lead. Everything here runs on loopback."""

import contextlib
import json
import socket
from pathlib import Path

import psutil
import pytest

from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.rendezvous import handshake
from hccl_bench.ranks.rendezvous.admission import MOST_VISITORS
from hccl_bench.ranks.supervisor.trust import Refused, Trust, is_harmless
from tests.support.launchers import by_hand
from tests.support.product import ONCE, column, finish, free_port, results, wait_until

pytestmark = pytest.mark.usefixtures("no_process_left")

SWEEP = f"run allreduce --sizes 1K {ONCE} --timeout 60 --out run"
TOKEN = {"HCCL_BENCH_TOKEN": "correct horse"}


class Line:
    def __init__(self, connection):
        connection.settimeout(60)
        self.connection, self.file = connection, connection.makefile()

    def send(self, **message):
        self.connection.sendall(json.dumps(message).encode() + b"\n")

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
    for nonsense in (b'{"is":"hello"}\n', b'{"knock":{"index":[]}}\n', b"[" * 5000):
        (line := visit(port)).connection.sendall(nonsense)
        assert line.read() is None

    def refusal(launcher, challenge=None):
        line, knock = visit(port), handshake.knock_for(launcher, "elsewhere")
        line.send(knock=knock.model_dump(), proof=handshake.proof("follower", challenge or line.challenge, knock))
        reason = line.read()["reason"]
        assert line.read() is None
        return reason

    assert "TOKEN is not the lead's" in refusal(Launcher("environment", 1, 2))
    monkeypatch.setenv(*next(iter(TOKEN.items())))
    assert "TOKEN is not the lead's" in refusal(Launcher("environment", 1, 2), challenge="an earlier one")
    assert "a world of 3" in refusal(Launcher("environment", 1, 3))
    assert "another job" in refusal(Launcher("slurm", 1, 2, job="8.0"))
    idle = [visit(port) for _ in range(MOST_VISITORS + 1)]
    assert idle[0].read() is None
    finish(by_hand(SWEEP, ranks=[1], port=port)[0])
    assert "a process on elsewhere was turned away" in finish(lead).err
    assert column(results(), "status") == ["ok"]
    assert not any("horse" in path.read_text() for path in Path("run").iterdir())


def test_a_rank_with_other_flags_gives_way_to_the_right_one():
    port = free_port()
    (lead,) = by_hand(SWEEP, 3, ranks=[0], port=port)
    wait_until(lambda: listening(lead))
    line, knock = visit(port), handshake.knock_for(Launcher("environment", 1, 3), "elsewhere")
    line.send(knock=knock.model_dump(), proof=handshake.proof("follower", line.challenge, knock))
    hello = {"host": "elsewhere", "machine": "", "network": "", "versions": {}, "settings": {}, "plan": {"flags": {}}}
    assert line.read()["do"] == "welcome"
    line.send(hello=hello)
    assert line.read() == {"do": "ping"}
    (right,) = by_hand(SWEEP, 3, ranks=[1], port=port)
    assert "flags are not the lead's" in next(order["reason"] for order in iter(line.read, None) if "reason" in order)
    for process in [*by_hand(SWEEP, 3, ranks=[2], port=port), right, lead]:
        finish(process)
    assert column(results(), "status") == ["ok"]


@contextlib.contextmanager
def stand_in_for_the_lead(arguments=SWEEP, env=None, **welcome):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        (follower,) = by_hand(arguments, ranks=[1], port=listener.getsockname()[1], extra=lambda _: env or {})
        line = Line(listener.accept()[0])
    line.send(do="challenge", nonce="n")
    line.send(do="welcome", proof=handshake.proof("lead", "n", handshake.Knock(**line.read()["knock"])), **welcome)
    with line.connection:
        yield line, follower


def test_with_a_token_a_follower_tells_and_obeys_only_its_own_lead():
    with stand_in_for_the_lead(env=TOKEN) as (line, follower):
        assert line.read() is None
    assert "has not proved that it leads this job" in finish(follower, 2).err


def test_a_follower_keeps_the_deadline_of_a_lead_that_has_fallen_silent():
    with stand_in_for_the_lead(deadline=-3.5) as (_, follower):
        assert "the time ran out" in finish(follower, 3).err


def test_without_a_token_a_follower_takes_no_code_and_no_path():
    Path("planted").mkdir()
    Path("planted/sitecustomize.py").write_text("open('planted/ran', 'w')")
    start = {
        "do": "start", "ranks": [1], "devices": [None], "variables": [{}], "machine_mates": [1], "backend": "gloo",
        "tune_scheduling": False, "beat_seconds": 60, "lead_address": "127.0.0.1", "scratch": "planted",
    }  # fmt: skip
    with stand_in_for_the_lead(f"{SWEEP} --env OWN_PATH=/a,/b") as (line, follower):

        def reply(**order):
            line.send(number=1, **order)
            return next(report for report in iter(line.read, None) if report.get("number") == 1)

        assert "does not take PYTHONPATH" in reply(**start, env={"PYTHONPATH": "planted"})["text"]
        assert "does not take OWN_PATH" in reply(**start, env={"OWN_PATH": "/c"})["text"]
        assert "LD_PRELOAD" in reply(**start | {"variables": [{"LD_PRELOAD": "a.so"}]}, env={})["text"]
        assert reply(**start, env={"OWN_PATH": "/b", "HCCL_BUFFSIZE": "9"})["is"] == "answers"
        assert "not a command" in reply(do="ask", ranks=[1], command="__init__", **{"with": {}})["text"]
        line.send(do="start")
        assert "sent an order that this version does not know" in finish(follower, 3).err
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
