"""Puts into words what npu-smi and hccn_tool showed, and says whom to call."""

from collections.abc import Iterable, Mapping, Sequence

from hccl_bench.base.units import format_number, format_ranks
from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.language import comma_list, labelled, prose, tr
from hccl_bench.hardware.tools.inspection import TIMEOUT_VARIABLE
from hccl_bench.store.hardware_record import HealthEvent, HostHardware, Unchecked

_MOST_CLAUSES = 5
# Who mends each kind of event. The others are for the network team.
_VENDOR = ("health", "hccs_lanes", "hccs_links", "hccs_health", "hccs_retries", "hccs_errors", "few_devices")
_ADMINISTRATOR = ("tls_on", "tls_off", "no_address", "same_address", "address_family")


def _how_often(count: int) -> str:
    return {1: tr("once"), 2: tr("twice")}.get(count) or tr("{count:,} times", count=count)


def counter_name(kind: str) -> str:
    return {
        "link_downs": tr("link flaps"),
        "damaged_frames": tr("damaged frames"),
        "hccs_errors": tr("HCCS errors"),
        "hccs_retries": tr("HCCS retries"),
        "resends": tr("resent packets"),
        "roce_errors": tr("RoCE errors"),
        "congestion": tr("pause or congestion frames"),
    }.get(kind, kind)


def _device_clause(event: HealthEvent) -> str:
    facts = {"text": event.text, "value": event.value, "usual": event.usual}
    own, _, others = event.text.partition("\n")
    return {
        "few_devices": tr("it shows {value} devices, and the other hosts {usual}", **facts),
        "other_driver": tr("its driver is {own}, and that of other hosts {others}", own=own, others=others),
        "other_firmware": tr("its firmware is {own}, and that of other hosts {others}", own=own, others=others),
        "high_count": tr(
            "it has counted {value:,} {what} since it started, while nine in ten devices have at most {usual:,}",
            what=counter_name(event.text),
            **facts,
        ),
        "health": tr("its health is {text}", **facts),
        "process": tr("another process (pid {text}) holds {value:,} MB on it", **facts),
        "tls_on": tr("TLS is on here, but off on the other devices"),
        "tls_off": tr("TLS is off here, but the other devices use it"),
        "hccs_lanes": tr("HCCS link {text} has only {value} of its {usual} lanes", **facts),
        "hccs_links": tr("only {value} of its {usual} HCCS links work", **facts),
        "hccs_health": tr("npu-smi reports its HCCS as not OK"),
        "hccs_retries": tr("its HCCS links resent {value:,} packets during the run", **facts),
        "hccs_errors": tr("its HCCS links received {value:,} damaged packets during the run", **facts),
    }.get(event.kind, "")


def _port_clause(event: HealthEvent) -> str:
    port = tr("port {name}", name=event.port) if event.port else tr("RoCE port")
    facts = {"port": port, "text": event.text, "value": event.value}
    address, _, other = event.text.partition(" ")
    speed, usual = (format_number(each / 1000).removesuffix(".0") for each in (event.value, event.usual))
    link = tr("the link of port {name}", name=event.port) if event.port else tr("the link")
    return {
        "port_down": tr("its {port} is down", **facts),
        "no_address": tr("its {port} has no address", **facts),
        "same_address": tr(
            "it has the address {address}, and so has device {value} of {other}", address=address, other=other, **facts
        ),
        "address_family": tr("its address {text} is of another IP version than the other devices'", **facts),
        "slow_port": tr(
            "its {port} runs at {speed} Gb/s, and the others at {usual}", speed=speed, usual=usual, **facts
        ),
        "probe": tr("the driver's own ping from its {port} ends with '{text}'", **facts),
        "no_module": tr("no optical module is plugged in"),
        "dim_in": tr("lane {text} receives too little light", **facts),
        "dim_out": tr("lane {text} sends too little light", **facts),
        "too_bright": tr("lane {text} has too much light", **facts),
        "signal_lost": tr("its optical module reports a lost signal"),
        "flaps": tr("{link} went down {often} during the run", link=link, often=_how_often(event.value)),
        "earlier_flaps": tr(
            "{link} has gone down {often}, last about {text} min before the check",
            link=link,
            often=_how_often(event.value),
            text=event.text,
        ),
        "resends": tr("its {port} resent {value:,} packets during the run", **facts),
        "damaged_frames": tr("its {port} received {value:,} damaged frames during the run", **facts),
        "roce_errors": tr("its {port} counted {value:,} RoCE errors during the run", **facts),
        "congestion": tr("its {port} counted {value:,} pause or congestion frames during the run", **facts),
    }.get(event.kind, event.kind)


