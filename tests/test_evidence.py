from dataclasses import replace

import pytest

from hccl_bench.cases.case import AXES
from hccl_bench.cases.identity import case_identity, differing_fields
from hccl_bench.store.evidence import Evidence, SetAside, coverage, sources
from hccl_bench.store.run_folder import read_run
from tests.support.made_up import plan_for, write_run

CASE = plan_for("allreduce", sizes="1K").cases[0]


@pytest.mark.parametrize("axis", AXES)
def test_every_axis_tells_cases_apart_unless_it_is_left_open(axis):
    other = replace(CASE, **{axis: "other"})
    assert axis in differing_fields(CASE.curve, other.curve)
    assert case_identity(CASE, (axis, "ranks")) == case_identity(other, (axis, "ranks"))


def test_a_view_of_bytes_is_the_native_call_and_a_composed_stand_in_is_not():
    assert case_identity(replace(CASE, algorithm="bytes")) == case_identity(CASE)
    assert case_identity(replace(CASE, algorithm="composed")) != case_identity(CASE)


def test_what_is_not_used_is_returned_with_its_reason(tmp_path):
    runs = [
        read_run(write_run(tmp_path / name, sizes="1K", **options))
        for name, options in {
            "plain": {},
            "cold": {"cache": "cold"},
            "diagnosis": {"facts": {"kind": "diagnose"}},
            "tuning": {"facts": {"kind": "tune"}},
        }.items()
    ]
    evidence = Evidence(runs)
    assert evidence.set_aside == [SetAside("diagnosis", "probes"), SetAside("tuning", "trials")]
    match = evidence.match(CASE)
    assert [each.run.name for each in match.found] == ["plain"]
    assert match.set_aside == [SetAside("cold", "differs", "cache", 1)]
    covered = coverage(source for run in evidence.runs for source in sources(run))
    assert (len(covered.hosts), covered.devices) == (1, CASE.num_devices)
