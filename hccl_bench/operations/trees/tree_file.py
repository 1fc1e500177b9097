"""Users' trees, written in YAML."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from hccl_bench.base.errors import UserError, unknown
from hccl_bench.base.files import read_text
from hccl_bench.base.parsers import choice, listed, whole
from hccl_bench.base.schema import Schema
from hccl_bench.base.yaml_file import MAX_BYTES, Document, Place, parse_yaml, validate
from hccl_bench.operations.collectives import bare_name
from hccl_bench.operations.trees.peer_orders import PLANNERS
from hccl_bench.operations.trees.tree import BUILT_IN, Leaf, Node, Parallel, Sequence, built_in, leaves, to_json

MAX_DEPTH = 32
MAX_LEAVES = 256


def _levels(value: Any) -> Any:
    return None if str(value).lower() == "all" else listed(whole(0, 15))(value)


def _op(value: Any) -> Any:
    return choice("op", ("allgather", "reducescatter"))(bare_name(str(value)) or value)


class _NodeSchema(Schema):
    name: str | None = None
    description: str | None = None
    tree: dict[str, Any] | None = None
    planner: Annotated[str | None, BeforeValidator(choice("planner", PLANNERS))] = None
    level: Annotated[tuple[int, ...] | None, BeforeValidator(_levels)] = None
    op: Annotated[str | None, BeforeValidator(_op)] = None
    sequence: list[Any] | None = Field(None, min_length=1)
    parallel: list[Any] | None = Field(None, min_length=1)
    ratio: Annotated[tuple[int, ...] | None, BeforeValidator(listed(whole(1, 10**6), repeats=True))] = None

    SPELLINGS = {"levels": "level", "ratios": "ratio"}


def parse_tree(name: str, text: str) -> tuple[str | None, Node]:
    """Returns the name that the file gives its tree, if any, and the tree."""
    document = parse_yaml(name, text)
    root = _node(document, document.data, (), 0)
    found = list(leaves(root))
    if len(found) > MAX_LEAVES:
        raise UserError(f"{name}: more than the limit of {MAX_LEAVES} leaves")
    if any(leaf.op for leaf in found) and (bare := next((leaf for leaf in found if not leaf.op), None)):
        raise UserError(f"{bare.where}: this leaf has no op; give every leaf one, or none")
    return validate(_NodeSchema, document.data, document.describe).name, root


def _node(document: Document, data: Any, place: Place, depth: int) -> Node:
    where = document.where(place)
    if depth > MAX_DEPTH:
        raise UserError(f"{where}: the tree is deeper than the limit of {MAX_DEPTH}")
    node = validate(_NodeSchema, data, lambda inner: document.describe((*place, *inner)))
    kinds = [kind for kind in ("tree", "planner", "sequence", "parallel") if getattr(node, kind)]
    if len(kinds) != 1:
        raise UserError(f"{where}: a node needs exactly one of planner, sequence and parallel")
    kind = kinds[0]
    for key, owner in (("level", "planner"), ("op", "planner"), ("ratio", "parallel")):
        if getattr(node, key) and kind != owner:
            raise UserError(f"{document.where((*place, key))}: {key} belongs beside '{owner}'")
    if node.tree:
        return _node(document, node.tree, (*place, "tree"), depth + 1)
    if node.planner:
        return Leaf(node.planner, node.level and tuple(sorted(node.level)), node.op, where)
    children = tuple(_node(document, c, (*place, kind, i), depth + 1) for i, c in enumerate(getattr(node, kind)))
    if node.ratio and len(node.ratio) != len(children):
        raise UserError(f"{document.where((*place, 'ratio'))}: {len(node.ratio)} ratios for {len(children)} children")
    return Sequence(children, where) if node.sequence else Parallel(children, node.ratio, where)


def find_tree(spelling: str, path: Path) -> tuple[str, str | None]:
    """Returns a tree's name, with its YAML text unless it is built in."""
    if spelling.lower() in BUILT_IN:
        return spelling.lower(), None
    if not path.exists() and not path.suffix:
        raise unknown("algorithm", spelling, ["native", *BUILT_IN])
    text = read_text(path, MAX_BYTES)
    name = parse_tree(str(path), text)[0] or path.stem
    return path.name if name in BUILT_IN else name, text


def tree_for(name: str, text: str | None, sizes: tuple[int, ...]) -> Node:
    """Parses a user's tree from its YAML text, or else builds the built-in one for levels of these sizes."""
    return built_in(name, sizes) if text is None else parse_tree(name, text)[1]


@cache
def tree_as_json(name: str, text: str) -> str:
    return to_json(parse_tree(name, text)[1])
