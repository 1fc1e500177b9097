"""Saying why, without ranks: HCCL's codes and time-outs, its logs, and what follows from them."""

import json
import os
import random
import re
from datetime import datetime
from pathlib import Path

import pytest

from hccl_bench.faults import error_codes, fault_files, plog
from hccl_bench.faults.explanation import conclude, explain
from hccl_bench.faults.hccl_view import differences, view_of
from hccl_bench.faults.plog_lines import LogFacts, read_log
from hccl_bench.hardware import hccl_timeouts
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.ranks.supervisor.worker_output import ErrorLog
from tests.support.product import SHARED, needs_shared

EVER, NOW = datetime(2000, 1, 1), datetime(2030, 1, 1)
TIME = "2026-01-02-03:04:05.678.901"
# Four hosts of two devices. A host's address is 10.0.0.H, and a device's is 10.1.H.D.
PLACES = {rank: RankLocation(rank, f"node{rank // 2}", physical=4 + rank % 2) for rank in range(8)}


def line(text, level="ERROR", when=TIME):
    return f"[{level}] HCCL(42,python3):{when} [file.cc:1] [43]{text}\n"


def log_of(rank, *errors):
    host, device = rank // 2, PLACES[rank].physical
    who = (
        f"[HCCL_TRACE]SetupAgent rankNum[8], rank[{rank}], rootInfo identifier[g], server[10.0.0.{host}%eth0], "
        f"logicDevId[0], phydevId[{device}], deviceIp[10.1.{host}.{device}]"
    )
    return read_log(line(who, "INFO") + "".join(map(line, errors)), EVER, NOW)


def no_link(address, tls=""):
    return f"   |  {address}(1)  |  16666  |  10.9.9.9(2)  |  0  |  client  | time out |  {tls}"


@pytest.mark.parametrize(
    ("error", "words", "waiting", "retry"),
    [
        (f"EJ0003: [PID: 71] {TIME} Failed to bind the IP port", "is taken", False, True),
        (f"[PID: 71] {TIME} Any_Title(EI0019): bound", "is taken", False, True),
        ("EJ0001: not yet", "earlier job", False, True),
        ("Title(EI0006): Getting socket times out", "could not connect", True, False),
        ("EI0001: Value 1 for HCCL_CONNECT_TIMEOUT", "wrong value", False, False),
        (
            "Title(EI0009): Device 3 transport init error. Reason: The network port is down.",
            "port is down",
            False,
            False,
        ),
        ("EI0009: Transport init error. Reason: [Create][DestLink]", "could not be built", True, False),
        ("EI0002: timed out\nEL0004: no memory", "no memory", False, False),
        ("NPU function error: HCCS LINK ERROR, error code is 507048", "HCCS links", False, False),
        ("HCCL function error: init(a, b), error code is 7", "not available", False, False),
        ("OPS function error: aclnnAdd, error code is 7", None, False, False),
        ("ALLREDUCE ERROR in XEI00061", None, False, False),
        ("Connection closed by peer", None, True, False),
    ],
)
def test_an_error_has_one_meaning(error, words, waiting, retry):
    cause = error_codes.cause_of(error)
    assert words in cause.meaning if words else cause is None
    assert (error_codes.is_waiting(error), error_codes.retry_can_help(error)) == (waiting, retry)


def test_the_summary_keeps_the_whole_line_of_the_code():
    reason = f"Getting socket times out. Reason: {'x' * 480} TLS differs"
    error = f"The Inner error is reported as above.\n\n[PID: 7] {TIME} Get_Socket(EI0006): {reason}\n   Solution: look"
    assert error_codes.summary(error) == f"Get_Socket(EI0006): {reason}"
    assert error_codes.summary(f"EI0006: [PID: 7] {TIME} {reason}") == f"EI0006: {reason}"
    assert error_codes.code_of(error) == "EI0006"


def test_our_time_out_for_a_call_ends_before_the_ranks_are_killed():
    name = hccl_timeouts.EXEC_TIMEOUT
    assert hccl_timeouts.timeout_settings(300, {}) == {name: "200"}
    assert hccl_timeouts.timeout_settings(300, {name: "0"}) == hccl_timeouts.timeout_settings(9000, {}) == {}
    for patience in range(12, 4000):
        settings = hccl_timeouts.timeout_settings(patience, {})
        assert hccl_timeouts.seconds_to_report(name, settings) <= patience
        assert bool(hccl_timeouts.cut_short(patience, settings)) == (patience < 175)
    assert "stuck call only after 12 s" in hccl_timeouts.cut_short(5, hccl_timeouts.timeout_settings(5, {}))


