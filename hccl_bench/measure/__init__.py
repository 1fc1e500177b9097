"""The lead's side of a measurement: the loop, the sampler and the stopping rule. It needs no torch."""
