import json
import random
from math import prod
from pathlib import Path

import pytest

from hccl_bench.base.errors import UserError
from hccl_bench.operations.trees import peer_orders
from hccl_bench.operations.trees.ownership import fit
from hccl_bench.operations.trees.proof import ProofError, prove
from hccl_bench.operations.trees.schedule import compile_rank
from hccl_bench.operations.trees.steps import CCL, Slots, traffic
from hccl_bench.operations.trees.tree import BUILT_IN, TREE_COLLECTIVES, Leaf, Parallel, Sequence
from hccl_bench.operations.trees.tree_file import tree_for
from tests.support.product import ONCE, bench, column, refused, results

OUTER_FIRST = """sequence:
  - {planner: nhr, level: 1}
  - parallel: [{planner: mesh, level: 0}, {planner: ring, level: 0}]
    ratio: [1, 2]
"""


def schedules(tree, collective, sizes, count, ccl=1 << 50):
    algorithm, slots = fit(tree, collective, sizes), Slots(prod(sizes), count, ccl)
    return slots, [compile_rank(algorithm, slots, rank) for rank in range(slots.ranks)]


def random_tree(rng, levels, depth=0):
    """A tree that covers exactly these levels."""
    shape = rng.choice(["leaf", "sequence", "parallel", "crossed"]) if depth < 3 else "leaf"
    rng.shuffle(levels := list(levels))
    ratio = (rng.randint(1, 5), rng.randint(1, 5))

    def over(*parts):
        return tuple(random_tree(rng, part, depth + 1) for part in parts)

    if shape == "parallel":
        return Parallel(over(levels, levels), ratio)
    if shape == "leaf" or len(levels) == 1:
        return Leaf(rng.choice(list(peer_orders.PLANNERS)), tuple(sorted(levels)))
    cut = rng.randrange(1, len(levels))
    a, b = levels[:cut], levels[cut:]
    return Sequence(over(a, b) if shape == "sequence" else (Parallel(over(a, b), ratio), Parallel(over(b, a))))


@pytest.mark.parametrize("seed", range(8))
def test_random_trees_grids_and_counts_are_right_within_the_buffer(seed):
    rng = random.Random(seed)
    for _ in range(40):
        sizes = rng.choice([(1,), (7,), (2, 3), (5, 2), (1, 4), (2, 1, 3), (2, 2, 2), (2, 3, 1, 2)])
        n, collective = prod(sizes), rng.choice(TREE_COLLECTIVES)
        tree = (
            random_tree(rng, range(len(sizes)))
            if rng.random() < 0.7
            else tree_for(rng.choice(list(BUILT_IN)), None, sizes)
        )
        count = rng.randint(1, 30 * n) if collective == "allreduce" else n * rng.randint(1, 30)
        ccl = n * rng.randint(5, 40)
        slots, compiled = schedules(tree, collective, sizes, count, ccl)
        prove(collective, slots, compiled)
        spans = [span for steps in compiled for step in steps for _, span in step.receives if span[0] == CCL]
        assert all(start + length <= ccl for _, start, length in spans)


@pytest.mark.parametrize(("name", "steps"), [("mesh", 1), ("ring", 10), ("nhr", 4), ("concurrent", 4)])
def test_steps_and_bytes_are_the_textbooks(name, steps):
    _, compiled = schedules(tree_for(name, None, (11,)), "reducescatter", (11,), 11 << 40)
    counted = traffic(compiled, (11,), 2)
    assert (len(counted.steps), counted.level_bytes(0)) == (steps, 20 << 40)


def test_parallel_children_share_steps_and_the_prediction_follows_the_links():
    _, compiled = schedules(tree_for("parallel", None, (4, 2)), "allgather", (4, 2), 8000)
    counted = traffic(compiled, (4, 2), 1)
    assert counted.steps == [[1500, 500], [3000, 2000]]
    assert counted.predict_us([(1, 1.0), (10, 0.1)]) == (10 + 5) + (10 + 20)


BREAKAGES = {
    "deadlock": lambda steps: [steps[0]._replace(sends=steps[0].sends[1:]), *steps[1:]],
    "ends without|before anything": lambda steps: steps[:-1],
    "twice|before anything|overwrites|uses it|without": lambda steps: [steps[0], *steps],
    "element": lambda steps: [step._replace(sends=[(peer, peer) for peer, _ in step.sends]) for step in steps],
}


