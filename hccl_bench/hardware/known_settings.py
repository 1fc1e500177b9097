"""The environment variables that HCCL, torch-npu, NCCL and torch document, and the expansion mode that they ask for.

Only these variables have their values recorded.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Setting:
    name: str
    shared: bool = False  # every rank must have the same value
    tuning: bool = False  # times under different values are not the same measurement
    harm: str = ""  # how its harmful value spoils times
    harmful_value: str = "1"
    backend: str = "hccl"


BLOCKS_HOST = "makes every call wait on the host, which ruins small-message times"

_HCCL_TUNING = """
    HCCL_ALGO HCCL_ALG_MULTIPLE_DIMENSION_SPLIT_RATIO HCCL_BUFFSIZE P2P_HCCL_BUFFSIZE HCCL_DETERMINISTIC
    HCCL_OP_EXPANSION_MODE HCCL_INTER_HCCS_DISABLE HCCL_INTRA_PCIE_ENABLE HCCL_INTRA_ROCE_ENABLE
    HCCL_MULTI_QP_THRESHOLD HCCL_RDMA_PCIE_DIRECT_POST_NOSTRICT HCCL_RDMA_QPS_PER_CONNECTION HCCL_RDMA_RETRY_CNT
    HCCL_RDMA_SL HCCL_RDMA_TC HCCL_RDMA_TIMEOUT HCCL_OP_RETRY_ENABLE HCCL_OP_RETRY_PARAMS
    HCCL_DEBUG_CONFIG HCCL_DFS_CONFIG HCCL_DIAGNOSE_ENABLE HCCL_ENTRY_LOG_ENABLE HCCL_DESYNC_DEBUG TORCH_HCCL_ZERO_COPY
    HCCL_USE_NEW_SELECTOR HCCL_TUNER_PLUGIN
"""
_HCCL_SHARED = """
    HCCL_CONNECT_TIMEOUT HCCL_EXEC_TIMEOUT HCCL_EVENT_TIMEOUT HCCL_SOCKET_FAMILY HCCL_WHITELIST_DISABLE
    HCCL_ASYNC_ERROR_HANDLING
"""
_ASCEND_OTHERS = """
    HCCL_IF_IP HCCL_IF_BASE_PORT HCCL_SOCKET_IFNAME HCCL_HOST_SOCKET_PORT_RANGE HCCL_NPU_SOCKET_PORT_RANGE
    HCCL_LOGIC_SUPERPOD_ID HCCL_RDMA_QP_PORT_CONFIG_PATH HCCL_WHITELIST_FILE HCCL_TEST_PROFILING HCCL_TEST_USE_DEVS
    HCOMM_DEBUG_CONFIG HCOMM_TA_CTP_UB_TIMEOUT HCOMM_TA_RTP_UBOE_TIMEOUT HCOMM_TA_RTP_UB_TIMEOUT
    ASCEND_HOME_PATH ASCEND_OPP_PATH ASCEND_AICPU_PATH ASCEND_TOOLKIT_HOME ASCEND_WORK_PATH ASCEND_PROCESS_LOG_PATH
    ASCEND_RT_VISIBLE_DEVICES ASCEND_VISIBLE_DEVICES ASCEND_DEVICE_ID
    ASCEND_GLOBAL_EVENT_ENABLE ASCEND_SLOG_PRINT_TO_STDOUT ASCEND_LOG_PRINT_TO_STDOUT HCCL_TRANSFER_TIMEOUT
    PROFILING_MODE PROFILER_SAMPLECONFIG
    RANK_TABLE_FILE ROOTINFO_SUBCOMM_ENABLE CPU_AFFINITY_CONF TASK_QUEUE_ENABLE PER_STREAM_QUEUE STREAMS_PER_DEVICE
    MULTI_STREAM_MEMORY_REUSE PYTORCH_NPU_ALLOC_CONF PYTORCH_NO_NPU_MEMORY_CACHING ACL_DEVICE_SYNC_TIMEOUT
    INF_NAN_MODE_ENABLE INF_NAN_MODE_FORCE_DISABLE NPU_ASD_ENABLE NPU_ASD_CONFIG
    TORCH_HCCL_ASYNC_ERROR_HANDLING TORCH_HCCL_DESYNC_DEBUG TORCH_HCCL_HIGH_PRIORITY
    TORCH_HCCL_COORD_CHECK_MILSEC TORCH_HCCL_DUMP_ON_TIMEOUT TORCH_HCCL_ENABLE_MONITORING
    TORCH_HCCL_HEARTBEAT_TIMEOUT_SEC TORCH_HCCL_TRACE_BUFFER_SIZE TORCH_HCCL_WAIT_TIMEOUT_DUMP_MILSEC
    TORCH_NPU_COMPACT_ERROR_OUTPUT TORCH_NPU_DEVICE_CAPABILITY TORCH_NPU_DISABLED_WARNING TORCH_NPU_WARNING_DISABLE
    TORCH_NPU_FALLBACK_CPU_DISABLE TORCH_NPU_LAZY_FUSION TORCH_NPU_LEGACY_IMPL_LIST TORCH_NPU_LOGS TORCH_NPU_LOGS_FILTER
