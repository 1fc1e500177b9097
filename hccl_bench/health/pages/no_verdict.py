"""Lays out what stands in for a verdict while the job runs, or if it could not start."""

from collections.abc import Sequence
from dataclasses import replace

from hccl_bench.base.errors import Stop
from hccl_bench.documents.document import Check, Document
from hccl_bench.documents.language import prose, tr
from hccl_bench.health.diagnosis import Diagnosis
from hccl_bench.health.pages import diagnosis_hosts
from hccl_bench.health.pages.host_states import HostEntry, host_gauges, hosts_data


def no_verdict_text(error: Stop | None) -> str:
    if error is None:
        return tr("Not finished: the job is still running, or it was killed.")
    return tr("Nothing was tested: {error}.", error=str(error).rstrip("."))


def hosts_at_roll_call(roll_call: Diagnosis | None) -> Sequence[HostEntry]:
    hosts = diagnosis_hosts.diagnosed_hosts(roll_call, {}) if roll_call else []
    return [host if host.state == "bad" else replace(host, reason=tr("The job did not start.")) for host in hosts]


def no_verdict_document(error: Stop | None, roll_call: Diagnosis | None) -> Document:
    """`roll_call` has the hosts that were missing or broken, where that is known."""
    text, hosts = no_verdict_text(error), hosts_at_roll_call(roll_call)
    blocks = list(diagnosis_hosts.host_blocks(hosts, roll_call)) if roll_call and len(hosts) > 1 else []
    verdict, checks = (
        prose([text, diagnosis_hosts.hosts_sentence(hosts)]),
        [Check("the job starts" if error else "the job finishes", "failed", text)],
    )
    data = {"passed": False, "error": str(error or "not finished"), "host_states": hosts_data(hosts)}
    return Document(tr("No verdict"), blocks, verdict, "bad", checks, data, list(host_gauges(hosts)), finished=False)
