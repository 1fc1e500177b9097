"""Chooses the backend and gathers its facts, without importing torch into this process."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from hccl_bench.base.errors import UserError
from hccl_bench.hardware import host
from hccl_bench.hardware.devices import chip_family, wiring_matters
from hccl_bench.hardware.tools import npu_smi
from hccl_bench.hardware.traits import BACKENDS, CPU_BACKEND

PROBE_SECONDS = 180

Facts = dict[str, Any]
Probe = Callable[[str, int], Facts]  # asks a worker about a backend and a device


def torch_environment() -> dict[str, str]:
    """Returns the environment of a process that imports torch. With autoload on, a broken torch-npu stops even gloo."""
    return {**os.environ, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}


def might_work(backend: str) -> str:
    """Says why the backend is not worth probing, or returns ''."""
    if not find_spec("torch"):
        return "torch is not installed; install torch 2.5 or later"
    if BACKENDS[backend].ascend and not find_spec("torch_npu"):
        return "torch-npu is not installed"
    if BACKENDS[backend].device_type == "cuda" and not any(
        Path(node).exists() for node in ("/dev/nvidiactl", "/dev/dxg")
    ):
        return "this host has no NVIDIA GPU"
    return ""


def cpu_facts() -> Facts:
    return {
        "chip": host.cpu_name(),
        "memory": host.free_memory(),
        "cache_bytes": host.cpu_cache_bytes() or BACKENDS[CPU_BACKEND].cache_bytes,
        "versions": host.versions(),
    }


def survey(backend: str, device: int, probe: Probe) -> Facts:
    """Returns the backend's facts on this host, or {'problem': the cause and its cure}."""
    if problem := might_work(backend):
        return {"problem": problem}
    if BACKENDS[backend].on_cpu:
        return cpu_facts()
    facts = probe(backend, device)
    if "problem" in facts:
        return {"problem": _with_cure(backend, facts["problem"])}
    from_files = host.ascend_versions() if BACKENDS[backend].ascend else {}
    facts["versions"] = host.versions() | from_files | {name: v for name, v in facts["versions"].items() if v}
    facts["cache_bytes"] = facts["cache_bytes"] or BACKENDS[backend].cache_bytes
    facts["visible"] = host.visible_devices(backend)
    facts["hccs"] = npu_smi.has_hccs() if wiring_matters(facts["chip"]) else None
    if chip_family(facts["chip"]) == "A3" and not facts.get("pod_and_server"):
        physical = facts["visible"] or range(facts["device_count"])
        facts["pod_and_server"] = npu_smi.pod_and_server(physical[device % len(physical)])
    return facts


def _with_cure(backend: str, problem: str) -> str:
    if BACKENDS[backend].device_type == "cuda":
        return f"{problem}; check nvidia-smi, and that torch is a CUDA build"
    if any(word in problem for word in ("libhccl", "libascend", "ASCEND_HOME_PATH", "ASCEND_OPP_PATH")):
        cause = problem.split(". ")[0]
        return f"torch-npu is installed but CANN is missing ({cause}); install CANN and source its set_env.sh"
    if "undefined symbol" in problem or "accelerator" in problem:
        return f"{problem}; install the CPU build of torch, in the same version as torch-npu"
    mask = host.mask(backend) or []
    if (mounted := len(host.npu_nodes())) and max(mask, default=0) >= mounted:
        return (
            f"{problem}; ASCEND_RT_VISIBLE_DEVICES counts the devices that are mounted here, "
            f"so its indices are 0 to {mounted - 1}, whatever their names in /dev"
        )
    if mask != sorted(set(mask)):
        return f"{problem}; list ASCEND_RT_VISIBLE_DEVICES in strictly ascending order"
    return f"{problem}; check the driver and the devices with 'npu-smi info'"


def choose(wanted: str, needs_npu: str | None, device: int, launched: bool, probe: Probe) -> tuple[str, Facts, str]:
    """Chooses the backend by this host's devices."""
    needs_npu = needs_npu or ("this host has NPUs" if host.npu_nodes() else None)
    return choose_among(wanted, needs_npu, launched, lambda backend: survey(backend, device, probe))


def choose_among(
    wanted: str, needs_npu: str | None, launched: bool, facts_of: Callable[[str], Facts]
) -> tuple[str, Facts, str]:
    """Returns the backend, its facts, and why it was chosen. `needs_npu` is a reason not to fall back."""
    if wanted != "auto":
        if "problem" in (facts := facts_of(wanted)):
            raise UserError(f"--backend {wanted}: {facts['problem']}")
        return wanted, facts, "as asked"
    if "problem" not in (facts := facts_of("hccl")):
        return "hccl", facts, f"found {facts['device_count']} x {facts['chip']}"
    why = facts["problem"]
    if needs_npu:
        raise UserError(f"{needs_npu}, but hccl cannot run: {why}. To measure the CPU instead, pass --backend gloo")
    facts = facts_of("nccl")
    if "problem" not in facts and (facts["device_count"] > 1 or (launched and (facts["visible"] or facts.get("uuid")))):
        return "nccl", facts, f"found {facts['device_count']} x {facts['chip']}"
    if "problem" in (facts := facts_of(CPU_BACKEND)):
        raise UserError(facts["problem"])
    return CPU_BACKEND, facts, f"{why}, and there are fewer than two GPUs"
