"""A proved algorithm tree: its shape, ownership, traffic and predicted time."""

from dataclasses import dataclass
from typing import Any

from rich.text import Text
from rich.tree import Tree

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_number, format_size, plural
from hccl_bench.documents.document import Block, Document, Heading, Paragraph, Table
from hccl_bench.documents.text import rendered
from hccl_bench.hardware.topology import Topology, format_grid
from hccl_bench.operations.trees.ownership import Algorithm, FittedLeaf
from hccl_bench.operations.trees.steps import Slots, Traffic
from hccl_bench.operations.trees.tree import Leaf, Node, label

_UNWRAPPED = 10_000
Links = list[tuple[float, float]]  # each level's latency in us and GB/s


def level_links(topology: Topology, sizes: tuple[int, ...]) -> Links:
    """Level 0 is the innermost tier."""
    links = []
    for level, size in enumerate(sizes):
        tier = topology.tiers.get(len(topology.grid) - 1 - level)
        if size > 1 and not (tier and tier.bandwidth_gbps):
            raise UserError(
                f"the config's grid {format_grid(topology.grid)} has no tier with figures for level {level}"
            )
        links.append((tier.latency_us or 0, tier.bandwidth_gbps or 1) if tier else (0, 1))
    return links


@dataclass(frozen=True)
class TreeFacts:
    name: str
    algorithm: Algorithm
    slots: Slots
    itemsize: int
    traffic: Traffic
    links: Links | None

    def _data(self) -> dict[str, Any]:
        algorithm, traffic = self.algorithm, self.traffic
        levels = [
            {"level": level, "ranks": size, "steps": traffic.level_steps(level), "bytes": traffic.level_bytes(level)}
            for level, size in enumerate(algorithm.sizes)
        ]
        return {
            "name": self.name, "collective": algorithm.collective, "grid": algorithm.sizes[::-1], "proved": True,
            "size_bytes": self.slots.count * self.itemsize, "steps": len(traffic.steps), "loops": len(self.slots.loops),
            "scratch_bytes": self.slots.scratch(algorithm.collective) * self.itemsize, "levels": levels,
            "tree": [{"node": node, "ownership": owns} for node, owns in self._rows()],
            "predicted_us": self.links and traffic.predict_us(self.links),
        }  # fmt: skip

    def document(self) -> Document:
        data = self._data()
        title = f"{self.name}: {data['collective']} of {format_size(data['size_bytes'])}"
        title += f" on the grid {format_grid(data['grid'])}"
        levels = [
            [*(str(each[key]) for key in ("level", "ranks", "steps")), format_size(each["bytes"])]
            for each in data["levels"]
        ]
        totals = f"{plural(data['steps'], 'step')} in {plural(data['loops'], 'loop')}, "
        totals += f"with {format_size(data['scratch_bytes'])} bytes of scratch."
        predicted = (
            f"Predicted time: {format_number(data['predicted_us'])} us."
            if self.links
            else "Give --config for a predicted time."
        )
        proved = (
            "Proved: sends match receives, nothing deadlocks, and every rank ends with each contribution exactly once."
        )
        blocks: list[Block] = [
            Heading(title),
            Table(["tree", "slots that rank 0 owns"], [list(node.values()) for node in data["tree"]], "<<"),
            Table(["level", "ranks", "steps", "bytes sent per rank"], levels, ">>>>"),
            Paragraph(totals),
            Paragraph(predicted),
        ]
        return Document(title, blocks, proved, data=data)

    def _rows(self) -> list[tuple[str, str]]:
        """Each node as it is drawn, with what rank 0 owns before and after it."""
        describe, ownership = self.algorithm.describe, []

        def add(parent: Tree, node: Node) -> Tree:
            branch = parent.add(Text(label(node)))
            ownership.append(
                f"{describe(node.before)} -> {describe(node.after)}" if isinstance(node, FittedLeaf) else ""
            )
            for child in () if isinstance(node, Leaf) else node.children:
                add(branch, child)
            return branch

        return list(zip(rendered(add(Tree(""), self.algorithm.root), _UNWRAPPED), ownership, strict=True))
