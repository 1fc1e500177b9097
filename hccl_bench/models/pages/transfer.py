"""Shows a transfer of a KV cache or of weights, as a document and as records."""

from collections.abc import Iterator
from typing import Any

from hccl_bench.base.units import format_number, format_size
from hccl_bench.cases.result import significant
from hccl_bench.documents.document import Block, Bullets, Check, Document, Heading, Paragraph, Table
from hccl_bench.documents.language import prose, tr
from hccl_bench.models.pages.notes import basis, uncounted_parts
from hccl_bench.models.transfer import PricedTransfer, TransferTime


def transfer_records(priced: PricedTransfer) -> list[dict[str, Any]]:
    """Returns a record for each tier. The first is the answer, and the others are for receivers further away."""
    transfer, of_cache = priced.transfer, priced.transfer.kind == "kv"
    sizes = {
        "kind": transfer.kind,
        **transfer.source.layout.sizes(),
        "to_tp": transfer.receivers,
        "context": transfer.source.context if of_cache else None,
        "sequences": transfer.source.sequences or 1 if of_cache else None,
        **{name: getattr(transfer, name) for name in ("total_bytes", "unique_bytes", "senders", "receivers")},
        **{name: getattr(transfer, name) for name in ("sender_bytes", "receiver_bytes", "blocks")},
    }
    return [
        sizes | {"topology_tier": tier, "time_s": seconds and significant(seconds), "priced_from": source}
        for tier, seconds, source in priced.times
    ]


def transfer_document(priced: PricedTransfer) -> Document:
    transfer, topology, nearest = priced.transfer, priced.machines.topology, priced.times[0]
    names = {"model": priced.name, "source": transfer.source.layout.title(), "tp": transfer.receivers}
    if transfer.kind == "kv":
        title = tr("The KV cache of {model}, from {source} to tp={tp}", **names)
    else:
        title = tr("The weights of {model}, from {source} to tp={tp}", **names)
    sides = [
        [tr("senders"), str(transfer.senders), format_size(transfer.sender_bytes), f"{transfer.blocks:,}"],
        [tr("receivers"), str(transfer.receivers), format_size(transfer.receiver_bytes), ""],
    ]
    sources = {
        "transfer": tr("measured transfers"),
        "sendrecv": tr("measured sendrecv"),
        "nominal": tr("nominal links"),
    }
    times = [
        [topology.tier_cell(tier), format_number(seconds), sources.get(source, tr("not found"))]
        for tier, seconds, source in priced.times
    ]
    blocks: list[Block] = [
        Heading(title),
        Table([tr("side"), tr("devices"), tr("bytes on each"), tr("blocks")], sides, "<>>>"),
        Table([tr("tier"), tr("time (s)"), tr("price from")], times, "<><"),
        Bullets(list(transfer_notes(priced))),
        Paragraph(prose(basis(priced.machines)), quiet=True),
    ]
    verdict, (record, *further) = _verdict(priced, nearest), transfer_records(priced)
    checks = [Check(title, "passed" if nearest.seconds else "failed", verdict)] if priced.machines.price_lists else []
    data = {"model": priced.name, "grid": priced.machines.grid, "transfer": record, "outer_tiers": further}
    return Document(title, blocks, verdict, "good" if nearest.source == "transfer" else "unsure", checks, data)


def transfer_notes(priced: PricedTransfer) -> Iterator[str]:
    transfer, source = priced.transfer, priced.transfer.source
    if transfer.kind == "kv":
        yield tr(
            "The cache is counted with 16 bits, for --sequences {sequences} and --context {context}.",
            sequences=source.sequences or 1,
            context=source.context,
        )
    else:
        yield tr("Weights count with {bits} bits, which --weight-bits changes.", bits=source.decoder.weight_bits)
    if transfer.total_bytes > 1.01 * transfer.unique_bytes:
        yield tr(
            "Some of the data cannot be divided over {tp} receivers, so they get copies. One copy of all is {size}.",
            tp=transfer.receivers,
            size=format_size(transfer.unique_bytes),
        )
    yield from uncounted_parts(source.decoder)
    if len(priced.times) > 1:
        yield tr("The first tier holds both layouts side by side. The others are for receivers that are further away.")
    used = {time.source for time in priced.times}
    if "sendrecv" in used:
        yield tr(
            "A price from sendrecv counts the data as one piece, and continues past the largest measured size at "
            "its bandwidth. Many small blocks take longer."
        )
    if "nominal" in used:
        yield tr("A price from nominal links is a lower bound, since no real transfer reaches their speed.")
    yield tr("These times are for HCCL's sends on these links. HIXL and Mooncake have their own costs.")


def _verdict(priced: PricedTransfer, time: TransferTime) -> str:
    figures = {
        "size": format_size(priced.transfer.total_bytes),
        "time": format_number(time.seconds),
        "tier": priced.machines.topology.tier_cell(time.tier),
    }
    said = {
        "transfer": tr("Moving {size} takes {time} s at tier {tier}.", **figures),
        "sendrecv": tr("Moving {size} takes about {time} s at tier {tier}, judging by sendrecv.", **figures),
        "nominal": tr("Moving {size} takes at least {time} s at tier {tier}, judging by the nominal links.", **figures),
        "": tr("The time to move {size} is unknown, because nothing gives the speed of tier {tier}.", **figures),
    }[time.source]
    advice = tr("To measure it, write its sweep with --scenario, run that, and give the run to --db.")
    return said if time.source == "transfer" else prose([said, advice])
