"""Errors and log lines that point at a peer, in the spellings of several releases."""

import pytest

from hccl_bench.faults.error_codes import cause_of, is_waiting, waited_in_call
from hccl_bench.faults.plog_lines import Clue, End, clues_in
from hccl_bench.hardware import settings

FAILED = "NPU function error: AclrtSynchronizeDeviceWithTimeout, error code is"
TIMED_OUT = f"{FAILED} 507034\nEZ9999: Inner Error!\n  reason=[vector core timeout]"


@pytest.mark.parametrize(
    ("error", "waited"),
    [
        (f"{TIMED_OUT}, fault kernel_name=aiv_all_reduce_int8_t, program id=1.", True),
        (f"{TIMED_OUT}, fault kernel_name=MoeDistributeCombineV2_0, program id=1.", True),
        (TIMED_OUT, True),
        (f"{FAILED} 507057", True),
        ("NPU function error: SUSPECT REMOTE ERROR, error code is 507057", True),
        (f"{TIMED_OUT}, fault kernel_name=Fill_float16, program id=1.", False),
        (f"{FAILED} 507035, fault kernel_name=aiv_all_reduce_int8_t", False),
    ],
)
def test_a_rank_that_timed_out_in_a_collective_kernel_only_waited(error, waited):
    assert cause_of(error) and is_waiting(error) == waited_in_call(error) == waited


@pytest.mark.parametrize(
    "line",
    [
        "cqe error status[12], localIP{deviceIp[192.0.2.7]}, remoteIP{serverId[a], deviceIp[192.0.2.9]}",
        "[Heartbeat]cqe error status[12], time:[03:04:05],localIP[192.0.2.7], remoteIP:[192.0.2.9]",
        "[Heartbeat]cqe err status[12], time:[03:04:06], ip:[192.0.2.9]",
    ],
)
def test_each_spelling_of_a_failed_resend_names_the_far_end(line):
    assert list(clues_in(line)) == [Clue("resends", End("192.0.2.9"), End())]


@pytest.mark.parametrize("job", ["HCCL_BENCH", "HCCL_CHECK"])
def test_the_variables_that_kubernetes_makes_of_a_jobs_name_are_no_settings(job):
    ends = ("SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_ASCENDJOB_PORT", "PORT", "PORT_2222_TCP_ADDR")
    own = {"HCCL_BUFFSIZE": "400", "HCCL_IF_BASE_PORT": "50000"}
    environment = own | {f"{job}_MASTER_0_{end}": "192.0.2.50" for end in ends} | {"HCCL_BENCH_TOOL_TIMEOUT": "60"}
    assert settings.recorded(environment) == settings.comparable(environment) == settings.recorded(own)
    assert settings.tuning(environment) == settings.tuning(own) and settings.shared(environment) == settings.shared(own)
