"""Proves an algorithm tree, and shows its shape, ownership, traffic and predicted time."""

import gc
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

from rich.text import Text
from rich.tree import Tree

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_number, format_size, plural
from hccl_bench.documents.document import Block, Document, Heading, Paragraph, Table
from hccl_bench.documents.text import rendered
from hccl_bench.hardware.topology import Grid, Topology, format_grid
from hccl_bench.operations.collective import Collective
from hccl_bench.operations.dtypes import Dtype
from hccl_bench.operations.operation import SizeRequest
from hccl_bench.operations.trees import ownership, proof, schedule, tree_file
from hccl_bench.operations.trees.ownership import Algorithm, FittedLeaf
from hccl_bench.operations.trees.steps import Slots, Traffic, traffic
from hccl_bench.operations.trees.tree import TREE_COLLECTIVES, Leaf, Node, label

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


MAX_PROOF_WORK = 5_000_000  # steps and transfers, over all ranks and loops


def _check_work(work: int) -> None:
    if work > MAX_PROOF_WORK:
        raise UserError(
            f"the proof would take more than the limit of {MAX_PROOF_WORK:,} steps and transfers; "
            "lower --grid or --size, or raise --ccl-buffer"
        )


def prove_tree(
    tree: str, collective: Collective, grid: Grid, *, topology: Topology | None, size: int, dtype: Dtype, ccl_bytes: int
) -> TreeFacts:
    """`tree` is a built-in name or a file. With a topology, the time is predicted too."""
    if collective.name not in TREE_COLLECTIVES:
        raise UserError(f"--collective: trees describe only {', '.join(TREE_COLLECTIVES)}")
    sizes, ranks = tuple(grid[::-1]), prod(grid)
    _check_work(ranks * (ranks - 1))  # the least that any tree needs
    name, text = tree_file.find_tree(tree, Path(tree))
    fitted = ownership.fit(tree_file.tree_for(tree if text else name, text, sizes), collective.name, sizes, name)
    size_bytes = collective.sizes(SizeRequest([size]), dtype.itemsize, ranks)[0].size_bytes
    slots = Slots(ranks, size_bytes // dtype.itemsize, ccl_bytes // dtype.itemsize)
    if not slots.chunk:
        raise UserError(f"--ccl-buffer is below the limit of one element for each of {ranks} ranks; raise it")
    # Ranks and loops are alike, so the first loop of one rank gives the work.
    first_loop = schedule.compile_rank(fitted, Slots(ranks, slots.chunk * ranks, slots.ccl_count), 0)
    _check_work(ranks * len(slots.loops) * sum(1 + len(step.sends) for step in first_loop))
    links = level_links(topology, sizes) if topology else None
    gc.disable()  # millions of small tuples, none in a cycle
    try:
        schedules = [schedule.compile_rank(fitted, slots, rank) for rank in range(ranks)]
        proof.prove(collective.name, slots, schedules)
        return TreeFacts(name, fitted, slots, dtype.itemsize, traffic(schedules, sizes, dtype.itemsize), links)
    finally:
        gc.enable()
