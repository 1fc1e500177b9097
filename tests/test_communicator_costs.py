"""What a communicator costs is recorded by every run, shown by report and tune, and noticed by compare."""

import json
from pathlib import Path

import pytest

from hccl_bench.documents.communicators import cost_changes
from hccl_bench.store.communicator_record import MOST_SAMPLES, CommunicatorRecord
from hccl_bench.store.run_folder import Dataset, read_run
from hccl_bench.store.run_record import RunRecord
from hccl_bench.store.run_writer import RunWriter
from tests.support.made_up import plan_for
from tests.support.product import ONCE, bench

MIB = 1 << 20


def cost(build=(1.0,), memory=(400 * MIB,), **kind):
    figures = {"build_seconds": build, "first_call_seconds": [0.01] * len(build), "memory_bytes": memory}
    return CommunicatorRecord(**{"num_devices": 8} | kind | figures)


def runs(*costs):
    return [Dataset(Path("run"), [], RunRecord(communicators=[each])) for each in costs]


@pytest.mark.parametrize(
    ("base", "new", "changed"),
    [
        ([cost()], [cost([2.5])], ["build_seconds"]),
        ([cost([2.5])], [cost()], ["build_seconds"]),
        ([cost()], [cost([1.9])], []),
        ([cost([0.01])], [cost([0.4])], []),
        ([cost()], [cost([9.0]), cost([1.1])], []),
        ([cost()], [cost([9.0], first_in_process=True)], []),
        ([cost()], [cost(memory=[500 * MIB])], ["memory_bytes"]),
        ([cost()], [cost(memory=[410 * MIB])], []),
        ([cost(memory=[])], [cost()], []),
        ([], [cost()], []),
    ],
)
def test_only_a_clear_change_in_the_same_kind_of_communicator_counts(base, new, changed):
    assert [change.figure for change in cost_changes(runs(*base), runs(*new))] == changed


def test_a_run_that_opens_groups_again_and_again_keeps_few_figures():
    writer = RunWriter.create(plan_for("allreduce", out="run"), "run", {})
    for index in range(100):
        writer.opened(cost(first_in_process=not index))
    writer.end("complete", 0)
    assert [len(each.build_seconds) for each in read_run(Path("run")).record.communicators] == [1, MOST_SAMPLES]


def test_a_run_on_the_cpu_has_times_but_no_memory():
    bench(f"run allreduce --devices 2,3 --sizes 1K {ONCE} --no-db --out run")
    first, second = read_run(Path("run")).record.communicators
    assert (first.num_devices, first.first_in_process, second.num_devices) == (2, True, 3)
    assert first.build_seconds[0] > 0 and not first.memory_bytes
    shown = bench("report run").out
    assert "first call" in shown and "MiB" not in shown


def test_the_emulators_costs_are_found_and_their_change_is_noticed(npu, no_process_left):
    line = "run allreduce --devices 2 --sizes 1M -n 2 --rounds 6 --no-db --out"
    bench(f"{line} base", env=npu)
    bench(f"{line} new", env=npu | {"CANN_EMU_INIT_US": "2e6", "CANN_EMU_LINK_US": "6e5", "HCCL_BUFFSIZE": "512"})
    (base,), (new,) = (read_run(Path(name)).record.communicators for name in ("base", "new"))
    assert (base.memory_bytes, new.memory_bytes) == ([400 * MIB], [1024 * MIB])
    assert new.build_seconds[0] >= 2 > new.first_call_seconds[0] >= 0.5
    assert "1,024 MiB" in bench("report new --format markdown --lang zh").out
    assert "Communicators whose cost has changed" in bench("compare base new --output change.json").out
    changes = json.loads(Path("change.json").read_text())["communicators"]
    assert {"build_seconds", "memory_bytes"} <= {change["figure"] for change in changes}


def test_tune_says_what_a_larger_buffer_costs(npu, no_process_left):
    shown = bench("tune allreduce --devices 2 --sizes 1M --env HCCL_BUFFSIZE=700 --out run", env=npu).out
    assert "takes 1,400 MiB of every device, which is 1,000 MiB more" in " ".join(shown.split())
    tuning = read_run(Path("run")).record.tuning
    assert (tuning.defaults_memory_bytes, tuning.candidates[0].memory_bytes) == (400 * MIB, 1400 * MIB)
