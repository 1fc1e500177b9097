"""doctor --cross-check: its judgement of made-up times, and the whole command on the emulator."""

import json
import os
import random
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.doctor.cross_check_page import cross_check_document
from hccl_bench.doctor.cross_check_verdict import Machine, Omission, Probe, Reading, cross_check
from hccl_bench.documents.formats import as_json, as_text
from hccl_bench.ranks.supervisor.vendor_programs import ProgramFailed, run_program
from tests.support.product import bench, refused
from tests.support.rig import with_fault, with_profiler

SMALL, LARGE = Probe("allreduce", 8 << 10), Probe("allreduce", 64 << 20)
A2, A3 = Machine(), Machine(on_ai_cpu=True, across_hosts=True)
FACTS = {"ranks": 2, "chip": "a chip", "expansion_mode": ""}
ON_EVENTS = ("device", "short", "graph", "pipelined", "direct", "vendor")


def healthy(machine):
    """Times with the gaps that the vendor's sources and profiles lead one to expect."""
    small = {"device": 16.4, "short": 18, "graph": 17.8, "kernel": 12.6, "direct": 16.2, "vendor": 90}
    small |= {"graph": 150, "short": 11} if machine.on_ai_cpu else {}
    large = dict.fromkeys((*ON_EVENTS, "kernel", "host"), 1000.0)
    pairs = ((SMALL, small), (LARGE, large))
    return [Reading(way, probe, time, 0.005, 60) for probe, times in pairs for way, time in times.items()]


def planted(readings, ways, factor):
    return [replace(each, time_us=each.time_us * factor) if each.way in ways else each for each in readings]


def verdicts(check, probe):
    return {each.reading.way: each.verdict for each in check.judged if each.reading.probe == probe}


@pytest.mark.parametrize("machine", [A2, A3])
def test_an_error_of_a_tenth_in_any_way_is_caught_and_noise_alone_is_not(machine):
    chance = random.Random(7)
    for _ in range(50):
        noisy = [replace(each, time_us=each.time_us * chance.uniform(0.99, 1.01)) for each in healthy(machine)]
        assert cross_check(noisy, [], machine).passed
        for ways in [*([way] for way in (*ON_EVENTS, "kernel", "host")), ON_EVENTS]:
            check = cross_check(planted(noisy, ways, chance.choice([0.9, 1.1])), [], machine)
            assert not check.passed and not set(ways) & set(check.trusted), ways
            assert "disagrees" in verdicts(check, LARGE).values()


def test_the_hosts_clock_decides_which_timing_to_trust():
    def trusted(ways):
        return cross_check(planted(healthy(A2), ways, 1.1), [], A2).trusted

    assert trusted(["graph"]) == ["device", "kernel", "pipelined"]
    assert trusted(["device", "short", "graph", "direct"]) == ["kernel", "pipelined"]
    assert trusted(ON_EVENTS) == ["kernel"] and trusted(["host"]) == []
    assert trusted(["host", "pipelined", "graph"]) == []  # a busy host must not vouch for a wrong graph


def test_a_gap_is_explained_only_on_the_chip_and_in_the_direction_that_explain_it():
    assert verdicts(cross_check(healthy(A3), [], A3), SMALL)["graph"] == "explained"
    assert verdicts(cross_check(healthy(A3), [], A2), SMALL)["graph"] == "disagrees"
    assert verdicts(cross_check(planted(healthy(A2), ["graph"], 0.8), [], A3), SMALL)["graph"] == "disagrees"
    assert "Use --timing graph. " in " ".join(
        as_text(cross_check_document(cross_check(healthy(A3), [], A3), FACTS | {"expansion_mode": "AI_CPU"})).split()
    )


def test_evidence_that_is_missing_or_noisy_does_not_pass():
    readings = healthy(A2)
    for lacking in ("host", "device"):
        assert not cross_check([each for each in readings if each.way != lacking], [], A2).passed
    assert not cross_check([], [], A2).passed
    noisy = cross_check([replace(each, uncertainty=0.2) for each in readings], [], A2)
    assert not noisy.passed and verdicts(noisy, LARGE)["graph"] == "unclear"
    assert cross_check(readings, [Omission("kernel", "no msprof", impossible=True)], A2).passed
    failed = cross_check(readings, [Omission("graph", "rank 1 on node7 at 192.0.2.9: EI0006 timeout")], A2)
    assert not failed.passed and "graph" not in failed.trusted
    document = cross_check_document(failed, FACTS)
    assert "node7" in as_text(document) and "node7" not in as_json(document) and "EI0006" in as_json(document)


