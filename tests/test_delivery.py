"""Taking a repaired host back: the file from a delivery, the firmware, and the soak."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.health.acceptance.baseline import baseline
from hccl_bench.health.acceptance.judge import judge_runs
from hccl_bench.health.acceptance.requirements import LinkLimits, parse_requirements
from hccl_bench.store.hardware_record import HardwareRecord, HostHardware, StoredCard
from hccl_bench.store.run_folder import read_run
from tests.support.deliveries import delivered, links_pass, retested
from tests.support.product import bench, command_for, fault
from tests.support.simulated_cluster import SimulatedCluster, locations
from tests.test_accept import CASE, measuring, requirements, said  # noqa: F401
from tests.test_hardware_runs import stack

LOOSE = "collective: allreduce, sizes: 1M, max_time_us: 1e7"
CONTRACT = (f"{LOOSE}, devices: host, each: host", f"{LOOSE}, devices: all")


@pytest.fixture
def measure(measuring):  # noqa: F811
    return lambda *arguments, **options: measuring(*arguments, **options)[0].acceptance


def file_from(run, margin=0.1):
    written = baseline(run, margin)
    return parse_requirements(Path("from.yaml"), written.text), " ".join(written.notes)


def states(acceptance):
    return {host.name: host.state for host in acceptance.verdict.hosts}


def with_cards(run, **firmwares):
    hosts = {
        host: HostHardware(cards=[StoredCard(number=n, firmware=each) for n, each in enumerate(own)], firmware=["7.1"])
        for host, own in firmwares.items()
    }
    return replace(run, record=run.record.updated(hardware=HardwareRecord(hosts=hosts)))


def test_the_file_from_a_delivery_fits_any_number_of_hosts(measure):
    contract = requirements(*CONTRACT, f"{LOOSE}, devices: 4", f"{LOOSE}, devices: 6")
    delivery = measure(contract, "aabbccdd", lambda case, rank: 115 if rank in (4, 5) else 100)
    file, notes = file_from(delivery.runs[0])
    assert [each.devices for each in file.requirements] == [(2,), ("all",), (4,)]
    assert "# Only for a job of 3 hosts or more" in file.text and "1 requirement for more than two hosts" in notes
    assert (file.links.min_gb_s, file.expect.devices_per_host, file.expect.host_count) == (9, 2, 0)
    assert judge_runs(file, delivery.runs).passed
    for hosts in ("xxyy", "xxyyzz", "uuvvxxyyzz"):
        assert measure(file, hosts, out=hosts).passed
    slow = measure(file, "xxyy", lambda case, rank: 140 if rank > 1 else 100, out="slow")
    assert not slow.passed and states(slow)["y"] == "bad"
    assert states(measure(file, "xxy", out="lost"))["y"] == "bad"
    assert states(measure(file, "yy", out="alone")) == {"y": "untested"}  # its links were not measured


def test_a_pair_that_takes_as_long_as_the_whole_cluster_passes(measure):
    file, _ = file_from(measure(requirements(CONTRACT[1]), "abcdefgh").runs[0])
    assert measure(file, "xy", out="pair").passed
    assert not measure(file, "xy", lambda case, rank: 120, out="slow").passed


def test_the_partner_that_is_left_alone_is_not_blamed_for_a_limit_of_all_ranks(measure):
    file = requirements("collective: allreduce, devices: all, sizes: 1M, min_busbw_gb_s: 15")
    assert measure(file, "aabb", out="whole").passed
    acceptance = measure(file, "aabb", sick={"b": "hung"})
    assert states(acceptance) == {"a": "untested", "b": "bad"} and "only one took part" in said(acceptance)


@pytest.mark.parametrize(("sick", "limit"), [({"b": "slow"}, 1e7), ({"b": "hung"}, 1e7), ({}, 200)])
def test_a_host_that_was_faulty_at_delivery_does_not_lower_the_limits(measure, sick, limit):
    contract = requirements(f"{CASE}, max_time_us: {limit}, each: host")
    delivery = measure(contract, "aabbccdd", lambda case, rank: 300 if rank in (2, 3) else 100, sick=sick)
    file, notes = file_from(delivery.runs[0])
    assert file.requirements[0].each and file.requirements[0].min_busbw_gb_s == 9.437
    assert "the limits do not count b" in notes


def test_a_delivery_without_a_working_host_gives_no_file(measure):
    delivery = measure(requirements(*CONTRACT), "aabb", sick={"a": "hung", "b": "hung"})
    with pytest.raises(UserError, match="not a good run"):
        file_from(delivery.runs[0])


def test_a_delivery_without_a_diagnosis_says_that_its_file_has_no_links(measure):
    file, notes = file_from(measure(requirements(*CONTRACT), "aabb", with_diagnosis=False).runs[0])
    assert file.links == LinkLimits() and "no limits for links" in notes


@pytest.mark.parametrize(
    ("cards", "state"),
    [(["7.1", "7.2"], "good"), (["7.1", "7.3"], "bad"), (["7.1", ""], "untested"), ([], "untested")],
)
def test_every_card_must_tell_a_firmware_that_the_delivery_had(measure, cards, state):
    (run,) = measure(requirements(*CONTRACT), "aabb").runs
    file, _ = file_from(with_cards(run, a=["7.1", "7.1"], b=["7.2", "7.2"]))
    assert file.expect.versions == {"firmware": ("7.1", "7.2")}
    acceptance = judge_runs(file, [with_cards(run, a=["7.1", "7.1"], b=cards)])
    assert states(acceptance) == {"a": "good", "b": state} and acceptance.passed == (state == "good")


@pytest.mark.parametrize("seed", range(12))
def test_healthy_pairs_of_an_uneven_cluster_pass_and_a_slow_port_does_not(seed):
    cluster, rng = SimulatedCluster.drawn(12, 4, seed), random.Random(seed)
    limits = delivered(cluster).link_limits(0.1)
    pairs = [sorted(rng.sample(range(12), 2)) for _ in range(3)]
    assert all(links_pass(cluster, pair, limits) for pair in pairs)
    cluster.slow_ports = {cluster.ranks(pairs[0][1])[2]: 4}
    assert not links_pass(cluster, pairs[0], limits)


@pytest.mark.parametrize("seed", range(4))
def test_links_whose_flows_collided_are_timed_again_before_they_fail(seed):
    cluster, limits = SimulatedCluster(16, 4, seed, per_leaf=2, oversubscription=4), LinkLimits(min_gb_s=20)
    found = cluster.screen()
    assert min(link.gb_s for link in found.links if link.tier == 0) < 12
    links = retested(cluster, found, locations(16, 4), limits).record.diagnosis.evidence.links
    assert min(link.gb_s for link in links if link.tier == 0) >= 20


def test_collisions_of_all_links_between_rails_do_not_lower_the_limit():
    cluster = SimulatedCluster(16, 8, per_leaf=8, leaf_per_rail=True, oversubscription=4)
    assert 17 < delivered(cluster).link_limits(0.1).min_gb_s < 20.2  # a port reaches 22.4


def accepted(cluster, arguments, **launch):
    """Returns the exit code, the JSON, and the hosts' states."""
    lead = cluster.launch(command_for(f"accept {arguments} --format json"), ".", **launch)[0]
    assert lead.stdout, lead.stderr
    data = json.loads(lead.stdout)
    return lead.returncode, data, [host["state"] for host in data["host_states"]]


