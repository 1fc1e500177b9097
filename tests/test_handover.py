"""The commands that take bad hosts out of use. A real shell runs them, with programs that record their words."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hccl_bench.documents.formats import as_text
from hccl_bench.documents.language import speaking
from hccl_bench.health.diagnose import verdict_of_failed_start
from hccl_bench.health.findings import roll_call_findings
from hccl_bench.health.pages.diagnosis import diagnosis_document
from hccl_bench.health.pages.handover import handover_blocks, handover_data
from hccl_bench.health.verdict import judge_diagnosis
from hccl_bench.ranks.launchers.detection import Launcher
from hccl_bench.ranks.rank_pool import GONE
from hccl_bench.ranks.rendezvous.handshake import Hello
from hccl_bench.ranks.rendezvous.members import LeftOut, Members
from hccl_bench.store.diagnosis_record import Diagnosis, Finding, HostTests

RECORDER = f"#!{sys.executable} -S\nimport json, sys\nprint(json.dumps([sys.argv[0].split('/')[-1], *sys.argv[1:]]))\n"


def verdict_of(bad, good=(), untested=(), cause=""):
    hosts = dict.fromkeys(good, HostTests(worked=("pairs",))) | dict.fromkeys((*bad, *untested), HostTests())
    findings = [Finding(kind="host", symptom="error", hosts=(host,), dropped=(host,), cause=cause) for host in bad]
    return judge_diagnosis(Diagnosis(findings=findings, stages=("pairs",), hosts=hosts))


def words_of(commands):
    for name in ("sbatch", "scontrol", "kubectl"):
        Path(name).write_text(RECORDER)
        Path(name).chmod(0o755)
    shell = ["/bin/bash", "-ec", "\n".join(commands)]
    printed = subprocess.check_output(shell, env=os.environ | {"PATH": str(Path.cwd())}, text=True)
    return list(map(json.loads, printed.splitlines()))


@pytest.mark.parametrize(("total", "cut_off", "drained"), [(2, 1, 1), (8, 4, 4), (8, 5, 0), (2, 2, 0)])
def test_nobody_is_drained_if_most_hosts_are_cut_off(total, cut_off, drained):
    names = [f"n{number}" for number in range(total)]
    lost = roll_call_findings(LeftOut(name, "gone", f"it {GONE} during the probe") for name in names[:cut_off])
    found = Diagnosis(findings=lost, stages=("pairs",), hosts=dict.fromkeys(names, HostTests(worked=("pairs",))))
    verdict = judge_diagnosis(found)
    assert handover_data(verdict)["hosts"] == names[:drained]
    assert [host.name for host in verdict.hosts if host.state == "good"] == names[cut_off:]


@pytest.mark.parametrize(
    ("versions", "devices", "drained"),
    [("ab", "88", []), ("aabb", "8888", []), ("aabbc", "88888", ["n4"]), ("abb", "888", ["n0"]), ("aa", "78", ["n0"])],
)
def test_a_host_that_differs_is_drained_only_if_more_than_its_order_says_so(versions, devices, drained):
    hellos = {i: Hello(f"n{i}", f"m{i}", "", {"cann": version}, {}) for i, version in enumerate(versions)}
    members = Members(Launcher("hostfile", 0, len(hellos), per_host=True), hellos)
    members.note_odd({i: {"device_count": int(count)} for i, count in enumerate(devices)}, on_cpu=False, counts=True)
    verdict = verdict_of_failed_start(members.hosts, members.left_out.values())
    assert members.left_out and handover_data(verdict)["hosts"] == drained


def test_only_the_bad_hosts_are_named_and_a_cause_stays_one_word():
    cause = 'it\'s "$(echo no)" `echo no`; State=RESUME'
    data = handover_data(verdict_of(["n2", "N4.east"], ["n1"], ["n3"], cause))
    why = {host: f"hccl-bench: Host {host} fails. Cause: {cause}." for host in ("n2", "N4.east")}
    assert data["hosts"] == list(why) and not data["skipped"]
    assert {action: words_of(commands) for action, commands in data["slurm"].items()} == {
        "exclude": [["sbatch", "--exclude=n2,N4.east", "job.sh"]],
        "drain": [["scontrol", "update", f"NodeName={host}", "State=DRAIN", f"Reason={why[host]}"] for host in why],
        "label": [["scontrol", "update", f"NodeName={host}", f"Comment={why[host]}"] for host in why],
    }
    assert {action: words_of(commands)[1] for action, commands in data["kubernetes"].items()} == {
        "exclude": ["kubectl", "cordon", "n4.east"],
        "drain": ["kubectl", "drain", "n4.east", "--ignore-daemonsets"],
        "label": ["kubectl", "label", "node", "n4.east", "hccl-bench/state=bad", "--overwrite"],
    }


def test_a_long_cause_of_several_lines_gives_one_short_line():
    (command,) = handover_data(verdict_of(["n1"], cause="first\nsecond\x1b[2J" + " word" * 999))["slurm"]["drain"]
    assert command.isprintable() and len(command) < 260 and words_of([command])[0][-1].endswith("word [...]")


@pytest.mark.parametrize("name", ["ALL", "n[1-9]", "n1,n3", "-l", "pod/n1", "number 4", "n1#2", "n9\n", "节点", "N1"])
def test_a_name_that_could_mean_other_hosts_gets_no_command(name):
    verdict = verdict_of([name, "n2"], ["n1"])
    data = handover_data(verdict)
    assert data == handover_data(verdict_of(["n2"])) | {"skipped": [name]}
    assert "There is no command for" in next(handover_blocks(verdict)).blocks[-1].text


def test_a_name_that_a_good_host_shares_gets_no_command():
    assert handover_data(verdict_of(["n1"], ["n1#2"]))["hosts"] == []
    assert handover_data(verdict_of(["n1", "n1#2"]))["hosts"] == ["n1"]


def test_without_a_bad_host_there_is_no_command():
    verdict = verdict_of([], ["n1"], ["n2"])
    data = handover_data(verdict)
    assert not any([*data["slurm"].values(), *data["kubernetes"].values(), *handover_blocks(verdict)])


def test_a_page_has_the_same_commands_in_both_languages_and_a_terminal_has_none():
    verdict = verdict_of(["n2"], ["n1"])
    with speaking("zh"):
        document = diagnosis_document(verdict)
    assert document.data["handover"] == handover_data(verdict) and "scontrol" not in as_text(document)
    assert document.data["handover"]["slurm"]["drain"][0] in str(document.blocks).replace("\\'", "'")
