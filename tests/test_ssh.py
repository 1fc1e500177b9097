"""--ssh, with a real sshd on each host."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from hccl_bench.ranks.rendezvous.handshake import Hello
from hccl_bench.ranks.rendezvous.members import Members
from tests.support.launchers import by_host
from tests.support.product import (
    ONCE,
    bench,
    column,
    finish,
    free_port,
    journal_has,
    processes_here,
    refused,
    results,
    start,
    wait_until,
)
from tests.support.rig import without_cann
from tests.support.sshd import SSHD, SshHosts
from tests.support.stand_ins import with_tools
from tests.test_verdict_runs import LISTS, listed

SSH = "--hostfile hosts --ssh"
QUICK = f"run allreduce --sizes 1K {ONCE} --backend gloo {SSH}"
ENDLESS = f"run allreduce -b 1K -e 1M -i 1K -n 1 --rounds 200 --backend gloo --out long {SSH}"


@pytest.fixture
def cluster(hosts, no_process_left):
    if not SSHD:
        pytest.skip("needs OpenSSH's server")
    return SshHosts


def record(folder="run"):
    return json.loads(Path(folder, "run.json").read_text())


def without_torch():
    """The variables of a Python in which torch seems not to be installed."""
    Path("no-torch").mkdir()
    Path("no-torch/sitecustomize.py").write_text("import sys\nsys.modules['torch'] = None\n")
    return {"PYTHONPATH": str(Path("no-torch").resolve())}


def test_a_head_node_without_torch_leads_and_writes_everything(cluster):
    out, tag = 'it\'s a "run" $HOME %h', "note=a 'b' \"c\"; $(d)"
    with cluster(2) as two:
        Path("hosts").write_text("host0 slots=2\nroot@host1 port=2222\n")
        two.serve([0]).serve([1], port=2222)
        head = two.from_head(**without_torch(), HCCL_BUFFSIZE="400", MASTER_ADDR="127.0.0.1")
        done = bench([*f"run allreduce --sizes 1K {ONCE} {SSH}".split(), "--out", out, "--tag", tag], **head)
        bench(["resume", out, *SSH.split()], **head)
    stored = record(out)
    assert (stored["launcher"], stored["hosts"], stored["world"]) == ("ssh", ["host0", "host1"], 3)
    assert column(results(out), "status") == ["ok"] and json.dumps(tag[5:]) in json.dumps(stored)
    assert "torch" in stored["versions"] and "HCCL_BUFFSIZE" not in stored["settings"]
    assert "the hosts do not get this shell's HCCL_BUFFSIZE" in done.err


def test_each_host_that_cannot_be_started_is_named_with_its_cause(cluster):
    with cluster(5) as five:
        five.serve([1], user_key="other").serve([2], host_key="other").serve([4])
        five.serve([3], hide=[Path(sys.executable).parent], env={"PATH": "/usr/bin:/bin"})
        said = bench(f"{QUICK} --out run", 3, **five.from_head()).err
        assert not Path("run").exists()
    causes = ["Connection refused", "Permission denied", "Host key verification failed", "hccl-bench is not found"]
    for host, cause in enumerate(causes):
        assert any(f"host{host} cannot be started" in line and cause in line for line in said.splitlines()), said
    assert "error: host0, host1, host2, host3 (4 of the job's 5 hosts) cannot be started" in said
    assert "Authorized users" not in said


def test_every_command_works_with_files_that_only_the_head_node_has(cluster):
    script = "import hccl_bench; print(*hccl_bench.run('mine.yaml', hostfile='hosts', ssh=True, out='api').status)"
    servers = [{"server_id": f"host{host}", "device": [{"device_id": "0", "rank_id": str(host)}]} for host in range(2)]
    files = {
        "hosts": "host[0-1]\n",
        "table.json": json.dumps({"version": "1.0", "server_count": "2", "server_list": servers}),
        "mine.yaml": "collectives: allreduce\nsizes: 1K\niters: 1\nrounds: 1\nrank_table: table.json\n",
        "needs.yaml": "requirements: [{collective: allreduce, devices: 2, sizes: 1K, max_time_us: 9000000}]\n",
    }
    Path("head").mkdir()
    for name, text in files.items():
        Path("head", name).write_text(text)
    with cluster(2) as two:
        head = two.serve(hide=[Path("head").resolve()]).from_head(**without_torch()) | {"cwd": "head"}
        for number, command in enumerate(
            [
                "accept needs.yaml --output verdict.json",
                "tune allreduce --sizes 1K -n 1 --rounds 3 --env OMP_NUM_THREADS=1,2",
                "hccl-test all_reduce_test -b 1K -e 1K -n 1",
            ]
        ):
            bench(f"{command} --backend gloo --out run{number} {SSH}", **head)
            assert record(f"head/run{number}")["hosts"] == ["host0", "host1"]
        python = [*head["under"], sys.executable, "-c", script]
        assert subprocess.check_output(python, cwd="head", env=os.environ | head["env"], text=True) == "ok\n"
    assert record("head/api")["launcher"] == "ssh" and Path("head/verdict.json").exists()


def test_a_diagnosis_goes_on_without_a_dead_first_host(cluster):
    with cluster(3) as three:
        lists = "--good-hosts good --bad-hosts bad --untested-hosts untested"
        bench(f"diagnose --backend gloo --size 4K --out run {SSH} {lists}", 1, **three.serve([1, 2]).from_head())
    assert record()["hosts"] == ["host1", "host2"] and "ok" in column(results(), "status")
    first = Path("bad").read_text().splitlines()[0]
    assert first.startswith("host0") and "Connection refused" in first


def test_no_host_is_called_bad_if_none_can_be_started(cluster):
    with cluster(2) as two:
        head = two.serve(user_key="other").from_head()
        bench(f"diagnose {SSH} --bad-hosts bad --untested-hosts untested", 3, **head)
    assert not Path("bad").read_text() and len(Path("untested").read_text().splitlines()) == 2


def test_a_host_that_the_lead_cannot_log_in_to_is_untested_and_a_dead_one_is_bad(cluster):
    with cluster(4) as four:
        head = four.serve([0], user_key="other").serve([1], host_key="other").serve([2]).from_head()
        bench(f"diagnose --backend gloo --size 4K {SSH} {LISTS} --output v.json", 1, **head)
    assert listed()[1] == ["host3"] and {"host0", "host1"} <= {*listed()[2]}
    assert json.loads(Path("v.json").read_text())["handover"]["hosts"] == ["host3"]


def test_no_host_is_called_bad_if_the_lead_loses_its_network(cluster):
    with cluster(2) as two:
        lead = start(f"diagnose --backend gloo --size 4K {SSH} {LISTS}", **two.serve().from_head())
        assert any("stage 2" in line for line in lead.stderr)
        two.cut(0, two.head)
        two.cut(1, two.head)
        finish(lead, 1)
    assert listed() == [[], [], ["host0", "host1"]]


def test_one_host_under_two_names_is_refused_and_changes_no_file(cluster):
    Path("good").write_text("mine\n")
    with cluster(1) as one:
        Path("hosts").write_text(f"host0\n{one.address(0)}\n")
        head = one.serve().from_head()
        said = [bench(f"{command} {SSH}", 2, **head).err for command in (f"diagnose {LISTS}", "doctor --hardware")]
    assert all("host0 on line 1 of the hostfile and 192.0.2.1 on line 2 are the same host" in each for each in said)
    assert Path("good").read_text() == "mine\n" and not Path("bad").exists()


def test_no_password_in_a_template_is_stored_or_printed(cluster):
    with cluster(1) as one:
        head = one.serve().from_head()
        said = [
            bench([*command.split(), *template], code, **head).err
            for command, template, code in (
                (f"{QUICK} --out run", ["--on-host", "echo hunter2a | true; {}"], 0),
                (f"{QUICK} --out run2", ["--on-host=true -p hunter2b; {}"], 0),
                (f"diagnose {SSH} -o a.json", ["--on-host", "API_KEY=hunter2c; echo no $API_KEY; false && {}"], 3),
                (f"diagnose {SSH} -o b.json", ["--on-host", "echo hunter2d | true; ) {}"], 3),
            )
        ]
    written = [path.read_text() for pattern in ("run*/*", "*.json") for path in Path().glob(pattern)]
    assert "no <hidden>" in said[2] and "syntax error" in said[3].lower()
    assert not [text for text in said + written if "hunter2" in text]


def test_a_prefix_as_for_docker_with_the_program_elsewhere(cluster):
    """Like `docker exec`, the stand-in starts its command with a new environment, and needs -i to pass on stdin."""
    elsewhere = Path("the image's bin").resolve()
    elsewhere.mkdir()
    (elsewhere / "hccl-bench").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m hccl_bench "$@"\n')
    (elsewhere / "hccl-bench").chmod(0o755)
    Path("head").mkdir()
    shutil.copy(Path(sys.executable).with_name("hccl-bench"), "head")
    inside = {name: os.environ[name] for name in ("PYTHONPATH", "PRELOADED_GLOO")}
    inside |= {"PATH": f"{elsewhere}:/usr/bin:/bin", "HCCL_BUFFSIZE": "123"}
    fresh = shlex.join(["env", "-i", *(f"{name}={value}" for name, value in inside.items())])
    Path("docker").write_text(f'[ "$2" = -i ] && shift || exec </dev/null\nshift 2\nexec {fresh} "$@"\n')

    def run(template):
        head, docker = two.from_head(), f"sh {Path('docker').resolve()}"
        command = [*head["under"], "head/hccl-bench", *QUICK.split(), "--out=run", f"--on-host={docker} {template}"]
        return subprocess.run(command, env=os.environ | head["env"], capture_output=True, text=True)

    with cluster(2) as two:
        two.serve(hide=[Path("head").resolve()])
        assert "as 'docker exec -i' does" in run("exec train {}").stderr
        done = run("exec -i train bash -c 'true && {}'")
    assert done.returncode == 0, done.stderr
    assert record()["settings"]["HCCL_BUFFSIZE"] == "123"


def test_a_template_that_goes_wrong_is_explained_and_shows_no_token(cluster):
    Path("old").mkdir()
    Path("old/hccl-bench").write_text('#!/bin/sh\necho "error: No such option $2"; exit 2\n')
    Path("old/hccl-bench").chmod(0o755)
    with cluster(1) as one:
        head = one.serve().from_head()
        old, echoed = (
            bench([*QUICK.split(), "--on-host", template], 3, **head).err
            for template in (f"PATH={Path('old').resolve()}:$PATH {{}}", "head -c 99; false && {}")
        )
    assert "its hccl-bench is older than the lead's" in old
    assert "HCCL_BENCH_TOKEN" in echoed and not re.search("[0-9a-f]{16}", echoed)


def tokens():
    found = set()
    for process in processes_here():
        with contextlib.suppress(psutil.Error):
            found.add(process.environ().get("HCCL_BENCH_TOKEN"))
    return found - {None}


def test_ctrl_c_or_a_kill_ends_all_hosts_and_the_next_try_works(cluster):
    seen = set()
    with cluster(2) as two:
        head = two.serve().from_head(MASTER_PORT="29500")
        for number, code in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
            lead = start(ENDLESS, **head, start_new_session=True)
            wait_until(journal_has("round", "long"))
            (token,) = tokens() - seen
            seen.add(token)
            assert not any(token in " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))
            os.killpg(lead.pid, number) if number == signal.SIGINT else lead.kill()
            wait_until(lambda: not processes_here() and not two.pids(two.head), 10)
            assert "is gone" not in finish(lead, code).err
            assert not any(token.encode() in path.read_bytes() for path in Path("long").iterdir())
            shutil.rmtree("long")
        bench(QUICK, **head)


def test_a_connection_that_falls_silent_ends_both_sides(cluster):
    with cluster(2) as two:
        lead = start(ENDLESS, **two.serve().from_head())
        wait_until(journal_has("round", "long"))
        two.cut(1, two.head)
        wait_until(lambda: set(two.pids(0) + two.pids(1)).isdisjoint(each.pid for each in processes_here()), 10)
        assert "host host1 is gone" in finish(lead, 3).err


def test_hosts_that_cannot_reach_the_lead_say_so(cluster):
    with cluster(1) as one:
        said = bench(f"{QUICK} --timeout 20", 3, **one.serve().from_head(MASTER_ADDR="192.0.2.77")).err
    assert "it cannot reach the lead on port" in said and "192.0.2.77" in said


def test_the_hosts_choose_hccl_and_are_asked_about_their_hardware(cluster, npu):
    with cluster(2) as two:
        two.serve(env=npu | with_tools(devices=2, sockets="./", dim_lane="host1:1"))
        done = bench(f"run allreduce --sizes 1K --soak 1s --out run {SSH}", None, **two.from_head())
    assert (record()["backend"], record()["world"]) == ("hccl", 4), done.err
    assert column(results(), "status") == ["ok"] and "host1, device 1: lane 1 receives too little light" in done.err


def test_a_host_without_cann_is_told_how_to_get_it_and_a_lone_host_gets_two_ranks(cluster, npu):
    with cluster(1) as one:
        head = one.serve(env=without_cann(npu)).from_head()
        done = bench(f"run allreduce --sizes 1K {ONCE} --out run {SSH}", **head)
    assert "--on-host 'source /usr/local/Ascend/ascend-toolkit/set_env.sh && {}'" in done.err
    assert (record()["backend"], record()["world"]) == ("gloo", 2)


def test_wrong_uses_start_no_host():
    Path("hosts").write_text("host0\n")
    Path("mine.yaml").write_text("collectives: allreduce\nhostfile: hosts\nssh: true\non_host: 'touch x; {}'\n")
    Path("users").write_text("-oProxyCommand@host0\n")
    for arguments, words in {
        "run --ssh": "add --hostfile",
        "run --hostfile hosts --on-host {}": "add --ssh",
        f"diagnose {SSH} --on-host docker": "needs {}",
        f"diagnose {SSH} --on-host /opt/bin/{{}}": "PATH=FOLDER",
        f"run nosuchthing {SSH}": "nosuchthing",
        "run mine.yaml": "give on_host as --on-host",
        "run --hostfile users --ssh": "not a user's name",
        f"tune {SSH}": "needs the program ssh",
        "run --follow-ssh": "only for the processes that --ssh starts",
    }.items():
        assert words in refused(arguments, env={"PATH": os.getcwd()})


def test_under_another_launcher_a_waiting_job_says_for_whom_and_is_named_to_the_next(no_process_left):
    port, arguments = free_port(), "run allreduce --backend gloo --tag api_key=hunter2hunter2"
    (lead,), (lonely,) = by_host(arguments, 3, [0], port=port), by_host(arguments, 2, [1])
    began = time.monotonic()
    assert "waiting for number 1, number 2 (2 of the job's 3 hosts)" in lead.stderr.readline()
    assert "waiting for rank 0 at 127.0.0.1" in lonely.stderr.readline() and time.monotonic() - began < 60
    said = finish(*by_host("diagnose", 3, [0], port=port), 2).err
    assert f"'kill {lead.pid}'" in said and "hccl-bench run allreduce" in said and "hunter2" not in said
    for process in (lead, lonely):
        process.terminate()
        finish(process, 3)


def test_a_host_is_reported_by_the_name_of_its_node():
    arguments = f"run allreduce --sizes 1K {ONCE} --backend gloo --out run"
    for process in by_host(arguments, extra=lambda host: {"HCCL_BENCH_NODE": f"node-{host}.example.org\n"}):
        finish(process)
    assert record()["hosts"] == ["node-0.example.org", "node-1.example.org"]
    assert "HCCL_BENCH_NODE='$(NODE)' is not a host's name" in refused("run", env={"HCCL_BENCH_NODE": "$(NODE)"})


def test_two_pods_on_one_node_stay_two_hosts():
    hellos = {i: Hello("node", "machine", "", {}, {}, f"192.0.2.{i + 1}", pod=f"pod-{i // 2}") for i in range(4)}
    assert list(Members(None, hellos).names.values()) == ["192.0.2.1", "192.0.2.1", "192.0.2.3", "192.0.2.3"]


def test_the_lead_raises_its_soft_limit_of_open_files_and_refuses_a_hard_one_that_is_too_low(hosts):
    Path("hosts").write_text("n[1-100]\n")
    Path("ssh").write_text('#!/bin/sh\necho "no such host"; exit 255\n')
    Path("ssh").chmod(0o755)
    with hosts(1) as one:
        soft, hard = (one.on(0, ["sh", "-c", f'ulimit {which} 64 && exec "$@"', "sh"]) for which in ("-Sn", "-n"))
        env = {"PATH": f"{os.getcwd()}:{os.environ['PATH']}"}
        assert "(100 of the job's 100 hosts) cannot be" in bench(f"diagnose {SSH}", 3, under=soft, env=env).err
        assert "the hard limit here is 64" in refused(QUICK, under=hard, env=env)
