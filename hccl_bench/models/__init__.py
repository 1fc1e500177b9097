"""`model` lists and prices the collectives of a model's step, for serving and for training."""
