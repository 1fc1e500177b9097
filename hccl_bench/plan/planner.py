"""Expands a request into a plan, refusing what is wrong and marking what is impossible."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_size, plural
from hccl_bench.cases.case import AXES, NOT_TREES, OVER_ROCE, Case, CaseKey
from hccl_bench.cases.result import Result
from hccl_bench.hardware import box16
from hccl_bench.hardware.devices import SERVER_GRIDS
from hccl_bench.hardware.inventory import Inventory, RankLocation
from hccl_bench.hardware.setting_advice import advice
from hccl_bench.hardware.settings import format_settings
from hccl_bench.hardware.support import travels_as_bytes
from hccl_bench.hardware.topology import Topology, format_grid, shape_of
from hccl_bench.operations import skew
from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.experts.shape import buffsize_mb
from hccl_bench.operations.operation import SizeRequest
from hccl_bench.operations.registry import OPERATIONS, called_operation
from hccl_bench.operations.trees.ownership import fit
from hccl_bench.operations.trees.schedule import sends_to_several
from hccl_bench.operations.trees.tree import TREE_COLLECTIVES
from hccl_bench.operations.trees.tree_file import find_tree, tree_for
from hccl_bench.plan import device_naming, direct_calls, hccl_modes, limits
from hccl_bench.plan.caveats import ascend_caveats
from hccl_bench.plan.env_axis import env_labels, env_values
from hccl_bench.plan.options import MAX_RANKS, Sweep, ranks_wanted
from hccl_bench.plan.placement import Group, Placement, place_ranks, site_of
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.rank_table import laid_over, topology_and_locations
from hccl_bench.plan.scenario import Request
from hccl_bench.plan.sizes import check_case_count, size_request, varies_along
from hccl_bench.plan.timing_choice import CurveTimings, choose_timing, with_preferred_mode

MAX_LOCAL_CPU_RANKS = 256
_DEFAULT_CPU_DEVICES = 2
_WHOLE_GRID_UP_TO = 16  # with no --devices, a CPU run fills a given grid of at most this size


def make_plan(request: Request, inventory: Inventory, given: Topology | None) -> Plan:
    request = request.fitted_to(inventory)
    options, tabled = request.options, None
    inventory = with_preferred_mode(inventory, options)
    if device_naming.gives_way(request, inventory):
        given = None
    if options.rank_table:
        inventory, tabled = _with_rank_table(request, inventory)
    machine = device_naming.identify(options, inventory, given)
    device, given = machine.name, machine.topology
    usual = default_devices(options.npus, inventory, given)
    sweeps = [axes.model_copy(update={"devices": axes.devices or (usual,)}) for axes in options.sweeps]
    largest, wanted = max(max(axes.devices) for axes in sweeps), ranks_wanted(sweeps)
    if wanted > largest and not any(axes.devices for axes in options.sweeps):
        raise UserError("--stride needs --devices, the number of ranks in one group")
    if wanted > MAX_RANKS:
        raise UserError(f"--devices x --stride is {wanted:,} ranks, and the limit is {MAX_RANKS:,}; lower one of them")
    if tabled and inventory.locations and not given and inventory.family not in SERVER_GRIDS:
        placement = Placement(tabled, inventory.locations)
    else:
        placement = place_ranks(inventory, given, options.npus, wanted, machine.server_places)
    if inventory.locations is None and largest > MAX_LOCAL_CPU_RANKS and not options.dry_run:
        raise _too_many_ranks(largest)
    if largest > len(placement.locations) and "devices" in request.flagged and not inventory.launched:
        holder = "-p gives" if options.npus else "this host has" if inventory.locations else "the grid holds"
        raise UserError(
            f"--devices {largest}, but {holder} {len(placement.locations)}; ask for fewer, or launch on more hosts"
        )
    version = device_naming.version(options, inventory, given)
    plan = Plan(
        options, inventory.backend, inventory.family, device, version, placement.topology, inventory.cache_bytes
    )
    plan.versions = inventory.versions
    plan.notes += [machine.warning] if machine.warning else []
    _Planner(request, inventory, placement, plan).fill(sweeps)
    return plan


def _with_rank_table(request: Request, inventory: Inventory) -> tuple[Inventory, Topology]:
    """Lays the rank table over the job's ranks. Where none exist yet, the table's are assumed."""
    path = request.locate("rank_table", str(request.options.rank_table))
    topology, listed = topology_and_locations(path)
    if inventory.locations:
        return replace(inventory, locations=laid_over(path, listed, inventory.locations)), topology
    if inventory.on_cpu:
        if len(listed) > MAX_LOCAL_CPU_RANKS and not request.options.dry_run:
            raise _too_many_ranks(len(listed))
        listed = tuple(replace(location, host=inventory.host, machine="", device=None) for location in listed)
    return replace(inventory, locations=listed), topology


def _too_many_ranks(count: int) -> UserError:
    return UserError(f"{count} ranks are more than this host starts ({MAX_LOCAL_CPU_RANKS}); lower --devices or -p")


def default_devices(per_host: int | None, inventory: Inventory, given: Topology | None) -> int:
    if inventory.locations:
        return len(inventory.locations)
    return per_host or (prod(given.grid) if given and prod(given.grid) <= _WHOLE_GRID_UP_TO else _DEFAULT_CPU_DEVICES)


@dataclass(frozen=True)
class _GroupChoice:
    """The groups that run together for one device count and tier."""

    n: int
    tier: int | None
    mode: str
    stride: int
    groups: list[Group]
    obstacle: str = ""
    budget: int = 0


@dataclass
class _Planner:
    request: Request
    inventory: Inventory
    placement: Placement
    plan: Plan
    tree_files: dict[str, str] = field(default_factory=dict)

    def fill(self, sweeps: list[Sweep]) -> None:
        plan = self.plan
        timing = choose_timing(self.request, self.inventory, plan.notes)
        self.check_axes_apply(sweeps)
        self.check_size_options_apply(sweeps)
        memories, accelerators = (
            {v for axes in sweeps for v in axes.values(axis)} for axis in ("memory", "accelerator")
        )
        hccl_modes.require_machine(self.inventory, memories, accelerators)
        direct_calls.require_hccl(self.inventory, {path for axes in sweeps for path in axes.values("call_path")})
        check_case_count((axes, ((each.n, len(each.groups)) for each in self.group_choices(axes))) for axes in sweeps)
        rows: dict[CaseKey, Result] = {}
        for axes in sweeps:
            for row in self.sweep(axes, timing):
                rows.setdefault(row.key, row)
        plan.rows = list(rows.values())
        plan.graphs_by_default = timing != "graph" and any(row.timing == "graph" for row in plan.rows)
        groups = {id(row.ranks): row.ranks for row in plan.rows if row.status == "planned"}
        used = {rank for group in groups.values() for rank in group}
        plan.locations = [
            location for location in self.placement.locations if self.inventory.launched or location.rank in used
        ]
        if self.inventory.locations is None and len(used) > MAX_LOCAL_CPU_RANKS and not plan.options.dry_run:
            raise _too_many_ranks(len(used))
        if any(row.memory == "zero_copy" and row.status == "planned" for row in plan.rows):
            hccl_modes.require_ranks(plan.locations)
        swept, cann = (axes.env for axes in sweeps), plan.versions.get("cann", "")
        plan.notes += advice(swept, self.inventory.settings, plan.backend, plan.family, cann)
        if self.inventory.traits.ascend:
            for caveat in ascend_caveats(plan, self.inventory, sweeps):
                self.note(caveat)
        self.note_buffer_size()

    def note(self, text: str) -> None:
        if text not in self.plan.notes:
            self.plan.notes.append(text)

    def check_axes_apply(self, sweeps: list[Sweep]) -> None:
        takers = {axis: [name for name, each in OPERATIONS.items() if varies_along(each, axis)] for axis in AXES}
        for axis, names in (takers | {"algorithm": list(TREE_COLLECTIVES)}).items():
            if len(names) == len(OPERATIONS):
                continue
            using = [axes for axes in sweeps if [value.lower() for value in axes.values(axis)] != [AXES[axis].default]]
            if using and not any(set(axes.collectives) & set(names) for axes in using):
                raise UserError(f"--{axis.replace('_', '-')} applies only to {', '.join(names)}")

    def check_size_options_apply(self, sweeps: list[Sweep]) -> None:
        asked = {name for axes in sweeps for name in axes.collectives}
        for option in sorted(self.request.flagged):
            takers = [name for name, operation in OPERATIONS.items() if option in operation.size_options]
            if takers and not asked.intersection(takers):
                own = ", ".join(f"--{name.replace('_', '-')}" for name in OPERATIONS[min(asked)].size_options)
                raise UserError(f"--{option.replace('_', '-')} does not apply to {min(asked)}, which takes {own}")

    def sweep(self, axes: Sweep, timing: str) -> Iterator[Result]:
        request, timings = size_request(axes), CurveTimings(self.request, axes, self.inventory)
        values = {axis: axes.values(axis) for axis in AXES if axis not in ("env", "groups", "stride")}
        values["algorithm"] = [self.algorithm(name) for name in values["algorithm"]]
        values["skew"] = [self.skew(spec) for spec in values["skew"]]
        for env, choice, name in product(axes.values("env"), list(self.group_choices(axes)), axes.collectives):
            operation = OPERATIONS[name]
            if operation.rooted and axes.root >= choice.n:
                raise UserError(f"-r {axes.root} is outside a group of {choice.n}; roots run from 0 to {choice.n - 1}")
            varied = {axis: listed for axis, listed in values.items() if varies_along(operation, axis)}
            for dtype, op, *point in product(axes.dtype, axes.op if operation.reduces else [""], *varied.values()):
                template = Case(
                    collective=name,
                    dtype=dtype,
                    reduce_op=op,
                    root=axes.root if operation.rooted else None,
                    num_devices=choice.n,
                    topology_tier=choice.tier,
                    ranks=choice.groups[0],
                    size_bytes=0,
                    message_bytes=0,
                    backend=self.inventory.backend,
                    device=self.plan.device,
                    timing=timing,
                    env=env,
                    groups=choice.mode,
                    stride=str(choice.stride),
                )
                template = replace(template, **dict(zip(varied, point, strict=True)))  # type: ignore[arg-type]
                template = self.with_needed_settings(template, choice, request)
                as_bytes = travels_as_bytes(self.inventory.family, dtype, self.inventory.versions, template.is_direct)
                called = called_operation(template)
                for algorithm in called.algorithms(template.algorithm, self.inventory.vendor_calls, as_bytes):
                    curve = called.in_form(template, algorithm)
                    curve = replace(curve, timing=timings.of(curve, self.members(choice)))
                    yield from self.curve(curve, choice, request, timings.expansion(curve))

    def members(self, choice: _GroupChoice) -> list[list[RankLocation]]:
        return [[self.placement.locations[rank] for rank in group] for group in choice.groups]

    def with_needed_settings(self, template: Case, choice: _GroupChoice, request: SizeRequest) -> Case:
        """Sets what the vendor's form of an operation cannot run without, unless the user has set it."""
        operation, swept = OPERATIONS[template.collective], env_values(template.env)
        if operation.vendor_call not in self.inventory.vendor_calls:
            return template
        sizes = operation.sizes(request, DTYPES[template.dtype].itemsize, template.num_devices)
        site = site_of(self.inventory, self.plan.topology.grid, swept, self.members(choice))
        needed = operation.needed_settings([replace(template, **size._asdict()) for size in sizes], site)
        unset = {name: value for name, value in needed.items() if name not in self.inventory.settings | swept}
        if not unset:
            return template
        self.note(f"{operation.name} runs with {format_settings(unset)}, which it needs")
        return replace(template, env=env_labels({name: (value,) for name, value in (swept | unset).items()})[0])

    def group_choices(self, axes: Sweep) -> Iterator[_GroupChoice]:
        grid = self.placement.topology.grid
        tiers = range(len(grid)) if isinstance(axes.tiers, str) else axes.tiers
        if tiers and max(tiers) >= len(grid):
            raise UserError(f"--tiers {max(tiers)}: the grid {format_grid(grid)} has tiers 0 to {len(grid) - 1}")
        strides = [int(stride) for stride in axes.values("stride")]
        if tiers and max(strides) > 1:
            raise UserError("--tiers and --stride both choose a group's ranks; give only one of them")
        for n, mode, stride in product(axes.devices, axes.values("groups"), strides):
            if n > 1 and stride > 1:
                yield self.strided_choice(n, mode, stride)
                continue
            for tier in tiers if tiers and n > 1 else (None,):
                if groups := self.placement.groups(n, tier, every=mode == "all"):
                    yield _GroupChoice(n, self.placement.tier(groups[0]), mode, 1, groups, "", self.budget(groups))
                else:
                    yield _GroupChoice(n, tier, mode, 1, [()], self.placement.why_no_group(n, tier))

    def strided_choice(self, n: int, mode: str, stride: int) -> _GroupChoice:
        groups = self.placement.strided_groups(n, stride, every=mode == "all")
        if not groups:
            return _GroupChoice(n, None, mode, stride, [()], self.placement.why_no_strided_group(n, stride))
        outermost = min(self.placement.tier(group) or 0 for group in groups)
        return _GroupChoice(n, outermost, mode, stride, groups, "", self.budget(groups))

    def budget(self, groups: list[Group]) -> int:
        return limits.memory_budget(
            self.inventory, [self.placement.locations[rank] for each in groups for rank in each]
        )

    def curve(self, curve: Case, choice: _GroupChoice, request: SizeRequest, expansion: str) -> Iterator[Result]:
        operation, n, matrix = OPERATIONS[curve.collective], choice.n, self.plan.matrices.get(curve.skew)
        obstacle = choice.obstacle or limits.curve_obstacle(self.inventory, curve)
        if matrix and len(matrix[0]) != n:
            raise UserError(
                f"{curve.skew}: counts for {plural(len(matrix[0]), 'rank')}, but a group has {n}; match --devices"
            )
        if not obstacle and curve.algorithm not in NOT_TREES:
            places = sorted(self.placement.locations[rank].place for rank in choice.groups[0])
            levels = shape_of(self.placement.topology.grid, places)[::-1]
            source = self.tree_files.get(curve.algorithm, curve.algorithm)
            tree = tree_for(source, self.plan.trees.get(curve.algorithm), levels)
            fit(tree, curve.collective, levels)
            if self.inventory.traits.ascend and sends_to_several(tree):
                self.note(
                    "HCCL runs the sends of a batch one after another, so a mesh or a parallel node uses one link "
                    "at a time; such trees look slower here than they would be inside HCCL"
                )
        members = self.members(choice)
        site = site_of(self.inventory, self.plan.topology.grid, env_values(curve.env), members)
        settings = site.settings
        if caution := operation.caution(curve, site):
            self.note(caution)
        tier_names = [self.plan.tier_name(choice.tier, group, settings) for group in members]
        # Groups that run together also share one communicator, for their barrier.
        communicators = [*members, [location for group in members for location in group]]
        if not obstacle and any(box16.is_unmatched(self.plan.topology, each, settings) for each in communicators):
            obstacle = box16.UNMATCHED
        shared = curve.case_fields()
        shared["tier_name"] = OVER_ROCE if OVER_ROCE in tier_names else tier_names[0]
        for size in operation.sizes(replace(request, matrix=matrix), DTYPES[curve.dtype].itemsize, n):
            fields, reason = shared | size._asdict(), obstacle
            if not obstacle:
                workload = self.plan.workload(Case(**fields))
                reason = hccl_modes.obstacle(workload.case, self.inventory, members) or limits.size_obstacle(
                    workload, self.inventory, site, choice.budget, self.plan.options.max_memory
                )
                fields["imbalance"] = operation.imbalance(workload)
            for group, tier_name in zip(choice.groups, tier_names, strict=True):
                fields["ranks"], fields["tier_name"] = group, tier_name
                yield Result(**fields, status="skipped" if reason else "planned", reason=reason, expansion=expansion)

    def algorithm(self, spelling: str) -> str:
        if spelling.lower() == "native":
            return "native"
        name, text = find_tree(spelling, self.request.locate("algorithm", spelling))
        if text is not None:
            if name in NOT_TREES or self.plan.trees.get(name, text) != text:
                name = spelling
            self.plan.trees[name], self.tree_files[name] = text, spelling
        return name

    def skew(self, spec: str) -> str:
        if skew.is_matrix_file(spec):
            self.plan.matrices[spec] = skew.read_matrix(self.request.locate("skew", spec))
            return spec
        if spec.lower() != "even":
            skew.parse_law(spec)
        return spec.lower()

    def note_buffer_size(self) -> None:
        largest: dict[str, int] = {}
        for row in self.plan.rows:
            if row.status == "planned" and not OPERATIONS[row.collective].over_host_link:
                largest[row.env] = max(largest.get(row.env, 0), row.size_bytes)
        exceeded = {}
        for env, size in largest.items():
            settings = self.inventory.settings | env_values(env)
            megabytes = buffsize_mb(settings)
            if (self.inventory.traits.ascend or settings.get("HCCL_BUFFSIZE")) and size > megabytes << 20:
                exceeded[megabytes] = size
        self.plan.notes += [
            f"sizes up to {format_size(size)} exceed HCCL_BUFFSIZE={megabytes} (MB), where HCCL may slow down"
            for megabytes, size in exceeded.items()
        ]
