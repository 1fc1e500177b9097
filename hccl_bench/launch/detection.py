"""Recognises the launcher that started this process, from its environment variables."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass

import psutil

from hccl_bench.base.errors import UserError


@dataclass(frozen=True)
class _Convention:
    name: str
    rank: str
    world: str
    local_rank: str
    local_world: str = ""
    sign: str = ""  # must be set too


# Innermost first: torchrun or mpirun may itself run inside a Slurm step.
_CONVENTIONS = (
    _Convention("torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", sign="TORCHELASTIC_RUN_ID"),
    _Convention("openmpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    _Convention("mpich", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", sign="MPI_LOCALNRANKS"),
    # A batch script has SLURM_PROCID too, but only srun makes a step.
    _Convention("slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"),
    _Convention("slurm", "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", sign="SLURM_STEP_ID"),
    _Convention("mpich", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    _Convention("environment", "RANK", "WORLD_SIZE", "LOCAL_RANK"),
)  # fmt: skip


@dataclass(frozen=True)
class Launcher:
    name: str
    rank: int
    world: int
    local_rank: int | None
    one_host: bool
    rank_variable: str

    def parent(self) -> psutil.Process | None:
        """The launcher's own process on this host: the nearest ancestor that is not part of this rank."""
        if self.name == "environment":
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


def detect(environment: Mapping[str, str] = os.environ) -> Launcher | None:
    """None for a process started by hand, or as srun's only task: it starts its own ranks."""

    def number(name: str) -> int:
        if not environment[name].isdecimal():
            raise UserError(f"{name}={environment[name]!r} is not a whole number; correct or unset it")
        return int(environment[name])

    for convention in _CONVENTIONS:
        if all(name in environment for name in (convention.rank, convention.world, convention.sign or convention.rank)):
            rank, world = number(convention.rank), number(convention.world)
            if rank >= world:
                raise UserError(f"{convention.rank}={rank} is outside {convention.world}={world}")
            if convention.name == "slurm" and (world == 1 or environment.get("WORLD_SIZE", str(world)) != str(world)):
                continue  # the task is a shell or a script, and what it starts are the ranks
            if world == 1 and convention.name == "environment":
                return None
            local_rank = number(convention.local_rank) if convention.local_rank in environment else None
            one_host = environment.get(convention.local_world) == str(world)
            if convention.name == "slurm":
                one_host = environment.get("SLURM_STEP_NUM_NODES", environment.get("SLURM_NNODES")) == "1"
            return Launcher(convention.name, rank, world, local_rank, one_host, convention.rank)
    for present, absent in (
        ("RANK", "WORLD_SIZE"),
        ("WORLD_SIZE", "RANK"),
        ("PMIX_RANK", "WORLD_SIZE"),
        ("PMI_ID", "WORLD_SIZE"),
    ):
        if present in environment and (present, environment[present]) != ("WORLD_SIZE", "1"):
            raise UserError(f"{present} is set but {absent} is not; set both RANK and WORLD_SIZE, or unset {present}")
    return None
