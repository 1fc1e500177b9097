"""What differs between the backends. Other code asks for a trait, and never tests a backend's name."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Traits:
    name: str
    device_type: str  # as torch names it
    ascend: bool = False  # it needs torch-npu and CANN, and HCCL's settings apply
    features: frozenset[str] = frozenset()  # what the timing modes ask for
    default_timing: str
    cache_bytes: int  # assumed, where the system does not report its last-level cache
    mask_variable: str = ""  # limits the devices that a process sees
    cure: str  # what to try when its calls fail

    @property
    def on_cpu(self) -> bool:
        return self.device_type == "cpu"


# In the order in which `--backend auto` tries them.
BACKENDS = {
    traits.name: traits
    for traits in (
        Traits(
            name="hccl",
            device_type="npu",
            ascend=True,
            features=frozenset({"streams", "graphs", "profiler"}),
            default_timing="device",
            cache_bytes=192 << 20,
            mask_variable="ASCEND_RT_VISIBLE_DEVICES",
            cure="see the links with 'npu-smi info -t topo'",
        ),
        Traits(
            name="nccl",
            device_type="cuda",
            features=frozenset({"streams", "graphs"}),
            default_timing="device",
            cache_bytes=64 << 20,
            mask_variable="CUDA_VISIBLE_DEVICES",
            cure="run again with NCCL_DEBUG=INFO",
        ),
        Traits(
            name="gloo",
            device_type="cpu",
            default_timing="pipelined",
            cache_bytes=64 << 20,
            cure="reinstall torch, and unset GLOO_* variables",
        ),
    )
}
CPU_BACKEND = next(name for name, traits in BACKENDS.items() if traits.on_cpu)


def runs_on_cpu(backend: str) -> bool:
    """Says whether this is the CPU's backend. Stored rows that name no backend give False."""
    return backend == CPU_BACKEND
