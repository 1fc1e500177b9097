"""What a screening leaves behind: hostfiles, the page of hosts, and gauges for Prometheus."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families
from ruamel.yaml import YAML

from hccl_bench.documents.document import Table
from hccl_bench.documents.formats import as_junit, as_text, file_text
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.acceptance.judge import judge_runs
from hccl_bench.health.pages.diagnosis import diagnosis_document
from hccl_bench.health.pages.hosts import HostEntry, host_entries, host_lists
from hccl_bench.health.verdict import judge
from hccl_bench.ranks.launchers.hostfile import read_hostfile
from hccl_bench.store.run_folder import read_run
from tests.support.diagnoses import diagnosis_of, finding_on
from tests.support.forked import run_forked
from tests.support.made_up import CPU, write_run
from tests.support.product import ROOT, bench, command_for, fault, finish, free_port
from tests.test_accept import requirements
from tests.test_broken_hosts import named

ENTRIES = [HostEntry("n1", "good"), HostEntry("n2", "bad", "It hung.\nrm -rf"), HostEntry("n3", "good")]


@pytest.mark.parametrize(
    ("given", "good", "bad"),
    [
        ("n1:8\nn2:8\nn3:4 # half\nn4:8\n", "n1:8\nn3:4\n", "n2:8"),
        ("\ufeffn3 slots=8 max_slots=8\r\n\r\nn2\r\nn1 slots = 2\r\n", "n3 slots=8 max_slots=8\nn1 slots = 2\n", "n2"),
        ("N1.east\nme@n2.east\nn3.east\n", "N1.east\nn3.east\n", "me@n2.east"),
        ("n[1-3]:8\n", "n1:8\nn3:8\n", "n2:8"),
        ("n1,n2,n3\n", "n1\nn3\n", "n2"),
        (None, "n1\nn3\n", "n2"),
    ],
)  # fmt: skip
def test_the_lists_have_the_form_of_the_given_hostfile(given, good, bad):
    if given:
        Path("hosts").write_text(given, newline="")
    texts = host_lists(ENTRIES, read_hostfile(Path("hosts")) if given else ())
    assert texts[0] == good and [line.split()[0] for line in texts[1].splitlines()] == bad.split()
    assert "  # It hung.\\nrm -rf\n" in texts[1]
    assert texts[2] == ("n4:8  # It was not tested.\n" if "n4" in (given or "") else "")
    Path("bad").write_text(texts[1])
    assert len(read_hostfile(Path("bad"))) == len(bad.split())


def test_a_name_that_two_hosts_share_is_good_only_if_both_are():
    assert host_lists([HostEntry("vm", "good"), HostEntry("vm#2", "bad", "Slow.")], ()) == ("", "vm  # Slow.\n", "")


def screened(count, every=3, untested=()):
    """A run in which every third host is slow, with two ranks on each host."""
    names = [f"n{number}" for number in range(count)]
    locations = tuple(RankLocation(rank, names[rank // 2]) for rank in range(2 * count))
    findings = [finding_on(locations[2 * n : 2 * n + 2], name) for n, name in enumerate(names) if n % every == 1]
    found = diagnosis_of(locations, findings, not_reached=untested)
    inventory = replace(CPU, locations=locations, launched=True)
    facts = {"diagnosis": {"evidence": found}}
    return read_run(write_run("run", inventory=inventory, facts=facts, sizes="1M", devices="2", groups="all"))


def test_the_page_leads_with_the_bad_hosts_and_stays_short():
    document = diagnosis_document(judge([screened(4096, untested=["n0"])]))
    table = next(block for block in document.blocks if isinstance(block, Table))
    assert table.rows[0][:2] == ["n1", "bad"] and "slow" in table.rows[0][-1] and "is slow" in table.rows[30][-1]
    assert document.verdict.startswith(
        "2,730 of 4,096 hosts passed. n1, n4, n7, n10 and 1361 more failed. n0 could not be tested."
    )
    shown = as_text(document)
    assert "1,365 ran slowly" in shown and len(shown.splitlines()) < 250
    assert len(document.data["host_states"]) == 4096 and len(as_junit(document)) < 20_000


def test_a_host_that_was_not_tested_is_not_good():
    run = screened(3, every=1, untested=["n2"])
    file = requirements("collective: allreduce, devices: host, sizes: 1M, max_time_us: 1e6, each: host")
    acceptance, document = judge_runs(file, [run]), diagnosis_document(judge([run]))
    assert not acceptance.passed and document.tone == "bad" and "<failure" in as_junit(document)
    assert (
        host_lists(host_entries(judge([run])), ())[0]
        == host_lists(host_entries(acceptance.verdict), ())[0]
        == "n0\nn1\n"
    )


def test_a_slow_host_is_not_good_even_where_it_passes():
    file = requirements("collective: allreduce, devices: host, sizes: 1M, max_time_us: 1e6, each: host")
    acceptance = judge_runs(file, [screened(3)])
    assert acceptance.passed and host_lists(host_entries(acceptance.verdict), ())[0] == "n0\nn2\n"
    assert not judge_runs(replace(file, strict=True), acceptance.runs).passed


def gauges(name):
    text = Path(name).read_text()
    if shutil.which("promtool"):
        checked = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
        assert checked.returncode == 0, checked.stderr
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    found = {(each.name.removeprefix("hccl_bench_"), *sorted(each.labels.values())): each.value for each in samples}
    assert len(found) == len(samples)
    return found


def test_every_verdict_can_be_written_for_prometheus():
    run = screened(3)
    Path("d.prom").write_text(file_text(diagnosis_document(judge([run])), Path("d.prom")))
    found = gauges("d.prom")
    assert [found["passed", "d"], found["host_good", "d", "n0"], found["host_good", "d", "n1"]] == [0, 1, 0]
    assert found["hosts", "d", "good"] == 2
    requirements('collective: allreduce, devices: 2, sizes: 1M, max_time_us: 200, name: "a \\"b\\"\\n"')
    for name, time in (("1", 100), ("2", 100), ("3", 400)):
        write_run(f"runs/{name}", sizes="1M", clock=lambda row, time=time: time, tag=["rack-name=7"])
    for command, code in (("accept req.yaml runs/1", 0), ("accept req.yaml runs", 1), ("compare runs/1 runs/3", 1)):
        finish(run_forked([*command.split(), "--output", "v.prom"]), code)
        assert gauges("v.prom")["passed", "v"] == 1 - code
    bench("history runs --output v.prom")
    assert ("passed", "v") not in gauges("v.prom")  # without --check, nothing was judged
    for runs, times in (("runs/1", [100e-6]), ("runs", [100e-6, 100e-6, 400e-6])):
        bench(f"report {runs} --output r.prom")
        assert [value for key, value in gauges("r.prom").items() if key[0] == "call_duration_seconds"] == times


@pytest.mark.parametrize("command", ["diagnose", "accept preflight"])
def test_a_failed_start_still_writes_its_output(command):
    job = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    outputs = "--output v.xml --output v.json --output v.prom"
    ended = bench(f"{command} --backend gloo --timeout 0.5 {outputs}", None, env=job)
    assert ended.returncode in (1, 3) and not json.loads(Path("v.json").read_text())["passed"]
    assert ElementTree.parse("v.xml").find("testsuite").get("failures") != "0" and gauges("v.prom")["passed", "v"] == 0


def test_the_preflight_check_passes_a_job_of_one_device():
    ended = bench("accept preflight --backend gloo -p 1 --good-hosts good --bad-hosts bad --format json")
    data = json.loads(ended.out)
    assert [each["passed"] for each in data["requirements"]] == [True, True]
    assert [bool(Path(name).read_text()) for name in ("good", "bad")] == [True, False]


def test_a_dry_run_starts_nothing_and_keeps_the_old_lists():
    Path("hosts").write_text("n[1-64]:8\n")
    Path("good").write_text("n1:8\n")
    flags = "--hostfile hosts --config ATLAS_800_A2_376T_64G --good-hosts good --dry-run --format json"
    diagnosis, acceptance = (
        json.loads(finish(run_forked(f"{command} {flags}".split())).out) for command in ("diagnose", "accept preflight")
    )
    assert diagnosis["ranks"] == acceptance["ranks"] == 512 and 0 < diagnosis["seconds"] < acceptance["seconds"]
    assert sorted(path.name for path in Path().iterdir()) == ["good", "hosts"]


def run_as_host(script, host, count, port, extra=None):
    """Starts a shell script as one of `count` hosts on loopback."""
    job = {"RANK": str(host), "WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    path = {"PATH": f"{Path('bin').resolve()}:{Path(sys.executable).parent}:{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(["bash", "-c", script], env=os.environ | job | path | named(host) | (extra or {}), **pipes)


def program(name, text):
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/bash\n{text}\n")
    Path("bin", name).chmod(0o755)


def on_the_cpu():
    """The examples are for NPUs, and a check before a job never falls back to the CPU."""
    program("hccl-bench", f'exec {Path(sys.executable).parent}/hccl-bench "$@" --backend gloo')


@pytest.mark.quiet_machine
def test_the_slurm_example_starts_the_job_on_the_good_hosts():
    """The stand-in for srun starts three hosts, of which n1 has another setting."""
    hosts = [f"RANK={host} PYTHONPATH={named(host)['PYTHONPATH']}" for host in range(3)]
    on_the_cpu()
    program(
        "srun",
        f'[[ "$*" != *hccl-bench* ]] && echo "$@" > started && exit\nshift 3\n'
        f'{hosts[1]} HCCL_BUFFSIZE=7 "$@" & {hosts[2]} "$@" & {hosts[0]} "$@"; wait',
    )
    script = f"bash {ROOT}/examples/preflight.sbatch train"
    ended = finish(run_as_host(script, 0, 3, free_port(), {"NEEDED": "1", "SLURM_JOB_ID": "7"}), None)
    assert "n1  # " in Path("preflight-7/bad").read_text(), ended.err
    assert Path("preflight-7/good").read_text().split() == ["n0", "n2"] and ended.returncode == 0
    assert Path("started").read_text() == "--nodes=1 --ntasks-per-node=1 --nodelist=n0 train\n"


def test_the_kubernetes_example_holds_back_every_pod_if_one_is_bad():
    _, job = YAML(typ="safe").load_all(ROOT / "examples/preflight-kubernetes.yaml")
    (script,) = job["spec"]["template"]["spec"]["containers"][0]["args"]
    on_the_cpu()
    program("torchrun", "touch started")
    port, quirks = free_port(), {2: {"HCCL_BUFFSIZE": "7"}}
    pod = {"HOSTS": "3", "METRICS": "metrics"}
    pods = [
        run_as_host(script, n, 3, port, pod | {"JOB_COMPLETION_INDEX": str(n)} | quirks.get(n, {})) for n in range(3)
    ]
    for each in pods:
        finish(each, 1)
    assert not Path("started").exists() and gauges("metrics/preflight.prom")["host_good", "n2", "preflight"] == 0


def preflight_on(several, env):
    command = command_for(
        "accept preflight --backend gloo --hostfile hosts --timeout 5 --format json "
        "--good-hosts good --bad-hosts bad --untested-hosts untested"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    started = [
        subprocess.Popen(several.with_names(n, command), env=os.environ | env, **pipes)
        for n in range(len(several.names))
    ]
    lead, *_ = [finish(each, 1) for each in started]
    return json.loads(lead.out)


# Only one link works in each, so none can seem slow beside another. The second hangs only in the last stage,
# where two hosts cannot show which of them is at fault.
@pytest.mark.parametrize(("count", "hang", "state"), [(3, "unplugged:0:0", "bad"), (2, "stuck:0:1048576", "untested")])
@pytest.mark.quiet_machine
def test_one_launch_sorts_real_hosts_of_which_the_lead_hangs(hosts, count, hang, state):
    lines = [f"host{n}:1\n" for n in range(count)]
    Path("hosts").write_text("".join(lines))
    with hosts(count) as several:
        data = preflight_on(several, fault(hang))
    assert re.fullmatch(r"host0:1  # .*(hang|hung).*\n", Path(state).read_text())
    assert Path("good").read_text() == "".join(lines[1:])
    assert data["requirements"][1]["readings"][0]["ranks"] == list(range(1, count))
    assert data["requirements"][1]["passed"]
    assert f"{count - 1} of {count} hosts passed; host0 " in data["verdict"]
