"""Readers of hccl_test's tables and the profiler's files, which both ranks and commands use."""
