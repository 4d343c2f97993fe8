"""Equivalent forms of the sites of a graph, for `npu tune` to choose among. As a pass, one rewrites them all."""
