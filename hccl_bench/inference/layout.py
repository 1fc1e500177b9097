"""How a model is spread over devices. Ranks are numbered as msmodeling numbers them."""

from dataclasses import dataclass

from hccl_bench.inference.decoder import Decoder
from hccl_bench.plan.options import MAX_RANKS


@dataclass(frozen=True)
class Layout:
    tp: int = 1
    dp: int = 1
    ep: int = 1
    pp: int = 1

    @property
    def stage_devices(self) -> int:
        return self.tp * self.dp

    @property
    def devices(self) -> int:
        return self.stage_devices * self.pp

    @property
    def expert_tp(self) -> int:
        """How many devices share one expert."""
        return self.stage_devices // self.ep

    def group(self, kind: str) -> range:
        """Rank 0's group of this kind."""
        return {
            "tp": range(self.tp),
            "dp": range(0, self.stage_devices, self.tp),
            "ep": range(0, self.stage_devices, self.expert_tp),
            "expert tp": range(self.expert_tp),
        }[kind]

    def stage_boundary(self, stage: int) -> tuple[int, int]:
        """A rank of this pipeline stage, and the rank of the next stage to which it sends."""
        return stage * self.tp, (stage + 1) * self.tp

    def title(self) -> str:
        return " ".join(f"{name}={size}" for name, size in vars(self).items() if size > 1 or name == "tp")

    def obstacle(self, decoder: Decoder) -> str:
        """Why the model cannot be spread like this, or nothing."""
        experts, key_value_heads = decoder.experts, decoder.key_value_heads
        if self.devices > MAX_RANKS:
            return f"{self.devices:,} devices are more than the limit of {MAX_RANKS:,}"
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
        if self.stage_devices % self.ep:
            return f"--ep {self.ep} does not divide the {self.stage_devices} devices of --tp {self.tp} --dp {self.dp}"
        if experts.intermediate_size % self.expert_tp:
            return (
                f"{self.expert_tp} devices share each expert (tp x dp / ep), "
                f"which does not divide its intermediate size of {experts.intermediate_size}"
            )
        return ""
