"""Reads the options of `model`, from the command line or from Python."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.files import user_path
from hccl_bench.base.parsers import Parser, choice, listed, parsed, size, whole
from hccl_bench.database.coverage import find_simulated
from hccl_bench.models.engines.registry import ENGINES
from hccl_bench.models.machines import MachineOptions
from hccl_bench.operations.dtypes import find_dtype
from hccl_bench.plan.options import MAX_RANKS, parse_grid

MAX_TOKENS = 1 << 24


@dataclass(frozen=True)
class StepOptions:
    """Says how a config's model is served or trained. An empty list or None means that the flag was not given."""

    tp: tuple[int, ...] = ()
    dp: tuple[int, ...] = ()
    ep: tuple[int, ...] = ()
    pp: tuple[int, ...] = ()
    devices: tuple[int, ...] = ()
    tokens: tuple[int, ...] = ()
    sequences: int | None = None
    dispatch_dtype: str | None = None
    engine: str | None = None
    cp: tuple[int, ...] = ()
    sequence_parallel: bool | None = None
    micro_batches: int | None = None
    zero: int | None = None
    mc2_tokens: int | None = None
    weight_bits: int | None = None
    context: int | None = None
    transfer: str | None = None
    to_tp: int | None = None

    def given(self) -> list[str]:
        """Returns the names of the fields whose flags were given."""
        return [name for name, value in vars(self).items() if value not in ((), None)]


def flag(field: str) -> str:
    return f"--{field.replace('_', '-')}"


def _switch(value: Any) -> bool | None:
    if not isinstance(value, bool):
        raise UserError("takes True or False")
    return value or None


_STEP: dict[str, Parser] = {
    **dict.fromkeys(("tp", "dp", "ep", "pp", "cp", "devices"), listed(whole(1, MAX_RANKS))),
    **dict.fromkeys(("sequences", "micro_batches", "mc2_tokens", "context"), whole(1, MAX_TOKENS)),
    "tokens": listed(whole(1, MAX_TOKENS)),
    "dispatch_dtype": lambda name: find_dtype(str(name)).name,
    "engine": choice("engine", ENGINES),
    "sequence_parallel": _switch,
    "zero": whole(0, 1),
    "weight_bits": whole(1, 32),
    "transfer": choice("transfer", ("kv", "weights")),
    "to_tp": whole(1, MAX_RANKS),
}
_MACHINES: dict[str, Parser] = {
    "db": lambda folders: list(map(user_path, [folders] if isinstance(folders, str) else folders)),
    "device_name": lambda name: find_simulated(str(name)),
    "grid": parse_grid,
    "device_memory": size,
}


def parse_options(typed: Mapping[str, Any]) -> tuple[StepOptions, MachineOptions]:
    """The keys are the flags' names with underscores. None counts as not given."""
    if strange := [name for name in typed if name not in _STEP | _MACHINES]:
        raise unknown("option", strange[0], _STEP | _MACHINES)
    step, machines = (
        {name: parsed(flag(name), typed[name], parse) for name, parse in parsers.items() if typed.get(name) is not None}
        for parsers in (_STEP, _MACHINES)
    )
    return StepOptions(**step), MachineOptions(**machines)
