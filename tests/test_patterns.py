import random
from functools import reduce

import numpy as np
import pytest
import torch

from hccl_bench.operations.dtypes import DTYPES
from hccl_bench.operations.patterns import POISON, MovePattern, ReducePattern

OPS = {"sum": torch.add, "prod": torch.mul, "max": torch.maximum, "min": torch.minimum}


def data(pattern, rank, start, length, turn=0, shortest=1):
    return np.concatenate(list(pattern.chunks(rank, start, length, turn, shortest)))


def tensor(pattern, *arguments):
    return torch.from_numpy(data(pattern, *arguments)).view(getattr(torch, pattern.dtype.torch_name))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "int8", "int64"])
def test_reductions_are_exact_in_any_order_at_any_size(dtype, op):
    rng = random.Random(f"{dtype}{op}")
    for n in (1, 2, 3, 70):
        pattern, start = ReducePattern(DTYPES[dtype], op, n), rng.choice([0, ReducePattern.BLOCK - 9, 1 << 40])
        inputs = [tensor(pattern, rank, start, 300) for rank in rng.sample(range(n), n)]
        assert torch.equal(reduce(OPS[op], inputs), tensor(pattern, None, start, 300))


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("count", [1, 3, 20])
def test_leaving_out_any_rank_shows_even_on_tiny_messages(op, count):
    pattern = ReducePattern(DTYPES["bf16"], op, 7)
    for absent in range(7):
        outcomes = []
        for turn in range(pattern.passes(count)):
            inputs = [tensor(pattern, rank, 0, count, turn, count) for rank in range(7) if rank != absent]
            outcomes.append(torch.equal(reduce(OPS[op], inputs), tensor(pattern, None, 0, count, turn, count)))
        assert not all(outcomes)


def test_moved_data_depends_on_rank_and_position():
    pattern = MovePattern(1)
    places = [(rank, start) for rank in (0, 1, 256) for start in (0, 64, 1 << 20, 1 << 32, 1 << 40)]
    stretches = [data(pattern, rank, start, 64) for rank, start in places]
    assert len({stretch.tobytes() for stretch in stretches}) == len(places)
    whole = data(pattern, 1, 0, 3 << 20)
    assert POISON not in whole and np.array_equal(whole[1048000:1049000], data(pattern, 1, 1048000, 1000))
