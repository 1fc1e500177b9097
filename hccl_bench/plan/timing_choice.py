"""Which timing mode a run gets, and what HCCL's own way of working changes about it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import Case
from hccl_bench.cases.result import Result
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.known_settings import EXPANSION_MODE, SERVED_IN_AIV, expansion_mode, on_ai_cpu
from hccl_bench.hardware.settings import blocks_host
from hccl_bench.hardware.traits import BACKENDS
from hccl_bench.operations.registry import OPERATIONS
from hccl_bench.plan.env_axis import env_values
from hccl_bench.plan.hccl_modes import worker_settings
from hccl_bench.plan.options import Options, Sweep
from hccl_bench.plan.scenario import Request
from hccl_bench.timing.modes import TIMINGS, hides_expansion
from hccl_bench.timing.soak import SOAK_TIMING

_A2_MESH = 8  # devices


def with_preferred_mode(inventory: Inventory, options: Options) -> Inventory:
    """Adds the AIV mode to the ranks' settings, if the scenario prefers it on this chip and the user chose no mode."""
    chosen = inventory.settings.get(EXPANSION_MODE) or any(
        EXPANSION_MODE in sweep.env or {*sweep.values("accelerator"), *sweep.values("memory")} != {"default", "plain"}
        for sweep in options.sweeps
    )
    if chosen or not options.prefer_aiv or inventory.family not in SERVED_IN_AIV:
        return inventory
    return replace(inventory, settings=inventory.settings | {EXPANSION_MODE: "AIV"})


def choose_timing(request: Request, inventory: Inventory, notes: list[str]) -> str:
    """Returns the run's timing mode. It adds to `notes` where the mode is not the one that was asked for."""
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


class CurveTimings:
    """Gives each curve of one sweep its timing, starting from that of the run."""

    def __init__(self, request: Request, sweep: Sweep, inventory: Inventory) -> None:
        options, self._inventory = request.options, inventory
        is_default = options.timing == "auto" and not (options.onlydevicetime or options.soak)
        # Curves that differ only on these axes are meant to be compared, so they share their default timing.
        self._variants: list[dict[str, str]] = []
        if is_default and inventory.traits.ascend and not request.takes_lower_bound:
            axes = {axis: sweep.values(axis) for axis in ("cache", "memory", "accelerator")}
            axes["env"] = self._distinct(request.compared_envs or sweep.values("env"))
            self._variants = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]

    def _distinct(self, envs: Iterable[str]) -> list[str]:
        """Returns one label for each combination of the settings that bear on a timing. There may be very many."""
        found = {}
        for env in envs:
            settings = self._inventory.settings | env_values(env)
            found[settings.get(EXPANSION_MODE), settings.get("TASK_QUEUE_ENABLE"), blocks_host(settings)] = env
        return list(found.values())

    def of(self, curve: Case, groups: Sequence[Sequence[RankLocation]]) -> str:
        """Returns a curve's timing. Where an AI CPU expands the calls, the default includes its work."""
        variants = [replace(curve, **changes) for changes in self._variants]  # type: ignore[arg-type]
        if hides_expansion(curve) and any(on_ai_cpu(self.expansion(each)) for each in variants):
            return "graph" if all(map(self._can_capture, variants)) else TIMINGS["graph"].fallback
        blocks = OPERATIONS[curve.collective].blocks_host(curve) or self._blocks_host(curve, groups)
        return "blocking" if curve.timing == "device" and blocks else curve.timing

    def expansion(self, case: Case) -> str:
        return expansion_of(case, self._inventory.family, self._inventory.settings, self._inventory.versions)

    def _can_capture(self, case: Case) -> bool:
        settings = self._inventory.settings | env_values(case.env)
        obstacle = TIMINGS["graph"].obstacle(case, self._inventory.family, settings)
        return case.memory == "plain" and not obstacle and not blocks_host(settings)

    def _blocks_host(self, curve: Case, groups: Sequence[Sequence[RankLocation]]) -> bool:
        """Says whether HCCL makes the host wait in each call, so that no calls can be queued in advance.

        Outside one mesh of an A2, each AlltoAllV waits for the stream and gathers the ranks' counts, unless the AI CPU
        expands it. That wait is a part of the operator, so its time is as true as a device time.
        """
        is_alltoallv = curve.collective == "alltoallv" and curve.algorithm in ("native", "bytes")
        if not is_alltoallv or self._inventory.family != "A2" or on_ai_cpu(self.expansion(curve)):
            return False
        meshes = ({(at.server or at.host, (at.physical or 0) // _A2_MESH) for at in group} for group in groups)
        return any(len(of_group) > 1 for of_group in meshes)


def expansion_of(case: Case, family: str, settings: Mapping[str, str], versions: Mapping[str, str]) -> str:
    """Returns HCCL's expansion mode for this case. `settings` are the workers', before any --env."""
    if OPERATIONS[case.collective].over_host_link:
        return ""
    own = {**settings, **env_values(worker_settings(case))}
    return expansion_mode(family, own, case.accelerator, versions.get("cann", ""))


def timing_notes(rows: Sequence[Result], options: Options, inventory: Inventory) -> Iterator[str]:
    """Yields what a user should know about the times of these planned rows."""
    if options.prefer_aiv and inventory.family in SERVED_IN_AIV and {row.expansion for row in rows} == {"AIV"}:
        yield (
            "this scenario runs in HCCL's AIV mode, as inference servers and msmodeling's own data do; "
            f"to choose another mode, export {EXPANSION_MODE}"
        )
    timings = {row.timing for row in rows if not OPERATIONS[row.collective].over_host_link}
    if options.timing == "auto" and "pipelined" in timings:
        yield (
            "a graph cannot hold some of these cases, so they get pipelined timing, which includes the AI CPU's work "
            "and also the host's launches"
        )
    if "blocking" in timings:
        yield "outside one mesh of an A2, HCCL makes the host wait in each alltoallv, so that has blocking timing"
