"""Matches a profile's kernels to the calls that made them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hccl_bench.operations.collectives import COLLECTIVES
from hccl_bench.operations.workload import Workload

if TYPE_CHECKING:  # the readers of profiles load numpy and ijson
    from hccl_bench.vendor_output.kernel_files import Kernel

Signature = tuple[str, int | None]  # collective; element count, where that is the message's on every rank


@dataclass(frozen=True)
class Burst:
    """Calls made back to back after a fence, which is an allreduce of a count that no case has."""

    case: int
    signature: Signature
    calls: int


def signature(workload: Workload) -> Signature:
    case, collective = workload.case, COLLECTIVES[workload.case.collective]
    if not collective.counted_in_profile:
        return collective.name, None
    return collective.name, case.message_bytes // workload.itemsize


def fence_count(workloads: Sequence[Workload]) -> int:
    taken = set(map(signature, workloads))
    return next(count for count in range(1, len(taken) + 2) if ("allreduce", count) not in taken)


def match(kernels: Sequence["Kernel"], bursts: Sequence[Burst], fence: int) -> dict[int, list[list[float]] | str]:
    """Returns, for each case, the seconds of each call in each burst, or why they cannot be known.

    Kernels are counted off in order only among calls that look alike, and only if their number
    is exactly right, so a missing record never shifts another case's times.
    """
    own_group = Counter(kernel.group for kernel in kernels).most_common(1)[0][0] if kernels else ""
    ordered = sorted((kernel for kernel in kernels if kernel.group == own_group), key=lambda kernel: kernel.start_us)
    fenced = sum((kernel.operator, kernel.count) == ("allreduce", fence) for kernel in ordered) == len(bursts)
    uncounted = {burst.signature[0] for burst in bursts if burst.signature[1] is None}

    found: dict[tuple[int, Signature], list[float]] = defaultdict(list)
    stretch = -1 if fenced else 0
    for kernel in ordered:
        if (kernel.operator, kernel.count) == ("allreduce", fence):
            stretch += fenced
        elif kernel.duration_us > 0:
            count = None if kernel.operator in uncounted else kernel.count
            found[stretch, (kernel.operator, count)].append(kernel.duration_us / 1e6)

    keys = [(index * fenced, burst.signature) for index, burst in enumerate(bursts)]
    expected: Counter[tuple[int, Signature]] = Counter()
    for key, burst in zip(keys, bursts, strict=True):
        expected[key] += burst.calls
    times: dict[int, list[list[float]]] = defaultdict(list)
    problems: dict[int, str] = {}
    taken: Counter[tuple[int, Signature]] = Counter()
    for key, burst in zip(keys, bursts, strict=True):
        if len(found[key]) != expected[key]:
            problems[burst.case] = (
                f"the profile has {len(found[key])} {burst.signature[0]} kernels for {expected[key]} calls"
            )
        times[burst.case].append(found[key][taken[key] : taken[key] + burst.calls])
        taken[key] += burst.calls
    return {**times, **problems}
