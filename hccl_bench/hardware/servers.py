"""Which ranks share a server, and which servers share a super-pod."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from hccl_bench.base.errors import UserError, printable
from hccl_bench.hardware.box16 import MODULE
from hccl_bench.hardware.inventory import RankLocation
from hccl_bench.hardware.known_settings import INTRA_ROCE

OUTSIDE_ANY_POD = 0x3FF  # the server id that a device reports when its server is in no super-pod


def with_servers(
    locations: Sequence[RankLocation], ids: Mapping[int, tuple[int, int] | None], logical_pods: Mapping[int, str]
) -> tuple[RankLocation, ...]:
    """Adds each rank's server and super-pod to its location.

    `ids` are the (super-pod, server) that its device reports, and `logical_pods` its HCCL_LOGIC_SUPERPOD_ID.
    A server is named after its first host, since several containers may share it.
    """
    names: dict[tuple[str, tuple[int, int]], str] = {}
    for location in locations:
        if reported := ids.get(location.rank):
            names.setdefault((location.machine, reported), location.host)
    # Two machines cannot be one server of a super-pod, so such ids were never set up.
    claims = Counter(reported for _, reported in names)

    def placed(location: RankLocation) -> RankLocation:
        if not (reported := ids.get(location.rank)):
            return replace(location, pod=logical_pods.get(location.rank) or location.pod)
        pod_id, server_id = reported
        server = names[location.machine, reported]
        if server_id == OUTSIDE_ANY_POD or claims[reported] > 1:
            return replace(location, server=server, pod=f"{server} alone")
        return replace(location, server=server, pod=logical_pods.get(location.rank) or str(pod_id))

    return tuple(map(placed, locations))


def require_whole_logical_pods(
    locations: Sequence[RankLocation], ids: Mapping[int, tuple[int, int] | None], logical_pods: Mapping[int, str]
) -> None:
    """Refuses a logical super-pod that spans two real ones, where HCCL would wait in vain for HCCS."""
    firsts: dict[str, tuple[int, RankLocation]] = {}
    for location in locations:
        logical, reported = logical_pods.get(location.rank), ids.get(location.rank)
        if logical and reported and location.pod == logical:  # and so its server is in a super-pod
            pod, first = firsts.setdefault(logical, (reported[0], location))
            if pod != reported[0]:
                raise UserError(
                    f"HCCL_LOGIC_SUPERPOD_ID is {printable(logical)} on both {first.host} and {location.host}, but "
                    f"they are in the super-pods {pod} and {reported[0]}, so HCCL cannot connect them; unset it, or "
                    "give each super-pod its own value. In an AscendJob, the annotation sp-block does that"
                )


def by_server(locations: Sequence[RankLocation]) -> list[list[RankLocation]]:
    """Returns the ranks of each server. The largest super-pod comes first, so that groups stay inside one."""
    pods: dict[str, dict[str, list[RankLocation]]] = {}
    for location in locations:
        pods.setdefault(location.pod, {}).setdefault(location.server or location.host, []).append(location)
    return [server for pod in sorted(pods.values(), key=len, reverse=True) for server in pod.values()]


def hccs_is_off(settings: Mapping[str, str]) -> bool:
    return settings.get("HCCL_INTER_HCCS_DISABLE", "").upper() == "TRUE"


def crosses_roce(locations: Sequence[RankLocation], settings: Mapping[str, str]) -> bool:
    """Says whether RoCE is known to join any two of these A3 devices."""
    pods = {location.pod for location in locations}
    return len(pods - {""}) > 1 or (hccs_is_off(settings) and len(by_server(locations)) > 1)


def hccs_joins_servers(locations: Sequence[RankLocation], settings: Mapping[str, str]) -> bool:
    """Says whether HCCS is known to join any two of these A3 servers."""
    servers_in = Counter(server[0].pod for server in by_server(locations) if server[0].pod)
    return max(servers_in.values(), default=0) > 1 and not hccs_is_off(settings)


def needs_roce_ports(family: str, group: Sequence[RankLocation], settings: Mapping[str, str]) -> bool:
    """Says whether this group is known to need each of its devices' RoCE ports. A 950 has other ports."""
    if family in ("A3", "950"):
        return family == "A3" and crosses_roce(group, settings)
    modules = {(location.physical or 0) // MODULE for location in group}
    return len(by_server(group)) > 1 or (len(modules) > 1 and settings.get(INTRA_ROCE) == "1")