@pytest.mark.quiet_machine
def test_two_real_hosts_are_held_to_the_links_of_an_uneven_delivery(hosts):
    requirements(f"{LOOSE}, devices: all", head="precision: 10\ntime_budget: 0.3\n")
    with hosts(3) as three:
        three.shape(100)
        three.shape(75, only=lambda link: link == (1, 2))
        code, data, _ = accepted(three, "req.yaml --out delivery")
    assert code == 0, data["verdict"]
    bench("accept --from delivery --margin 15 --output back.yaml")
    with hosts(2) as two:
        two.shape(75)
        code, data, found = accepted(two, "back.yaml --out healthy")
        assert (code, found) == (0, ["good"] * 2), data["verdict"]
        two.shape(45)
        code, data, found = accepted(two, "back.yaml --out slow")
    assert (code, found) == (1, ["untested"] * 2) and {each["kind"] for each in data["problems"]} == {"slow_links"}


@pytest.mark.quiet_machine
def test_a_repaired_npu_host_needs_its_ports_and_the_delivered_firmware(hosts, npu):
    env = stack(npu) | {"CANN_EMU_DEVICES": "1"}
    requirements("collective: allreduce, devices: all, sizes: 4K, max_time_us: 1e7")
    with hosts(3) as three:
        assert accepted(three, "req.yaml --per-host --no-diagnosis --out delivery", env=env)[0] == 0
    text = bench("accept --from delivery --margin 90").out
    assert "roce: true, versions: {driver: 25.2.0, firmware: 7.7.0.6.236}" in text
    Path("back.yaml").write_text(text + "soak: 1s\n")
    with hosts(2) as two:

        def take_back(**repaired):
            arguments = "back.yaml --per-host --no-diagnosis"
            return accepted(two, arguments, env=env, extra=lambda host: repaired if host else {})

        code, data, found = take_back()
        assert (code, found) == (0, ["good"] * 2) and "The soak of 1s was passed." in data["verdict"], data["verdict"]
        code, data, found = take_back(CANN_EMU_FIRMWARE="7.5.0.1.220")
        assert (code, found) == (1, ["good", "bad"]) and "but it is 7.5.0.1.220" in data["host_states"][1]["reason"]
        code, data, found = take_back(CANN_EMU_PORT_DOWN="0")
        assert code and found == ["untested", "bad"] and "ports_down" in str(data["problems"])
        assert take_back(CANN_EMU_TOOL_TROUBLE="npu-smi:forbidden")[::2] == (1, ["good", "untested"])


