"""Reads what npu-smi prints. Each parser returns None for output that it does not know.

The formats are those of the tool's source, in the driver's `npucli` folder.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from hccl_bench.hardware.tools.queries import NPU_SMI, NoAnswer, Tools, as_text, named_values, table_rows, whole_number
from hccl_bench.hardware.tools.readings import Card, Hccs, Process

_DIES_ON_A_CARD = 2
_SURVEY_SECONDS = 20  # for an answer on which the plan depends
_HEALTHS = ("OK", "Warning", "Alarm", "Critical", "UNKNOWN")

ChipId = tuple[int, int]  # a card and a chip on it, by which npu-smi names a device


class Chip(NamedTuple):
    id: ChipId
    logical: int
    name: str


class Overview(NamedTuple):
    health: dict[ChipId, str]
    processes: dict[ChipId, list[Process]] | None  # old drivers do not list them
    shows_container_pids: bool


def parse_chips(shown: str, nodes: Sequence[int] = ()) -> dict[int, Chip] | None:
    """Reads `info -m`, and returns the chips by physical id.

    An A2 shows no physical id. Its logical ids count the device files, whose numbers are `nodes`.
    """
    header, chips = [], {}
    for line in shown.splitlines():
        cells = re.split(r"\s{2,}", line.strip())
        if cells[0] == "NPU ID":
            header = cells
        elif len(cells) == len(header):
            row = dict(zip(header, cells, strict=True))
            card, chip = whole_number(row["NPU ID"]), whole_number(row.get("Chip ID", ""))
            logical = whole_number(row.get("Chip Logic ID", row["NPU ID"]))  # on a 950 the two are one
            if card is None or chip is None or logical is None:  # such as a card's controller
                continue
            counted = nodes[logical] if logical < len(nodes) else logical
            if (physical := whole_number(row.get("Chip Phy-ID", str(counted)))) is not None:
                chips[physical] = Chip((card, chip), logical, as_text(row.get("Chip Name", ""), 40))
    return chips or None


def _numbers(cell: str) -> list[int]:
    """Returns the numbers with which a cell begins."""
    numbers = []
    for word in cell.split():
        if (number := whole_number(word)) is None:
            break
        numbers.append(number)
    return numbers


def parse_overview(shown: str) -> Overview | None:
    """Reads a bare `info`. It has two rows for each chip, and then a table of processes."""
    rows = table_rows(shown)
    split = next((index for index, row in enumerate(rows) if "Process id" in row), len(rows))
    health: dict[ChipId, str] = {}
    for first, second in pairwise(rows[:split]):
        state = next((cell for cell in first[1:3] if cell in _HEALTHS), None)
        if state and (card := _numbers(first[0])):
            health[card[0], [*_numbers(second[0]), 0][0]] = state
    processes: dict[ChipId, list[Process]] = {}
    complete = split < len(rows)
    for row in rows[split + 1 :]:
        ids, pid = _numbers(row[0]), whole_number(row[1]) if len(row) >= 4 else None
        if ids and pid is not None:
            inner = whole_number(row[4]) if len(row) > 4 else None
            process = Process(pid, as_text(row[2], 40), whole_number(row[3]) or 0, inner)
            processes.setdefault((ids[0], [*ids, 0][1]), []).append(process)
        elif not row[0].startswith("No running processes"):
            complete = False
    in_container = complete and "Process id in container" in rows[split]
    return Overview(health, processes if complete else None, in_container) if health else None


def parse_health_detail(shown: str) -> str | None:
    """Reads `info -t health`, and returns the error codes with their explanation."""
    values = named_values(shown)
    if "error code" not in values:
        return None
    parts = (values["error code"], values.get("error information", "NA"))
    return as_text(": ".join(part for part in parts if part != "NA"), 300)


def parse_hccs(shown: str) -> Hccs | None:
    values = named_values(shown)

    def listed(name: str) -> list[int] | None:
        found = re.fullmatch(r"\[([0-9 ]*)\]", values.get(f"hccs {name}", ""))
        return _numbers(found[1]) if found else None

    status, lanes = values.get("hccs health status"), listed("lane mode")
    if status not in ("OK", "NOK") or not lanes:
        return None
    retries, errors = (
        None if counts is None else sum(counts) for counts in map(listed, ("retry count", "error count"))
    )
    return Hccs(status == "OK", lanes, retries, errors)


def parse_board(shown: str) -> Card | None:
    values = named_values(shown)
    if (number := whole_number(values.get("npu id", ""))) is None or "firmware version" not in values:
        return None
    names = ("chip name", "product name", "serial number", "firmware version", "software version")
    return Card(number, *("" if values.get(name, "NA") == "NA" else as_text(values[name], 60) for name in names))


def _parse_pod_and_server(shown: str) -> list[int] | None:
    values = named_values(shown)
    pod, server = (whole_number(values.get(name, "")) for name in ("super pod id", "server index"))
    return None if pod is None or server is None else [pod, server]


def _parse_has_hccs(shown: str) -> bool | None:
    """Reads only the matrix, since the legend below it names every kind of link."""
    rows = re.findall(r"^[ \t]*(?:NPU|Phy-ID)\d+\s(.*)", shown, re.MULTILINE)
    links = set(re.findall(r"\b(?:HCCS|PIX|PXB|PHB|SYS)", " ".join(rows)))
    return "HCCS" in links if links else None


def pod_and_server(physical: int) -> list[int] | None:
    """Returns the ids of the super-pod and the server that hold this die of an A3, or None if npu-smi does not tell."""
    card, die = divmod(physical, _DIES_ON_A_CARD)
    try:
        return Tools(_SURVEY_SECONDS).ask(NPU_SMI, f"info -t spod-info -i {card} -c {die}", _parse_pod_and_server)
    except NoAnswer:
        return None


def has_hccs() -> bool | None:
    """Says whether HCCS joins any of this host's NPUs, or returns None if npu-smi does not tell."""
    try:
        return Tools(_SURVEY_SECONDS).ask(NPU_SMI, "info -t topo", _parse_has_hccs)
    except NoAnswer:
        return None
