"""The Python files that hand a fitted device to msmodeling. Users' text enters them only as string literals."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from math import prod

from hccl_bench.database.link_fit import LinkFit, NetworkFit
from hccl_bench.database.link_speeds import LinkSpeed, host_link
from hccl_bench.hardware.topology import Grid, Topology

PROFILE_MODULE = "fitted_device"

LAUNCHER = f'''"""Written by hccl-bench. Runs msmodeling's text_generate with the fitted device beside this file."""

import os
import runpy
import sys

sys.path.append(os.getcwd())  # which may be the checkout
runpy.run_path(os.path.join(os.path.dirname(os.path.abspath(__file__)), "{PROFILE_MODULE}.py"))
runpy.run_module("cli.inference.text_generate", run_name="__main__")
'''


@dataclass(frozen=True)
class FittedDevice:
    name: str
    base: str  # the simulator's device, whose compute and memory it keeps
    source: str  # the database
    topology: Topology
    tiers: Mapping[int, int]  # for each tier of its grid, the database's number for it
    full_mesh: Collection[int]  # by the database's numbers
    fit: NetworkFit
    base_tiers: int
    speeds: Mapping[str, LinkSpeed]  # by operation

    @property
    def grid(self) -> Grid:
        return self.topology.grid

    def link(self, tier: int) -> LinkFit | None:
        return next((link for link in self.fit.links if link.tier == self.tiers[tier]), None)

    def base_tier(self, tier: int) -> int:
        """Returns the base device's tier that stands in for one without a fit. They match from the innermost."""
        return max(self.base_tiers - len(self.grid) + tier, 0)


def profile_text(device: FittedDevice) -> str:
    topologies = "".join(f"            {tier}: {_topology(device, tier)}\n" for tier in device.tiers)
    call_us = device.fit.call_us
    call_s = "BASE.static_cost.comm_op_cost_s" if call_us is None else f"{call_us / 1e6:.4g}"
    return f'''"""Written by hccl-bench: a device whose links are fitted to measured collectives.

simulate.py loads this file. msmodeling also loads it by itself from tensor_cast/device_profiles.
"""

from dataclasses import replace

import torch

from tensor_cast.device import CommGrid, DeviceProfile, InterconnectTopology, InterconnectType

MEASURED_IN = {device.source!a}
NAME = {device.name!a}
BASE = DeviceProfile.all_device_profiles[{device.base!a}]
HOST_LINK = {_host_fields(host_link(device.speeds))}

DEVICE = DeviceProfile.all_device_profiles.get(NAME) or replace(
    BASE,
    name=NAME,
    static_cost=replace(BASE.static_cost, comm_op_cost_s={call_s}),
    comm_grid=CommGrid(
        grid=torch.arange({prod(device.grid)}).reshape({", ".join(map(str, device.grid))}),
        topologies={{
{topologies}        }},
    ),
    **{{name: value for name, value in HOST_LINK.items() if hasattr(BASE, name)}},  # older releases lack them
)
'''


def _host_fields(link: LinkSpeed | None) -> str:
    if not link:
        return "{}"
    return (
        "{\n"
        f'    "host_bandwidth_bytes_ps": {link.gb_s * 1e9:.4g},\n'
        f'    "host_latency_s": {link.latency_us / 1e6:.4g},\n'
        '    "host_transfer_efficiency": 1.0,\n'
        "}"
    )


def _topology(device: FittedDevice, tier: int) -> str:
    if not (link := device.link(tier)):
        return f"BASE.comm_grid.topologies[{device.base_tier(tier)}],  # not measured"
    kind = "FULL_MESH" if link.tier in device.full_mesh else "CLOS"
    indent = " " * 12
    return (
        f"InterconnectTopology(  # off by {link.mean_error_percent}% on average, over {link.rows} rows\n"
        f"{indent}    bandwidth_bytes_ps={link.bandwidth_gbps * 1e9:.4g},\n"
        f"{indent}    latency_s={link.hop_latency_us / 1e6:.4g},\n"
        f"{indent}    comm_efficiency=1.0,\n"
        f"{indent}    type=InterconnectType.{kind},\n"
        f"{indent}),"
    )
