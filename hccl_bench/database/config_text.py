"""Writing comm_config.yaml, keeping the comments and unknown keys of the text that it starts from."""

import io
from collections.abc import Mapping
from datetime import date
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from hccl_bench.base.errors import UserError
from hccl_bench.base.yaml_file import normal_key
from hccl_bench.hardware.topology import Grid, Tier
from hccl_bench.operations.collectives import COLLECTIVES

GENERATED = "# Written by hccl-bench. Where a tier has no nominal figures, it has measured ones (see provenance.json)."


def blank_config() -> str:
    mappings = "".join(
        f"  {c.simulator_op}:\n    kernel_type: {c.kernel}\n    hccl_test_op: {c.name.removesuffix('v')}\n"
        for c in COLLECTIVES.values()
        if c.simulator_op
    )
    head = "device:\ncann_version:\ncollection_date:\ntopology:\n  grid_shape: []\n  tiers: {}\n"
    return f"{GENERATED}\n{head}comm_operator_mappings:\n{mappings}"


class ConfigText:
    def __init__(self, text: str) -> None:
        self._yaml = YAML()
        self._yaml.preserve_quotes, self._yaml.width = True, 4096
        try:
            self._data = self._yaml.load(text)
        except (YAMLError, ValueError) as error:
            raise UserError(
                f"the config cannot be rewritten: {str(error).splitlines()[0]}; put that value in quotes"
            ) from None

    def describe(self, device: str, version: str, grid: Grid) -> None:
        self._data[_key(self._data, "device")] = device
        self._data[_key(self._data, "cann_version")] = DoubleQuotedScalarString(version)
        self._data[_key(self._data, "collection_date")] = DoubleQuotedScalarString(date.today().isoformat())
        shape = CommentedSeq(grid)
        shape.fa.set_flow_style()
        key = _key(self._topology, "grid_shape")
        if self._topology[key] != shape:
            self._topology[key] = shape

    def tiers(self) -> set[int]:
        return set(map(int, self._topology[_key(self._topology, "tiers")]))

    def set_tiers(self, tiers: Mapping[int, Tier]) -> None:
        """Adds these tiers, or updates their two figures."""
        listed = self._topology[_key(self._topology, "tiers")]
        if not listed:
            listed.fa.set_block_style()
        for index, tier in sorted(tiers.items()):
            if (entry := listed.get(_key(listed, str(index)))) is None:
                entry = listed[index] = CommentedMap(vars(tier))
                entry.fa.set_flow_style()
            entry[_key(entry, "bandwidth_gbps")], entry[_key(entry, "latency_us")] = (
                tier.bandwidth_gbps,
                tier.latency_us,
            )

    @property
    def _topology(self) -> Any:
        return self._data[_key(self._data, "topology")]

    def text(self) -> str:
        out = io.StringIO()
        self._yaml.dump(self._data, out)
        return out.getvalue()


def _key(mapping: Any, name: str) -> Any:
    return next((key for key in mapping if normal_key(str(key)) == name), name)