@pytest.mark.parametrize(
    ("name", "value", "warned"),
    [
        ("CONNECT", "1800", 1),
        ("CONNECT", "120", 0),
        ("EXEC", "0", 1),
        ("EXEC", "299", 1),
        ("EXEC", "90", 0),
        ("EXEC", "x", 0),
    ],
)
def test_a_users_time_out_is_reported_if_it_outlasts_ours(name, value, warned):
    assert len(hccl_timeouts.overlong_timeouts(300, {f"HCCL_{name}_TIMEOUT": value})) == warned


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        (
            {0: ["crimer rank [10.0.0.3/5] status[LOST] by informer rank [10.0.0.1/4]"]},
            "node3, device 5: HCCL's heartbeat",
        ),
        (
            {0: ["Cluster Exception Location[IP/ID]:[10.7.7.7/1], x, ExceptionType:[Stuck Occurred]"]},
            "10.7.7.7, device 1",
        ),
        ({0: ['fault_info["Failed to connect agent[6,7,]"]']}, "node3, devices 4,5: it never arrived"),
        ({2: ["socket type[2], listen on ip[10.0.0.1%e] and specific port[60004] fail"]}, "the host's port 60004"),
        ({0: [no_link("10.1.1.4")], 2: [no_link("10.1.2.5")]}, "node2, device 5: no answer"),
        (
            {0: [no_link("10.1.1.4")], 2: [no_link("10.1.0.4")], 4: [no_link("10.1.0.4")]},
            "device 4 and node1, device 4",
        ),
        (
            {0: [no_link("10.1.1.4", "ENABLE")], 2: [no_link("10.1.0.4", "DISABLE")]},
            "TLS is on for node0, device 4, but",
        ),
        (
            {r: ["cqe error status[12], localInfo{deviceIp[x]}, remoteIP{deviceIp[10.1.3.4]}"] for r in (0, 2)},
            "node3, device 4: RoCE",
        ),
    ],
)
def test_addresses_become_hosts_and_devices(errors, expected):
    assert expected in conclude({rank: log_of(rank, *errors.get(rank, ())) for rank in PLACES}, PLACES, {}).text


def test_a_list_of_tls_switches_counts_only_if_it_is_whole():
    lists = "rankList for enabled tls:[10.0.0.0/0,1];[10.0.0.1/2]; rankList for disabled tls:[10.0.0.1/3];"
    whole, cut = (
        {rank: log_of(rank, text) for rank in PLACES} for text in (f"{lists} rankList for query failure tls:", lists)
    )
    assert conclude(whole, PLACES, {}).text == "node1, device 5: TLS is off, but on for 3 other devices"
    assert conclude(cut, PLACES, {}) is None


def test_a_rank_that_only_waited_is_a_victim_even_if_it_was_heard_first():
    found = explain({0: "EI0006: no link", 5: "EJ0002: down", 1: "EI0002: late"}, {}, PLACES, {})
    assert (found.first_rank, found.victims, found.cause) == (5, 2, "node2, device 5: its RoCE port is down")
    assert explain({3: "EI0002: late", 1: "EI0002: late"}, {}, PLACES, {}).first_rank == 3
    assert explain({}, {0: log_of(0)}, PLACES, {}).cause == ""


def test_an_error_that_every_watchdog_prints_blames_no_rank_for_being_first():
    errors = dict.fromkeys(
        range(4), "HCCL watchdog thread terminated with exception: HCCL error: HCCL_E_REMOTE: A call"
    )
    found = explain(errors, {}, PLACES, {})
    assert not found.suspects and "link to a peer" in found.cause


def samples(case):
    """Returns the text of each process's logs, and its place."""
    texts = {}
    for path in sorted((SHARED / "cluster" / case).glob("*/*/plog/*.log")):
        key = path.parts[-4], path.name.split("_")[0]
        texts[key] = texts.get(key, "") + path.read_text() + "\n"
    devices = [re.search(r"phydevId\[(\d)|device\[(\d)", text) for text in texts.values()]
    hosts = [host for host, _ in texts]
    places = {rank: RankLocation(rank, hosts[rank], physical=int(d[1] or d[2])) for rank, d in enumerate(devices)}
    return list(texts.values()), places


@needs_shared
def test_real_logs_name_the_device_that_never_answered_and_the_pair_that_could_not_connect():
    texts, places = samples("connect_timeout")
    logs = {rank: read_log(text, EVER, NOW) for rank, text in enumerate(texts)}
    assert (
        conclude(logs, places, {}).text
        == "host1, device 1: no answer came from there, while 3 devices tried to connect"
    )
    assert "wait socket establish timeout" in logs[0].first_error and logs[0].host_address == "192.0.2.3"
    texts, places = samples("connect_timeout_older")
    logs = {rank: read_log(text, EVER, NOW) for rank, text in enumerate(texts)}
    assert conclude(logs, places, {}).text == "no connection could be made between host0, device 0 and host1, device 0"
    assert logs[0].first_error.startswith("HCCL: | 192.0.2.5(1)")


@needs_shared
def test_mutated_logs_are_read_without_a_crash():
    (texts, places), chance = samples("connect_timeout"), random.Random(26)
    pieces = ["", "\n", "[", "]", "|", "9" * 5000, "\x1b[2J", "<script>", "\x00", "٣", "/", "(" * 300, "99-99"]
    for _ in range(150):
        logs = {}
        for rank, text in enumerate(texts):
            for _ in range(chance.randrange(12)):
                at = chance.randrange(len(text) + 1)
                text = text[:at] + chance.choice(pieces) + text[at + chance.choice([0, 1, 9, 200]) :]
            logs[rank] = LogFacts.model_validate_json(read_log(text, EVER, NOW).model_dump_json())
        found = explain({0: texts[0][chance.randrange(500) :]}, logs, places, {})
        assert not re.search("[<\x00-\x1f]", found.cause) and len(found.cause) < 600


