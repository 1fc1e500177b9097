"""Which timing mode a run gets, from what was asked for and what the backend and its settings allow."""

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.plan.scenario import Request
from hccl_bench.timing.modes import TIMINGS
from hccl_bench.timing.soak import SOAK_TIMING


def choose_timing(request: Request, inventory: Inventory, notes: list[str]) -> str:
    """Adds to `notes` where the mode is not the one that was asked for."""
    options, traits = request.options, BACKENDS[inventory.backend]
    if options.soak and options.timing == "auto":
        mode = TIMINGS[SOAK_TIMING]
        return mode.name if mode.needs in traits.features else mode.fallback
    name = traits.default_timing if options.timing == "auto" else options.timing
    if options.onlydevicetime and options.timing not in ("kernel", "device"):
        if "timing" in request.flagged and options.timing != "auto":
            raise UserError(f"-t 1 means --timing kernel, but --timing {options.timing} is given; give one")
        name = "kernel"
    mode = TIMINGS[name]
    if "keep_profile" in request.flagged and options.keep_profile and not mode.profiled:
        raise UserError("--keep-profile keeps the output of --timing kernel, which is not in use")
    if not mode.needs or mode.needs in traits.features:
        return name
    able = " or ".join(backend for backend, each in BACKENDS.items() if mode.needs in each.features)
    instead = mode.fallback or traits.default_timing
    if request.flagged & {"timing", "onlydevicetime"}:
        flag = "-t 1" if options.onlydevicetime else f"--timing {name}"
        raise UserError(f"{flag} needs the {able} backend; on {inventory.backend} use {instead} timing")
    notes.append(f"{name} timing needs {able}, so the scenario runs with {instead} timing on {inventory.backend}")
    return instead
