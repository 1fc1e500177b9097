"""Asking npu-smi and hccn_tool, and reading their answers."""
