"""Reads what hccn_tool prints. Each parser returns None for output that it does not know.

The formats are those of the tool's source, in the driver's `hccn` folder, and of its manual for the 950.
"""

import contextlib
import ipaddress
import re
from datetime import datetime, timezone

from hccl_bench.hardware.tools.queries import as_text, named_values, table_rows, whole_number
from hccl_bench.hardware.tools.readings import LinkHistory, Neighbor, Optics

# The counters that mean trouble, by what they show. The last name of the first two is the 950's.
COUNTERS = {
    "resends": ("roce_new_pkt_rty_num", "retry_req_sum"),
    "damaged_frames": ("mac_rx_fcs_err_pkt_num", "mac_rx_bad_pkt_num", "crc_error_sum"),
    "roce_errors": ("roce_rx_err_pkt_num", "roce_tx_err_pkt_num", "roce_out_of_order_num", "roce_qp_status_err_num"),
    "congestion": ("mac_rx_pfc_pkt_num", "mac_tx_pfc_pkt_num", "roce_rx_cnp_pkt_num"),
}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DATE = re.compile(rf"({'|'.join(_MONTHS)}) {{1,2}}(\d\d?) (\d\d):(\d\d):(\d\d) (\d{{4}})", re.ASCII)
_LANES = range(8)


def parse_link(shown: str) -> bool | None:
    return {"UP": True, "DOWN": False}.get(named_values(shown).get("link status", ""))


def parse_speed(shown: str) -> int | None:
    """Returns Mb/s. A port that is down has no speed, which is 0 here."""
    speed = named_values(shown).get("speed", "")
    return 0 if speed == "Unknown!" else whole_number(speed.removesuffix(" Mb/s"))


def parse_address(shown: str) -> str | None:
    """Returns '' if the tool says that the port has no address."""
    values = named_values(shown)
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(values.get("ipaddr") or values.get("ipv6_address", ""))
        return "" if address.is_unspecified else as_text(str(address))
    return "" if "no ip was preset" in shown else None


def parse_tls(shown: str) -> bool | None:
    found = re.search(r"tls switch\[([01])\]", shown)
    return found[1] == "1" if found else None


def parse_probe(shown: str) -> str | None:
    return as_text(named_values(shown).get("net health status", ""), 40) or None


def parse_neighbor(shown: str) -> Neighbor | None:
    """Reads `-lldp`, in which each heading has its value on the next line, indented."""

    def value(heading: str, label: str = "") -> str:
        found = re.search(rf"^[ \t]*{heading} TLV[ \t\r]*\n[ \t]+{label}(.*)", shown, re.MULTILINE)
        return as_text(found[1], 80) if found else ""

    label = r"(?:[A-Za-z][\w ]{2,20}: )?"  # such as 'MAC: ' or 'Ifname: '
    neighbor = Neighbor(value("Chassis ID", label).lower(), value("System Name"), value("Port ID", label))
    return neighbor if neighbor.chassis or neighbor.name or neighbor.port else None


def parse_counters(shown: str) -> dict[str, int] | None:
    values = named_values(shown)
    counts = {name: whole_number(values.get(name, "")) for names in COUNTERS.values() for name in names}
    return {name: count for name, count in counts.items() if count is not None} or None


def _seconds(line: str) -> float | None:
    """Reads a date of the device's clock. Its zone is unknown, so only differences mean anything."""
    if found := _DATE.search(line):
        day, hour, minute, second, year = map(int, found.groups()[1:])
        with contextlib.suppress(ValueError):
            return datetime(year, _MONTHS.index(found[1]) + 1, day, hour, minute, second, 0, timezone.utc).timestamp()
    return None


def parse_history(shown: str) -> LinkHistory | None:
    if "link up count" not in shown:
        return None
    lines = shown.splitlines()
    downs = re.search(r"link down count *: *([0-9]{1,20})\b", shown)
    down_at = [_seconds(line) for line in lines if re.search("LINK[ _]DOWN", line)]
    now = next((_seconds(line) for line in lines if "current time" in line), None)
    return LinkHistory(int(downs[1]) if downs else None, [at for at in down_at if at is not None], now)


def parse_optics(shown: str) -> Optics | None:
    values = named_values(shown)
    if values.get("present") not in ("present", "not present"):
        return None

    def milliwatts(name: str) -> float | None:
        found = re.fullmatch(r"([0-9]{1,6}\.[0-9]{1,6}) mW", values.get(name, ""))
        return float(found[1]) if found else None

    def beyond(way: str, bound: str) -> list[int]:
        limit, sign = milliwatts(f"{way}power {bound} thres"), 1 if bound == "high" else -1
        powers = {lane: milliwatts(f"{way} power{lane}") for lane in _LANES}
        return [lane for lane, power in powers.items() if limit and power is not None and sign * power > sign * limit]

    lost = any(re.fullmatch(r"0x0*[1-9a-f][0-9a-f]?", values.get(f"{way} los flag", "")) for way in ("rx", "tx"))
    too_bright = sorted({*beyond("rx", "high"), *beyond("tx", "high")})
    weakest = min((power for lane in _LANES if (power := milliwatts(f"rx power{lane}")) is not None), default=None)
    return Optics(values["present"] == "present", beyond("rx", "low"), beyond("tx", "low"), too_bright, lost, weakest)


def parse_ports(shown: str) -> dict[tuple[int, int], bool] | None:
    """Reads a 950's `-dev_info`, and says for each die and port whether it is up."""
    header: list[str] = []
    ports = {}
    for cells in table_rows(shown):
        header = cells if "Port ID" in cells else header
        row = dict(zip(header, cells, strict=False))
        die, port = (whole_number(row.get(name, "")) for name in ("UDie ID", "Port ID"))
        if die is not None and port is not None and row.get("Link Status") in ("UP", "DOWN"):
            ports[die, port] = row["Link Status"] == "UP"
    return ports or None


def without_certificates(shown: str) -> str:
    """Keeps only the switch of what `-tls` prints, since certificates name their owner."""
    return "".join(line for line in shown.splitlines(keepends=True) if "tls switch" in line) or shown[:200]
