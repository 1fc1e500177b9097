"""Between the search for bad hosts and the ranks: what a group's failure points at, and which groups a chip allows."""

from collections import Counter
from dataclasses import replace
from itertools import combinations
from types import SimpleNamespace

import pytest

from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.health.search import examination
from hccl_bench.health.search.examination import outcome_of_failure
from hccl_bench.job.observer import Observer
from hccl_bench.ranks.deadline import Deadline
from hccl_bench.ranks.groups import GroupResult
from hccl_bench.ranks.watch import Failure
from tests.support.clocked_groups import ClockedGroups
from tests.support.made_up import A3, ClockedPool, Deaf, plan_for

WAITED, NO_CONNECTION, HELD = "EI0002: the wait for a notify timed out", "EI0006: no socket", "EL0005: it is busy"


@pytest.mark.parametrize(
    ("kind", "errors", "failure", "culprits"),
    [
        ("error", {0: WAITED, 1: "EL0004: no memory"}, "error", (1,)),
        ("error", {0: "Connection closed by peer"}, "hung", ()),
        ("stuck", {}, "hung", ()),
        ("exit", {}, "error", (0,)),
        ("gone", {}, "lost", (0,)),
    ],
)
def test_a_rank_that_only_waited_is_no_culprit(kind, errors, failure, culprits):
    outcome = outcome_of_failure(Failure(kind, "text", (0, 1), [0], errors))
    assert (outcome.failure, outcome.culprits) == (failure, culprits)


@pytest.mark.parametrize(
    ("error", "suspects", "behind"),
    [
        (NO_CONNECTION, (), (0,)),
        (NO_CONNECTION, (1,), (1,)),
        (WAITED, (), (1,)),
        ("error code is 507057", (), (1,)),
        ("HcclAllGather failed, error code is 507034", (), (1,)),
    ],
)
def test_a_hang_points_at_whom_the_logs_name_or_else_at_who_was_waited_for(error, suspects, behind):
    outcome = outcome_of_failure(Failure("error", "text", (0, 1), [0], {0: error}, suspects=suspects))
    assert (outcome.failure, outcome.behind) == ("hung", behind)


@pytest.mark.parametrize(("kind", "strangers"), [("start", "lost"), ("error", "error")])
def test_a_device_is_not_blamed_for_being_held_by_a_worker_that_we_ended(kind, strangers):
    failure = Failure(kind, "text", (0, 1), [1], {1: HELD})
    assert outcome_of_failure(failure, replaced={1}).failure == "busy"
    assert outcome_of_failure(failure, replaced={0})[5:8:2] == (strangers, (1,))


def examined(monkeypatch, locations, clock=lambda case, rank: 100, groups=ClockedGroups, observer=None, **changes):
    inventory = replace(A3, locations=tuple(locations), launched=True, **changes)
    plan = plan_for("sendrecv", inventory, devices=len(locations), sizes="1M", dtype="int8", timing="device")
    job = SimpleNamespace(
        inventory=inventory,
        ranks=SimpleNamespace(pool=ClockedPool(clock)),
        deadline=Deadline(),
        observer=observer or Observer(),
    )
    monkeypatch.setattr(examination, "GroupRunner", groups)
    return examination.Examination(job, plan, Deaf(), plan.rows.pop().case).run(None, [], [])


def cards(count, hosts="a"):
    places = enumerate((host, card) for host in hosts for card in range(count))
    return [RankLocation(rank, host, host, card, card) for rank, (host, card) in places]


def links(found):
    return sorted(link.ranks for link in found.links)


def test_roce_links_between_super_pods_are_not_blamed_for_being_slower_than_hccs(monkeypatch):
    pods = "xxxxxxyy"
    hosts = [RankLocation(r, host, host, physical=r % 2, pod=pods[r]) for r, host in enumerate("aabbccdd")]
    found = examined(monkeypatch, hosts, lambda case, _: 100 * 8 ** (len({pods[r] for r in case["ranks"]}) - 1))
    names = Counter(link.tier_name for link in found.links if link.tier == 0)
    assert not found.findings and not found.fabric and names == {"RoCE": 12, "inter_pod": 12}


def test_on_a_box16_only_matching_cards_of_the_two_modules_are_paired(monkeypatch):
    chip = {"chip": "Ascend910B2C", "device_count": 16}
    found = examined(monkeypatch, cards(16), lambda case, rank: 300 if rank == 11 else 100, **chip)
    assert [(each.kind, each.devices) for each in found.findings] == [("rank", {"a": (11,)})]
    assert links(found) == [(a, b) for a, b in combinations(range(16), 2) if a // 8 == b // 8 or b - a == 8]


def test_on_the_first_910_no_pair_spans_the_two_halves(monkeypatch):
    found = examined(monkeypatch, cards(8), chip="Ascend910ProB", device_count=8)
    assert links(found) == [(a, b) for a, b in combinations(range(8), 2) if a // 4 == b // 4] and not found.findings


def test_310p_hosts_are_screened_one_by_one(monkeypatch):
    found = examined(monkeypatch, cards(2, "ab"), chip="Ascend310P3", device_count=2)
    assert links(found) == [(0, 1), (2, 3)] and found.unmeasured == ["network"]
    assert all(tests.worked == found.stages for tests in found.hosts.values())


def test_commands_say_in_plain_words_what_a_group_does(monkeypatch):
    said = set()

    class Listening(ClockedPool):
        def ask(self, ranks, doing, /, *arguments, **more):
            said.add(doing)
            return super().ask(ranks, doing, *arguments, **more)

    examined(monkeypatch, cards(4), groups=lambda pool: ClockedGroups(Listening(lambda case, rank: 100)))
    assert said == {"setting up the group", "an exchange of 1M", "an allreduce of 1M"}


def test_each_stage_is_announced_with_all_the_stages_of_the_job(monkeypatch):
    said = []
    examined(monkeypatch, cards(2, "ab"), observer=SimpleNamespace(stage=lambda *given: said.append(given)))
    stages = ("roll_call", "device", "host", "pairs", "together")
    assert said == [(stage, stages) for stage in stages]


@pytest.mark.parametrize("work", ["matmul", "copy", "host_copy"])
@pytest.mark.parametrize("quick", [(), (0,)])
def test_devices_that_outlast_the_brief_wait_get_the_whole_and_are_good(monkeypatch, work, quick):
    waits = []

    class Lengthy(ClockedGroups):
        """Its devices need 70 s for this work, and the quick ones 1 s."""

        def _run(self, probe):
            if len(probe.ranks) > 1 or probe.ranks[0] in quick:
                return super()._run(probe)
            if (command := next(probe.script)).arguments.get("work") == work:
                waits.append(probe.timeout)
                if probe.timeout < 70:
                    return GroupResult(probe.ranks, failure=Failure("hang", "no progress", probe.ranks, probe.ranks))
            with pytest.raises(StopIteration) as ended:
                probe.script.send({probe.ranks[0]: 0.0 if command.name == "time_stalls" else [1e-3] * 5})
            return GroupResult(probe.ranks, ended.value.value, longest_step=70 if waits else 1)

    found = examined(monkeypatch, cards(2, "ab"), groups=Lengthy)
    assert not found.findings and not found.unfinished and waits[0] < 70 < waits[-1]
