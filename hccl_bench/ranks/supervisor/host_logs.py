"""The job by which a host reads HCCL's logs of its own workers."""

import time
from typing import TYPE_CHECKING, Any

from hccl_bench.faults.plog import read_logs
from hccl_bench.ranks.rank_lists import restored

if TYPE_CHECKING:
    from hccl_bench.ranks.supervisor.host_jobs import HostContext

_READING_SHARE = 0.6  # of the time, so that what was read still arrives
_MOST_COPY_BYTES = 4 << 20


def hccl_logs(context: "HostContext", ranks: Any, age: float, settle: float, copy_bytes: int) -> dict[str, Any]:
    """Waits `settle` seconds first, in which the other ranks fail too and CANN writes its files."""
    wanted = set(restored(ranks))
    if not (pids := {rank: own[-1] for rank, own in context.pids.items() if own and rank in wanted}):
        return {}
    time.sleep(settle := min(settle, context.seconds / 2))
    seconds = _READING_SHARE * (context.seconds - settle)
    return read_logs(pids, age + settle, seconds, min(copy_bytes, _MOST_COPY_BYTES)).model_dump(mode="json")
