"""Compares the mode and layout that HCCL's log gives for a group with those under which its rows are recorded."""

from collections.abc import Mapping, Sequence

from hccl_bench.base.units import plural
from hccl_bench.faults.plog_lines import LogFacts
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.known_settings import expansion_mode, on_ai_cpu, on_host
from hccl_bench.hardware.servers import by_server
from hccl_bench.store.run_record import HcclView


def view_of(log: LogFacts, ranks: int, env: str) -> HcclView:
    """Returns what one member's log says of a group with this many ranks."""
    layouts = [each._asdict() for each in log.communicators if each.ranks == ranks]
    return HcclView(env=env, mode=log.mode, **(layouts[-1] if layouts else {}))


def differences(
    view: HcclView, group: Sequence[RankLocation], family: str, settings: Mapping[str, str], cann: str = ""
) -> list[str]:
    found = []
    ours = expansion_mode(family, settings, cann=cann)
    if view.mode and ours and _place_of_expansion(view.mode) != _place_of_expansion(ours):
        found.append(
            f"HCCL's log says that it runs in the mode {view.mode}, but the rows are taken for {ours}; "
            "set HCCL_OP_EXPANSION_MODE to a mode that this chip has"
        )
    pods = {location.pod for location in group}
    counts = [(view.servers, len(by_server(group)), "server")]
    counts += [(view.super_pods, len(pods), "super-pod")] if family == "A3" and "" not in pods else []
    found += [
        f"HCCL's log puts a group of {len(group)} ranks in {plural(theirs, noun)}, but the rows assume {own}, "
        "so their tier may be wrong; check --grid or --rank-table"
        for theirs, own, noun in counts
        if theirs and theirs != own
    ]
    return found


def _place_of_expansion(mode: str) -> str:
    """Returns one name for a mode that the releases spell in several ways."""
    return "host" if on_host(mode) else "AI CPU" if on_ai_cpu(mode) else mode.removesuffix("_ONLY")
