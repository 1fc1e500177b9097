"""Where a case would run, as far as the limits of an operation depend on it."""

from collections.abc import Mapping
from dataclasses import dataclass

Release = tuple[int, int]  # of torch-npu with its CANN, as the vendor numbers them: 7.1, 7.2, 7.3, 26.0
A2_MESH = 8  # devices that HCCS joins: a server, or one module of a 16-card server

NEEDS_7_2 = "torch-npu 7.2 and CANN 8.3, or later ones"
NEEDS_7_3 = "torch-npu 7.3 and CANN 8.5, or later ones"
NEEDS_26_0 = "torch-npu 26.0 and CANN 9.0, or later ones"


@dataclass(frozen=True)
class Site:
    family: str
    release: Release
    settings: Mapping[str, str]
    leaves_hccs: bool  # a group is on several meshes of an A2, or on several super-pods of an A3
    splits_mesh: bool  # such a group has only a part of an A2's mesh
    unequal_servers: bool  # a group on A3s has more ranks in one server, or more servers in one super-pod
