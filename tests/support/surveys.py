"""Short ways to list and price a model's messages."""

from pathlib import Path

from hccl_bench.models.machines import MachineOptions
from hccl_bench.models.options import StepOptions
from hccl_bench.models.workflow import survey_model
from tests.support.decoders import DECODERS, write_config
from tests.support.made_up import A3, write_run
from tests.support.product import bench

DEVICE, A2_DEVICE = "ATLAS_800_A3_752T_128G_DIE", "ATLAS_800_A2_376T_64G"
_LISTS = ("tp", "dp", "ep", "pp", "cp", "devices", "tokens")


def survey(source, db=None, device_name=None, **flags):
    lists = {name: (size,) for name, size in flags.items() if name in _LISTS and not isinstance(size, tuple)}
    path = write_config(source) if source in DECODERS else Path(source)
    return survey_model(
        path, StepOptions(**flags | lists), MachineOptions([*map(Path, (db or "").split())], device_name)
    )


def listed(source, **how):
    lines = survey(source, **how).costs[0].lines
    return [
        (m.purpose, m.collective, len(m.ranks), tier, m.message_bytes, m.calls_per_step)
        for m, tier in ((line.message, line.tier) for line in lines)
    ]


def file_a3(devices, **flags):
    """Each call takes 10 us for each device, and 1 us for each K."""

    def clock(row):
        return 10 * row.num_devices + row.message_bytes / 1024

    how = {"sizes": "1K,64M", "size_basis": "message", "device_name": DEVICE, "devices": devices} | flags
    bench(f"db add {write_run(f'run{devices}', 'allreduce,allgather,alltoallv', clock, inventory=A3, **how)}")
