"""The probe: what an accelerator backend finds on this host, or why it cannot run."""

import contextlib
import ctypes
from typing import Any

from hccl_bench.hardware.devices import chip_family
from hccl_bench.hardware.host import is_version
from hccl_bench.hardware.secrets import redacted
from hccl_bench.hardware.traits import BACKENDS

_SERVER_ID, _SUPER_POD_ID = 404, 405  # in CANN's aclrtDevAttr


def probe(backend: str, wanted_device: int) -> dict[str, Any]:
    try:
        return _facts(backend, wanted_device)
    except Exception as error:
        return unusable(error)


def unusable(error: Exception) -> dict[str, Any]:
    cause = error.__cause__ or error
    return {"problem": f"{type(cause).__name__}: {redacted(str(cause)).strip().partition(chr(10))[0][:300]}"}


def _facts(backend: str, wanted_device: int) -> dict[str, Any]:
    import torch

    from hccl_bench.ranks.worker.backends.accelerator import open_accelerator

    if BACKENDS[backend].ascend:
        import torch_npu

        count = torch_npu.npu.device_count()
        versions = {"torch_npu": torch_npu.__version__}
        versions |= {name: _version(torch_npu, name) for name in ("cann", "driver")}
    else:
        count = torch.cuda.device_count() if torch.distributed.is_nccl_available() else 0
        versions = {"cuda": torch.version.cuda, "nccl": ".".join(map(str, torch.cuda.nccl.version())) if count else ""}
    if not count:
        return {"problem": "no device is visible"}
    accelerator = open_accelerator(backend, wanted_device % count)
    offered = accelerator.offered_calls()
    facts: dict[str, Any] = accelerator.facts() | {"device_count": count, "versions": versions, "vendor_calls": offered}
    if chip_family(facts["chip"]) == "A3":
        facts["pod_and_server"] = _pod_and_server(facts["device"])
    return facts


def _version(torch_npu: Any, package: str) -> str:
    """Returns the package's version, or '' if torch-npu cannot tell it."""
    with contextlib.suppress(UnicodeDecodeError):
        if is_version(version := str(torch_npu.npu.utils.get_cann_version(package.upper()))):
            return version
    return ""


def _pod_and_server(device: int) -> list[int] | None:
    """Asks CANN for the ids of the device's super-pod and server. Returns None where it is too old to tell."""
    ask = getattr(ctypes.CDLL("libascendcl.so"), "aclrtGetDeviceInfo", None)
    ids = []
    for attribute in (_SUPER_POD_ID, _SERVER_ID):
        value = ctypes.c_int64()
        if ask is None or ask(ctypes.c_uint32(device), attribute, ctypes.byref(value)):
            return None
        ids.append(value.value)
    return ids
