"""Sizes and prices a one-way transfer: a KV cache from prefill to decode, or weights from a trainer to a server."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hccl_bench.base.errors import UserError
from hccl_bench.hardware.devices import DEVICES
from hccl_bench.hardware.topology import tier_of
from hccl_bench.models.engines.engine import Traffic
from hccl_bench.models.layout import Layout
from hccl_bench.models.machines import Machines
from hccl_bench.models.prices import RunPrices
from hccl_bench.models.step import Message
from hccl_bench.operations.transfer import TRANSFER
from hccl_bench.plan.scenario_writer import Wanted, scenario_text


@dataclass(frozen=True)
class Transfer:
    kind: str  # kv or weights
    source: Traffic
    senders: int
    receivers: int  # the tp of the receiving replica
    receiver_bytes: int
    unique_bytes: int  # without the copies that several receivers need
    blocks: int  # the pieces that one sender sends

    @property
    def total_bytes(self) -> int:
        return self.receivers * self.receiver_bytes

    @property
    def sender_bytes(self) -> int:
        """Returns one sender's share, rounded up to whole elements of 16 bits."""
        return 2 * -(-self.total_bytes // (2 * self.senders))

    @property
    def busiest_bytes(self) -> int:
        """Returns what passes through the busiest device's link, which decides the time."""
        return max(self.sender_bytes, self.receiver_bytes)

    @property
    def devices(self) -> int:
        return self.senders + self.receivers


class TransferTime(NamedTuple):
    tier: int
    seconds: float | None = None
    source: Literal["transfer", "sendrecv", "nominal", ""] = ""  # the rows or figures that gave the time


@dataclass(frozen=True)
class PricedTransfer:
    name: str  # of the model
    transfer: Transfer
    machines: Machines
    times: list[TransferTime]  # with the receivers right behind the source's devices, and then at each outer tier


def plan_transfer(kind: str, source: Traffic, to_tp: int | None) -> Transfer:
    """Returns what one receiving replica of `to_tp` devices needs. By default it has the source's tp."""
    tp = to_tp or source.layout.tp
    if obstacle := Layout(tp).obstacle(source.decoder):
        raise UserError(obstacle.replace("--tp", "--to-tp"))
    return _cache_transfer(source, tp) if kind == "kv" else _weight_transfer(source, tp)


def _cache_transfer(source: Traffic, to_tp: int) -> Transfer:
    layout, tensors, context = source.layout, source.decoder.cache, source.context
    sequences = source.sequences or 1
    # Of the ranks that hold copies of a head, only as many send as there are receivers for it.
    senders = layout.pp * min(layout.tp, max(to_tp, *(tensor.heads for tensor in tensors)))
    pages = sum(tensor.pages(context) * max(to_tp, min(tensor.heads, layout.tp)) for tensor in tensors)
    received, unique = (sequences * sum(each.device_bytes(context, tp) for each in tensors) for tp in (to_tp, 1))
    return Transfer("kv", source, senders, to_tp, received, unique, -(-sequences * pages // senders))


def _weight_transfer(source: Traffic, to_tp: int) -> Transfer:
    """Every device of the trainer sends an equal share, with one piece for each layer and receiver."""
    received, unique = (replace(source, layout=Layout(tp)).weight_bytes() for tp in (to_tp, 1))
    senders = source.layout.devices
    blocks = -(-source.decoder.layers * max(to_tp, source.layout.tp) // senders)
    return Transfer("weights", source, senders, to_tp, received, unique, blocks)


def price_transfer(name: str, transfer: Transfer, machines: Machines) -> PricedTransfer:
    nearest = tier_of(machines.grid, (0, transfer.source.layout.devices + transfer.receivers - 1)) or 0
    return PricedTransfer(
        name, transfer, machines, [_time(transfer, machines, tier) for tier in range(nearest, -1, -1)]
    )


def _time(transfer: Transfer, machines: Machines, tier: int) -> TransferTime:
    runs = [each for each in machines.price_lists if isinstance(each, RunPrices)]
    message = Message(
        purpose=transfer.kind,
        ranks=range(transfer.devices),
        collective=TRANSFER.name,
        dtype=transfer.source.decoder.dtype,
        message_bytes=transfer.sender_bytes,
        calls_per_step=1,
        axes=(("senders", str(transfer.senders)), ("blocks", str(transfer.blocks))),
    )
    for run in runs:
        if time_us := run.price(message, tier).time_us:
            return TransferTime(tier, time_us / 1e6, "transfer")
    peers = -(-max(transfer.senders, transfer.receivers) // min(transfer.senders, transfer.receivers))
    topology = DEVICES[machines.grid_device].topology if machines.grid_device in DEVICES else machines.topology
    link = topology.tiers.get(tier)
    # In a full mesh each pair has a link of its own, so a device is faster the more peers it has.
    links = max(topology.grid[tier] - 1, 1) if link and link.type == "FULL_MESH" else 1
    link_bytes = transfer.busiest_bytes // min(peers, links)
    for run in runs:
        if time_us := run.send_time_us(link_bytes, tier):
            return TransferTime(tier, time_us / 1e6, "sendrecv")
    if link and link.bandwidth_gbps:
        seconds = (link.latency_us or 0) / 1e6 + link_bytes / (link.bandwidth_gbps / links * 1e9)
        return TransferTime(tier, seconds, "nominal")
    return TransferTime(tier)


def transfer_scenario(priced: PricedTransfer) -> str:
    transfer, machines, tier = priced.transfer, priced.machines, priced.times[0].tier
    # The senders and the receivers are consecutive ranks, unless they would then be nearer than in the job.
    placed = not machines.grid_assumed and tier != tier_of(machines.grid, (0, transfer.devices - 1))
    wanted = Wanted(
        TRANSFER.name,
        transfer.source.decoder.dtype,
        transfer.devices,
        tier if placed else None,
        transfer.sender_bytes,
        transfer.kind,
        keys=(("senders", transfer.senders), ("blocks", transfer.blocks)),
    )
    options = {} if machines.grid_assumed or machines.topology.by_host else {"grid": list(machines.grid)}
    what = "KV cache" if transfer.kind == "kv" else "weights"
    layouts = f"from {transfer.source.layout.title()} to tp={transfer.receivers}"
    return scenario_text(f"The transfer of the {what} of {priced.name}, {layouts}", options, [wanted])
