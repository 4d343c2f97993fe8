"""Fusion groups, their bounds and their order, and the partitioner. It knows no chip, and asks a cost model."""
