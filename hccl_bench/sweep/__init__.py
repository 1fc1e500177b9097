"""Sweeps: `run`, `resume`, `hccl-test` and the dry run."""
