"""`import` turns logs of hccl_test and nccl-tests into run folders."""
