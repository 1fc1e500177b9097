"""The checks of `doctor`: the software stack, and the cross-check of the timings."""
