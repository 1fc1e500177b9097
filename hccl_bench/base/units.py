"""Sizes, times and lists as people type and read them."""

import re
from collections.abc import Iterable
from decimal import Decimal

from hccl_bench.base.errors import UserError

MAX_SIZE = 1 << 60
_UNITS = ("", "K", "M", "G", "T", "P")
_SIZE = re.compile(r"(\d{1,30}(?:\.\d{1,30})?)\s*(?:([KMGTP])(?:I?B)?|B)?", re.IGNORECASE | re.ASCII)


def parse_size(text: object) -> int:
    """Bytes from '8192', '8K', '1.5MiB' and the like. Units are powers of 1024."""
    match = _SIZE.fullmatch(str(text).strip())
    if not match:
        raise UserError(f"{str(text)[:40]!r} is not a size; write bytes, or a number with K, M, G or T, as in 64M")
    size = Decimal(match[1]) * 1024 ** _UNITS.index((match[2] or "").upper())
    if size > MAX_SIZE:
        raise UserError(f"{text!r} is above the largest size, {format_size(MAX_SIZE)}")
    if size != int(size) and not match[2]:
        raise UserError(f"{text!r} is not a whole number of bytes")
    return int(size)


def format_size(size: float) -> str:
    """Writes a size as '64M' or '1.5K'. It is rounded to four digits, so it is for reading only."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{size / 1024**power:.4g}{_UNITS[power]}"


def exact_size(size: int) -> str:
    """Returns the shortest spelling that `parse_size` reads back unchanged."""
    power = max(p for p in range(len(_UNITS)) if size % 1024**p == 0)
    return f"{size // 1024**power}{_UNITS[power]}"


def format_number(value: float | None) -> str:
    """At least three significant digits, with no exponent; '-' for what is unknown."""
    if value is None:
        return "-"
    decimals = next((d for d in range(7) if abs(value) >= 10 ** (2 - d)), 7) if value else 0
    return f"{value:.{decimals}f}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_ranks(ranks: Iterable[int], most: int = 8) -> str:
    """Writes ranks as '0-3,16', and stops after `most` stretches."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and rank == runs[-1][1] + 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    parts = [str(a) if a == b else f"{a}{',' if b == a + 1 else '-'}{b}" for a, b in runs]
    return ",".join(parts[:most]) + (",..." if len(parts) > most else "")


def name_ranks(ranks: Iterable[int]) -> str:
    """Returns 'rank 3' or 'ranks 0-3'."""
    listed = list(ranks)
    return f"rank{'' if len(listed) == 1 else 's'} {format_ranks(listed)}"


def fold(name: str) -> str:
    """Returns a name without its case and punctuation, for matching other tools' spellings."""
    return re.sub(r"[^a-z0-9]", "", name.lower())
