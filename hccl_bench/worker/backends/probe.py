"""The probe: what an accelerator backend finds on this host, or why it cannot run."""

from typing import Any

from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.operations.registry import OPERATIONS


def probe(backend: str, wanted_device: int) -> dict[str, Any]:
    try:
        return _facts(backend, wanted_device)
    except Exception as error:
        return unusable(error)


def unusable(error: Exception) -> dict[str, Any]:
    cause = error.__cause__ or error
    return {"problem": f"{type(cause).__name__}: {str(cause).strip().partition(chr(10))[0][:300]}"}


def _facts(backend: str, wanted_device: int) -> dict[str, Any]:
    import torch

    from hccl_bench.worker.backends.accelerator import open_accelerator

    if BACKENDS[backend].ascend:
        import torch_npu

        count = torch_npu.npu.device_count()
        versions = {"torch_npu": torch_npu.__version__}
        versions |= {name: torch_npu.npu.utils.get_cann_version(name.upper()) for name in ("cann", "driver")}
    else:
        count = torch.cuda.device_count() if torch.distributed.is_nccl_available() else 0
        versions = {"cuda": torch.version.cuda, "nccl": ".".join(map(str, torch.cuda.nccl.version())) if count else ""}
    if not count:
        return {"problem": "no device is visible"}
    accelerator = open_accelerator(backend, wanted_device % count)
    wanted = (operation.vendor_call for operation in OPERATIONS.values() if operation.vendor_call)
    modules = (accelerator.vendor, accelerator.vendor.distributed) if accelerator.vendor else ()
    offered = [name for name in wanted if any(hasattr(module, name) for module in modules)]
    return accelerator.facts() | {"device_count": count, "versions": versions, "vendor_calls": offered}