"""
_NCCL_TUNING = """
    NCCL_ALGO NCCL_PROTO NCCL_BUFFSIZE NCCL_NTHREADS NCCL_MAX_NCHANNELS NCCL_MIN_NCHANNELS NCCL_MAX_NRINGS
    NCCL_MIN_NRINGS NCCL_MAX_CTAS NCCL_MIN_CTAS NCCL_CROSS_NIC NCCL_CHECKS_DISABLE NCCL_CHECK_POINTERS NCCL_LAUNCH_MODE
    NCCL_P2P_DISABLE NCCL_P2P_LEVEL NCCL_P2P_DIRECT_DISABLE NCCL_P2P_PXN_LEVEL NCCL_P2P_NET_CHUNKSIZE
    NCCL_P2P_LL_THRESHOLD NCCL_ALLOC_P2P_NET_LL_BUFFERS NCCL_SHM_DISABLE NCCL_NVB_DISABLE NCCL_PXN_DISABLE
    NCCL_NVLS_ENABLE NCCL_MNNVL_ENABLE NCCL_CUMEM_ENABLE NCCL_DMABUF_ENABLE NCCL_SOCKET_NTHREADS NCCL_NSOCKS_PERTHREAD
    NCCL_IB_DISABLE NCCL_IB_SL NCCL_IB_TC NCCL_IB_AR_THRESHOLD NCCL_IB_CUDA_SUPPORT NCCL_IB_QPS_PER_CONNECTION
    NCCL_IB_SPLIT_DATA_ON_QPS NCCL_IB_ADAPTIVE_ROUTING NCCL_IB_PCI_RELAXED_ORDERING
    NCCL_NET NCCL_NET_PLUGIN NCCL_TUNER_PLUGIN NCCL_NET_GDR_LEVEL NCCL_NET_GDR_READ NCCL_NET_SHARED_BUFFERS
    NCCL_NET_SHARED_COMMS NCCL_SINGLE_RING_THRESHOLD NCCL_LL_THRESHOLD NCCL_TREE_THRESHOLD NCCL_IGNORE_CPU_AFFINITY
    NCCL_COLLNET_ENABLE NCCL_COLLNET_NODE_THRESHOLD NCCL_GRAPH_REGISTER NCCL_GRAPH_MIXING_SUPPORT NCCL_SET_STACK_SIZE
    NCCL_COMM_BLOCKING
"""
_NCCL_OTHERS = """
    CUDA_VISIBLE_DEVICES CUDA_DEVICE_MAX_CONNECTIONS
    NCCL_VERSION NCCL_SOCKET_IFNAME NCCL_SOCKET_FAMILY NCCL_HOSTID NCCL_CONF_FILE NCCL_TOPO_FILE
    NCCL_IB_HCA NCCL_IB_GID_INDEX NCCL_IB_PKEY NCCL_IB_TIMEOUT NCCL_IB_RETRY_CNT
    NCCL_DEBUG NCCL_DEBUG_FILE NCCL_DEBUG_SUBSYS NCCL_TOPO_DUMP_FILE NCCL_SET_THREAD_NAME
    NCCL_ASYNC_ERROR_HANDLING NCCL_DESYNC_DEBUG TORCH_NCCL_ASYNC_ERROR_HANDLING TORCH_NCCL_DESYNC_DEBUG
    TORCH_NCCL_AVOID_RECORD_STREAMS TORCH_NCCL_DUMP_ON_TIMEOUT TORCH_NCCL_ENABLE_MONITORING TORCH_NCCL_ENABLE_TIMING
    TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC TORCH_NCCL_HIGH_PRIORITY TORCH_NCCL_NAN_CHECK TORCH_NCCL_TRACE_BUFFER_SIZE
