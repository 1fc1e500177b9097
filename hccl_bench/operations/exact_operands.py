"""Pairs of operands whose reduction is exact, and in which every bit of the dtype counts.

A value is held as its bits, in an unsigned integer of the same width. Each pair comes in two or three phases. Over
these, every bit of the first operand and of the result is both 0 and 1. No value is a denormal, an infinity, a NaN or a
negative zero, and nothing overflows or is rounded, because chips differ in all of these.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hccl_bench.operations.dtypes import Dtype

Bits = NDArray[Any]
_MANTISSA_BITS = {"bf16": 7, "fp16": 10, "fp32": 23, "fp64": 52}
_COMBINE = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}


class Operands(NamedTuple):
    lead: Bits
    second: Bits
    result: Bits
    neutral: Bits  # one value, which changes neither operand nor the result


def random_bits(name: str, length: int, itemsize: int = 1) -> Bits:
    """Returns the same bits on every host, whatever its numpy."""
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(length * itemsize), f"<u{itemsize}")


def to_numbers(bits: Bits, dtype: Dtype) -> NDArray[Any]:
    """Returns the values that the bits stand for. numpy has no bf16, so that becomes fp32."""
    return (bits.astype(np.uint32) << 16).view(np.float32) if dtype.name == "bf16" else bits.view(str(dtype.torch_name))


def to_bits(numbers: NDArray[Any], dtype: Dtype) -> Bits:
    """Returns the bits of values that the dtype holds exactly."""
    if dtype.name == "bf16":
        return (numbers.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return numbers.astype(str(dtype.torch_name)).view(f"u{dtype.itemsize}")


def phase_count(dtype: Dtype) -> int:
    return 2 if dtype.name in _MANTISSA_BITS else 3


def exact_operands(dtype: Dtype, op: str, length: int) -> list[Operands]:
    """Returns `length` pairs for each phase."""
    first, other = random_bits("operands", 2 * length, dtype.itemsize).reshape(2, length)
    if dtype.name not in _MANTISSA_BITS:
        phases = _integers(dtype, op, to_numbers(first, dtype), to_numbers(other, dtype))
    else:
        lead, near = _neighbours(dtype, first, other)
        phases = [_floats(dtype, op, lead, near, other), _floats(dtype, op, ~lead, ~near, ~other)]
    return [
        Operands(*(to_bits(each, dtype) for each in (lead, second, _COMBINE[op](lead, second), np.array([neutral]))))
        for lead, second, neutral in phases
    ]


def _neighbours(dtype: Dtype, first: Bits, other: Bits) -> tuple[Bits, Bits]:
    """Returns two different floats with the same sign and exponent.

    The exponent keeps a mantissa's width away from both ends of its range. So does that of the inverted bits, and the
    difference of the two floats is never a denormal.
    """
    unsigned, width = first.dtype.type, _MANTISSA_BITS[dtype.name]
    mantissa, exponents, margin = (1 << width) - 1, 1 << (8 * dtype.itemsize - 1 - width), width + 1
    exponent = (first >> unsigned(width)) % unsigned(exponents - 2 * margin) + unsigned(margin)
    lead = first & unsigned(exponents << width | mantissa) | exponent << unsigned(width)
    return lead, lead ^ (other % unsigned(mantissa) + unsigned(1))


def _floats(dtype: Dtype, op: str, lead_bits: Bits, near_bits: Bits, choice: Bits) -> tuple[Any, Any, float]:
    """Returns the lead, the second operand and the neutral value, in a type that computes fast."""
    wide: Any = np.float64 if dtype.itemsize == 8 else np.float32
    lead, near = (to_numbers(bits, dtype).astype(wide) for bits in (lead_bits, near_bits))
    if op == "sum":
        return lead, near - lead, 0  # this difference is exact, by Sterbenz's lemma
    if op == "prod":
        # Inverting `choice` inverts the factor and keeps its sign, so the product's bits are inverted too.
        factors = np.array([2, -2, 4, -4, -1 / 4, 1 / 4, -1 / 2, 1 / 2], wide)
        return lead, factors[choice.astype(np.uint8) & 7], 1
    highest = 2.0 ** (2 ** (8 * dtype.itemsize - 2 - _MANTISSA_BITS[dtype.name]) - 1)
    loses, neutral = (near < lead, -highest) if op == "max" else (near > lead, highest)
    return lead, np.where(loses, near, wide(neutral)), neutral


def _integers(dtype: Dtype, op: str, first: NDArray[Any], other: NDArray[Any]) -> list[tuple[Any, Any, Any]]:
    """Returns three passes, in which each element is a value, its inverse, and a pair too small to overflow."""
    kind, limits = first.dtype.type, np.iinfo(first.dtype)
    neutral = kind({"sum": 0, "prod": 1, "max": limits.min, "min": limits.max}[op])
    spare = kind({"sum": 1, "prod": 4 * dtype.itemsize}.get(op, 0))
    leads = first, ~first, first >> spare | kind(1)
    partner = other >> spare | kind(2)
    start = random_bits("phases", len(first)) % 3
    turns = [(start + phase) % 3 for phase in range(3)]
    return [(np.choose(turn, leads), np.where(turn == 2, partner, neutral), neutral) for turn in turns]
