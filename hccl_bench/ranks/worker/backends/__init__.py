"""gloo, hccl and nccl, as a rank uses them."""
