"""Hostfiles as people write them, and what each launcher's variables mean."""

import contextlib
import random
import shlex
from pathlib import Path

import pytest
from ClusterShell.NodeSet import NodeSet

from hccl_bench.base.errors import Fault, UserError
from hccl_bench.ranks.launchers import hostfile
from hccl_bench.ranks.launchers.address import find_lead
from hccl_bench.ranks.launchers.detection import detect
from hccl_bench.ranks.launchers.hostfile import expand_names, own_line, read_hostfile
from hccl_bench.ranks.messages import restored, shortened
from tests.support.launchers import ascendjob, modelarts, volcano
from tests.support.product import bench, refused


def read(text):
    Path("hosts").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_hostfile(Path("hosts"))


@pytest.mark.parametrize(
    "text",
    [
        "n01:8\nn02:8",
        "# rack 1\n\n  n01 slots=8 max_slots=16  # new\n\tn02\tSlots = 8\n",
        "\ufeffn01 : 8\r\nn02\uff1a8\r\n",
        "root@n01:8:ifhn=n01-ib\nn02:8 binding=core\n",
        "n01 8\nn02,8\n,\n",
        "n[01-02]:8",
        "n01:8,n02:8",
        "n01\n" * 8 + "n02\n" * 8,
        "n01\r\nn02\r\n" * 8,
        "n01 max-slots=8\nn02 cpu=8\n".encode("utf-16"),
    ],
)
def test_every_form_gives_the_same_hosts(text):
    assert [(host.name, host.slots) for host in read(text)] == [("n01", 8), ("n02", 8)]


def test_addresses_and_plain_lists():
    hosts = read("192.0.2.1:4\n[2001:db8::1]:2\n2001:db8::2\n2001:db8::3 slots=3\nn1.example.org\n")
    assert [(host.name, host.slots) for host in hosts] == [
        ("192.0.2.1", 4), ("2001:db8::1", 2), ("2001:db8::2", None), ("2001:db8::3", 3), ("n1.example.org", None),
    ]  # fmt: skip
    assert expand_names("r[2-3]n[09-10],gpu1") == ["r2n09", "r2n10", "r3n09", "r3n10", "gpu1"]
    assert expand_names("n[7,1-5/2,099-100],m[00,9-10]") == ["n7", "n1", "n3", "n5", "n099", "n100", "m00", "m9", "m10"]
    assert expand_names("n[01-100]") == [f"n{number:02}" for number in range(1, 101)]


def test_a_host_keeps_its_user_and_port():
    hosts = read("Ann@n[1-2]:8 port=2222\nn3 user=Bob\nn4:2:user=cy\nn5\n")
    assert [host.login for host in hosts] == ["Ann@n1", "Ann@n2", "Bob@n3", "cy@n4", "n5"]
    assert hosts[1].text == "Ann@n2:8 port=2222" and [host.port for host in hosts] == [2222, 2222, None, None, None]


def test_whatever_is_read_reaches_ssh_unchanged_and_is_no_option_or_shell_code():
    chance, seen = random.Random(2), 0
    pieces = ["n", "01", "9", "1" * 30, "192.0.2.1", "fe80::1", "%"] * 3 + ["user=", *"$`!^&-@.:_ "]
    for _ in range(1000):
        with contextlib.suppress(UserError):
            for host in read("".join(chance.choices(pieces, k=chance.randint(1, 5)))):
                assert shlex.quote(host.login) == host.login and "-" not in (host.login[0], host.name[0])
                assert list(NodeSet(host.login)) == [host.login]
                seen += 1
    assert seen > 100


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a\nb\nA:8", "hosts:3: A is listed twice, first on line 1"),
        ("a:0", "hosts:1: the slots of a are '0'"),
        ("a:8 slots=4", "'4' and '8'"),
        ("a slots=", "the slots of a"),
        ("a slot_count=8", "slot_count= is not known"),
        ("192.0.2.1 a", "cannot read '192.0.2.1 a'"),
        ("[workers]\na", "not a host's name"),
        ("192.0.2.300", "not a host's name"),
        ("# nothing", "lists no host"),
        ("n[9-1]", "not a range"),
        ("n[0-999999999/999999]", "not a range"),
        ("a\nb\nb", "hosts:3: b is listed twice"),
        ("a port=ssh", "port=ssh is not a port"),
        ("192.0.2.1%$(id)", "not a host's name"),
        ("a..b", "not a host's name"),
        ("n[1-999999999]", "limit of 65,536 hosts"),
        pytest.param(",".join(f"r{rack}n[1-60000]" for rack in range(1000)), "limit of 65,536 hosts", id="ranges"),
        pytest.param("n" * 100_000 + "[1-65536]", "too long for a host's name", id="long name"),
        pytest.param("\n" * 200_000 + "a", "limit of 131,072 lines", id="blank lines"),
    ],
)
def test_a_wrong_hostfile_gets_one_clear_line(text, words):
    with pytest.raises(UserError) as error:
        read(text)
    assert words in str(error.value)


