"""Lists the engines. A new one adds its record here."""

from hccl_bench.models.engines.fsdp import FSDP
from hccl_bench.models.engines.megatron import MEGATRON
from hccl_bench.models.engines.msmodeling import MSMODELING
from hccl_bench.models.engines.vllm_ascend import VLLM_ASCEND

ENGINES = {engine.name: engine for engine in (MSMODELING, VLLM_ASCEND, MEGATRON, FSDP)}
DEFAULT_ENGINE = MSMODELING
