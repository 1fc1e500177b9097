"""Where HCCL expands a call into the device's tasks. That decides what a time contains."""

from collections.abc import Mapping

from hccl_bench.hardware.known_settings import EXPANSION_MODE, expansion_modes


def expansion_mode(family: str, settings: Mapping[str, str], accelerator: str = "default", cann: str = "") -> str:
    """Returns the mode that HCCL is asked for, or its default on this chip. It is '' where HCCL's are not known."""
    if not (modes := expansion_modes(family, cann)):
        return ""
    if accelerator != "default":
        return "AI_CPU" if accelerator == "aicpu" else accelerator.upper()
    asked = settings.get(EXPANSION_MODE, "")
    return asked if asked in modes else modes[0]


def on_ai_cpu(mode: str) -> bool:
    return mode.startswith(("AI_CPU", "AICPU"))


def on_host(mode: str) -> bool:
    return mode.startswith("HOST")