"""

KNOWN_SETTINGS = {
    setting.name: setting
    for setting in (
        Setting(name="TORCH_HCCL_BLOCKING_WAIT", harm=BLOCKS_HOST),
        Setting(name="HCCL_BLOCKING_WAIT", harm=BLOCKS_HOST, shared=True, tuning=True),
        Setting(name="ASCEND_LAUNCH_BLOCKING", harm=BLOCKS_HOST),
        Setting(name="TORCH_NPU_USE_COMPATIBLE_IMPL", harm="replaces HCCL's scatter with sends"),
        Setting(name="ASCEND_GLOBAL_LOG_LEVEL", harmful_value="0", harm="writes debug logs, which slows every call"),
        Setting(name="CUDA_LAUNCH_BLOCKING", harm=BLOCKS_HOST, backend="nccl"),
        Setting(name="TORCH_NCCL_BLOCKING_WAIT", harm=BLOCKS_HOST, backend="nccl"),
        Setting(name="NCCL_BLOCKING_WAIT", harm=BLOCKS_HOST, backend="nccl"),
        Setting(name="GLOO_SOCKET_IFNAME", backend="gloo"),
        Setting(name="GLOO_DEVICE_TRANSPORT", backend="gloo"),
        *(Setting(name=name, shared=True, tuning=True) for name in _HCCL_TUNING.split()),
        *(Setting(name=name, shared=True) for name in _HCCL_SHARED.split()),
        *(Setting(name=name) for name in _ASCEND_OTHERS.split()),
        *(Setting(name=name, tuning=True, backend="nccl") for name in _NCCL_TUNING.split()),
        *(Setting(name=name, backend="nccl") for name in _NCCL_OTHERS.split()),
    )
}

EXPANSION_MODE, BUFFER_SIZE = "HCCL_OP_EXPANSION_MODE", "HCCL_BUFFSIZE"
INTRA_PCIE, INTRA_ROCE = "HCCL_INTRA_PCIE_ENABLE", "HCCL_INTRA_ROCE_ENABLE"
HOST_PORTS, BASE_PORT = "HCCL_HOST_SOCKET_PORT_RANGE", "HCCL_IF_BASE_PORT"
SERVED_IN_AIV = ("A3", "950")  # the families on which the vendor recommends that mode for inference
# By family, with the default first. Given another chip's mode, an A2 or A3 uses its default in silence.
_EXPANSION_MODES = {
    "A2": ("HOST", "HOST_TS", "AI_CPU", "AIV"),
    "A3": ("AI_CPU", "AICPU_TS", "AICPU_CacheDisable", "AIV"),
    "950": ("AICPU_TS", "AI_CPU", "AICPU_CacheDisable", "AIV", "CCU_MS", "CCU_SCHED"),
}
_FIRST_950_CANN = re.compile(r"v?(9\.0\b|9\.1\.0\W?beta)", re.IGNORECASE)
_FIRST_950_MODES = ("CCU_SCHED", "AI_CPU", "AIV", "CCU_MS")  # those releases reject the other two


def expansion_modes(family: str, cann: str = "") -> tuple[str, ...]:
    """Returns the chip's modes under this version of CANN, with the default first. An unknown version counts as new."""
    return _FIRST_950_MODES if family == "950" and _FIRST_950_CANN.match(cann) else _EXPANSION_MODES.get(family, ())


# The documented values of the settings that are most often swept, on any chip.
WORDS = {
    EXPANSION_MODE: tuple(sorted({mode for modes in _EXPANSION_MODES.values() for mode in modes})),
    "HCCL_DETERMINISTIC": ("false", "true", "strict"),
    "HCCL_INTER_HCCS_DISABLE": ("TRUE", "FALSE"),
    "TASK_QUEUE_ENABLE": ("0", "1", "2"),
    **dict.fromkeys((INTRA_PCIE, INTRA_ROCE, "TORCH_HCCL_ZERO_COPY", "HCCL_USE_NEW_SELECTOR"), ("0", "1")),
}
ANY_LETTER_CASE = ("HCCL_DETERMINISTIC", "HCCL_INTER_HCCS_DISABLE")
NUMBERS = {
    BUFFER_SIZE: (range(1, 1 << 32), "a whole number of MB, without a unit"),
    "HCCL_RDMA_TC": (range(0, 256, 4), "a multiple of 4 from 0 to 252"),
    "HCCL_RDMA_SL": (range(8), "a whole number from 0 to 7"),
    "HCCL_RDMA_QPS_PER_CONNECTION": (range(1, 33), "a whole number from 1 to 32"),
}


def expansion_mode(family: str, settings: Mapping[str, str], accelerator: str = "default", cann: str = "") -> str:
    """Returns the mode that HCCL is asked for, or its default on this chip. It is '' where HCCL's are not known."""
    if not (modes := expansion_modes(family, cann)):
        return ""
    if accelerator != "default":
        return "AI_CPU" if accelerator == "aicpu" else accelerator.upper()
    asked = settings.get(EXPANSION_MODE, "")
    return asked if asked in modes else modes[0]


def on_ai_cpu(mode: str) -> bool:
    return mode.startswith(("AI_CPU", "AICPU"))


def on_host(mode: str) -> bool:
    return mode.startswith("HOST")
