"""Writes the commands that take the bad hosts out of use, for Slurm and Kubernetes. hccl-bench never runs them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from textwrap import shorten
from typing import Any

from hccl_bench.base.errors import printable
from hccl_bench.documents.coverage_blocks import some_names
from hccl_bench.documents.document import Block, Code, Details, Heading, Paragraph
from hccl_bench.documents.language import speaking, tr
from hccl_bench.health.pages.hosts import Reasons
from hccl_bench.health.verdict import Verdict

# Quoting protects only from the shell. To a scheduler, 'n[1-9]', 'a,b' and 'ALL' are many hosts, and '-l' is an option.
_ONE_HOST = re.compile(r"(?!all$)[a-z0-9][a-z0-9._-]*", re.IGNORECASE | re.ASCII)
_LONGEST_REASON = 200


def handover_data(verdict: Verdict) -> dict[str, Any]:
    """Returns the commands by scheduler and action. A bad host whose name could mean another host is `skipped`."""
    # n1#2 is a second host named n1, and a scheduler cannot tell the two apart.
    spared = {host.name.partition("#")[0].lower() for host in verdict.hosts if host.state != "bad"}
    reasons: dict[str, str] = {}
    skipped, wording = [], Reasons()
    with speaking("en"):
        for host in (each for each in verdict.hosts if each.state == "bad"):
            if _ONE_HOST.fullmatch(host.name) and host.name.lower() not in spared:
                reasons[host.name] = shorten(f"hccl-bench: {printable(wording.of(host)[0])}", _LONGEST_REASON)
            else:
                skipped.append(host.name)
    return {"hosts": list(reasons), "skipped": skipped, "slurm": _slurm(reasons), "kubernetes": _kubernetes(reasons)}


def _slurm(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    def updates(setting: str) -> list[str]:
        return [f"scontrol update NodeName={host} {setting}={shlex.quote(why)}" for host, why in reasons.items()]

    return {
        "exclude": [f"sbatch --exclude={','.join(reasons)} job.sh"] if reasons else [],
        "drain": updates("State=DRAIN Reason"),
        "label": updates("Comment"),
    }


def _kubernetes(reasons: Mapping[str, str]) -> dict[str, list[str]]:
    nodes = [host.lower() for host in reasons]  # as the kubelet registers a host
    return {
        "exclude": [f"kubectl cordon {node}" for node in nodes],
        "drain": [f"kubectl drain {node} --ignore-daemonsets" for node in nodes],
        "label": [f"kubectl label node {node} hccl-bench/state=bad --overwrite" for node in nodes],
    }


def handover_blocks(verdict: Verdict) -> Iterator[Block]:
    """Yields nothing if no host is bad. The blocks are folded, so a terminal does not show them."""
    data = handover_data(verdict)
    blocks: list[Block] = []
    if data["hosts"]:
        slurm, kubernetes = ({name: "\n".join(own) for name, own in data[k].items()} for k in ("slurm", "kubernetes"))
        blocks += [
            Paragraph(tr("None of these was run. Check that your scheduler knows the hosts by these names.")),
            Heading("Slurm", 3),
            Paragraph(tr("Keep one job away from them:")),
            Code(slurm["exclude"]),
            Paragraph(tr("Let their jobs finish, and start no new ones:")),
            Code(slurm["drain"]),
            Paragraph(tr("Only mark them:")),
            Code(slurm["label"]),
            Heading("Kubernetes", 3),
            Paragraph(tr("Keep new pods away from them:")),
            Code(kubernetes["exclude"]),
            Paragraph(tr("Also evict the pods that are running on them:")),
            Code(kubernetes["drain"]),
            Paragraph(tr("Only mark them:")),
            Code(kubernetes["label"]),
        ]
    if data["skipped"]:
        names = some_names(data["skipped"])
        blocks.append(
            Paragraph(tr("There is no command for {hosts}, since such a name could mean other hosts.", hosts=names))
        )
    if blocks:
        yield Details(tr("Commands that take the bad hosts out of use"), blocks)
