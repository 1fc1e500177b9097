"""The timing modes. A new mode is a record here and, unless an existing one fits, a timer in worker/timers.py."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from hccl_bench.cases.case import NOT_TREES, Case
from hccl_bench.cases.result import Result
from hccl_bench.hardware.devices import ASCEND_FAMILIES
from hccl_bench.hardware.known_settings import on_ai_cpu

ENOUGH_ROUNDS = 9  # before an interval is believed


@dataclass(frozen=True)
class RoundLimits:
    """How long rounds and cases last when the user fixes neither calls nor rounds."""

    round_seconds: float
    budget_seconds: float
    least_calls: int
    most_calls: int = 1000
    enough_rounds: int = ENOUGH_ROUNDS


_CPU_LIMITS = RoundLimits(round_seconds=0.002, budget_seconds=0.02, least_calls=1)
# A round's first call waits for the host to launch it; more calls thin that out.
_QUEUED_LIMITS = RoundLimits(round_seconds=0.02, budget_seconds=1.0, least_calls=4)
# Behind a gate there is no such wait, so short rounds are as true as long ones. Nor can the host disturb a round,
# so six are enough: the fewest for which order statistics give a 95% interval.
_GATED_LIMITS = RoundLimits(round_seconds=0.001, budget_seconds=1.0, least_calls=2, most_calls=20, enough_rounds=6)
# A replay has a cost of its own, and on an AI CPU its first call waits for its expansion. More calls thin both out.
_GRAPH_LIMITS = replace(_GATED_LIMITS, round_seconds=0.005)

# Takes a case, its chip's family and its settings. Returns why a mode cannot time the case, or ''.
Obstacle = Callable[[Case, str, Mapping[str, str]], str]


@dataclass(frozen=True, kw_only=True)
class TimingMode:
    name: str
    summary: str
    timer: str = ""  # its timer's name in worker/timers.py, if that differs from its own
    fidelity: int = 0  # the database takes no row of fidelity 0, and a curve there gives way to one of higher fidelity
    hides_expansion: bool = False  # an AI CPU prepares the calls before the time starts
    needs: str = ""  # a feature of the backend
    fallback: str = ""  # the mode that cases get where this one cannot run
    selectable: bool = True
    per_call: bool = False  # a sample is one call, so there are percentiles
    gated: bool = False  # rounds are queued behind a gate
    profiled: bool = False  # samples come from the profiler, after a batch of cases
    exclusive: bool = False  # only one prepared case may be alive on a rank
    host_bound_from: float | None = None  # the share of the time from which launching is what was measured
    obstacle: Obstacle = lambda case, family, settings: ""

    def limits(self, on_cpu: bool) -> RoundLimits:
        if self.gated:
            return _GRAPH_LIMITS if self.needs == "graphs" else _GATED_LIMITS
        return _CPU_LIMITS if on_cpu else _QUEUED_LIMITS


def _kernel_obstacle(case: Case, family: str, settings: Mapping[str, str]) -> str:
    from hccl_bench.operations.registry import operation_of  # here, because --help lists the modes

    if case.algorithm not in ("native", "bytes") or not operation_of(case).single_kernel:
        return "kernel timing needs a call that is one HCCL kernel; use --timing device"
    if case.groups == "all" or case.num_devices == 1:
        return "kernel timing needs one group of two or more devices; use --timing device"
    return ""


def _graph_obstacle(case: Case, family: str, settings: Mapping[str, str]) -> str:
    if case.cache == "cold":
        return "a graph replays on the same buffers, so its cache cannot be cold; leave out --timing"
    if family not in ASCEND_FAMILIES:
        return ""
    if settings.get("TASK_QUEUE_ENABLE") == "2":
        return "torch-npu cannot capture a graph with TASK_QUEUE_ENABLE=2; set it to 1"
    if settings.get("HCCL_OP_EXPANSION_MODE") == "AIV" and family in ("A2", "A3"):
        lacking = ["reduce", "scatter", "sendrecv", "transfer"] + (["broadcast"] if family == "A3" else [])
        if case.collective in lacking:
            return f"HCCL's AIV mode cannot capture {case.collective} on an {family}"
        if case.algorithm not in NOT_TREES:
            return f"HCCL's AIV mode cannot capture a tree's sends and receives on an {family}"
    return ""


TIMINGS = {
    mode.name: mode
    for mode in (
        TimingMode(
            name="pipelined",
            summary="the mean of calls that the host issues back to back",
            fidelity=1,
            host_bound_from=0.75,
        ),
        TimingMode(
            name="isolated",
            summary="one call at a time, each after a barrier",
            fidelity=1,
            per_call=True,
            host_bound_from=0.1,  # nothing hides the launch, so all of it is in the time
        ),
        TimingMode(
            name="device",
            summary="the mean of calls that are queued in advance, and then run back to back on the device",
            fidelity=3,
            hides_expansion=True,
            needs="streams",
            fallback="pipelined",
            gated=True,
        ),
        TimingMode(
            name="graph",
            summary="the mean of calls that are captured once, and then replayed",
            fidelity=2,
            needs="graphs",
            fallback="pipelined",
            gated=True,
            exclusive=True,  # a device runs at most six graphs at once, and each pins its buffers
            obstacle=_graph_obstacle,
        ),
        TimingMode(
            name="kernel",
            summary="each kernel's duration in torch-npu's profiler",
            timer="device",
            fidelity=4,
            needs="profiler",
            fallback="isolated",
            per_call=True,
            profiled=True,
            obstacle=_kernel_obstacle,
        ),
        TimingMode(
            name="blocking",
            summary="the mean of back-to-back calls, each of which makes the host wait for the device",
            timer="pipelined",
            fidelity=3,
            selectable=False,
        ),
        TimingMode(
            name="isolated_device",
            summary="one call at a time, each queued in advance, as a soak makes them on an accelerator",
            hides_expansion=True,
            needs="streams",
            fallback="isolated",
            selectable=False,
            per_call=True,
            gated=True,
        ),
        TimingMode(
            name="arrival",
            summary="each rank's wait inside a call, which shows the rank that comes late",
            selectable=False,
            per_call=True,
        ),
    )
}
SELECTABLE = [name for name, mode in TIMINGS.items() if mode.selectable]


def host_bound(row: Result) -> bool:
    """Says whether the row's time is the host's time to launch the calls, and not the device's time to run them."""
    share = TIMINGS[row.timing].host_bound_from if row.timing in TIMINGS else None
    if share is None or row.launch_us is None or row.time_us is None:
        return False
    return row.launch_us >= share * row.time_us


def hides_expansion(case: Case) -> bool:
    """Says whether the case's timing lets an AI CPU prepare the calls before their time starts."""
    if (mode := TIMINGS.get(case.timing)) is None or case.num_devices < 2:
        return False
    # A root's kernel would include its wait for late ranks, so only such kernels are queued in advance there.
    return mode.hides_expansion or (mode.profiled and case.root is not None)


def is_lower_bound(row: Result) -> bool:
    """Says whether the row's time leaves out the AI CPU's work on each call."""
    return on_ai_cpu(row.expansion) and hides_expansion(row)


def fidelity(timing: str, on_ai_cpu: bool = False) -> int:
    """Returns the rank of a timing in the database. It is 0 for one that stays out, or that this release lacks.

    Where an AI CPU expands the calls, a timing that leaves its work out has the lowest rank.
    """
    if (mode := TIMINGS.get(timing)) is None:
        return 0
    return min(mode.fidelity, 1) if on_ai_cpu and mode.hides_expansion else mode.fidelity