@pytest.mark.parametrize("message", BREAKAGES)
@pytest.mark.parametrize("collective", ["reducescatter", "allreduce"])
def test_the_proof_rejects_broken_planners(message, collective, monkeypatch):
    monkeypatch.setitem(peer_orders.PLANNERS, "ring", lambda me, size: BREAKAGES[message](peer_orders.ring(me, size)))
    with pytest.raises(ProofError, match=message):
        prove(collective, *schedules(Leaf("ring"), collective, (4,), 16))


def test_the_proof_rejects_any_tampering_with_a_schedule():
    rng = random.Random(5)
    for _ in range(150):
        collective = rng.choice(TREE_COLLECTIVES)
        slots, compiled = schedules(tree_for(rng.choice(list(BUILT_IN)), None, (3, 2)), collective, (3, 2), 24)
        step = rng.choice(rng.choice(compiled))
        actions = rng.choice([actions for actions in (step.sends, step.receives, step.reductions) if actions])
        index = rng.randrange(len(actions))
        first, (buffer, start, length) = actions[index]
        actions[index : index + 1] = rng.choice([[], [actions[index]] * 2, [(first, (buffer, start + 1, length))]])
        with pytest.raises(ProofError):
            prove(collective, slots, compiled)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("planner: mesh\nlevel: 0", r"t.yaml:1: .*owning \[0-3\], not \[0-7\]; add a leaf on level 1"),
        ("sequence:\n- {planner: mesh, level: 0}\n- {planner: ring, level: 0}", r"t.yaml:3: 'ring .*again.*\[0-3\]"),
        (
            "sequence:\n- parallel: [{planner: mesh, level: 0}, {planner: nhr, level: 1}]\n- planner: ring",
            r"t.yaml:3: .*\[0-3\] \| \[0,4\]",
        ),
        ("planner: mesh\nlevel: 2", "more levels than the grid has"),
        ("planner: mash", "did you mean 'mesh'"),
        ("parallel: [{planner: mesh}]\nratio: [1, 2]", "t.yaml:2: 2 ratios for 1 children"),
    ],
)
def test_a_wrong_tree_names_its_node_and_ownership(text, message):
    with pytest.raises(UserError, match=message):
        fit(tree_for("t.yaml", text, (4, 2)), "allgather", (4, 2))


def test_the_command_proves_and_predicts_without_torch():
    Path("torch.py").write_text("raise SystemExit('torch was imported')")
    Path("mine.yaml").write_text(OUTER_FIRST)
    shown = bench("algorithm mine.yaml --grid 2,4").out
    assert "[0] -> [0,4]" in shown and "Proved" in shown and max(map(len, shown.splitlines())) <= 80
    data = json.loads(bench("algorithm mesh --grid 8 --size 1568000 --config ATLAS_800_A2_376T_64G --format json").out)
    assert data["predicted_us"] == pytest.approx(0.5 + 7)
    Path("bad.yaml").write_text("planner: mesh\nlevel: 0\n")
    assert "bad.yaml:1" in refused("run allgather --grid 2,2 --algorithm bad.yaml")


def test_real_runs_are_right_and_stay_out_of_the_database():
    Path("mine.yaml").write_text(OUTER_FIRST)
    trees = ",".join([*BUILT_IN, "mine.yaml"])
    sweep = (
        f"{','.join(TREE_COLLECTIVES)} --algorithm {trees} --grid 4,2 --devices 2,3,4,6,8 --sizes 2,20002 -o sum,max"
    )
    done = bench(f"run {sweep} --ccl-buffer 12K {ONCE} --out run")
    assert set(column(results(), "status")) == {"ok"} and len(results()) == 5 * 7 * 5 * 2
    assert "Fastest algorithm for allgather" in done.out and not Path("results").exists()


def test_the_proof_takes_one_dtype():
    assert "--dtype" in refused("algorithm mesh --grid 2,2 --dtype bf16,fp32")
    assert "Proved" in bench("algorithm mesh --grid 2,2 --datatype fp32").out
