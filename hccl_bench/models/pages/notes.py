"""Says what a model's figures cover, and what they rest on."""

from collections.abc import Iterator, Sequence

from hccl_bench.base.units import format_number, format_size
from hccl_bench.documents.language import prose, tr
from hccl_bench.hardware.devices import is_cpu_name
from hccl_bench.hardware.topology import Topology, format_grid
from hccl_bench.models.cost import Line
from hccl_bench.models.decoder import Decoder
from hccl_bench.models.engines.msmodeling import MSMODELING
from hccl_bench.models.machines import Machines
from hccl_bench.models.survey import Survey

_MOST_NAMED = 8


def remarks(survey: Survey) -> Iterator[str]:
    """Yields whose traffic this is, and what it leaves out."""
    yield prose(_whose(survey))
    if unknown := [operator for cost in survey.costs for operator in cost.step.unknown]:
        yield tr(
            "These operators may communicate, but are not known, so the total is a lower bound: {operators}.",
            operators=", ".join(unknown[:_MOST_NAMED]) + ", ..." * (len(unknown) > _MOST_NAMED),
        )
    if survey.traffics:
        yield from uncounted_parts(survey.traffics[0].decoder)
    if any(line.message.hidden for cost in survey.costs for line in cost.lines):
        yield tr("A message with ~ usually runs behind compute, so it may not make the step longer.")
    if any(line.message.purpose.endswith("fused") for cost in survey.costs for line in cost.lines):
        yield tr("A fused operator counts as the plain collectives that it replaces.")
    yield from _assumed_sequences(survey)
    yield from _memory(survey)
    yield from dict.fromkeys(note for cost in survey.costs for note in cost.step.notes)


def uncounted_parts(decoder: Decoder) -> Iterator[str]:
    if decoder.unmodelled:
        yield tr("These parts of the model are not counted: {parts}.", parts="; ".join(decoder.unmodelled))


def _whose(survey: Survey) -> Iterator[str]:
    engine, machines = survey.engine, survey.machines
    if engine is None:
        yield tr("This is the traffic that the scenario lists.")
    elif engine is MSMODELING and survey.traffics:
        yield tr(
            "This is the traffic of the msmodeling simulator. "
            "A server sends other messages, which --engine vllm-ascend lists."
        )
    else:
        yield tr("This is the traffic of {engine}.", engine=engine.title)
    if (
        engine
        and engine.depends_on_chip
        and machines.family_assumed
        and any(each.layout.ep > 1 for each in survey.traffics)
    ):
        yield tr("It is that of the chip {family}. Name another with --device-name.", family=machines.family)


def _assumed_sequences(survey: Survey) -> Iterator[str]:
    if not survey.engine or survey.engine.trains:
        return
    guessed = [traffic for traffic in survey.traffics if not traffic.sequences and traffic.tokens > 1]
    if not guessed:
        return
    batch, said = guessed[0].decode_batch, []
    if any(traffic.tokens <= batch for traffic in guessed):
        said.append(tr("Up to {batch} tokens are taken as decode, with one sequence for each token.", batch=batch))
    if any(traffic.tokens > batch for traffic in guessed):
        said.append(tr("More than {batch} tokens are taken as the prefill of one sequence.", batch=batch))
    yield prose([*said, tr("--sequences changes this.")])


def _gib(size: int) -> str:
    return format_number(size / (1 << 30)) if size % (1 << 30) else str(size >> 30)


def _memory(survey: Survey) -> Iterator[str]:
    """Yields a sentence for each layout or step that does not fit. The first also says what was assumed."""
    memory = _gib(survey.machines.memory)
    if survey.machines.memory_assumed:
        limits = [tr("A device is assumed to have {memory} GiB, which --device-memory changes.", memory=memory)]
    else:
        limits = [tr("A device has {memory} GiB.", memory=memory)]
    if survey.traffics and survey.engine and "weight_bits" in survey.engine.options:
        bits = survey.traffics[0].decoder.weight_bits
        limits.append(tr("Weights count with {bits} bits, which --weight-bits changes.", bits=bits))
    for place, said in enumerate(_too_large(survey)):
        yield said if place else prose([said, *limits])


def _too_large(survey: Survey) -> Iterator[str]:
    for layout, size in survey.too_large.items():
        figures = {"layout": layout.title(), "size": _gib(size)}
        if survey.priced and len(survey.costs) > 1:
            yield tr("{layout} is not ranked, because each device would hold at least {size} GiB.", **figures)
        else:
            yield tr("With {layout}, the weights do not fit: each device would hold at least {size} GiB.", **figures)
    for step in survey.cache_too_large:
        yield tr(
            "With {step}, the weights and the KV cache do not fit: each device would hold at least {size} GiB.",
            step=step.title(),
            size=_gib(step.weight_bytes + step.cache_bytes),
        )


def miss_notes(misses: Sequence[Line], topology: Topology) -> list[str]:
    sizes: dict[tuple[str, int, int, str], set[int]] = {}
    for line in misses:
        message = line.message
        key = message.collective, len(message.ranks), line.tier, line.how
        sizes.setdefault(key, set()).add(message.message_bytes)
    return [
        tr(
            "{collective} of {sizes} on {devices} devices at tier {tier}: {reason}",
            collective=collective,
            sizes=" - ".join(dict.fromkeys(map(format_size, (min(missed), max(missed))))),
            devices=devices,
            tier=topology.tier_cell(tier),
            reason=how,
        )
        for (collective, devices, tier, how), missed in sizes.items()
    ]


def basis(machines: Machines) -> Iterator[str]:
    """Yields where the tiers and the times come from."""
    grid = format_grid(machines.grid)
    if machines.grid_device:
        yield tr("Tiers are those of {device}, whose grid is {grid}.", device=machines.grid_device, grid=grid)
    else:
        yield tr("Tiers are those of the grid {grid}.", grid=grid)
    if machines.grid_assumed:
        yield tr("Name another device with --device-name.")
    if price_lists := machines.price_lists:
        device, folders = price_lists[0].device, ", ".join(str(each.folder) for each in price_lists)
        yield tr("Times are those of {device} in {folder}.", device=device, folder=folders)
        if is_cpu_name(device):
            yield tr("They were measured on a CPU, and say nothing about an NPU.")
    if conditions := dict.fromkeys(name for each in price_lists for name in each.conditions):
        yield tr("Some prices come from rows that were measured with {conditions}.", conditions=", ".join(conditions))
