"""What `tune` measures: a step's cases with their weights, and the settings to try.

Those come from --env, or from the vendor's guide. Each costs a restart, so those that cannot matter are left out.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from hccl_bench.base.errors import UserError
from hccl_bench.cases.case import Case, CaseKey
from hccl_bench.cases.identity import case_identity
from hccl_bench.cases.result import Result
from hccl_bench.hardware.inventory import Inventory
from hccl_bench.hardware.known_settings import BUFFER_SIZE, EXPANSION_MODE, expansion_modes, on_ai_cpu
from hccl_bench.hardware.servers import crosses_roce
from hccl_bench.hardware.topology import Topology
from hccl_bench.operations.experts.shape import DEFAULT_BUFFSIZE_MB
from hccl_bench.plan.env_axis import Settings, env_labels, env_values
from hccl_bench.plan.plan import Plan
from hccl_bench.plan.planner import make_plan
from hccl_bench.plan.scenario import Request

_EXPANSION_MODES = {"A2": ("AIV", "HOST_TS"), "A3": ("AIV",), "950": ("AIV", "CCU_SCHED", "AI_CPU")}
_ALGORITHMS_BETWEEN_HOSTS = {"A2": ("ring", "H-D_R", "NHR", "pipeline"), "A3": ("ring", "NHR", "NB")}
_ALGORITHMS_BETWEEN_PODS = ("ring", "H-D_R", "NHR", "NB")
_A2_ALL_TO_ALL_ALGORITHMS = ("pairwise", "pipeline")
_QUEUE_PAIRS = "4"  # the middle of the range that the vendor advises

BUFFER_CAUTION = (
    f"each communicator takes twice {BUFFER_SIZE} of memory. vllm-ascend gives every group but the experts' a size "
    "of its own, so there a recommended value does not reach tensor parallelism"
)
MAX_CANDIDATES = 256
_SWEEP_NUMBER = "SWEEP"

Candidate = Mapping[str, str]  # the settings that it sets; the defaults set none


@dataclass(frozen=True)
class Traffic:
    largest_bytes: int
    across_hosts: bool
    collectives: frozenset[str] = frozenset()
    across_pods: bool = False  # an A3's group crosses RoCE; inside a super-pod, HCCS joins the hosts

    @property
    def has_all_to_all(self) -> bool:
        return any(name.startswith("alltoall") for name in self.collectives)


def documented_values(family: str, chip: str, traffic: Traffic, cann: str = "") -> dict[str, tuple[str, ...]]:
    """Returns the values to try for each setting. There are none for a family that the guide does not describe."""
    if family not in _EXPANSION_MODES:
        return {}
    values = {EXPANSION_MODE: _modes_to_try(family, chip, traffic, cann)}
    if traffic.largest_bytes > DEFAULT_BUFFSIZE_MB << 20:
        values[BUFFER_SIZE] = (str((traffic.largest_bytes >> 20) + 1),)
    if traffic.across_hosts and (algorithms := _algorithms(family, traffic)):
        values["HCCL_ALGO"] = algorithms
    if traffic.across_pods if family == "A3" else traffic.across_hosts:
        values["HCCL_RDMA_QPS_PER_CONNECTION"] = (_QUEUE_PAIRS,)
    return values


def _modes_to_try(family: str, chip: str, traffic: Traffic, cann: str) -> tuple[str, ...]:
    default = expansion_modes(family, cann)[0]
    modes = tuple(mode for mode in _EXPANSION_MODES[family] if mode != ("AI_CPU" if on_ai_cpu(default) else default))
    if family == "A2" and (traffic.has_all_to_all or "allgather" in traffic.collectives):
        modes += ("AI_CPU",)
    if chip.startswith("Ascend950DT") and not traffic.across_hosts:
        modes += ("CCU_MS",)
    return modes


def _algorithms(family: str, traffic: Traffic) -> tuple[str, ...]:
    values = [f"level0:NA;level1:{name}" for name in _ALGORITHMS_BETWEEN_HOSTS.get(family, ())]
    if family == "A2" and traffic.has_all_to_all:
        values += [f"alltoall=level0:NA;level1:{name}" for name in _A2_ALL_TO_ALL_ALGORITHMS]
    if traffic.across_pods:
        values += [f"level0:NA;level2:{name}" for name in _ALGORITHMS_BETWEEN_PODS]
    return tuple(values)


@dataclass(frozen=True)
class TuningPlan:
    request: Request
    inventory: Inventory
    topology: Topology | None
    step: Plan  # the cases, under no setting
    weights: dict[CaseKey, float]  # by `step_key`
    candidates: list[Candidate]  # besides the defaults

    @property
    def names(self) -> list[str]:
        return sorted({name for candidate in self.candidates for name in candidate})

    @property
    def weighted(self) -> bool:
        return any(sweep.calls_per_step for sweep in self.request.options.sweeps)

    @property
    def documented(self) -> bool:
        """Says whether the candidates are the vendor's, which change one setting each."""
        return not any(sweep.env for sweep in self.request.options.sweeps)

    def rows(self, candidate: Candidate) -> list[Result]:
        """Plans the step's cases under a candidate. The settings that only other candidates set are unset."""
        envs = [_as_env(candidate, self.names)] * len(self.request.options.sweeps)
        return make_plan(_with_envs(self.request, envs), self.inventory, self.topology).rows