def place_text(host: str, devices: Sequence[int]) -> str:
    if not devices:
        return host
    if len(devices) == 1:
        return tr("{host}, device {number}", host=host, number=devices[0])
    return tr("{host}, devices {numbers}", host=host, numbers=format_ranks(devices))


def by_place(events: Iterable[HealthEvent]) -> list[list[HealthEvent]]:
    places: dict[tuple[str, tuple[int, ...]], list[HealthEvent]] = {}
    for event in events:
        places.setdefault((event.host, event.devices), []).append(event)
    return list(places.values())


def cause_text(events: Iterable[HealthEvent]) -> str:
    """Returns a phrase such as 'node17, device 3: its RoCE port is down'."""

    def phrase(own: list[HealthEvent]) -> str:
        *first, last = [_device_clause(event) or _port_clause(event) for event in own[:_MOST_CLAUSES]]
        clauses = tr("{clauses}, and {last}", clauses=comma_list(first), last=last) if first else last
        return labelled(place_text(own[0].host, own[0].devices), clauses)

    return tr("; ").join(map(phrase, by_place(events)))


def _advice(event: HealthEvent) -> str:
    if event.kind == "process":
        return tr("Ask the process's owner to end it.")
    if event.kind == "other_driver":
        return tr("Ask the cluster's administrator to install the same driver.")
    if event.kind in _VENDOR:
        return tr("Call the server's vendor.")
    if event.kind in _ADMINISTRATOR:
        return tr("Ask the cluster's administrator to correct it with hccn_tool.")
    if event.switch_port:
        return tr(
            "Ask the network team to check the cable, its modules and switch port {port}.", port=event.switch_port
        )
    return tr("Ask the network team to check the cable, its modules and the switch port.")


def event_sentences(events: Sequence[HealthEvent]) -> str:
    """Says what the events show, and whom to call about those that are faults."""
    advice = [_advice(event) for event in events if event.weight != "note"]
    if all(event.unused for event in events):
        advice = [tr("Only jobs that use RoCE need that port.")]
    return prose([tr("{sentence}.", sentence=cause_text(events)), *dict.fromkeys(advice)])


def topic_names(topics: Iterable[str]) -> str:
    names = {
        "health": tr("health"),
        "processes": tr("other processes"),
        "hccs": tr("HCCS lanes"),
        "link": tr("port state"),
        "address": tr("addresses"),
        "tls": "TLS",
        "speed": tr("port speed"),
        "optics": tr("optical power"),
        "counters": tr("counters"),
    }
    return comma_list(names.get(topic, topic) for topic in topics)


def why_unchecked(unchecked: Unchecked) -> str:
    tool = unchecked.tool
    if not tool:
        return tr("--deadline left no time to ask") if unchecked.why == "deadline" else tr("the host did not answer")
    return {
        "absent": tr("{tool} is not installed, or not mounted in the container", tool=tool),
        "busy": tr("{tool} was busy", tool=tool),
        "forbidden": tr("this user may not run {tool}", tool=tool),
        "container": tr("{tool} lists only this container's processes", tool=tool),
        "hung": tr("{tool} did not answer in time", tool=tool),
        "late": tr("{tool} needed more time than {name} or --deadline allows", tool=tool, name=TIMEOUT_VARIABLE),
        "unsupported": tr("they cannot be read from {tool} on such a device", tool=tool),
    }.get(unchecked.why) or tr("{tool} printed something that this release cannot read", tool=tool)


def unchecked_lines(hosts: Mapping[str, HostHardware]) -> list[str]:
    """Returns a sentence for each reason why something was not checked, with the hosts that share it."""
    places: dict[tuple[str, str], list[str]] = {}
    for host, hardware in hosts.items():
        for each in hardware.unchecked:
            what = topic_names(each.topics) or tr("everything")
            place = tr("{host} (device {numbers})", host=host, numbers=format_ranks(each.devices))
            places.setdefault((what, why_unchecked(each)), []).append(place if each.devices else host)
    return [
        tr("Not checked on {hosts}: {what}, since {why}.", hosts=some_names(names), what=what, why=why)
        for (what, why), names in places.items()
    ]
