"""The tiler as Hexagon uses it: kernels, croutons and the cost model, and the `tile` ops that a plan becomes."""