def _as_env(candidate: Candidate, names: Iterable[str]) -> Settings:
    return {name: (candidate.get(name, ""),) for name in names}


def step_key(case: Case) -> CaseKey:
    """Returns a key that is equal for a case under any setting, and in any timing to which it may fall back."""
    return case_identity(case, ignoring=("env", "timing"))


def plan_tuning(request: Request, inventory: Inventory, topology: Topology | None) -> TuningPlan:
    settled = {"no_db": True, "check": True, "keep_going": True, "soak": None, "refine": None}
    request = replace(request, options=request.options.model_copy(update=settled))
    sweeps = request.options.sweeps
    bare: list[Settings] = [{} for _ in sweeps]
    step = make_plan(_with_envs(request, bare), inventory, topology)
    if not step.cases:
        raise UserError(f"there is nothing to tune, as every case is skipped (the first: {step.rows[0].reason})")
    candidates = _given(request) if any(sweep.env for sweep in sweeps) else _documented(step, inventory)
    # Times can be compared only within one timing, so the default timing must suit every candidate.
    names = {name for candidate in candidates for name in candidate}
    labels = (label for candidate in ({}, *candidates) for label in env_labels(_as_env(candidate, names)))
    request = replace(request, compared_envs=tuple(labels))
    step = make_plan(_with_envs(request, bare), inventory, topology)
    if skipped := [row for row in step.rows if row.status == "skipped"]:
        step.notes.append(
            f"{len(skipped):,} of the cases cannot run, and do not count (the first: {skipped[0].reason})"
        )
    if 0 < sum(sweep.calls_per_step is None for sweep in sweeps) < len(sweeps):
        step.notes.append("some sweeps have no calls_per_step, so each of their sizes counts once")
    if any(BUFFER_SIZE in candidate for candidate in candidates):
        step.notes.append(BUFFER_CAUTION)
    return TuningPlan(request, inventory, topology, step, _weights(request, inventory, topology), candidates)


def _with_envs(request: Request, envs: list[Settings]) -> Request:
    sweeps = tuple(
        sweep.model_copy(update={"env": env}) for sweep, env in zip(request.options.sweeps, envs, strict=True)
    )
    return replace(request, options=request.options.model_copy(update={"sweeps": sweeps}))


def _weights(request: Request, inventory: Inventory, topology: Topology | None) -> dict[CaseKey, float]:
    """Counts how often a step sends each case. Sweeps add up, and groups that run at once share a call."""
    sweeps = request.options.sweeps
    # A plan does not say which sweep a case came from, so each gets its number as a setting.
    numbered = _with_envs(request, [{_SWEEP_NUMBER: (str(number),)} for number in range(len(sweeps))])
    cases = make_plan(numbered, inventory, topology).cases
    together = Counter(replace(case, ranks=()) for case in cases)
    weights: dict[CaseKey, float] = {}
    for case in cases:
        calls = sweeps[int(env_values(case.env)[_SWEEP_NUMBER])].calls_per_step or 1
        weights[step_key(case)] = weights.get(step_key(case), 0) + calls / together[replace(case, ranks=())]
    return weights


def _given(request: Request) -> list[Candidate]:
    """Returns every combination of the values of --env."""
    candidates: list[Candidate] = []
    for sweep in request.options.sweeps:
        if sweep.value_count("env") > MAX_CANDIDATES:
            raise UserError(f"--env gives more than the limit of {MAX_CANDIDATES} combinations; try fewer values")
        if unusable := [name for name, values in sweep.env.items() if "\0" in "".join(values)]:
            raise UserError(f"a value of {unusable[0]} holds a NUL character, which no variable can hold; remove it")
        for label in env_labels(sweep.env):
            candidate = {name: value for name, value in env_values(label).items() if value}
            if candidate and candidate not in candidates:
                candidates.append(candidate)
    if not candidates:
        raise UserError("--env gives only empty values, which are the defaults; give a value to try, as in NAME=a,b")
    return candidates


def _documented(step: Plan, inventory: Inventory) -> list[Candidate]:
    groups = {case.ranks for case in step.cases}
    traffic = Traffic(
        largest_bytes=max(case.size_bytes for case in step.cases),
        across_hosts=any(len({step.location_of[rank].host for rank in group}) > 1 for group in groups),
        collectives=frozenset(case.collective for case in step.cases),
        across_pods=step.family == "A3"
        and any(crosses_roce([step.location_of[rank] for rank in group], inventory.settings) for group in groups),
    )
    documented = documented_values(inventory.family, inventory.chip, traffic, inventory.versions.get("cann", ""))
    if not documented:
        raise UserError(
            f"no settings are known to try for {inventory.backend} on {inventory.chip}; name some with --env NAME=a,b"
        )
    return [{name: value} for name, values in documented.items() for value in values]
