"""Algorithm trees: the model, planners, compiler, proof and executor."""
