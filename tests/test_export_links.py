"""The host's link and a transfer, from a run through the database to the simulator's fields."""

import runpy
import sys
from dataclasses import field, make_dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from hccl_bench.database.link_speeds import SERVING_FILE, link_speeds
from hccl_bench.store.database.folder import find_folder, open_database
from tests.support.made_up import A3, write_run
from tests.support.product import bench, refused
from tests.support.rig import COPY_US, GB_S, TO_DEVICE_GB_S, TO_HOST_GB_S

HOST_FIELDS = ("host_bandwidth_bytes_ps", "host_latency_s", "host_transfer_efficiency")
SERVING = Path("results/export", SERVING_FILE)


def copy_time(row):
    """Devices slow each other down, and so does pageable memory."""
    gb_s = {"host_to_device": 40, "device_to_host": 32}[row.collective] / (2 if row.num_devices > 1 else 1)
    return 5 + row.size_bytes / (4 if row.host_memory == "pageable" else gb_s) / 1e3


def add(name, target="host-link", clock=copy_time, flags="", code=0, **options):
    run = write_run(name, target, clock, inventory=A3, grid="2,8,2", npus="32", **options)
    return bench(f"db add {run} {flags}", code=code)


def speeds(root="results/db"):
    found = link_speeds(open_database(find_folder(Path(root))))
    return {name: (speed.largest.num_devices, speed.gb_s, speed.latency_us) for name, speed in found.items()}


def serving():
    return YAML(typ="safe").load(SERVING)["communication_config"]


def loaded_device(monkeypatch, further_fields):
    """Runs the exported file against a stand-in for a release of msmodeling whose devices have these fields."""
    names = ("name", "static_cost", "comm_grid", *further_fields)
    profile = make_dataclass("DeviceProfile", [(name, object, field(default=0)) for name in names])
    base = profile(
        static_cost=make_dataclass("StaticCost", ["comm_op_cost_s"])(0),
        comm_grid=SimpleNamespace(topologies=[None] * 3),
    )
    profile.all_device_profiles = {"ATLAS_800_A3_752T_128G_DIE": base}
    module = SimpleNamespace(DeviceProfile=profile, CommGrid=dict, InterconnectTopology=dict, InterconnectType=None)
    monkeypatch.setitem(sys.modules, "tensor_cast.device", module)
    return runpy.run_path("results/export/fitted_device.py")["DEVICE"]


def test_the_device_gets_the_slower_direction_of_all_devices_at_once_if_it_has_the_fields(monkeypatch):
    add("a")
    assert speeds() == {"host_to_device": (32, 20, 5), "device_to_host": (32, 16, 5)}
    shown = bench("db export results/db").out
    assert "16.0 GB/s" in shown and "--performance-model" not in shown
    device = loaded_device(monkeypatch, HOST_FIELDS)
    assert [getattr(device, name) for name in HOST_FIELDS] == [16e9, 5e-6, 1]
    assert loaded_device(monkeypatch, ()).name.endswith("_FITTED")
    assert serving() == {"host2device_bandwidth": pytest.approx(20e9, rel=1e-3), "host2device_rate": 1}


def test_a_transfer_counts_between_hosts_in_pairs_and_in_one_piece():
    def clock(row):
        plain = row.blocks == "1" and 2 * int(row.senders) == row.num_devices
        return row.size_bytes / ((20 if row.topology_tier == 0 else 150) if plain else 1) / 1e3

    add("a", "transfer", clock, devices="2,4", tiers="all", senders="1,2", blocks="1,8", sizes="64M")
    assert speeds() == {"transfer": (4, 20, 0)}
    bench("db export results/db")
    assert serving() == {"device2device_bandwidth": 20_000_000_000, "device2device_rate": 1}


def test_a_very_different_speed_replaces_nothing_by_default_and_a_colleague_gets_the_rows():
    add("a")
    before = speeds()
    assert "conflict in" in add("b", clock=lambda row: 2 * copy_time(row), code=1).err and speeds() == before
    bench("db add results/db --db theirs")
    bench("db add b --replace")
    assert speeds("theirs") == before and speeds()["host_to_device"] == (32, 10, 10)
    bench(f"db add {next(Path('results/db').glob('*/hccl/*/backups/*'))} --replace")
    assert speeds() == before
    assert "0 errors, 0 warnings" in bench("db check results/db").out


def test_small_sizes_give_no_speed_and_no_stale_file_stays(monkeypatch):
    add("a")
    bench("db export results/db")
    add("b", "host_to_device", flags="--db small", sizes="4K,64K")
    assert "measure sizes of 1M or more" in refused("db export small")
    add("c", "allreduce", lambda row: 50, flags="--db small", sizes="1K")
    assert "no speed is passed on for host_to_device" in bench("db export small").err
    assert not SERVING.exists() and loaded_device(monkeypatch, HOST_FIELDS).host_bandwidth_bytes_ps == 0


@pytest.mark.parametrize("text", ["name: str", "host_bandwidth_bytes_ps: float = 0"])
def test_a_checkout_without_the_fields_is_named(text):
    add("a")
    for path in map(Path, ("theirs/cli/inference/text_generate.py", "theirs/tensor_cast/device.py")):
        path.parent.mkdir(parents=True)
        path.write_text(text)
    assert ("have no fields" in bench("db export results/db --msmodeling theirs").err) == (text == "name: str")


def test_a_run_on_the_emulator_brings_its_true_speeds_to_the_export(npu, no_process_left):
    bench("run host_to_device,device_to_host,transfer --devices 2 --sizes 4K,16M -n 2 --rounds 3", env=npu)
    found = speeds()
    assert found["host_to_device"] == pytest.approx((2, TO_DEVICE_GB_S, COPY_US), rel=0.03)
    assert found["device_to_host"] == pytest.approx((2, TO_HOST_GB_S, COPY_US), rel=0.03)
    bench("db export results/db")
    assert serving()["device2device_bandwidth"] == pytest.approx(GB_S * 1e9, rel=0.03)
