"""Recognises the launcher that started this process, from its environment variables or a hostfile."""

import contextlib
import os
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.host import own_name
from hccl_bench.ranks.launchers.hostfile import MAX_HOSTS, HostLine, expand_names, own_line, read_hostfile

MAX_JOB_RANKS = 1 << 17
SSH = "ssh"  # the launcher whose lead starts the hosts, and is none of them


@dataclass(frozen=True)
class _Convention:
    name: str
    rank: str
    world: str
    local_rank: str
    local_world: str = ""
    marker: str = ""  # a variable that must be set too


# Innermost first: torchrun or mpirun may itself run inside a Slurm step.
_CONVENTIONS = (
    _Convention("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", marker="TORCHELASTIC_RUN_ID"),
    _Convention("openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    _Convention("mpich", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", marker="MPI_LOCALNRANKS"),
    # A batch script has SLURM_PROCID too, but only srun makes a step.
    _Convention("slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    _Convention("slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", marker="SLURM_STEP_ID"),
    _Convention("mpich", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    _Convention("environment", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
)  # fmt: skip


# What tells a launcher's jobs apart.
_JOB_VARIABLES = {
    "torchrun": ("TORCHELASTIC_RUN_ID",),
    "openmpi": ("PMIX_NAMESPACE",),
    "slurm": ("SLURM_JOB_ID", "SLURM_STEP_ID"),
    "ascendjob": ("MINDX_TASK_ID",),
    "environment": ("VC_MASTER_HOSTS",),  # Volcano names its pods after the job
}
_HOST_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


@dataclass(frozen=True)
class Launcher:
    """`rank` and `world` count the processes that were started. With `per_host`, those are hosts."""

    name: str
    rank: int
    world: int
    local_rank: int | None = None
    one_host: bool = False
    rank_variable: str = ""  # set where the launcher's own process is our ancestor
    per_host: bool = False
    job: str = ""  # the launcher's id for the job, where it has one
    hosts: tuple[str, ...] = ()  # their names, in order, where the launcher tells them
    hostfile_lines: tuple[HostLine, ...] = ()
    devices: int | None = None  # the devices that the launcher has given this host
    on_host: str | None = None  # the template of --on-host

    @property
    def supervisors(self) -> range:
        """Returns the numbers of the processes that can have ranks."""
        return range(1 if self.name == SSH else 0, self.world)

    @property
    def slots(self) -> int | None:
        """Returns the number of ranks that a hostfile gives this host."""
        return self.hostfile_lines[self.rank].slots if self.name == "hostfile" else None

    @property
    def not_for_workers(self) -> tuple[str, ...]:
        """These variables describe the host, and torch-npu would take them for a rank's."""
        return _HOST_VARIABLES if self.per_host else ()

    def parent(self) -> psutil.Process | None:
        """Returns the launcher's own process on this host: the nearest ancestor that is not part of this rank."""
        if not self.rank_variable:
            return None
        own = [os.environ.get(name) for name in self._marks()]
        for ancestor in psutil.Process().parents():
            with contextlib.suppress(psutil.Error):  # another user's, as Slurm's daemon is
                environment = ancestor.environ()
                if [environment.get(name) for name in self._marks()] == own:
                    continue
            return ancestor
        return None

    def _marks(self) -> list[str]:
        return [self.rank_variable, "SLURM_STEP_ID", "TORCHELASTIC_RUN_ID"]


def detect(
    environment: Mapping[str, str] = os.environ, per_host: bool = False, hostfile: Path | None = None
) -> Launcher | None:
    """Returns this process's launcher. It has none if it was started by hand, or as srun's only task."""
    if hostfile:
        return _from_hostfile(hostfile, environment, _by_convention(environment, per_host=True))
    launcher = _by_convention(environment, per_host) or _modelarts_or_volcano(environment, per_host)
    if not launcher:
        _refuse_half_a_convention(environment)
        return None
    job = _job_id(launcher, environment)
    return replace(launcher, job=launcher.job or job, hosts=launcher.hosts or _host_names(environment, launcher))


def _job_id(launcher: Launcher, environment: Mapping[str, str]) -> str:
    """Returns the launcher's id for the job. MPICH has none, but tells only its own ranks where their lead is."""
    if launcher.name == "mpich" and not environment.get("MASTER_ADDR"):
        return "mpirun"
    return ".".join(environment[name] for name in _JOB_VARIABLES.get(launcher.name, ()) if name in environment)


def _number(environment: Mapping[str, str], name: str) -> int:
    if not (environment[name].isdecimal() and len(environment[name]) < 10):
        raise UserError(f"{name}={environment[name][:60]!r} is not a whole number; correct or unset it")
    return int(environment[name])


def _by_convention(environment: Mapping[str, str], per_host: bool) -> Launcher | None:
    for convention in _CONVENTIONS:
        needed = (convention.rank, convention.world, convention.marker or convention.rank)
        if all(name in environment for name in needed):
            rank, world = _number(environment, convention.rank), _number(environment, convention.world)
            if rank >= world:
                raise UserError(f"{convention.rank}={rank} is outside {convention.world}={world}")
            by_hand = convention.name == "environment"
            ascendjob = by_hand and _is_ascendjob(environment)
            limit, unit = (MAX_HOSTS, "hosts") if per_host and not ascendjob else (MAX_JOB_RANKS, "ranks")
            if world > limit:
                raise UserError(f"{convention.world}={world} is more than the limit of {limit:,} {unit}; correct it")
            if ascendjob:
                return _ascendjob(environment, rank, world)
            own_ranks = not per_host and environment.get("WORLD_SIZE", str(world)) != str(world)
            if convention.name == "slurm" and (world == 1 or own_ranks):
                continue  # the task is a shell or a script, and what it starts are the ranks
            if world == 1 and by_hand:
                return None
            local_rank = _number(environment, convention.local_rank) if convention.local_rank in environment else None
            if per_host and local_rank:
                raise UserError(
                    f"{convention.local_rank} is {local_rank}, but --per-host and --hostfile need one process on each "
                    "host; start only one, or leave the option out"
                )
            one_host = environment.get(convention.local_world) == str(world)
            if convention.name == "slurm":
                one_host = environment.get("SLURM_STEP_NUM_NODES", environment.get("SLURM_NNODES")) == "1"
            variable = "" if by_hand else convention.rank
            return Launcher(convention.name, rank, world, local_rank, one_host, variable, per_host)
    return None


def _is_ascendjob(environment: Mapping[str, str]) -> bool:
    """Recognises an AscendJob by its LOCAL_RANK, which lists all of a pod's ranks. With one NPU it is a plain 0."""
    alone = "MINDX_TASK_ID" in environment and environment.get("LOCAL_WORLD_SIZE") == "1"
    return alone or bool(re.fullmatch(r"\d+(,\d+)+", environment.get("LOCAL_RANK", "")))


def _ascendjob(environment: Mapping[str, str], pod: int, npus: int) -> Launcher:
    """RANK counts the pods, but WORLD_SIZE counts the NPUs."""
    devices = environment.get("LOCAL_RANK", "").count(",") + 1
    if npus % devices or pod >= npus // devices:
        raise UserError(
            f"RANK={pod} and WORLD_SIZE={npus} do not fit pods of {devices} NPUs, which LOCAL_RANK lists; "
            "leave these variables as the operator sets them"
        )
    return Launcher("ascendjob", pod, npus // devices, per_host=True, devices=devices)


def _modelarts_or_volcano(environment: Mapping[str, str], per_host: bool) -> Launcher | None:
    """ModelArts and Volcano both set the variables of Volcano's svc and env plug-ins."""
    lists = [value for name, value in environment.items() if re.fullmatch(r"VC_\w+_HOSTS", name)]
    modelarts = "MA_NUM_HOSTS" in environment and "VC_WORKER_HOSTS" in environment
    if "VC_TASK_INDEX" not in environment or not (modelarts or (per_host and lists)):
        return None
    if not modelarts and len(lists) > 1:
        raise UserError("this Volcano job has several tasks; give it the pytorch plug-in, which numbers their pods")
    listed = environment["VC_WORKER_HOSTS"] if modelarts else lists[0]
    hosts, index = tuple(expand_names(listed)), _number(environment, "VC_TASK_INDEX")
    if index >= len(hosts):
        raise UserError(f"VC_TASK_INDEX={index} is outside the job's {len(hosts)} hosts")
    devices = _number(environment, "MA_NUM_GPUS") if modelarts and "MA_NUM_GPUS" in environment else None
    name = "modelarts" if modelarts else "volcano"
    return Launcher(name, index, len(hosts), per_host=True, job=listed, hosts=hosts, devices=devices or None)


def _from_hostfile(path: Path, environment: Mapping[str, str], outer: Launcher | None) -> Launcher:
    """Finds this host in a hostfile. `outer` is the launcher that has started one process on each host, if any."""
    lines = read_hostfile(path)
    index, hosts = own_line(path, lines), tuple(line.name for line in lines)
    variable = outer.rank_variable if outer else ""
    return Launcher(
        "hostfile", index, len(hosts), rank_variable=variable, per_host=True,
        job=_job_id(outer, environment) if outer and outer.world == len(hosts) else "",
        hosts=hosts, hostfile_lines=lines,
    )  # fmt: skip


def over_ssh(hostfile: Path | None, on_host: str | None) -> Launcher:
    """Returns the launcher of a lead that starts the hosts itself. It is number 0, and the hosts count from 1."""
    if not hostfile:
        raise UserError("--ssh starts the hosts of a hostfile; add --hostfile FILE")
    if on_host is not None and "{}" not in on_host:
        raise UserError("--on-host needs {} in the place of hccl-bench's command, as in 'docker exec -i train {}'")
    if on_host is not None and "/{}" in on_host:
        raise UserError("in --on-host, {} is a whole command; to name its folder, write 'PATH=FOLDER:$PATH {}'")
    outer = _by_convention(os.environ, per_host=False)
    if outer and outer.rank_variable and outer.world > 1:
        raise UserError(f"--ssh starts the hosts itself, but {outer.name} has started this command; leave one out")
    lines = read_hostfile(hostfile)
    hosts = (own_name(), *(line.name for line in lines))
    return Launcher(SSH, 0, len(hosts), per_host=True, hosts=hosts, hostfile_lines=lines, on_host=on_host)


def _host_names(environment: Mapping[str, str], launcher: Launcher) -> tuple[str, ...]:
    if launcher.name == "ascendjob" and (job := re.fullmatch(r"(.+)-(master|worker)-\d+", socket.gethostname())):
        return (f"{job[1]}-master-0", *(f"{job[1]}-worker-{index}" for index in range(launcher.world - 1)))
    if launcher.name == "environment" and "VC_MASTER_HOSTS" in environment:  # Volcano's pytorch plug-in
        pods = expand_names(f"{environment['VC_MASTER_HOSTS']},{environment.get('VC_WORKER_HOSTS', '')}")
        return tuple(pods) if len(pods) == launcher.world else ()
    if launcher.name in ("mpich", "openmpi"):  # mpirun may use other hosts than Slurm's, in another order
        return ()
    names = ("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
    return tuple(expand_names(next((environment[name] for name in names if name in environment), "")))


def slurm_switch(environment: Mapping[str, str]) -> str:
    """Returns this host's leaf switch or block, or ''. Slurm lists the switches from the top, and then the node."""
    parts = environment.get("SLURM_TOPOLOGY_ADDR", "").split(".")
    kinds = environment.get("SLURM_TOPOLOGY_ADDR_PATTERN", "").split(".")
    above = parts[: kinds.index("node")] if "node" in kinds else parts[:-1]  # a node's own name may have dots
    return above[-1][:200] if above else ""


def _refuse_half_a_convention(environment: Mapping[str, str]) -> None:
    if "RANK" in environment and "WORLD_SIZE" in environment:
        return
    for present, absent in (
        ("RANK", "WORLD_SIZE"),
        ("WORLD_SIZE", "RANK"),
        ("PMIX_RANK", "WORLD_SIZE"),
        ("PMI_ID", "WORLD_SIZE"),
    ):
        if present in environment and (present, environment[present]) != ("WORLD_SIZE", "1"):
            raise UserError(f"{present} is set but {absent} is not; set both RANK and WORLD_SIZE, or unset {present}")
