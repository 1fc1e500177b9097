"""Fits a tree to a collective and a grid by following ownership from node to node.

On a grid, the slots that a rank owns are those of the ranks that differ from it only on some
levels, so that set of levels describes the ownership of every rank at once.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import prod

from hccl_bench.base.errors import UserError
from hccl_bench.base.units import format_ranks
from hccl_bench.operations.trees.tree import Leaf, Node, Parallel, Sequence, label, leaves


@dataclass(frozen=True)
class Ownership:
    spans: frozenset[int]  # the levels across which a rank holds slots
    reduced: frozenset[int] = frozenset()  # the levels already reduced over


@dataclass(frozen=True)
class Split:
    """The ownership after a parallel node whose children end with different ownerships."""

    ratio: tuple[int, ...]
    parts: tuple["Ownership | Split", ...]


@dataclass(frozen=True, kw_only=True)
class FittedLeaf(Leaf):
    """A leaf whose op is known, and whose ownership before and after it is known too."""

    active: tuple[int, ...]  # its levels that hold more than one rank
    before: Ownership
    after: Ownership


@dataclass(frozen=True)
class Algorithm:
    collective: str
    sizes: tuple[int, ...]  # ranks on each level, innermost first
    root: Node  # every leaf is a FittedLeaf, and every Parallel has a ratio

    @property
    def ranks(self) -> int:
        return prod(self.sizes)

    def across(self, rank: int, levels: Iterable[int]) -> list[int]:
        """Returns the ranks that differ from `rank` only on these levels, in rising order."""
        found = [rank]
        for level in sorted(levels):
            stride, size = prod(self.sizes[:level]), self.sizes[level]
            own = rank // stride % size
            found = [other + (index - own) * stride for index in range(size) for other in found]
        return found

    def describe(self, state: Ownership | Split) -> str:
        """Returns the slots that rank 0 owns."""
        if isinstance(state, Split):
            return " | ".join(self.describe(part) for part in state.parts)
        return f"[{format_ranks(self.across(0, state.spans), most=4)}]"


def fit(tree: Node, collective: str, sizes: tuple[int, ...], name: str = "") -> Algorithm:
    """Returns the tree as it will run. If a node's ownership does not fit, the error names that node."""
    algorithm = Algorithm(collective, sizes, tree)
    walk = _Walk(algorithm, name)
    every = frozenset(level for level, size in enumerate(sizes) if size > 1)
    start = Ownership(frozenset() if collective == "allgather" else every)
    if not next(leaves(tree)).op:
        tree = _as_op(tree, "allgather" if collective == "allgather" else "reducescatter")
        if collective == "allreduce":
            scatter = walk.whole(tree, start, Ownership(frozenset(), every))
            tree = Sequence((scatter, _as_op(scatter, "allgather", backwards=True)))
    end = Ownership(
        spans=frozenset() if collective == "reducescatter" else every,
        reduced=frozenset() if collective == "allgather" else every,
    )
    return replace(algorithm, root=walk.whole(tree, start, end))


def _as_op(node: Node, op: str, backwards: bool = False) -> Node:
    if isinstance(node, Leaf):
        return Leaf(node.planner, node.levels, op, node.where)
    children = tuple(_as_op(child, op, backwards) for child in node.children)
    return replace(node, children=children[::-1] if backwards and isinstance(node, Sequence) else children)


@dataclass
class _Walk:
    algorithm: Algorithm
    name: str

    def error(self, node: Node, problem: str) -> UserError:
        grid = ",".join(map(str, reversed(self.algorithm.sizes)))
        return UserError(
            f"{node.where or self.name}: '{label(node)}' {problem} ({self.algorithm.collective}, grid {grid})"
        )

    def whole(self, tree: Node, start: Ownership, end: Ownership) -> Node:
        fitted, state = self.node(tree, start)
        if state == end:
            return fitted
        owns, wanted = self.algorithm.describe(state), self.algorithm.describe(end)
        if isinstance(state, Split):
            raise self.error(tree, f"ends with parts that own {owns} on rank 0; each must own {wanted}")
        level = min(state.spans ^ end.spans | state.reduced ^ end.reduced)
        if owns == wanted:
            raise self.error(tree, f"never reduces over level {level}; add a reducescatter and an allgather there")
        raise self.error(tree, f"ends with rank 0 owning {owns}, not {wanted}; add a leaf on level {level}")

    def node(self, node: Node, state: Ownership | Split) -> tuple[Node, Ownership | Split]:
        if isinstance(node, Sequence):
            children = []
            for child in node.children:
                fitted, state = self.node(child, state)
                children.append(fitted)
            return replace(node, children=tuple(children)), state
        if isinstance(state, Split) and (isinstance(node, Leaf) or len(node.children) != len(state.parts)):
            owns = self.algorithm.describe(state)
            raise self.error(
                node, f"follows parts that own {owns} on rank 0; use a parallel of {len(state.parts)} here"
            )
        if isinstance(node, Parallel):
            return self.parallel(node, state)
        assert isinstance(state, Ownership)
        fitted = self.leaf(node, state)
        return fitted, fitted.after

    def parallel(self, node: Parallel, state: Ownership | Split) -> tuple[Node, Ownership | Split]:
        count = len(node.children)
        before = state if isinstance(state, Split) else Split(node.ratio or (1,) * count, (state,) * count)
        ratio = before.ratio
        if node.ratio and any(a * sum(ratio) != b * sum(node.ratio) for a, b in zip(node.ratio, ratio, strict=True)):
            earlier = ":".join(map(str, ratio))
            raise self.error(
                node, f"continues parts split {earlier} that own {self.algorithm.describe(state)}; keep that ratio"
            )
        children, parts = zip(*map(self.node, node.children, before.parts), strict=True)
        agreed = len(set(parts)) == 1 and isinstance(parts[0], Ownership)
        return replace(node, children=children, ratio=ratio), parts[0] if agreed else Split(ratio, parts)

    def leaf(self, leaf: Leaf, state: Ownership) -> FittedLeaf:
        sizes, collective = self.algorithm.sizes, self.algorithm.collective
        levels = range(len(sizes)) if leaf.levels is None else leaf.levels
        if max(levels) >= len(sizes):
            raise self.error(leaf, f"needs more levels than the grid has; its outermost is level {len(sizes) - 1}")
        if collective not in (leaf.op, "allreduce"):
            raise self.error(leaf, "has no place in this collective")
        active = frozenset(level for level in levels if sizes[level] > 1)
        owns = self.algorithm.describe(state)
        if leaf.op == "allgather":
            if clash := active & state.spans:
                raise self.error(leaf, f"gathers level {min(clash)} again: rank 0 already owns {owns}")
            after = Ownership(state.spans | active, state.reduced)
        else:
            if clash := active & state.reduced:
                raise self.error(leaf, f"reduces level {min(clash)} again: rank 0 owns {owns}, already reduced over it")
            after = Ownership(state.spans - active, state.reduced | active)
        return FittedLeaf(
            leaf.planner, leaf.levels, leaf.op, leaf.where, active=tuple(active), before=state, after=after
        )
