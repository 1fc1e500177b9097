"""Each host's state, on runs that are made up in memory."""

import json
import random
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from xml.etree import ElementTree

import pytest

from hccl_bench.cases.case import Case
from hccl_bench.cases.result import unmeasured
from hccl_bench.documents.formats import as_json, as_junit, as_text
from hccl_bench.documents.language import speaking
from hccl_bench.documents.prometheus import as_prometheus
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.acceptance.judge import judge_runs
from hccl_bench.health.acceptance.requirements import Expectation, LinkLimits, Requirement, RequirementsFile
from hccl_bench.health.diagnose import verdict_of_failed_start
from hccl_bench.health.finding_kinds import KINDS, host_ranges, sentence
from hccl_bench.health.pages.acceptance import acceptance_document
from hccl_bench.health.pages.diagnosis import diagnosis_document, diagnosis_record, diagnosis_text
from hccl_bench.health.pages.hosts import host_entries, host_lists
from hccl_bench.health.pages.links import heat_map, hosts_by_set
from hccl_bench.health.verdict import judge
from hccl_bench.operations.registry import measured
from hccl_bench.plan.options import Options
from hccl_bench.ranks.rendezvous.members import LeftOut
from hccl_bench.store.diagnosis_record import DiagnosisRecord, Fabric, HostTests, MeasuredLink
from hccl_bench.store.hardware_record import HardwareRecord, HealthEvent, HostHardware, Unchecked
from hccl_bench.store.run_folder import NOT_REACHED, Dataset, read_run
from hccl_bench.store.run_record import FailedLog, RunRecord
from tests.support.diagnoses import STAGES, diagnosis_of, finding_on
from tests.support.product import ROOT