def script(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(0o755)


@pytest.fixture
def vendor(monkeypatch):
    """An mpirun that starts one process, and a program that prints the emulator's true times, times ERROR."""
    script("path/mpirun", '#!/bin/sh\nshift 2\nexec "$@"\n')
    monkeypatch.setenv("PATH", f"{Path('path').resolve()}:{os.environ['PATH']}")
    script(
        "vendor/bin/all_reduce_test",
        f"""#!{sys.executable} -I
import os, sys
flags = dict(zip(sys.argv[1::2], sys.argv[2::2]))
assert ("-t" in flags) == (os.environ.get("HCCL_OP_EXPANSION_MODE") == "AIV")
print(f"the minbytes is {{flags['-b']}}, maxbytes is {{flags['-e']}}, iters is {{flags['-n']}}, warmup_iters is 10")
print("data_size(Bytes): | aveg_time(us): | alg_bandwidth(GB/s): | check_result:")
for size in range(int(flags["-b"]), int(flags["-e"]) + 1, int(flags["-i"])):
    time = (10 + size / float(os.environ["CANN_EMU_GB_S"]) / 1e3) * float(os.environ["ERROR"])
    print(f"{{size}} | {{time:.2f}} | {{size / time / 1e3:.5f}} | success")
""",
    )


@pytest.mark.usefixtures("vendor", "no_process_left")
@pytest.mark.quiet_machine
def test_planted_errors_of_a_tenth_are_named_and_the_file_keeps_secrets(npu):
    secrets = {"HCCL_API_TOKEN": "hush", "HCCL_IF_IP": "192.0.2.9", "ASCEND_WORK_PATH": "/home/someone"}
    errors = {"CANN_EMU_WRONG_TIME": "graph:1.1", "ERROR": "0.9"}
    env = with_profiler(npu) | secrets | errors | {"CANN_EMU_GB_S": "0.2", "HCCL_BUFFSIZE": "300"}
    done = bench("doctor --cross-check --hccl-test vendor", code=1, env=env)
    text = Path("cross-check.json").read_text()
    sent = json.loads(text)
    large = {each["way"]: each["verdict"] for each in sent["readings"] if each["size_bytes"] == 256 << 10}
    del large["host"], large["pipelined"]  # these two depend on how busy this machine is
    assert large == {
        "device": "reference", "short": "agrees", "direct": "agrees", "kernel": "agrees",
        "graph": "disagrees", "vendor": "disagrees",
    }  # fmt: skip
    (gated,) = [each for each in sent["readings"] if each["way"] == "vendor_gated"]
    assert (gated["against"], gated["verdict"]) == ("aiv", "disagrees")
    assert "graph" not in sent["trusted"] and not sent["passed"] and "FAIL. These disagree: " in done.out
    assert sent["settings"] == {"HCCL_BUFFSIZE": "300"} and not sent["not_measured"]
    assert not any(private in text for private in [*secrets.values(), os.getcwd()])
    assert not Path("results").exists()


@pytest.mark.usefixtures("no_process_left")
def test_it_ends_and_writes_its_file_although_a_rank_hangs(npu):
    done = bench("doctor --cross-check --timeout 3", code=1, env=with_fault(npu, "stuck:1:0"))
    assert "FAIL" in done.out and json.loads(Path("cross-check.json").read_text())["trusted"] == []


@pytest.mark.usefixtures("vendor")
@pytest.mark.parametrize(
    ("body", "told"),
    [("echo no device; exit 7", "exited with 7: no device"), ("true", "printed no table"), ("sleep 60", "did not end")],
)
def test_a_vendor_program_that_fails_is_described(body, told):
    script("broken", f"#!/bin/sh\n{body}\n")
    with pytest.raises(ProgramFailed, match=told):
        run_program(Path("broken").absolute(), 2, [], {}, seconds=0.3 if "sleep" in body else 30)


def test_what_cannot_be_cross_checked_is_refused_before_any_measuring():
    assert "only the host's clock" in refused("doctor --cross-check --backend gloo")
    assert "has no program all_reduce_test" in refused("doctor --hccl-test .")
    bench("hccl-test --install-shims bin")
    assert "written by hccl-bench" in refused("doctor --hccl-test .")
