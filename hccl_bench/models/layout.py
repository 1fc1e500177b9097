"""Says how a model is spread over devices, and which ranks form each group."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from hccl_bench.models.decoder import Decoder

SIZES = ("tp", "dp", "ep", "pp", "cp")


@dataclass(frozen=True)
class Layout:
    """Within a pipeline stage, tp is innermost, then cp, then dp. Experts divide the same devices in their own way."""

    tp: int = 1
    dp: int = 1
    ep: int = 1
    pp: int = 1
    cp: int = 1
    # An engine chooses these two.
    expert_dp: int = 1  # the copies of each expert in a stage
    stages_outermost: bool = False  # otherwise all stages of one replica come before the next replica

    @property
    def stage_devices(self) -> int:
        return self.tp * self.cp * self.dp

    @property
    def devices(self) -> int:
        return self.stage_devices * self.pp

    @property
    def expert_tp(self) -> int:
        """Returns how many devices share one expert."""
        return self.stage_devices // (self.ep * self.expert_dp)

    def sizes(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in SIZES}

    def title(self) -> str:
        return " ".join(f"{name}={size}" for name, size in self.sizes().items() if size > 1 or name == "tp")

    def rank(self, stage: int, index: int) -> int:
        """Returns the rank of the device that has this index within its stage."""
        together = self.stage_devices if self.stages_outermost else self.tp * self.cp
        block, inner = divmod(index, together)
        return (block * self.pp + stage) * together + inner

    def size_and_stride(self, kind: str) -> tuple[int, int]:
        """Returns the size of a kind of group, and the distance between its members within a stage."""
        return {
            "tp": (self.tp, 1),
            "cp": (self.cp, self.tp),
            "dp": (self.dp, self.tp * self.cp),
            "dp cp": (self.dp * self.cp, self.tp),
            "expert tp": (self.expert_tp, 1),
            "ep": (self.ep, self.expert_tp),
            "expert dp": (self.expert_dp, self.expert_tp * self.ep),
            "stage": (self.stage_devices, 1),
        }[kind]

    def groups(self, kind: str, stage: int | None = None) -> "Groups":
        """Returns the groups of a kind, in one stage or in all."""
        stages = range(self.pp) if stage is None else range(stage, stage + 1)
        return Groups(self, kind, tuple((each,) for each in stages), *self.size_and_stride(kind))

    def between(self, *stages: int) -> "Groups":
        """Returns the groups that join each device of a stage with the same device of the other stages."""
        return Groups(self, "pp", (tuple(sorted(stages)),), 1, 1)

    def obstacle(self, decoder: Decoder) -> str:
        """Says why no engine can spread the model like this, or returns ''."""
        experts, key_value_heads = decoder.experts, decoder.key_value_heads
        if decoder.heads % self.tp:
            return f"--tp {self.tp} does not divide the {decoder.heads} attention heads"
        if key_value_heads % self.tp and self.tp % key_value_heads:
            return f"--tp {self.tp} neither divides the {key_value_heads} key-value heads nor is a multiple of them"
        if decoder.dense_layers and decoder.intermediate_size % self.tp:
            return f"--tp {self.tp} does not divide the intermediate size of {decoder.intermediate_size}"
        if self.pp > decoder.layers:
            return f"--pp {self.pp} is more than the {decoder.layers} layers"
        if not experts:
            return f"--ep {self.ep} needs experts, and this model has none" if self.ep > 1 else ""
        if experts.count % self.ep:
            return f"--ep {self.ep} does not divide the {experts.count} experts"
        if self.stage_devices % (self.ep * self.expert_dp):
            sizes = f"--tp {self.tp}{f' --cp {self.cp}' * (self.cp > 1)} --dp {self.dp}"
            return f"--ep {self.ep} does not divide the {self.stage_devices} devices of {sizes}"
        if experts.intermediate_size % self.expert_tp:
            return (
                f"{self.expert_tp} devices share each expert (tp x dp / ep), "
                f"which does not divide its intermediate size of {experts.intermediate_size}"
            )
        return ""


@dataclass(frozen=True)
class Groups:
    """All groups of one kind. Iterating gives the ascending ranks of each."""

    layout: Layout
    kind: str
    stages: tuple[tuple[int, ...], ...]  # for each set of groups, the stages in which they have members
    size: int  # within one stage
    stride: int

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        layout, span = self.layout, self.size * self.stride
        for stages in self.stages:
            for block in range(0, layout.stage_devices, span):
                for start in range(block, block + self.stride):
                    indices = range(start, start + span, self.stride)
                    yield tuple(layout.rank(stage, index) for stage in stages for index in indices)

    @cached_property
    def first(self) -> tuple[int, ...]:
        return next(iter(self))