HOSTS = ("n1", "n2", "n3", "n4")
PLACES = [RankLocation(rank, HOSTS[rank // 2], device=rank % 2, physical=rank % 2, place=rank) for rank in range(8)]
MET, UNSURE, MISSED = 100, 149, 200  # microseconds, against a limit of 150
WELL = HostHardware(roce_up={0: True, 1: True})
HUNG = HostHardware(unchecked=[Unchecked(tool="npu-smi", why="hung", topics=("health",), devices=(0, 1))])
NO_TOOL = HostHardware(unchecked=[Unchecked(tool="hccn_tool", why="absent", topics=("link",))])
STATE = {"g": "good", "b": "bad", "u": "untested"}


def row(ranks, time=MET, groups="all"):
    """`time` may also be a status."""
    case = Case(
        collective="allreduce", dtype="bf16", reduce_op="sum", num_devices=len(ranks), ranks=tuple(ranks),
        topology_tier=int(len({rank // 2 for rank in ranks}) == 1), size_bytes=1 << 20, message_bytes=1 << 20,
        groups=groups, timing="device", backend="hccl", device="ATLAS_800_A2_376T_64G",
    )  # fmt: skip
    if time == "wrong":
        return replace(row(ranks, MET, groups), status="wrong", reason="a bit is flipped")
    if isinstance(time, str):
        return unmeasured(case, "failed", NOT_REACHED if time == "cut" else time)
    return measured(case, time, checked=True, ci_low_us=time - 2, ci_high_us=time + 2)


def rows_of(times=(), together=MET, hosts=HOSTS):
    own = [row((2 * n, 2 * n + 1), dict(times).get(host, MET)) for n, host in enumerate(HOSTS) if host in hosts]
    return [*own, row([at.rank for at in PLACES if at.host in hosts], together, "one")]


def stored(diagnosis=None, rows=None, answers=(), events=(), places=PLACES, **facts):
    hosts = {at.host: WELL for at in places} | dict(answers)
    usual = {
        "kind": "accept",
        "backend": "hccl",
        "device": "ATLAS_800_A2_376T_64G",
        "launcher": "slurm",
        "status": "complete",
        "with_diagnosis": True,
        "plan": {"seats": list(map(vars, places))},
        "diagnosis": DiagnosisRecord(evidence=diagnosis or diagnosis_of(places)),
        "hardware": HardwareRecord(hosts={h: own for h, own in hosts.items() if own}, events=list(events)),
    }
    record = RunRecord(**{name: value for name, value in (usual | facts).items() if value is not None})
    return Dataset(Path("run"), rows_of() if rows is None else rows, record)


def file_of(*entries, strict=True, links=(), **expect):
    limit = {"collectives": "allreduce", "sizes": "1M", "max_time_us": 150}
    entries = entries or ({"devices": "host", "each": "host"}, {"devices": "all"})
    requirements = [Requirement.model_validate(limit | entry) for entry in entries]
    limits = LinkLimits.model_validate(dict(links))
    return RequirementsFile(Path("r"), "", Options(), requirements, Expectation.model_validate(expect), limits, strict)


def states(verdict):
    return "".join(host.state[0] for host in verdict.hosts)


def accepted(run, *entries, **options):
    return judge_runs(file_of(*entries, **options), [run])


def found(*hosts, **fields):
    return stored(diagnosis_of(PLACES, [finding_on(PLACES, *hosts, **fields)]))


def event(host, weight="fault", kind="health", **fields):
    return HealthEvent(kind=kind, weight=weight, host=host, devices=(1,), text="Alarm", **fields)


def words(document):
    return " ".join(as_text(document).split())


def test_a_healthy_cluster_is_good_although_it_is_uneven():
    racks = Fabric(symptom="slow", sets=(HOSTS[:2], HOSTS[2:]), ratio=1.49)
    tests = {host: HostTests(worked=STAGES, ratio=1 + n / 20) for n, host in enumerate(HOSTS)}
    uneven = diagnosis_of(PLACES, fabric=[racks], hosts=tests, under_load=0.6)
    run = stored(uneven, rows_of({"n2": 140}), events=[event("n1", "note"), event("n3", "blocks", unused=True)])
    verdict, acceptance = judge([run]), accepted(run)
    assert states(verdict) == states(acceptance.verdict) == "gggg" and verdict.passed and acceptance.passed
    assert [host.ratio for host in verdict.hosts] == [1, 1.05, 1.1, 1.15]
    shown = words(diagnosis_document(verdict))
    assert "1.49 times slower between them" in shown and "each keeps 60% of its bandwidth" in shown


@pytest.mark.parametrize("symptom", ["slow", "hung"])
@pytest.mark.parametrize(
    ("kind", "hosts", "dropped", "right"),
    [
        *((kind, ["n2"], ["n2"], "gbgg") for kind in ("host", "rank", "device", "link", "group", "roll_call")),
        ("link", ["n2", "n3"], ["n3"], "ggug"),
        ("group", HOSTS, ["n1"], "uggg"),
        ("group", HOSTS, [], "gggg"),
        ("job", HOSTS, HOSTS, "uuuu"),
        ("job", ["n2"], ["n2"], "gugg"),
    ],
)
def test_a_host_is_bad_only_for_a_fault_of_its_own(kind, hosts, dropped, right, symptom):
    run = found(*hosts, kind=kind, symptom=symptom, dropped=tuple(dropped))
    verdict, lenient = judge([run]), accepted(run, strict=False)
    assert states(verdict) == states(lenient.verdict) == right and not verdict.passed and not accepted(run).passed
    assert (
        lenient.passed == (symptom == "slow") == all(h.outcome == "passed" for h in lenient.verdict.hosts)
        or not dropped
    )


@pytest.mark.parametrize(
    ("why", "text", "tolerated"),
    [
        ("no_partner", "No healthy partner was left for it in the test of pairs", True),
        ("failed", "nothing shows that the fault is its own", True),
        ("not_reached", "ended during the test of pairs", False),
    ],
)
def test_a_host_that_lacks_a_test_is_untested(why, text, tolerated):
    tests = dict.fromkeys(HOSTS, HostTests(worked=STAGES)) | {
        "n3": HostTests(worked=STAGES[:3], omitted={"pairs": why})
    }
    run = stored(diagnosis_of(PLACES, hosts=tests))
    verdict = judge([run])
    assert states(verdict) == "ggug" and text in host_entries(verdict)[2].reason
    assert not verdict.passed and not accepted(run, strict=False).passed
    beside_a_slow_host = stored(diagnosis_of(PLACES, [finding_on(PLACES, "n1")], hosts=tests))
    lenient = accepted(beside_a_slow_host, strict=False)
    assert lenient.passed == tolerated and [host.outcome[0] for host in lenient.verdict.hosts] == [*"ppup"]
    assert all(each.fatal for each in judge([beside_a_slow_host]).problems)


def test_a_run_without_a_finished_diagnosis_does_not_pass_one():
    cut = stored(diagnosis_of(PLACES, unfinished="together"))
    assert not judge([cut]).passed and not judge([]).passed
    assert not judge([stored(kind="diagnose", error="interrupted")]).passed
    for facts in ({"with_diagnosis": True}, {"kind": "diagnose", "with_diagnosis": False}):
        run = replace(cut, record=RunRecord(plan=cut.record.plan, error="it died", **{"kind": "accept"} | facts))
        assert [each.kind for each in judge([run]).problems if not each.unchecked] == ["unfinished"]
        assert states(judge([run])) == "uuuu" and "did not finish: it died" in host_entries(judge([run]))[0].reason
    plain = replace(cut, record=RunRecord(kind="run", plan=cut.record.plan, launcher="slurm"))
    assert states(judge([plain])) == states(accepted(plain).verdict) == "uuuu" and accepted(plain, strict=False).passed


@pytest.mark.parametrize("weight", ["fault", "blocks"])
def test_a_fault_of_the_hardware_fails_whatever_else_was_measured(weight):
    run = stored(events=[event("n2", weight)])
    for verdict in (judge([run]), accepted(run, strict=False).verdict):
        assert states(verdict) == "gbgg" and not verdict.passed and verdict.hosts[1].outcome == "failed"
    cut = replace(run, rows=rows_of(together="cut"))
    assert states(accepted(cut).verdict) == "ubuu"


def test_a_fault_of_the_hardware_says_which_end_of_a_link_is_bad():
    link = finding_on(PLACES, "n1", "n2", kind="link", dropped=("n2",))
    for faulty, weight, right in (("n2", "fault", "gbgg"), ("n1", "fault", "bugg"), ("n2", "note", "gugg")):
        lenient = accepted(stored(diagnosis_of(PLACES, [link]), events=[event(faulty, weight)]), strict=False)
        assert states(lenient.verdict) == right and lenient.passed == (weight == "note")
    group = finding_on(PLACES, "n1", "n2", "n3", kind="group", symptom="hung")
    assert states(judge([stored(diagnosis_of(PLACES, [group]), events=[event("n2")])])) == "ubug"


def test_a_finding_gets_only_the_readings_of_its_own_devices():
    def on(device, *arguments):
        return event(*arguments).model_copy(update={"devices": (device,)})

    events = [on(1, "n2", "note", "resends"), on(1, "n2"), on(0, "n2", "fault", "dim_in"), on(0, "n2", "note", "probe")]
    events += [on(1, "n3", "note"), on(1, "n4", "blocks", "port_down")]
    note, fault, other_fault, other_note, far_note, blocked = events
    link = finding_on(PLACES, "n2", "n4", kind="link", dropped=("n2",), devices={"n2": (1,), "n4": (1,)})
    group = finding_on(PLACES, "n1", "n3", "n4", kind="group", dropped=())
    findings = judge([stored(diagnosis_of(PLACES, [link, group]), events=events)]).findings
    assert [(each.symptom, each.ranks, each.devices, each.events) for each in findings[:2]] == [
        ("degraded", (2,), {"n2": (0,)}, (other_fault, other_note)),
        ("blocked", (7,), {"n4": (1,)}, (blocked,)),
    ]
    assert [each.events for each in findings[2:]] == [(fault, note), ()]
    host = judge([stored(diagnosis_of(PLACES, [finding_on(PLACES, "n3")]), events=[far_note])])
    assert [each.events for each in host.findings] == [(far_note,)]


def test_a_fault_gets_the_notes_on_its_devices_also_on_a_host_that_has_no_rank():
    wide = event("n9", "note", "resends").model_copy(update={"devices": (0, 1)})
    for weight in ("fault", "blocks"):
        verdict = judge([stored(events=[wide, event("n9", weight)])])
        assert states(verdict) == "ggggb"
        assert [each.events for each in verdict.findings] == [(wide, event("n9", weight))]


def test_a_blocked_device_keeps_its_notes_and_the_stage_from_which_it_was_left_out():
    note, down = event("n2", "note", "no_module"), event("n2", "blocks", "port_down")
    known = finding_on(PLACES, "n2", kind="hardware", symptom="blocked", ranks=(3,), stage="host")
    first, _ = judge([stored(diagnosis_of(PLACES, [known, finding_on(PLACES, "n2")]), events=[down, note])]).findings
    assert (first.stage, first.events) == ("host", (down, note))


def test_each_finding_is_said_and_a_host_gives_its_gravest_reason_first():
    link = finding_on(PLACES, "n3", "n4", kind="link", ranks=(4, 6), dropped=("n4",))
    findings = [finding_on(PLACES, "n1"), finding_on(PLACES, "n1", kind="device", symptom="hung"), link]
    run = stored(diagnosis_of(PLACES, findings))
    said = diagnosis_document(judge([run])).data["verdict"]
    assert said == [sentence(each, dict(enumerate(PLACES))) for each in findings] and "(host n4, device 0)" in said[2]
    assert host_entries(accepted(run, strict=False).verdict)[0].reason == f"{said[1]} {said[0]}"


def test_each_host_is_told_the_test_that_it_lacks():
    tests = {"n1": HostTests(worked=STAGES[:3], omitted={"pairs": "no_partner"}), "n2": HostTests(worked=STAGES[:2])}
    run = stored(diagnosis_of(PLACES[:4], hosts=tests, unfinished="together"), [], places=PLACES[:4])
    first, second = host_entries(judge([run]))
    assert "in the test of pairs" in first.reason and "during the test of all hosts together" in second.reason


def test_a_start_that_failed_makes_only_the_hosts_bad_that_were_left_out():
    verdict = verdict_of_failed_start(HOSTS, [LeftOut("n2", "absent", "ssh: no route")])
    assert states(verdict) == "ubuu" and not verdict.passed
    reasons = [each.reason for each in host_entries(verdict)]
    assert reasons[0] == "The job did not start." and reasons[1].startswith("Host n2 is absent. Cause: ssh: no route.")


@pytest.mark.parametrize("answer", [HUNG, None])
def test_a_tool_that_hangs_leaves_its_host_untested(answer):
    acceptance = accepted(stored(answers={"n2": answer}), strict=False)
    document = acceptance_document(acceptance)
    assert states(acceptance.verdict) == "gugg" and not acceptance.passed and "Not checked on n2" in document.verdict
    assert 'host_unchecked_devices{host="n2"} 2' in as_prometheus(document)


def test_a_tool_that_is_absent_leaves_its_host_good_and_every_output_says_so():
    run = stored(answers={"n2": NO_TOOL})
    for document in (diagnosis_document(judge([run])), acceptance_document(accepted(run))):
        gauges = as_prometheus(document)
        assert document.data["passed"] and [each["state"] for each in document.data["host_states"]] == ["good"] * 4
        assert "port state, since hccn_tool is not installed" in document.verdict
        assert "hccn_tool is not installed" in as_junit(document) and "in_doubt 1" in gauges
        assert 'unchecked_devices{host="n2"} 2' in gauges and 'unchecked_devices{host="n1"} 0' in gauges


def test_the_ports_of_a_host_that_is_tested_alone():
    def alone(ports, **expect):
        answers = {"n1": HostHardware(roce_up=ports)}
        return accepted(stored(rows=rows_of(hosts=["n1"]), answers=answers, places=PLACES[:2]), **expect)

    down = alone({0: False, 1: False})
    assert down.passed and states(down.verdict) == "g" and "network was not tested" in acceptance_document(down).verdict
    assert not alone({0: True, 1: True}).verdict.problems and alone({0: True, 1: True}, roce=True).passed
    assert down.verdict.problems[0].devices == (0, 1)
    for ports, right in (({0: True, 1: False}, "b"), ({0: True}, "u"), ({}, "u"), ({0: False}, "b")):
        assert states(alone(ports, roce=True).verdict) == right and not alone(ports, roce=True).passed
    among_others = stored(answers={"n1": HostHardware(roce_up={0: False})})
    assert not accepted(among_others).verdict.problems
    for runs in ([among_others, stored()], [stored(), among_others]):
        assert states(judge_runs(file_of(roce=True), runs).verdict) == "bggg"
    assert judge_runs(file_of(roce=True), [stored(), stored(answers={"n1": HostHardware()})]).passed
    assert not judge([stored(rows=[], answers={"n1": HostHardware(roce_up={0: False})}, places=PLACES[:4])]).problems


@pytest.mark.parametrize(
    ("own", "together", "right"),
    [
        (MISSED, MET, "gbgg"),
        ("wrong", MET, "gbgg"),
        (UNSURE, MET, "gugg"),
        ("it hung", MET, "gugg"),
        ("cut", MET, "gugg"),
        *((MET, together, "uuuu") for together in (MISSED, UNSURE, "wrong", "cut")),
        (MISSED, MISSED, "ubuu"),
    ],
)
def test_only_a_limit_that_a_host_misses_by_itself_makes_it_bad(own, together, right):
    acceptance = accepted(stored(rows=rows_of({"n2": own}, together)), strict=False)
    assert states(acceptance.verdict) == right and not acceptance.passed
    assert acceptance_document(acceptance).data["hosts"] == {h: s == "g" for h, s in zip(HOSTS, right, strict=True)}


def test_a_host_without_any_requirement_is_untested_but_fails_nothing():
    acceptance = accepted(stored(rows=[row((0, 1), groups="one")]), {"devices": 2})
    assert states(acceptance.verdict) == "guuu" and acceptance.passed


def test_a_missed_limit_and_a_host_without_one_are_told_apart():
    acceptance = accepted(stored(rows=[row((0, 1), MISSED, "one")]), {"devices": 2})
    assert [each.kind for each in acceptance.verdict.problems] == ["requirement", "no_requirement"]


def test_a_host_that_lacks_a_device_is_bad():
    run = stored(rows=rows_of()[:3], places=PLACES[:7])
    assert states(accepted(run, {"devices": "host", "each": "host"}).verdict) == "gggb"


def test_wrong_data_and_failed_logs_blame_only_a_single_host():
    for ranks, right in (((2, 3), "gbgg"), ((2, 4), "guug")):
        spoiled = replace(row(ranks, "wrong"), size_bytes=4096)
        for run in (stored(rows=[spoiled]), stored(diagnosis_of(PLACES, wrong=[spoiled.as_data()]))):
            assert states(judge([run])) == right and not judge([run]).passed
            assert "a bit is flipped" in diagnosis_text(judge([run])).replace("\n", " ")
    traced = diagnosis_of(PLACES, [finding_on(PLACES, "n2", symptom="wrong")], wrong=[spoiled.as_data()])
    assert states(judge([stored(traced, [spoiled], kind="diagnose")])) == states(judge([stored(traced)])) == "gbgg"
    assert states(judge([stored(traced, [spoiled])])) == "gbug"  # that row is of a later measurement
    for names, right in (({"host": "n1"}, "bggg"), ({"hosts": ["n1", "n3"]}, "ugug"), ({}, "gggg")):
        verdict = judge([stored(failures=[FailedLog(source="a.log", error="EI0006", **names)])])
        assert states(verdict) == right and not verdict.passed


PAIRS = [(a, b) for a in range(0, 8, 2) for b in range(a + 2, 8, 2)]
SLOW_PAIRS = [
    ([(0, 2), (2, 4), (2, 6)], "gbgg"),  # it follows n2
    ([(0, 2)], "uugg"),
    ([(0, 2), (2, 4)], "uuug"),  # n2 does well with n4
    ([(0, 4), (0, 6), (2, 4), (2, 6)], "uuuu"),  # an uplink
    (PAIRS, "uuuu"),
    ([], "gggg"),
]


@pytest.mark.parametrize(("slow", "right"), SLOW_PAIRS)
def test_a_limit_on_pairs_blames_the_host_that_it_follows(slow, right):
    rows = [row(pair, MISSED if pair in slow else MET, "alone") for pair in PAIRS]
    links = [MeasuredLink(ranks=pair, ratio=1, tier=0, gb_s=19.9 if pair in slow else 20) for pair in PAIRS]
    inside = MeasuredLink(ranks=(0, 1), ratio=1, tier=1, gb_s=1)
    by_rows = accepted(stored(rows=rows), {"devices": 2})
    by_links = accepted(stored(diagnosis_of(PLACES, links=[*links, inside])), links={"min_gb_s": 20})
    assert states(by_rows.verdict) == states(by_links.verdict) == right
    assert by_rows.passed == by_links.passed == (not slow)


@pytest.mark.parametrize(("others", "right"), [([(2, 4, MISSED)], "gbg"), ([], "uug"), ([(2, 4, UNSURE)], "uuu")])
def test_one_partner_is_too_few_to_blame_a_host(others, right):
    rows = [row((a, b), time, "alone") for a, b, time in [(0, 4, MET), (0, 2, MISSED), (0, 2, MISSED), *others]]
    assert states(accepted(stored(rows=rows, places=PLACES[:6]), {"devices": 2}).verdict) == right


def test_limits_on_links_need_links_that_were_measured():
    assert states(accepted(stored(diagnosis_of(PLACES, links=[])), links={"min_gb_s": 1}).verdict) == "uuuu"
    some = diagnosis_of(PLACES, links=[MeasuredLink(ranks=(0, 2), ratio=1, tier=0, gb_s=2)])
    assert states(accepted(stored(some), links={"min_gb_s": 1}).verdict) == "gguu"
    assert not accepted(stored(), links={"min_under_load": "50%"}).passed


def test_a_tenth_of_the_ceiling_counts_only_where_that_is_known():
    entry, links = {"devices": "host", "each": "host", "max_time_us": 1e6}, {"min_of_known_nominal": "10%"}
    crawling = stored(rows=rows_of({"n2": 1e5}))
    assert states(accepted(crawling, entry | links).verdict) == "gbgg"
    unknown = replace(crawling, rows=[replace(each, device="ASCEND_NEW") for each in crawling.rows])
    assert accepted(unknown, entry | links).passed
    slow = diagnosis_of(PLACES, links=[MeasuredLink(ranks=(0, 2), ratio=1, tier=0, gb_s=2)])
    assert accepted(stored(), links=links).passed and not accepted(stored(slow), links=links).passed
    assert accepted(stored(slow, device=""), links=links).passed


def test_every_run_counts_and_so_does_every_host_that_any_of_them_names():
    unlisted = diagnosis_of(PLACES, hosts=dict.fromkeys(HOSTS[:3], HostTests(worked=STAGES)))
    assert [each.kind for each in judge([stored(unlisted)]).hosts[3].problems] == ["unfinished"]
    for runs in permutations([found("n1"), stored(events=[event("n2")]), stored(unlisted)]):
        assert states(judge(runs)) == "bbgu"
    for facts, right in (({"kind": "diagnose"}, "u"), ({"format_version": 2}, "u"), ({"format_version": 1}, "g")):
        assert states(judge([stored(hardware=None, **facts)])) == right * 4
    backwards = stored(diagnosis_of(PLACES[::-1]))
    assert [judge([backwards]).hosts[0].name, accepted(backwards).verdict.hosts[0].name] == ["n4", "n1"]


@pytest.mark.parametrize("last", [[], [unmeasured(row(range(4), groups="one"), "skipped", "no memory")]])
def test_a_requirement_that_ran_nowhere_leaves_every_host_untested(last):
    entries = {"devices": "host", "each": "host"}, {"devices": 4}
    assert states(accepted(stored(rows=rows_of()[:4] + last), *entries).verdict) == "uuuu"


@pytest.mark.parametrize("result", [MISSED, "wrong"])
def test_doing_well_in_one_requirement_does_not_clear_a_host_in_another(result):
    rows = [row(pair, result if 2 in pair else MET, "alone") for pair in PAIRS]
    rows += [replace(row(pair, MET, "alone"), size_bytes=4096) for pair in PAIRS]
    verdict = accepted(stored(rows=rows), {"devices": 2, "sizes": "4K,1M"}).verdict
    assert named(verdict, "bad") == {"n2"} and {each.outcome for each in verdict.hosts[0].readings} == {"met"}


ONE_SLOW_LINK = diagnosis_of(PLACES, links=[MeasuredLink(ranks=(0, 2), ratio=1, tier=0, gb_s=2)])


@pytest.mark.parametrize(
    ("run", "options", "kind", "text"),
    [
        ({"answers": {"n1": HostHardware(roce_up={1: False})}}, {"roce": True}, "ports_down", "ports are down: 1."),
        ({"answers": {"n1": HostHardware()}}, {"roce": True}, "ports_unread", "ports could not be read"),
        ({"diagnosis": ONE_SLOW_LINK}, {"links": {"min_gb_s": 5}}, "slow_links", "2 GB/s, and the file asks for 5."),
        ({"diagnosis": ONE_SLOW_LINK}, {"links": {"min_gb_s": 1}}, "no_links", "no diagnosis measured one here"),
        ({}, {"links": {"min_under_load": "9%"}}, "no_load_test", "no diagnosis loaded the links"),
        ({"failures": [FailedLog(source="a", error="EI6")]}, {}, "failed_log", "The log a holds no result: EI6"),
        ({"diagnosis": diagnosis_of(PLACES, unfinished="together")}, {}, "unfinished", "all hosts together"),
        ({}, {"hosts": "n[1-5]"}, "absent", "no run is from it"),
    ],
)
def test_each_problem_fails_a_test_case_with_its_reason(run, options, kind, text):
    document = acceptance_document(accepted(stored(**run), **options))
    assert any(each["kind"] == kind and text in each["reason"] for each in document.data["problems"])
    assert any(each.outcome == "failed" and text in each.message for each in document.checks) and text in words(
        document
    )


SETS = {"sets": (HOSTS[:3], HOSTS[3:]), "switches": ("leaf1", "leaf2")}


@pytest.mark.parametrize(
    ("seen", "right", "fails", "text"),
    [
        ({"symptom": "split", "hint": "mtu"}, "gggu", True, "n1-3 (leaf1) and n4 (leaf2) cannot reach each other"),
        ({"symptom": "slow", "ratio": 4.2}, "gggg", True, "are each well inside, and 4.2 times slower between them."),
        ({"symptom": "slow", "ratio": 1.5}, "gggg", True, "1.50 times slower"),
        ({"symptom": "slow", "ratio": 1.15}, "gggg", False, "1.15 times slower"),
        ({"symptom": "congested", "ratio": 3}, "gggg", False, "each keeps 33% of its bandwidth"),
        ({"symptom": "rails"}, "gggg", True, "alltoall and the traffic of experts will not"),
    ],
)
def test_the_fabric_makes_no_host_bad_and_is_said_once(seen, right, fails, text):
    verdict = judge([stored(diagnosis_of(PLACES, fabric=[Fabric(**SETS | seen)]))])
    document = diagnosis_document(verdict)
    assert states(verdict) == right and verdict.passed != fails
    assert words(document).count(text) == " ".join(diagnosis_text(verdict).split()).count(text) == 1
    assert [(each["kind"], each["hosts"]) for each in document.data["findings"]] == [("fabric", [*HOSTS])] * fails
    assert seen.items() <= document.data["fabric"][0].items() and ("MTU" in words(document)) == ("hint" in seen)


@pytest.mark.parametrize("fabric", [[], [Fabric(symptom="congested", ratio=2.5, **SETS)]])
def test_congestion_fails_only_below_the_files_limit(fabric):
    run = stored(diagnosis_of(PLACES, fabric=fabric, under_load=0.4))
    assert accepted(run).passed and accepted(run, links={"min_under_load": "40%"}).passed
    acceptance = accepted(run, strict=False, links={"min_under_load": "40.1%"})
    assert not acceptance.passed and states(acceptance.verdict) == "gggg"
    assert words(acceptance_document(acceptance)).count("each keeps 40%") == 1


def test_the_heat_map_has_the_hosts_in_the_order_of_their_sets():
    (examined,) = judge([stored(diagnosis_of(PLACES, sets=(("n3", "n1"), ("n4",))))]).examined
    assert hosts_by_set(examined) == [["n1", "n3"], ["n4"], ["n2"]]


@pytest.mark.parametrize(("symptom", "crosses"), [("hung", 2), ("slow", 0)])
def test_the_heat_map_tells_a_link_that_failed_from_one_that_was_not_measured(symptom, crosses):
    (examined,) = judge([found("n1", "n3", kind="link", symptom=symptom, links=((0, 4),))]).examined
    plot, plain = (heat_map(each, {(0, 2): 1.0}) for each in (examined, examined._replace(findings=[])))
    assert plot.draw().count("<use") - plain.draw().count("<use") == crosses
    assert ("A cross marks" in plot.caption) == bool(crosses)


def test_hosts_are_named_in_ranges():
    assert host_ranges(["n10", "n8", "n9", "a", "r1n01", "r1n02", "r1n03", "r1n5"]) == "a, n8-10, r1n01-03, r1n5"
    assert host_ranges([f"n{2 * number}" for number in range(20)]).endswith("n14 and 12 more")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_has_a_sentence_in_both_languages(kind):
    fields = {"sets": SETS["sets"], "events": (event("n1"),), "late_us": 900, "stalled_share": 0.5, "slow_share": 0.4}
    for symptom in ("slow", "hung", "erratic"):
        finding = finding_on(PLACES, "n1", kind=kind, symptom=symptom, **fields)
        with speaking("zh"):
            chinese = sentence(finding, dict(enumerate(PLACES)))
        assert "n1" in chinese and chinese != sentence(finding, dict(enumerate(PLACES)))


@pytest.mark.parametrize("release", ["v1-153b26e", "v1-42f9986", "v2"])
def test_the_diagnoses_of_earlier_releases_keep_their_verdict(release):
    run = read_run(ROOT / "tests/fixtures" / release / "diagnose")
    assert states(judge([run])) == "b" and "late at collectives" in host_entries(judge([run]))[0].reason
    old = run.record.diagnosis.as_data() | {"findings": []}
    if "evidence" in old:
        old["evidence"] |= {"findings": []} | ({"hosts": {"node01": {"state": "good"}}} if release == "v2" else {})
    assert judge([replace(run, record=run.record.updated(diagnosis=old))]).passed


def made_up(rng):
    """Returns a whole acceptance with a few random faults."""
    findings = []
    for _ in range(rng.choice([0, 0, 1, 2])):
        kind = rng.choice(["device", "rank", "host", "link", "group", "job"])
        hosts = rng.sample(HOSTS, {"link": 2, "group": 3, "job": 4}.get(kind, 1))
        stage = {"device": "device", "group": "together", "job": "together"}.get(kind, rng.choice(["host", "pairs"]))
        fields = {"kind": kind, "symptom": rng.choice(["slow", "hung"]), "stage": stage, "dropped": tuple(hosts[:1])}
        findings.append(finding_on(PLACES, *hosts, **fields))
    slow = rng.choice(SLOW_PAIRS + [([], "")] * 12)[0]
    links = [MeasuredLink(ranks=pair, ratio=1, tier=0, gb_s=5 if pair in slow else 20) for pair in PAIRS]
    fabric = [Fabric(symptom=rng.choice(["split", "slow"]), ratio=2, **SETS)] if rng.random() < 0.15 else []
    times = [MET] * 20 + [UNSURE, MISSED, "wrong", "it hung"]
    answers = [WELL] * 20 + [HUNG, NO_TOOL, HostHardware(roce_up={0: False, 1: True})]
    return stored(
        diagnosis_of(PLACES, findings, links=links, fabric=fabric),
        rows_of({host: rng.choice(times) for host in HOSTS}, rng.choice(times)),
        {host: rng.choice(answers) for host in HOSTS},
        [event(host, rng.choice(["note", "fault", "blocks"])) for host in HOSTS if rng.random() < 0.08],
    )


def file_for(rng):
    return file_of(strict=rng.random() < 0.5, roce=rng.random() < 0.5, links=rng.choice([{}, {"min_gb_s": 10}]))


def with_diagnosis(run, **changes):
    evidence = run.record.diagnosis.evidence.model_copy(update=changes)
    return replace(run, record=run.record.updated(diagnosis=DiagnosisRecord(evidence=evidence)))


def without_stage(run, stage, hosts):
    """Takes a test of these hosts away, with all that it had found about them."""
    old = run.record.diagnosis.evidence
    findings = [each for each in old.findings if each.stage != stage or not set(each.dropped) <= set(hosts)]
    tests = {h: HostTests(worked=tuple(s for s in old.hosts[h].worked if s != stage)) for h in hosts}
    changes = {"findings": findings, "hosts": old.hosts | tests}
    if stage == "pairs" and hosts == HOSTS:
        changes |= {"links": [], "fabric": []}
    return with_diagnosis(run, **changes)


def with_less_evidence(run, rng):
    host, place, record = rng.choice(HOSTS), rng.randrange(len(run.rows)), run.record
    others = {name: own for name, own in record.hardware.hosts.items() if name != host}
    events = [each for each in record.hardware.events if each.host != host]
    before, after = run.rows[:place], run.rows[place + 1 :]
    return [
        without_stage(run, rng.choice(STAGES), (host,)),
        without_stage(run, rng.choice(STAGES), HOSTS),
        with_diagnosis(run, stages=(), findings=[], fabric=[], links=[], hosts={}),
        replace(run, rows=before + after),
        replace(run, rows=[*before, unmeasured(run.rows[place], "failed", NOT_REACHED), *after]),
        replace(run, record=record.updated(hardware=HardwareRecord(hosts=others | {host: HUNG}, events=events))),
        replace(run, record=record.updated(hardware=HardwareRecord(hosts=others, events=events))),
    ]


def named(verdict, state):
    return {host.name for host in verdict.hosts if host.state == state}


@pytest.mark.parametrize("seed", range(4))
def test_removing_evidence_makes_no_host_good_and_none_bad(seed):
    rng, changed = random.Random(seed), set()
    for _ in range(15):
        run, file = made_up(rng), file_for(rng)
        whole = judge_runs(file, [run]).verdict
        for less in with_less_evidence(run, rng):
            part = judge_runs(file, [less]).verdict
            assert named(part, "good") <= named(whole, "good") and named(part, "bad") <= named(whole, "bad")
            assert not (part.passed and file.strict)
            changed |= set(zip(states(whole), states(part), strict=True))
    assert {("g", "u"), ("b", "u"), ("b", "b"), ("g", "g")} <= changed


def cut_off(run):
    """Yields the run as it is stored if it ends in each stage, before each row, and not at all."""
    unreached = [unmeasured(each, "failed", NOT_REACHED) for each in run.rows]
    for count, stage in enumerate(STAGES):
        cut = with_diagnosis(replace(run, rows=unreached), unfinished=stage)
        for later in STAGES[count:]:
            cut = without_stage(cut, later, HOSTS)
        yield cut
    yield from (replace(run, rows=run.rows[:count] + unreached[count:]) for count in range(len(run.rows) + 1))


@pytest.mark.parametrize("seed", range(4))
def test_a_known_fault_stays_wherever_the_run_is_cut_off(seed):
    rng, faults = random.Random(seed), 0
    for _ in range(10):
        run, file = made_up(rng), file_for(rng)
        known = {each.host for each in run.record.hardware.events if each.weight != "note"}
        *early, _ = verdicts = [judge_runs(file, [cut]).verdict for cut in cut_off(run)]
        assert not any(verdict.passed or named(verdict, "good") for verdict in early)
        for verdict in verdicts:
            assert known <= named(verdict, "bad")
            known = named(verdict, "bad")
        faults += len(known)
    assert faults


@pytest.mark.parametrize("seed", range(4))
def test_all_outputs_agree(seed):
    rng = random.Random(seed)
    for _ in range(10):
        run = made_up(rng)
        run = rng.choice([run, run, rng.choice(list(cut_off(run)))])
        diagnosed, acceptance = judge([run]), judge_runs(file_for(rng), [run])
        summarised = replace(run, record=run.record.updated(diagnosis=diagnosis_record(diagnosed).as_data()))
        assert host_entries(judge([summarised])) == host_entries(diagnosed)
        documents = diagnosis_document(diagnosed), acceptance_document(acceptance)
        for verdict, document in zip((diagnosed, acceptance.verdict), documents, strict=True):
            right, data, gauges = states(verdict), json.loads(as_json(document)), as_prometheus(document)
            assert "".join(host["state"][0] for host in data["host_states"]) == right
            assert all(bool(host["reason"]) == (host["state"] != "good") for host in data["host_states"])
            for state, text in zip("gbu", host_lists(host_entries(verdict), ()), strict=True):
                assert {line.split()[0] for line in text.splitlines()} == named(verdict, STATE[state])
                assert f'hosts{{state="{STATE[state]}"}} {right.count(state)}' in gauges
            for host, state in zip(HOSTS, right, strict=True):
                assert f'host_good{{host="{host}"}} {int(state == "g")}' in gauges
                assert f'host_bad{{host="{host}"}} {int(state == "b")}' in gauges
            failures = ElementTree.fromstring(as_junit(document)).find("testsuite").get("failures")
            assert verdict.passed == data["passed"] == (failures == "0") == (document.tone != "bad")
            assert f"hccl_bench_passed {int(verdict.passed)}" in gauges
        good = (
            right.count("g") if acceptance.file.strict else sum(acceptance_document(acceptance).data["hosts"].values())
        )
        assert f"{good} of 4 hosts passed" in documents[1].verdict
        count = states(diagnosed).count("g")
        assert ("All 4 hosts passed." if count == 4 else f"{count} of 4 hosts passed.") in diagnosis_text(diagnosed)