@pytest.mark.parametrize(
    ("said", "mode"),
    [
        ("is not set, aicpuUnfold is [1], aivMode is [0], aicpuCacheEnable is [1]", "AI_CPU"),
        ("is [AIV], aicpuUnfold[1], aivMode[1], enableFfts[1]", "AIV"),
        ("is [AI_CPU], aicpuUnfold[0], aivMode[0], enableFfts[1]", "HOST"),
        ("set by default to [HcclAccelerator::AICPU_TS]", "AICPU_TS"),
        ("in a new format", ""),
    ],
)
def test_the_mode_in_effect_is_compared_with_ours(said, mode):
    layout = "[Communicator Key Info]identifier[g] rankSize[4] serverNum[2] moduleNum[2] superPodNum[0]"
    log = read_log(line(f"[HCCL_ENV] HCCL_OP_EXPANSION_MODE {said}", "INFO") + line(layout, "INFO"), EVER, NOW)
    view = view_of(log, 4, "")
    assert (view.mode, view.servers) == (mode, 2)
    assert len(differences(view, [PLACES[rank] for rank in range(4)], "A3", {})) == (mode in ("AIV", "HOST"))
    assert "in 2 servers, but the rows assume 4" in differences(view, [PLACES[r] for r in (0, 2, 4, 6)], "A2", {})[-1]


def test_a_host_reads_only_its_workers_fresh_logs_within_bounds_and_without_secrets(monkeypatch):
    monkeypatch.setenv("ASCEND_WORK_PATH", "work")
    monkeypatch.setenv("MY_TOKEN", "hunter2-secret")
    folder, now = Path("work/log/debug/plog"), f"{datetime.now():%Y-%m-%d-%H:%M:%S}.000.000"
    folder.mkdir(parents=True)
    first = line("long ago") + line("first, with hunter2-secret and http://me:pw@host", when=now)
    (folder / "plog-7_1.log").write_text(first + ("x" * 999 + "\n") * 20_000 + line("last", when=now))
    (folder / "plog-70_1.log").write_text(line("another process", when=now))
    (folder / "plog-8_1.log").write_text(line("an earlier job with the same pid", when=now))
    os.utime(folder / "plog-8_1.log", (0, 0))
    os.mkfifo(folder / "plog-9_1.log")
    (folder / "plog-9_2.log").symlink_to("plog-70_1.log")
    logs = plog.read_logs({0: 7, 1: 8, 2: 9}, age=600, seconds=60, copy_bytes=30_000)
    assert (
        list(logs.facts) == [0] and logs.facts[0].first_error == "HCCL: first, with <hidden> and http://<hidden>@host"
    )
    ((_, copy),) = logs.copies
    assert len(copy) < 11_000 and "left out" in copy and copy.endswith("last\n") and "hunter2" not in copy
    assert "more than" in plog.read_logs({0: 7}, age=600, seconds=0, copy_bytes=0).problem
    assert "work/log has no" in plog.read_logs({0: 5}, age=600, seconds=60, copy_bytes=0).problem


def test_a_host_cannot_choose_where_the_lead_writes():
    for name in (["../..", None, 1, 1], ["debug", "../x", 1, 1], ["run", None, "1/../..", 1]):
        with pytest.raises(ValueError, match="validation error"):
            plog.HostLogs.model_validate_json(json.dumps({"copies": [[name, ""]]}))
    folder = fault_files.new_fault_folder(Path("run"))
    for host in ("..", "../../x", "/x", "errors.txt", "a/b", "a_b"):
        fault_files.add_logs(folder, host, [(plog.LogName("debug", None, 1, 2), "text")])
    fault_files.add_errors(folder, [("rank 0", "\x1b[2Jtext")])
    assert len(list(Path().glob("run/faults/1/*/debug/plog/plog-1_2.log"))) == 6
    assert "\x1b" not in (folder / "errors.txt").read_text()


def test_what_the_watchdog_prints_is_kept_and_not_shown():
    log, alarm = (
        ErrorLog(),
        "[E] [Rank0] checkHcclComms found 0 got ERROR via HcclGetCommAsyncError : Title(EI0013): CQE",
    )
    assert log.take_printed(3, ["a warning", alarm]) == ["a warning"]
    assert log.take_printed(3, ["  Solution: look"]) == [] and log.take_printed(4, ["other"]) == ["other"]
    (error,) = log.drain()
    assert (error.rank, error.text) == (3, "Title(EI0013): CQE") and error.whole.endswith("Solution: look\n")
    log.forget_workers([3])
    assert log.take_printed(3, ["a fresh worker"]) == ["a fresh worker"]
