"""Reads a comm_config.yaml. Keys that this program does not use are left alone."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.parsers import at, whole
from hccl_bench.base.yaml_file import Document, normal_key, read_yaml, validate
from hccl_bench.hardware.devices import DEVICES
from hccl_bench.hardware.topology import Tier, Topology, format_grid
from hccl_bench.plan.options import parse_grid

CONFIG_NAME = "comm_config.yaml"


class _Section(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, data: Any) -> Any:
        return {normal_key(key): value for key, value in data.items()} if isinstance(data, dict) else data


class _Tier(_Section):
    name: str
    bandwidth_gbps: float | None = Field(gt=0)
    latency_us: float | None = Field(ge=0)
    type: str


class _Topology(_Section):
    grid_shape: Annotated[tuple[int, ...], BeforeValidator(parse_grid)]
    tiers: dict[str, _Tier]

    @model_validator(mode="after")
    def _tiers_in_grid(self) -> "_Topology":
        for key in self.tiers:
            try:
                whole(0, len(self.grid_shape) - 1)(key)
            except UserError:
                raise at(
                    UserError(f"the grid {format_grid(self.grid_shape)} has no tier {key!r}"), "tiers", key
                ) from None
        return self


class _Mapping(_Section):
    kernel_type: str = Field(pattern=r"^\w+$")

    @model_validator(mode="before")
    @classmethod
    def _early_form(cls, data: Any) -> Any:
        return {"kernel_type": data} if isinstance(data, str) else data


class CommConfig(_Section):
    device: str
    cann_version: str
    collection_date: str
    topology: _Topology
    comm_operator_mappings: dict[str, _Mapping]

    def as_topology(self, text: str) -> Topology:
        tiers = {int(key): Tier(**tier.model_dump()) for key, tier in self.topology.tiers.items()}
        return Topology(self.topology.grid_shape, tiers, self.device, self.cann_version, text)


def parse_config(document: Document) -> CommConfig:
    return validate(CommConfig, document.data, document.describe)


def read_topology(path: Path) -> Topology:
    document = read_yaml(path / CONFIG_NAME if path.is_dir() else path)
    return parse_config(document).as_topology(document.text)


def find_topology(name: str, path: Path) -> Topology:
    """Returns what --config names: a built-in device, or the file or database folder at `path`."""
    if name.upper() in DEVICES:
        return DEVICES[name.upper()].topology
    if not path.exists() and "/" not in name and "." not in name:
        raise unknown("device", name, DEVICES)
    return read_topology(path)