def test_wrong_data_in_the_soak_names_its_host_in_the_same_verdict(hosts):
    requirements("collective: allreduce, devices: all, sizes: 1K, max_time_us: 1e7", head="soak: 1s\n")
    with hosts(2) as two:
        arguments = "req.yaml --no-diagnosis --out run --output page.html"
        code, data, found = accepted(two, arguments, per_host=2, env=fault("corrupt:3:4096"))
    assert (code, found) == (1, ["untested", "bad"]) and data["requirements"][0]["passed"] and data["soaks"][0]["wrong"]
    assert "wrong result on rank 3 (host1)" in Path("page.html").read_text()
    run = read_run(Path("run"))
    assert [row.size_bytes for row in run.rows] == [1024]
    without_soak = requirements("collective: allreduce, devices: all, sizes: 1K, max_time_us: 1e7")
    assert states(judge_runs(without_soak, [run]))["host1"] == "bad"


def test_a_soak_counts_only_if_every_device_ran_for_the_whole_time():
    entry = "collective: allreduce, devices: 2, sizes: 1K, max_time_us: 1e7"
    file = requirements(entry, head="soak: 2s\n")
    assert "The soak of 2s was passed." in " ".join(bench("accept req.yaml -p 2 --no-diagnosis --out run").out.split())
    run = read_run(Path("run"))
    assert judge_runs(file, [run]).passed
    longer = judge_runs(requirements(entry, head="soak: 2h\n"), [run])
    assert not longer.passed and "asks for a soak of 2h" in said(longer) and [*states(longer).values()] == ["untested"]
    Path("run/journal.jsonl").unlink()
    assert not judge_runs(file, [run]).passed
    bench("run allreduce --sizes 4K --devices 2 --soak 2s --out soak")
    assert judge_runs(file, [run, read_run(Path("soak"))]).passed
    assert "before its soak is over" in bench("accept req.yaml --deadline 1h", code=2).err


def test_a_soak_that_crashes_is_no_pass():
    requirements("collective: allreduce, devices: 2, sizes: 1K, max_time_us: 1e7", head="soak: 1s\n")
    done = bench("accept req.yaml -p 2 --no-diagnosis --format json", code=3, env=fault("raise:1:4096"))
    data = json.loads(done.out)
    assert data["problems"][0]["kind"] == "soak_fault" and not any(data["hosts"].values())


@pytest.mark.parametrize("hosts", ["xxyy", "uuvvxxyy"])
def test_the_grid_of_a_delivery_does_not_tie_its_file_to_a_number_of_hosts(measure, hosts):
    file, _ = file_from(measure(requirements(*CONTRACT, head="grid: [3, 2]\n"), "aabbcc").runs[0])
    assert measure(file, hosts, out="later").passed