def test_garbled_hostfiles_are_read_or_refused():
    chance = random.Random(1)
    for _ in range(300):
        text = "".join(chance.choices(["n1", "8", "slots", *"[]:=,-@#. \n", "::", "²"], k=chance.randint(1, 9)))
        try:
            assert all(host.name and (host.slots is None or host.slots > 0) for host in read(text))
        except UserError as error:
            assert str(error).startswith("hosts")


def test_a_host_finds_its_line_by_name_or_address(monkeypatch):
    monkeypatch.setattr(hostfile.socket, "gethostname", lambda: "n2.example.org")
    monkeypatch.setattr(hostfile, "own_addresses", lambda: {"127.0.0.1": "lo", "192.0.2.2": "eth0"})
    known = {"n2-ib": ["192.0.2.2"], "localhost": ["127.0.0.1"]}
    monkeypatch.setattr(hostfile, "resolve", lambda name: known.get(name, []))
    for own in ("N2", "n2.example.org", "192.0.2.2", "n2-ib"):
        assert own_line(Path("hosts"), read(f"localhost\nn2.example.com\n{own}\nn20")) == 2
    assert own_line(Path("hosts"), read("localhost")) == 0
    with pytest.raises(UserError, match=r"does not list this host \(n2.example.org, 192.0.2.2\)"):
        own_line(Path("hosts"), read("n1\nn3"))
    with pytest.raises(UserError, match=r"hosts:3: this host is listed twice, as 192.0.2.2 here and as n2 on line 1"):
        own_line(Path("hosts"), read("n2\nn3\n192.0.2.2"))


def test_which_launchers_count_hosts(monkeypatch):
    monkeypatch.setattr(hostfile.socket, "gethostname", lambda: "job-worker-1")
    pod = detect(ascendjob(2, 3, 8, "192.0.2.9"))
    assert (pod.per_host, pod.rank, pod.world, pod.devices) == (True, 2, 3, 8)
    assert pod.hosts == ("job-master-0", "job-worker-0", "job-worker-1")
    assert detect(ascendjob(1, 2, 1, "192.0.2.9")).per_host
    inside = ascendjob(1, 2, 8, "192.0.2.9") | {"RANK": "11", "LOCAL_RANK": "3", "TORCHELASTIC_RUN_ID": "none"}
    assert (detect(inside).per_host, detect(inside).world) == (False, 16)
    assert (detect(modelarts(1, ["a", "b"], 8)).devices, detect(modelarts(1, ["a", "b"], 8)).hosts) == (8, ("a", "b"))
    assert not detect(volcano(1, ["m", "w"])).per_host
    assert detect(volcano(1, ["m", "w"]), per_host=True).hosts == ("m", "w")
    one_task = {"VC_TASK_INDEX": "1", "VC_NODE_HOSTS": "a,b"}
    assert detect(one_task) is None and detect(one_task, per_host=True).rank == 1
    with pytest.raises(UserError, match="do not fit pods of 8 NPUs"):
        detect(ascendjob(2, 2, 8, "192.0.2.9"))
    with pytest.raises(UserError, match=r"SLURM_LOCALID is 1, but --per-host"):
        detect({"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "2", "SLURM_LOCALID": "1"}, per_host=True)


def test_a_dry_run_gives_each_host_its_own_slots():
    read("alpha slots=8\nbeta slots=2\ngamma slots=4")
    assert "3 hosts with 14 ranks in all" in " ".join(bench("run allreduce --hostfile hosts --dry-run").out.split())
    assert "more than the limit of 131,072" in refused("accept preflight --hosts 65536 -p 16 --dry-run")


def test_a_world_past_the_limit_is_refused():
    with pytest.raises(UserError, match="WORLD_SIZE=65537 is more than the limit of 65,536 hosts"):
        detect({"RANK": "0", "WORLD_SIZE": "65537"}, per_host=True)
    with pytest.raises(UserError, match="limit of 131,072 ranks"):
        detect({"RANK": "0", "WORLD_SIZE": "999999999"})


@pytest.mark.parametrize("name", ["a..b", "a b", "n1:29500", "x" * 64])
def test_a_master_address_that_is_none_is_refused(monkeypatch, name):
    monkeypatch.setenv("MASTER_ADDR", name)
    with pytest.raises(UserError, match="is not a host's name or address"):
        find_lead(detect({"RANK": "1", "WORLD_SIZE": "2"}), 1)


def test_lists_of_ranks_are_short_on_the_wire_and_come_back_whole():
    assert len(str(shortened({"world": tuple(range(32768))}))) < 50
    chance = random.Random(2)
    for _ in range(100):
        starts = [chance.randrange(500) for _ in range(chance.randrange(5))]
        ranks = [rank for start in starts for rank in range(start, start + chance.randrange(99), chance.randint(1, 3))]
        data = {"groups": [{"ranks": ranks, "levels": [2, 8]}], "flags": [True] * 40, "times": [1.0] * 40}
        assert repr(restored(shortened(data))) == repr(data)
    with pytest.raises(Fault, match="too many"):
        restored({"~ranges": [[0, 1, 10**12]]})
