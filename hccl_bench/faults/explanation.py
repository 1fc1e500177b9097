"""Explains one fault from the ranks' errors and HCCL's logs: who failed first, why, and what to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hccl_bench.faults.error_codes import Side, cause_of, side_of
from hccl_bench.faults.log_clues import Conclusion, Device, conclude, device_of, name_devices
from hccl_bench.faults.plog_lines import LogFacts, clues_in
from hccl_bench.hardware.inventory import RankLocation


@dataclass(frozen=True)
class Explanation:
    first_rank: int | None = None
    first_error: str = ""
    victims: int = 0  # the other ranks that had an error
    cause: str = ""
    cure: str = ""
    suspects: Sequence[Device] = ()


def first_rank(errors: Mapping[int, str]) -> int:
    """Returns the rank whose error came first. One that only waited counts as later than those it waited for."""
    sides = {text: side_of(text) for text in set(errors.values())}
    return min(errors, key=lambda rank: sides[errors[rank]])


def explain(
    errors: Mapping[int, str],
    logs: Mapping[int, LogFacts],
    locations: Mapping[int, RankLocation],
    host_names: Mapping[str, str],
) -> Explanation:
    """`errors` are by rank, in the order of their arrival. `host_names` are by address."""
    first = first_rank(errors) if errors else None
    error = "" if first is None else errors[first]
    known, victims = cause_of(error), max(len(errors) - 1, 0)
    if first is not None and side_of(error) == Side.OWN:
        if not known:
            return Explanation(first, error, victims, suspects=[device_of(locations[first])])
        devices = [device_of(locations[rank]) for rank in sorted(errors) if cause_of(errors[rank]) is known]
        found: Conclusion | None = Conclusion(f"{name_devices(devices)}: {known.meaning}", devices)
    else:
        found = conclude(_with_clues_of(errors, logs), locations, host_names)
    found = found or Conclusion(known.meaning if known else "")
    return Explanation(first, error, victims, found.text, known.cure if known else "", found.suspects)


def _with_clues_of(errors: Mapping[int, str], logs: Mapping[int, LogFacts]) -> dict[int, LogFacts]:
    """Some errors name both ends of a link themselves, which helps where there is no log."""
    unlogged = {rank: LogFacts(clues=list(clues_in(text))) for rank, text in errors.items() if rank not in logs}
    return dict(logs) | unlogged
